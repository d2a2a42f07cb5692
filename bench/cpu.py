"""Times the suite's batch-1 cases on the CPU in FP32, beside ONNX Runtime and OpenVINO, with the same threads.

    python bench/cpu.py [NETWORK ...] [--threads N] [--rounds N]

The three take turns, so that a change in the machine's speed meets them all.
"""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers

import onnxruntime
import report
import timing
from cases import HERE, NETWORKS, Verdict, default_folder, error_limits, load_arrays, prepared, relative_errors

sys.path.append(str(HERE.parent / "build" / "python"))
import smelt

# Idle threads of the last runtime spin for a while, which would slow the next.
PAUSE_SECONDS = 0.3


def import_openvino() -> Any:
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None  # It then reports nothing about its use.
    return importlib.import_module("openvino")


def measure(case: str, stem: Path, threads: int, rounds: int) -> tuple[list[float], Verdict]:
    """Milliseconds for Smelt, ONNX Runtime and OpenVINO, and how right Smelt is."""
    model, feeds = stem.with_suffix(".onnx"), load_arrays(Path(f"{stem}.inputs.npz"))
    engine = smelt.build(model, device="cpu", precision="fp32", threads=threads, cache=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    compiled = import_openvino().Core().compile_model(model, "CPU", settings)
    calls: list[Callable[[], object]] = [
        lambda: engine.run(feeds),
        lambda: session.run(None, feeds),
        lambda: compiled(list(feeds.values()), share_outputs=True),
    ]

    def turn(call: Callable[[], object]) -> float:
        time.sleep(PAUSE_SECONDS)
        return timing.host_ms(call, seconds=0.5)

    turns = [[turn(call) for call in calls] for _ in range(rounds)]
    errors = relative_errors(case, list(engine.run(feeds).values()), session.run(None, feeds))
    verdict = Verdict(errors, error_limits(case, "cpu", "fp32", len(errors), []))
    return [statistics.median(times) for times in zip(*turns, strict=True)], verdict


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", help=f"any of {', '.join(NETWORKS)} (default: all)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--models", type=Path, default=default_folder(), help="where exports are kept")
    args = parser.parse_args()
    if unknown := set(args.networks) - set(NETWORKS):
        parser.error(f"unknown network {', '.join(unknown)}: choose from {', '.join(NETWORKS)}")
    stems = {f"{name}:1": prepared(f"{name}:1", "cpu", args.models) for name in args.networks or NETWORKS}
    rows, ratios, all_right = [], [], True
    for case, stem in stems.items():
        times, verdict = measure(case, stem, args.threads, args.rounds)
        ratios.append([peer / times[0] for peer in times[1:]])
        rows.append([case, *(f"{ms:.1f}" for ms in times), *(f"{ratio:.2f}" for ratio in ratios[-1]), str(verdict)])
        print(*rows[-1], file=sys.stderr)
        all_right &= verdict.passed
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*ratios, strict=True)]
    versions = f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {import_openvino().__version__}"
    print(f"{report.describe_cpu()}; {args.threads} threads; {versions}; milliseconds.\n")
    header = ["Case", "Smelt", "ONNX Runtime", "OpenVINO", "Ratio to ONNX Runtime", "To OpenVINO", "Error and limit"]
    print(report.table(header, [*rows, ["Geometric mean", "", "", "", *means, ""]]), end="")
    return int(not all_right)


if __name__ == "__main__":
    sys.exit(main())
