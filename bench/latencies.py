"""Times what the suite does not: a lazy branch, new shapes, a start, `smelt bench` itself, and copies. Needs a GPU.

python bench/latencies.py [branch] [shapes] [start] [clock] [copies] [--folder DIR] [--prepare]
"""

from __future__ import annotations

import argparse
import ctypes
import json
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from cases import HERE, default_folder

sys.path.append(str(HERE.parent / "build" / "python"))
import smelt

BERT_SHAPES = ((1, 128), (3, 77), (8, 384), (32, 128))


def gpu_ms(engine: Path, *arguments: object, seconds: float = 0.2) -> float:
    """Python's own time for a call would hide these, so the command measures them."""
    command = [HERE.parent / "build" / "smelt", "bench", engine, "--json", "--duration", seconds, *arguments]
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, check=True)
    return float(json.loads(done.stdout)["latency_ms"]["median"])


def early_exit(form: str, threshold: float | None) -> onnx.ModelProto:
    """A gate, and then 24 convolutions ("costly"), none ("cheap") or an If between the two ("gated").

    A fixed threshold comes with opset 13.
    """
    depth = 24
    stack = " ".join(f"c{i} = Conv <pads = [1, 1, 1, 1]> (h{i}, w{i}) h{i + 1} = Relu(c{i})" for i in range(depth))
    tails = {"costly": f"{stack} OUT = GlobalAveragePool(h{depth})", "cheap": "OUT = GlobalAveragePool(h0)"}
    branches = {
        name: f"g () => (float[1, 64, 1, 1] {name}) {{ {tail.replace('OUT', name)} }}" for name, tail in tails.items()
    }
    tails["gated"] = f"OUT = If(unsure) <then_branch = {branches['costly']}, else_branch = {branches['cheap']}>"
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["" : {18 if threshold is None else 13}]>
        exit (float[1, 3, 128, 128] x{", float threshold" if threshold is None else ""})
            => (float[1, 64, 1, 1] y, bool unsure) {{
        stem = Conv <pads = [1, 1, 1, 1]> (x, first) h0 = Relu(stem)
        peak = ReduceMax <keepdims = 0> (h0) unsure = Less(peak, threshold) {tails[form].replace("OUT", "y")} }}"""
    )
    rng = np.random.default_rng(0)
    weights = {"first": rng.normal(0, 0.27, (64, 3, 3, 3))}
    weights |= {f"w{i}": rng.normal(0, 0.059, (64, 64, 3, 3)) for i in range(depth * (form != "cheap"))}
    weights |= {} if threshold is None else {"threshold": np.array(threshold)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w.astype(np.float32), n) for n, w in weights.items())
    return model


def branch(folder: Path) -> None:
    print("| Precision | Threshold | Branch | Gated, µs | Alone, µs | Extra, µs | Host steps |\n" + "|---" * 7 + "|")
    x = np.random.default_rng(0).random((1, 3, 128, 128), np.float32)
    for precision, is_fixed in (("tf32", False), ("fp16", False), ("tf32", True)):
        for taken, threshold in (("cheap", 0.0), ("costly", 1e9)):
            feeds = {"x": x} if is_fixed else {"x": x, "threshold": np.array(threshold, np.float32)}
            np.savez(folder / "feeds.npz", allow_pickle=False, **feeds)
            times, on_host = [], 0
            for form in ("gated", taken):
                model = early_exit(form, threshold if is_fixed else None)
                engine = smelt.build(model, device="cuda", precision=precision)
                on_host += sum(kernel.place != "cuda" for kernel in engine.inspect().kernels)
                engine.save(folder / "exit.smelt")
                times.append(1e3 * gpu_ms(folder / "exit.smelt", "--input", folder / "feeds.npz"))
            cells = f"{times[0]:.1f} | {times[1]:.1f} | {times[0] - times[1]:.1f} | {on_host}"
            print(f"| {precision} | {'constant' if is_fixed else 'input'} | {taken} | {cells} |", flush=True)


def export_bert(folder: Path) -> Path:
    path = folder / "bert_dynamic.onnx"
    if not path.exists():
        import torch
        import workloads

        model, inputs = workloads.load("bert:2")
        names = ["ids", "mask"]
        axes = {name: {0: "batch", 1: "length"} for name in names}
        with torch.no_grad():
            torch.onnx.export(model, inputs, path, dynamo=False, opset_version=17, input_names=names, dynamic_axes=axes)
    return path


def shapes(folder: Path) -> None:
    import timing
    import torch

    print("| Batch x length | First run, ms | Steady, ms | Fixed shape, ms | Ratio |\n" + "|---" * 5 + "|")
    dynamic = smelt.build(export_bert(folder), device="cuda", precision="fp16")
    model = onnx.load(export_bert(folder))

    def feeds_at(shape: tuple[int, int]) -> dict[str, torch.Tensor]:
        return {"ids": torch.randint(1000, 30000, shape).cuda(), "mask": torch.ones(shape, dtype=torch.int64).cuda()}

    dynamic.run(feeds_at((2, 16)))
    for shape in BERT_SHAPES:
        feeds = feeds_at(shape)
        torch.cuda.synchronize()
        began = time.perf_counter()
        dynamic.run(feeds)
        dynamic.synchronize()
        first = 1e3 * (time.perf_counter() - began)
        for port in model.graph.input:
            for dimension, size in zip(port.type.tensor_type.shape.dim, shape, strict=True):
                dimension.dim_value = size
        fixed = smelt.build(model, device="cuda", precision="fp16")
        steady, alone = (timing.event_ms(lambda: engine.run(feeds)) for engine in (dynamic, fixed))  # noqa: B023
        print(
            f"| {shape[0]}x{shape[1]} | {first:.1f} | {steady:.3f} | {alone:.3f} | {steady / alone:.2f} |", flush=True
        )


def export_resnet(folder: Path) -> Path:
    path = folder / "resnet50_start.onnx"
    if not path.exists():
        import workloads

        workloads.export(*workloads.load("resnet50:1"), path)
    return path


def seconds_to_first_result(path: Path) -> float:
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        raise RuntimeError("the CUDA driver did not start")
    image = np.ones((1, 3, 224, 224), np.float32)
    began = time.perf_counter()
    engine = smelt.load(path, device="cuda", cache=False)
    engine.run({engine.inputs[0].name: image})
    return time.perf_counter() - began


def start(folder: Path) -> None:
    smelt.build(export_resnet(folder), device="cuda", precision="fp16").save(folder / "resnet50.smelt")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        times = list(fresh.map(seconds_to_first_result, [folder / "resnet50.smelt"] * 3))
    print("A saved ResNet-50's first result, in three new processes:", ", ".join(f"{t:.3f} s" for t in times))


def resnet_at(batch: int, folder: Path) -> Path:
    path = folder / f"resnet50_at_{batch}.smelt"
    command = [HERE.parent / "build" / "smelt", "build", export_resnet(folder), "--rebatch", "--batch", batch]
    subprocess.run([*map(str, command), "--precision", "fp16", "-o", path], stdout=subprocess.DEVNULL, check=True)
    return path


def clock(folder: Path) -> None:
    import timing
    import torch

    print("| ResNet-50's batch | `smelt bench`, ms | Wall clock, ms | Ratio |\n" + "|---" * 4 + "|")
    for batch in (1, 8, 128):
        path, image = resnet_at(batch, folder), torch.randn(batch, 3, 224, 224)
        np.save(folder / "image.npy", image.numpy())
        reported = gpu_ms(path, "--input", folder / "image.npy", seconds=1)
        engine = smelt.load(path)
        run = partial(engine.run, {engine.inputs[0].name: image.cuda()})
        timing.queued_ms(run)
        wall, _ = timing.queued_ms(run, round(1000 / reported))
        print(f"| {batch} | {reported:.3f} | {wall:.3f} | {reported / wall:.2f} |", flush=True)


def copies(folder: Path) -> None:
    """ResNet-50 at batch 32, from and to the host."""
    print("| Contexts | Runs a second |\n|---|---|")
    command = [HERE.parent / "build" / "smeltexec", f"--loadEngine={resnet_at(32, folder)}", "--includeDataTransfers"]
    for count in (1, 2):
        flags = [f"--infStreams={count}", "--threads", "--duration=1"]
        log = subprocess.run([*map(str, command), *flags], capture_output=True, text=True, check=True).stdout
        print(f"| {count} | {float(log.split('Throughput: ')[1].split()[0]):.0f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (branch, shapes, start, clock, copies)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--folder", type=Path, default=default_folder(), help="where exports are kept")
    parser.add_argument("--prepare", action="store_true", help="only export the models, which needs no GPU")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown part '{unknown.pop()}'")
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.prepare:
        print(export_bert(args.folder), export_resnet(args.folder))
        return
    for name in args.parts or parts:
        parts[name](args.folder)
        print()


if __name__ == "__main__":
    main()
