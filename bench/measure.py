"""Builds, checks and times one prepared case with Smelt. suite.py starts it and gives it its turns.

It prints a JSON line after each step (start, build, measure, profile) and reads a line before the next.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import timing
from cases import Array, Verdict, error_limits, load_arrays, relative_errors, stem_of


def describe_cpu() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {len(os.sched_getaffinity(0))} cores"


def host_outputs(engine: Any, feeds: dict[str, Any], on_gpu: bool) -> list[Array]:
    outputs = list(engine.run(feeds).values())
    if not on_gpu:
        return outputs
    import torch

    engine.synchronize()
    return [(y if isinstance(y, torch.Tensor) else torch.from_dlpack(y)).cpu().numpy() for y in outputs]


def profile(engine: Any, feeds: dict[str, Any]) -> list[dict[str, Any]]:
    """Each kernel with its least time over a few runs."""
    runs = [engine.profile(feeds) for _ in range(3)]
    return [asdict(min(times, key=lambda kernel: kernel.milliseconds)) for times in zip(*runs, strict=True)]


def steps(args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    on_gpu = args.device == "cuda"
    hardware = describe_cpu()
    if on_gpu:
        import torch

        torch.zeros(1, device="cuda").cpu()  # the driver's start is no part of the build
        hardware = f"{torch.cuda.get_device_name()}; {hardware}; PyTorch {torch.__version__}"
    import smelt

    yield {"hardware": hardware}

    stem = args.folder / stem_of(args.case)
    with tempfile.TemporaryDirectory() as empty:
        began = time.perf_counter()
        engine = smelt.build(
            stem.with_suffix(".onnx"),
            device=args.device,
            precision=args.precision,
            cache=args.warm_cache or empty,
            tune=args.tune,
        )
        yield {"build_s": time.perf_counter() - began}

        feeds: dict[str, Any] = load_arrays(Path(f"{stem}.inputs.npz"))
        if on_gpu:
            feeds = {name: torch.from_numpy(x).cuda() for name, x in feeds.items()}
        expected = list(load_arrays(Path(f"{stem}.outputs.npz")).values())
        half_errors = json.loads(stem.with_suffix(".json").read_text())["half_errors"]

        def judge() -> Verdict:
            errors = relative_errors(args.case, host_outputs(engine, feeds, on_gpu), expected)
            return Verdict(errors, error_limits(args.case, args.device, args.precision, len(errors), half_errors))

        row: dict[str, Any] = {}
        verdict = judge()
        if verdict.passed:
            if on_gpu:
                row["ms"] = min(timing.event_ms(lambda: engine.run(feeds)) for _ in range(2))
                row["wall_ms"], row["host_ms"] = timing.queued_ms(lambda: engine.run(feeds))
            else:
                row["ms"] = timing.host_ms(lambda: engine.run(feeds))
            verdict = judge()  # replays must be as right as the first run
        if not verdict.passed:
            row = {"failure": "breaks the accuracy rule"}
        row |= {"accuracy": str(verdict), "errors": verdict.errors, "limits": verdict.limits}
        yield row
        yield {"profile": profile(engine, feeds)} if args.profile else {}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case")
    parser.add_argument("device")
    parser.add_argument("precision")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--warm-cache", action="store_true")
    parser.add_argument("--tune", type=float, default=0)
    try:
        for report in steps(parser.parse_args()):
            print(json.dumps(report), flush=True)
            if not sys.stdin.readline():
                break
    except Exception as error:
        traceback.print_exc()
        print(json.dumps({"failure": f"{type(error).__name__}: {error}"}), flush=True)


if __name__ == "__main__":
    main()
