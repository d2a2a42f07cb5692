"""Times operators, trained models or the suite on the CPU beside ONNX Runtime, and lists the slow ones.

    python bench/cpu_sweep.py [GROUP ...] [--only REGEX] [--threads N] [--crowd pinned|busy] [--profile]

A ratio is ONNX Runtime's time over Smelt's. The two take turns. A time is the least of the runs, or with --crowd their
mean: `pinned` moves all threads to one core after the build, and `busy` starts a busy process for each thread.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers

import numpy as np
import onnxruntime
import report
from cases import HERE, NETWORKS, Array, default_folder, load_arrays, prepared
from cpu_models import MODELS
from cpu_operators import GROUPS

sys.path.append(str(HERE.parent / "build" / "python"))
import smelt

SLOW = 0.7
ROUNDS = 3


def cases_of(group: str, wanted: re.Pattern[str], folder: Path) -> Iterator[tuple[str, Any, dict[str, Array]]]:
    if group == "models":
        (folder / "trained").mkdir(parents=True, exist_ok=True)
        yield from ((name, *MODELS[name](folder / "trained")) for name in filter(wanted.search, MODELS))
    elif group == "suite":
        for name in filter(wanted.search, NETWORKS):
            stem = prepared(f"{name}:1", "cpu", folder)
            yield name, stem.with_suffix(".onnx"), load_arrays(Path(f"{stem}.inputs.npz"))
    else:
        for name, (model, feeds) in GROUPS[group]():
            if wanted.search(name):
                yield name, model.SerializeToString(), feeds


@contextlib.contextmanager
def crowded(crowd: str | None, threads: int) -> Iterator[None]:
    def confine(cores: set[int]) -> None:
        for thread in Path("/proc/self/task").iterdir():
            os.sched_setaffinity(int(thread.name), cores)

    with contextlib.ExitStack() as stack:
        if crowd == "pinned":
            cores = os.sched_getaffinity(0)
            stack.callback(confine, cores)
            confine({min(cores)})
        for _ in range(threads if crowd == "busy" else 0):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        yield


def clock_for(threads: int) -> Callable[[], float]:
    # A thread's own clock leaves out other processes' turns on its core.
    return time.thread_time if threads == 1 else time.perf_counter


def await_quiet() -> None:
    """The idle threads of the last runtime spin for a while, and would keep a core from the next."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return


def milliseconds(calls: list[Callable[[], object]], args: argparse.Namespace) -> list[float]:
    clock = time.perf_counter if args.crowd else clock_for(args.threads)
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, times, strict=True):
            if args.threads > 1:
                await_quiet()
            end = time.perf_counter() + args.seconds
            least = len(own) + 2
            while time.perf_counter() < end or len(own) < least:
                began = clock()
                call()
                own.append(1e3 * (clock() - began))
    return [statistics.mean(own) if args.crowd else min(own) for own in times]


def error_of(actual: Array, expected: Array) -> float:
    actual, expected = np.asarray(actual, "d"), np.asarray(expected, "d")
    if actual.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) or 1))


def print_profile(engine: smelt.Engine, feeds: dict[str, Array]) -> None:
    totals: dict[str, float] = defaultdict(float)
    for runs in zip(*(engine.profile(feeds) for _ in range(ROUNDS)), strict=True):
        operators = " ".join(dict.fromkeys(node.partition(" ")[0] for node in runs[0].nodes))
        totals[f"{runs[0].name} {runs[0].detail}: {operators}"] += min(run.milliseconds for run in runs)
    for kernel, ms in sorted(totals.items(), key=lambda item: -item[1])[:20]:
        print(f"{ms:12.3f}  {kernel}")


def runtimes_for(model: Any, threads: int) -> tuple[smelt.Engine, onnxruntime.InferenceSession]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return smelt.build(model, device="cpu", precision="fp32", threads=threads, cache=False), session


def measure(name: str, model: Any, feeds: dict[str, Array], args: argparse.Namespace) -> float:
    engine, session = runtimes_for(model, args.threads)
    error = max(map(error_of, engine.run(feeds).values(), session.run(None, feeds)))
    with crowded(args.crowd, args.threads):
        ours, theirs = milliseconds([lambda: engine.run(feeds), lambda: session.run(None, feeds)], args)
    print(f"{name:<34}{ours:10.3f}{theirs:14.3f}{theirs / ours:8.2f}{error:10.0e}", flush=True)
    if args.profile:
        print_profile(engine, feeds)
    return theirs / ours


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "groups", nargs="*", help=f"models, suite, or those of operators (default): {', '.join(GROUPS)}"
    )
    parser.add_argument("--only", type=re.compile, default="", help="cases whose names match this")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--crowd", choices=("pinned", "busy"))
    parser.add_argument("--seconds", type=float, default=0.01, help="for each turn")
    parser.add_argument("--profile", action="store_true", help="also list the slowest kernels")
    parser.add_argument("--models", type=Path, default=default_folder(), help="where exports are kept")
    args = parser.parse_args()
    if unknown := set(args.groups) - {*GROUPS, "models", "suite"}:
        parser.error(f"unknown group {', '.join(unknown)}")
    print(f"{report.describe_cpu()}; {args.threads} threads; ONNX Runtime {onnxruntime.__version__}; milliseconds.")
    print(f"{'Case':<34}{'Smelt':>10}{'ONNX Runtime':>14}{'Ratio':>8}{'Error':>10}")
    ratios = {
        name: measure(name, model, feeds, args)
        for group in args.groups or GROUPS
        for name, model, feeds in cases_of(group, args.only, args.models)
    }
    if not ratios:
        parser.error("no case matches --only")
    slow = [f"{name} {ratio:.2f}" for name, ratio in sorted(ratios.items(), key=lambda item: item[1]) if ratio < SLOW]
    print(f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios.values()):.2f}")
    print(f"Under {SLOW}: {', '.join(slow) or 'none'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
