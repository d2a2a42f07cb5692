"""Holds Smelt to its promises at scale.

    python bench/scale.py [runs] [nodes] [weights] [--device cuda]      (default: all three)

runs      A million runs over changing shapes add no memory, on the host or the GPU.
nodes     A graph of 100,000 nodes builds in at most 15 times the CPU time of one of 10,000.
weights   A model of 5 GB builds, and runs once, within 1.5 times its size. This needs 15 GB of disk.
"""

from __future__ import annotations

import argparse
import ctypes
import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import scale_models

import smelt

Result = TypeVar("Result")
MIB = 2**20


def in_new_process(work: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def host_bytes(field: str) -> int:
    """VmRSS is what this process holds, mapped files included, and VmHWM the most that it has held."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(fields[field].split()[0])


def gpu_bytes() -> int:
    """In use on the whole GPU."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    if driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)):
        sys.exit("cannot read the GPU's memory")
    return total.value - free.value


def check_runs(given: argparse.Namespace) -> bool:
    """Each run has another shape than the last, and one in sixteen has a shape that the engine no longer remembers."""
    engine = smelt.build(scale_models.any_shape(), device=given.device, threads=1, cache=False)
    largest = np.ones((16, 256, scale_models.WIDTH), np.float32)
    engine.run({"x": largest})
    sizes, rows = random.Random(0), largest.reshape(-1, scale_models.WIDTH)
    recent = [largest] * 4
    held = []
    for run in range(1, given.runs + 1):
        if run % 16 == 0:
            # Most are small, to save time.
            batch, length = (1 + int(most * sizes.random() ** 4) for most in largest.shape[:2])
            recent = [*recent[1:], rows[: batch * length].reshape(batch, length, -1)]
        engine.run({"x": recent[run % 4]})
        if run % (given.runs // 10) == 0:
            held.append((host_bytes("VmRSS"), gpu_bytes() if given.device == "cuda" else 0))
    print(f"MiB held after each tenth of {given.runs} runs")
    for place, amounts in zip(("host", "GPU"), zip(*held, strict=True), strict=True):
        if any(amounts):
            print(f"  {place:<6}" + "".join(f"{amount / MIB:8.1f}" for amount in amounts))
    # Over nine tenths of a million runs, this much is about a byte for each.
    return all(last - first < MIB for first, last in zip(held[0], held[-1], strict=True))


def seconds_to_build(model: bytes, device: str, arch: str | None) -> float:
    began = time.process_time()
    smelt.build(model, device=device, arch=arch, threads=1, cache=False)
    return time.process_time() - began


def check_nodes(given: argparse.Namespace) -> bool:
    counts = given.nodes // 10, given.nodes
    print(f"{'CPU seconds to build':<24}{counts[0]:>8}{counts[1]:>8}{'ratio':>8}")
    ratios = []
    for name, make in scale_models.FAMILIES.items():
        few, many = (in_new_process(seconds_to_build, make(count), given.device, given.arch) for count in counts)
        ratios.append(many / few)
        print(f"  {name:<22}{few:8.2f}{many:8.2f}{ratios[-1]:8.1f}", flush=True)
    return max(ratios) <= 15


def peak_bytes(model: Path, device: str, arch: str | None) -> int:
    precision = "fp32" if device == "cpu" else "fp16"
    engine = smelt.build(model, device=device, arch=arch, precision=precision, cache=model.parent, on_notice=len)
    if arch is None and not np.isfinite([*engine.run({"x": np.ones((1, 4096), np.float32)}).values()]).all():
        sys.exit("the huge model's result is not finite")
    return host_bytes("VmHWM")


def check_weights(given: argparse.Namespace) -> bool:
    print(f"{'GB on the host':<24}{'model':>8}{'peak':>8}{'ratio':>8}")
    ratios = []
    for name, is_transposed in ("MatMul", False), ("Gemm, transposed", True):
        with tempfile.TemporaryDirectory() as folder:
            model = scale_models.write_huge(Path(folder), given.gigabytes * 1e9, is_transposed)
            size = sum(file.stat().st_size for file in Path(folder).iterdir())
            peak = in_new_process(peak_bytes, model, given.device, given.arch)
        ratios.append(peak / size)
        print(f"  {name:<22}{size / 1e9:8.2f}{peak / 1e9:8.2f}{ratios[-1]:8.2f}", flush=True)
    return max(ratios) <= 1.5


def main() -> None:
    checks = {"runs": check_runs, "nodes": check_nodes, "weights": check_weights}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checks", nargs="*", default=list(checks))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--arch", help="for nodes and weights: builds for a GPU that need not be present")
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--gigabytes", type=float, default=5)
    given = parser.parse_args()
    if unknown := set(given.checks) - set(checks):
        parser.error(f"no such check: {', '.join(unknown)}")
    if missed := [name for name in given.checks if not checks[name](given)]:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
