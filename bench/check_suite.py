"""Checks the suite's networks against ONNX Runtime through `smelt build`, a saved engine and `smelt run`.

    python bench/check_suite.py --device cpu
    python bench/check_suite.py bert vit --device cuda --precisions fp32 fp16 --jobs 8

Each network is exported by both of PyTorch's exporters, with a fixed and with a dynamic batch. A dynamic
engine runs at two batches, neither of them the export's. Exports and references are kept between runs.
"""

from __future__ import annotations

import argparse
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from cases import HERE, NETWORKS, Verdict, default_folder, error_limits, load_arrays, relative_errors, save_arrays

EXPORTERS = ("torchscript", "dynamo")
BATCHES = {"fixed": (1,), "dynamic": (1, 3)}


@dataclass
class Variant:
    network: str
    exporter: str
    batch: str

    def __str__(self) -> str:
        return f"{self.network}-{self.exporter}-{self.batch}"


def export(variant: Variant, device: str, folder: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers
    import onnxruntime
    import prepare
    import torch
    import workloads

    warnings.simplefilter("ignore")
    torch.set_num_threads(2)
    dynamic = variant.batch == "dynamic"
    case = f"{variant.network}:3"
    model, inputs = workloads.load(case)
    example = tuple(x[: 1 + dynamic].clone() for x in inputs)
    workloads.export(model, example, folder / "model.onnx", dynamo=variant.exporter == "dynamo", dynamic=dynamic)
    if variant.network == "bert":
        inputs[1][:, 100:] = 0  # padding, so that a dropped mask shows
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 2, 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, providers=["CPUExecutionProvider"])
    half_errors = {}
    for batch in BATCHES[variant.batch]:
        part = tuple(x[:batch] for x in inputs)
        feeds = {port.name: x.numpy() for port, x in zip(session.get_inputs(), part, strict=True)}
        expected = session.run(None, feeds)
        save_arrays(folder / f"inputs{batch}.npz", feeds.keys(), feeds.values())
        save_arrays(folder / f"outputs{batch}.npz", (port.name for port in session.get_outputs()), expected)
        half_errors[batch] = prepare.half_errors(case, model, part, expected) if device == "cuda" else []
    (folder / "half_errors.json").write_text(json.dumps(half_errors))  # last, since it marks the variant as ready


def call_smelt(args: argparse.Namespace, *arguments: object) -> None:
    command = [args.smelt, *map(str, arguments), "--device", args.device]
    done = subprocess.run(command, capture_output=True, text=True, timeout=args.timeout, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"smelt {arguments[0]} ended with status {done.returncode}: {done.stderr.strip()}")


def judge(variant: Variant, precision: str, folder: Path, args: argparse.Namespace) -> list[Verdict]:
    half_errors = json.loads((folder / "half_errors.json").read_text())
    verdicts = []
    with tempfile.TemporaryDirectory() as scratch:
        engine, outputs = Path(scratch, "model.smelt"), Path(scratch, "outputs.npz")
        call_smelt(args, "build", folder / "model.onnx", "-o", engine, "--precision", precision)
        for batch in BATCHES[variant.batch]:
            call_smelt(args, "run", engine, "--input", folder / f"inputs{batch}.npz", "-o", outputs)
            actual, expected = load_arrays(outputs), load_arrays(folder / f"outputs{batch}.npz")
            errors = relative_errors(variant.network, [actual[name] for name in expected], list(expected.values()))
            limits = error_limits(variant.network, args.device, precision, len(errors), half_errors[str(batch)])
            verdicts.append(Verdict(errors, limits))
    return verdicts


def check(variant: Variant, args: argparse.Namespace) -> bool:
    folder = args.models / args.device / str(variant)
    folder.mkdir(parents=True, exist_ok=True)
    all_passed = True
    for precision in args.precisions:
        try:
            if not (folder / "half_errors.json").exists():
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    process.submit(export, variant, args.device, folder).result()
            verdicts = judge(variant, precision, folder, args)
            passed, detail = all(verdict.passed for verdict in verdicts), ", ".join(map(str, verdicts))
        except Exception as error:
            passed, detail = False, f"{type(error).__name__}: {str(error)[:1000]}"
        print(f"{'ok  ' if passed else 'FAIL'} {variant!s:<32} {precision}  {detail}", flush=True)
        all_passed &= passed
    return all_passed


def main() -> int:
    built = HERE.parent / "build" / "smelt"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("networks", nargs="*", help=f"any of {', '.join(NETWORKS)} (default: all)")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--precisions", nargs="+", choices=("fp32", "tf32", "fp16"), default=["fp32"])
    add("--exporters", nargs="+", choices=EXPORTERS, default=EXPORTERS)
    add("--batches", nargs="+", choices=BATCHES, default=list(BATCHES))
    add("--jobs", type=int, default=1, help="variants at a time")
    add("--timeout", type=float, default=600, help="seconds for one call of smelt")
    add("--models", type=Path, default=default_folder(), help="where exports and references are kept")
    add("--smelt", default=str(built) if built.exists() else "smelt", help="the command to check")
    args = parser.parse_args()
    if unknown := set(args.networks) - set(NETWORKS):
        parser.error(f"unknown network {', '.join(unknown)}: choose from {', '.join(NETWORKS)}")
    if not shutil.which(args.smelt):
        parser.error(f"cannot find '{args.smelt}': build Smelt, or name the command with --smelt")
    variants = [Variant(*parts) for parts in itertools.product(args.networks or NETWORKS, args.exporters, args.batches)]
    with ThreadPoolExecutor(args.jobs) as pool:
        passed = sum(pool.map(lambda variant: check(variant, args), variants))
    print(f"{passed} of {len(variants)} variants match ONNX Runtime on {args.device}")
    return int(passed < len(variants))


if __name__ == "__main__":
    sys.exit(main())
