"""Holds Smelt against ONNX Runtime on whole models, each at several input sizes through one engine.

    python tests/models/check_models.py [NAME ...] [--device cuda] [--precision fp16] [--random-weights] [--folder DIR]

It exports with PyTorch, so it is not part of the default tests. Exports are kept in the folder. Trained weights come
from Hugging Face; with --random-weights nothing is downloaded. The CPU emulates a 16-bit precision.
"""

import argparse
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers

import architectures
import numpy as np
import onnxruntime
import published
from exporting import Source, reseed

import smelt

# On each output's relative L2 error. Shapes and integers must be equal.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "bf16": 8e-2}
MODELS = published.MODELS | architectures.MODELS
GROUPS = {"published": list(published.MODELS), "architectures": list(architectures.MODELS)}


def error_of(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    expected = expected.astype(np.float64)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def check(name, source, device, precision):
    reseed()
    path, feeds = MODELS[name](source)
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    passed = True
    try:
        start = time.perf_counter()
        engine = smelt.build(path, device=device, precision=precision, emulate=True)
        seconds = time.perf_counter() - start
        products = [k.precision for k in engine.inspect().kernels if k.name in ("matmul", "conv", "attention")]
        print(
            f"{name}: built in {seconds:.1f} s; {products.count(precision)} of {len(products)} products in {precision}"
        )
        for feed in feeds:
            expected = session.run(None, feed)
            worst = np.max([error_of(*pair) for pair in zip(engine.run(feed).values(), expected, strict=True)])
            passed &= bool(worst < TOLERANCES[precision])
            print(f"  {next(iter(feed.values())).shape} -> {expected[0].shape}: error {worst:.1e}", flush=True)
    except smelt.Error as error:
        print(f"{name}: {error}", flush=True)
        return False
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(GROUPS), help=", ".join([*GROUPS, *MODELS]))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", choices=TOLERANCES, default="fp32")
    parser.add_argument("--random-weights", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "build" / "models")
    args = parser.parse_args()
    names = [name for given in args.names for name in GROUPS.get(given, [given])]
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"no model is named {', '.join(unknown)}")
    args.folder.mkdir(parents=True, exist_ok=True)
    onnxruntime.set_default_logger_severity(3)
    source = Source(args.folder, is_trained=not args.random_weights)
    failed = [name for name in names if not check(name, source, args.device, args.precision)]
    print(f"failed: {', '.join(failed)}" if failed else f"all {len(names)} match")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
