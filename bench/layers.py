"""Times each distinct convolution and linear layer of a case alone, in FP16, beside cuDNN and cuBLASLt.

    python bench/layers.py resnet50:128 bert:32

Both sides read and write channels-last FP16, and repeat the layer within one CUDA graph. Convolutions have no bias, as
PyTorch would add it in a kernel of its own.
"""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser
import report
import torch
import workloads
from cases import HERE
from peers import replay_ms
from torch import Tensor, nn
from torch.nn import functional

sys.path.append(str(HERE.parent / "build" / "python"))
import smelt

REPEATS = 8  # as in Smelt's profile


@dataclass(frozen=True)
class Layer:
    source: tuple[int, ...]
    weights: tuple[int, ...]
    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    groups: int = 1

    def __str__(self) -> str:
        shapes = " by ".join("x".join(map(str, shape)) for shape in (self.source, self.weights))
        return f"conv {shapes}, stride {self.stride[0]}" if self.stride else f"linear {shapes}"

    def in_torch(self, x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
        if self.stride:
            return functional.conv2d(x, weights, None, self.stride, self.padding, 1, self.groups)
        return functional.linear(x, weights, bias)

    def in_onnx(self, weights: Tensor, bias: Tensor) -> onnx.ModelProto:
        shape, body, constants = self.source, "t = Transpose(w)  m = MatMul(x, t)  y = Add(m, b)", {"b": bias}
        if self.stride:
            shape, constants = (shape[0], *shape[2:], shape[1]), {}
            options = f"strides = {list(self.stride)}, pads = {list(self.padding * 2)}, group = {self.groups}"
            body = f"""t = Transpose <perm = [0, 3, 1, 2]> (x)  c = Conv <{options}> (t, w)
                y = Transpose <perm = [0, 2, 3, 1]> (c)"""
        ports = f"(float16{list(shape)} x) => (float16[{', '.join('?' * len(shape))}] y)"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> layer {ports} {{ {body} }}')
        for name, value in ({"w": weights} | constants).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.ascontiguousarray(value.cpu()), name))
        return model


def layers_of(case: str) -> Counter[Layer]:
    network, batch = case.split(":")
    model, inputs = workloads.load(f"{network}:1")
    found: Counter[Layer] = Counter()

    def note(module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        sizes = (int(batch), *arguments[0].shape[1:]), tuple(module.weight.shape)
        is_conv = isinstance(module, nn.Conv2d)
        found[Layer(*sizes, module.stride, module.padding, module.groups) if is_conv else Layer(*sizes)] += 1

    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            module.register_forward_pre_hook(note)
    model(*inputs)
    return found


def microseconds(layer: Layer) -> tuple[float, float, str]:
    """Smelt's time, the library's, and Smelt's tactic."""
    x, weights, bias = (torch.randn(s, device="cuda").half() for s in (layer.source, layer.weights, layer.weights[:1]))
    weights *= weights[0].numel() ** -0.5
    if layer.stride:
        x, weights = (t.contiguous(memory_format=torch.channels_last) for t in (x, weights))

    def as_stored(tensor: Tensor) -> Tensor:
        return tensor.permute(0, 2, 3, 1) if layer.stride else tensor

    engine = smelt.build(layer.in_onnx(weights, bias), device="cuda", precision="fp16")
    feeds, expected = {"x": as_stored(x)}, as_stored(layer.in_torch(x, weights, bias)).float()
    error = float((engine.run(feeds)["y"] - expected).norm() / expected.norm())
    if not error < 2e-3:
        raise RuntimeError(f"{layer}: the results differ by {error:.1e}")
    kernels = engine.profile(feeds)

    def repeat() -> None:
        for _ in range(REPEATS):
            layer.in_torch(x, weights, bias)

    tactic = max(kernels, key=lambda kernel: kernel.milliseconds).detail.split("] ")[-1].split(", ", 1)[-1]
    return 1e3 * sum(kernel.milliseconds for kernel in kernels), 1e3 * replay_ms(repeat) / REPEATS, tactic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="NETWORK:BATCH")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    for case in parser.parse_args().cases:
        rows, totals = [], np.zeros(2)
        for layer, count in layers_of(case).items():
            ours, theirs, tactic = microseconds(layer)
            totals += count * ours, count * theirs
            rows.append([str(layer), str(count), f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}", tactic])
        rows.append(["All", "", *(f"{total:.0f}" for total in totals), f"{totals[1] / totals[0]:.2f}", ""])
        header = ["Layer", "Count", "Smelt, µs", "Library, µs", "Ratio", "Tactic"]
        print(f"## {case} on {torch.cuda.get_device_name()}\n\n{report.table(header, rows)}", flush=True)


if __name__ == "__main__":
    main()
