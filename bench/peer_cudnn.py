"""Times ResNet-50 and RetinaNet on cuDNN's fused convolution + bias + residual + ReLU kernels, FP16.

python peer_cudnn.py resnet50:1 resnet50:128 retinanet:1
"""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator

import torch
import workloads
from peers import replay_ms
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_norms(net: nn.Module) -> None:
    for module in list(net.modules()):
        for i in "123":
            if hasattr(module, f"conv{i}"):
                conv, norm = getattr(module, f"conv{i}"), getattr(module, f"bn{i}")
                setattr(module, f"conv{i}", fuse_conv_bn_eval(conv, norm))
        if getattr(module, "downsample", None) is not None:
            module.downsample = fuse_conv_bn_eval(*module.downsample)
            module.conv3.bias += module.downsample.bias
            module.downsample.bias = None


def conv_relu(conv: nn.Conv2d, x: Tensor, residual: Tensor | None = None) -> Tensor:
    rest = (conv.bias, conv.stride, conv.padding, conv.dilation, conv.groups)
    if residual is None:
        return torch.cudnn_convolution_relu(x, conv.weight, *rest)
    return torch.cudnn_convolution_add_relu(x, conv.weight, residual, 1.0, *rest)


def stages(net: nn.Module, x: Tensor) -> Iterator[Tensor]:
    x = net.maxpool(conv_relu(net.conv1, x))
    for stage in (net.layer1, net.layer2, net.layer3, net.layer4):
        for block in stage:
            residual = block.downsample(x) if block.downsample else x
            x = conv_relu(block.conv3, conv_relu(block.conv2, conv_relu(block.conv1, x)), residual)
        yield x


def head(layers: nn.Sequential, x: Tensor) -> Tensor:
    for conv, _relu in layers[0]:
        x = conv_relu(conv, x)
    return layers[1:](x)


def forward(net: nn.Module, x: Tensor) -> Tensor:
    """Computes every output and returns the last."""
    if not isinstance(net, workloads.RetinaNet):
        return net.fc([*stages(net, x)][-1].mean((2, 3)))
    levels = net.backbone.fpn(dict(zip("012", [*stages(net.backbone.body, x)][1:], strict=True)))
    return [head(layers, level) for layers in (net.scores, net.boxes) for level in levels.values()][-1]


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    for case in sys.argv[1:]:
        net, (x,) = workloads.load(case)
        expected = net(x[:1])
        expected = expected[-1] if isinstance(expected, tuple) else expected
        fold_norms(net)
        net = net.cuda().half().to(memory_format=torch.channels_last)
        x = x.cuda().half().contiguous(memory_format=torch.channels_last)
        error = ((forward(net, x)[:1].float().cpu() - expected).norm() / expected.norm()).item()
        ms = min(replay_ms(lambda: forward(net, x)) for _ in range(2))  # noqa: B023
        print(json.dumps({"case": case, "path": "cudnn", "ms": round(ms, 4), "error": round(error, 5)}), flush=True)
