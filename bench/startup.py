"""Measures the time from a process's start to its first result, with a warm engine cache.

    python bench/startup.py MODEL.onnx... [--device cpu|cuda] [--precision NAME] [--threads N] [--starts 7]

`python bench/workloads.py yolov8n:1 --out FOLDER` exports a suite model. On the CPU, a Python program with Smelt must
be sooner than the same with ONNX Runtime. On a GPU it must take under 0.3 s beyond the time to make the CUDA context.
The routes take turns, and each figure is a median. On a busy machine, read the CPU time, with one thread.
"own" also leaves out what Python spends before it imports the runtime: its start, NumPy and reading the inputs.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import smelt

HERE = Path(__file__).resolve().parent
GPU_LIMIT_SECONDS = 0.3
SMELT, COMMAND, PEER = "Smelt, from Python", "smelt run", "ONNX Runtime, from Python"


class Start(NamedTuple):
    wall: float
    cpu: float
    context: float
    own: float


def start_python(runtime: str, arguments: list[str]) -> Start:
    began = time.monotonic()
    printed = subprocess.check_output([sys.executable, HERE / "first_result.py", runtime, *arguments], text=True)
    ended, cpu, context, own = map(float, printed.split())
    return Start(ended - began, cpu, context, own)


def start_command(arguments: list[str], context: float) -> Start:
    """The command cannot time its own context, so it is granted that of the Python start before it."""
    model, inputs, device, precision, threads = arguments
    program = os.environ.get("SMELT_COMMAND") or shutil.which("smelt") or HERE.parent / "build" / "smelt"
    words = [str(program), "run", model, "--input", inputs, "--device", device, "--precision", precision]
    words += ["--threads", threads]
    began = time.monotonic()
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        process.stdout.readline()
        ended = time.monotonic()
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(words)} failed")
    return Start(ended - began, usage.ru_utime + usage.ru_stime, context, ended - began - context)


def warm_cache(model: Path, inputs: Path, device: str, precision: str) -> None:
    engine = smelt.build(model, device=device, precision=precision)
    if not smelt.build(model, device=device, precision=precision).inspect().from_cache:
        sys.exit(f"{model} was not kept in the cache")
    shapes = {port.name: [size if isinstance(size, int) else 1 for size in port.shape or ()] for port in engine.inputs}
    np.savez(inputs, **{port.name: np.ones(shapes[port.name], port.dtype) for port in engine.inputs})  # type: ignore[arg-type]


def measure(arguments: list[str], count: int, with_peer: bool) -> dict[str, list[Start]]:
    starts: dict[str, list[Start]] = {SMELT: [], COMMAND: []}
    for _ in range(count + 1):
        starts[SMELT].append(start_python("smelt", arguments))
        starts[COMMAND].append(start_command(arguments, starts[SMELT][-1].context))
        if with_peer:
            starts.setdefault(PEER, []).append(start_python("onnxruntime", arguments))
    # The first of each brings its libraries into the system's file cache.
    return {route: taken[1:] for route, taken in starts.items()}


def report(model: Path, starts: dict[str, list[Start]]) -> bool:
    """Returns whether the target is met."""
    print(f"{model.name + ', seconds':<34}{'wall':>8}{'CPU':>8}{'context':>9}{'beyond':>8}{'own':>8}")
    beyond = {route: statistics.median(one.wall - one.context for one in taken) for route, taken in starts.items()}
    for route, taken in starts.items():
        wall, cpu, context, own = map(statistics.median, zip(*taken, strict=True))
        print(f"  {route:<32}{wall:8.3f}{cpu:8.3f}{context:9.3f}{beyond[route]:8.3f}{own:8.3f}", flush=True)
    return beyond[SMELT] < beyond.get(PEER, GPU_LIMIT_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", help="default: fp32 on the CPU, fp16 on a GPU")
    parser.add_argument("--threads", default="0", help="for both runtimes (default 0: all cores)")
    parser.add_argument("--starts", type=int, default=7)
    given = parser.parse_args()
    precision = given.precision or ("fp32" if given.device == "cpu" else "fp16")
    late = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SMELT_CACHE_DIR"] = folder
        inputs = Path(folder, "inputs.npz")
        for model in given.models:
            warm_cache(model, inputs, given.device, precision)
            arguments = [str(model), str(inputs), given.device, precision, given.threads]
            starts = measure(arguments, given.starts, given.device == "cpu")
            if not report(model, starts):
                late.append(model.name)
    if late:
        sys.exit(f"too late: {', '.join(late)}")


if __name__ == "__main__":
    main()
