"""How well trained networks agree with their FP32 results in lower precisions. docs/quantization.md has the figures.

    python bench/accuracy.py resnet50 vit minilm
    python bench/accuracy.py resnet18 --prepare --folder FOLDER     # all that a machine with no network needs
    python bench/accuracy.py resnet18 --device cuda --folder FOLDER
    python bench/accuracy.py resnet50 --device cuda --batch 128     # and the same engines' times

Outputs are kept in the folder as they are made, so a run that was stopped goes on where it was.
"""

from __future__ import annotations

import argparse
import itertools
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import accuracy_models
import numpy as np
import timing
from numpy.typing import NDArray

import smelt

CALIBRATION_SEED, TEST_SEED = 1, 2
SAMPLES_PER_SAVE = 20
# The least top-1 agreement of a classifier, and the least mean cosine of embeddings.
TARGETS = {"fp16": (0.995, 0.9999), "int8": (0.97, 0.99)}


def settings_of(precision: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `smelt.build` that bear on the outputs."""
    settings: dict[str, Any] = {"precision": precision}
    if precision in ("int8", "fp8"):
        settings |= {"calibration_method": arguments.method, "smoothing": arguments.smoothing}
        settings["max_error"] = arguments.max_error
    return settings


def build(name: str, settings: dict[str, Any], arguments: argparse.Namespace) -> smelt.Engine:
    options = settings | {"device": arguments.device, "threads": arguments.threads}
    if "calibration_method" in settings:
        count = arguments.calibration_samples
        options["calibration"] = accuracy_models.feeds(name, arguments.folder, count, True, CALIBRATION_SEED)
    if arguments.device == "cpu" and settings["precision"] != "fp32":
        options["emulate"] = True
    if arguments.batch > 1:
        (feeds,) = accuracy_models.feeds(name, arguments.folder, 1, False, TEST_SEED)
        options["shapes"] = {key: (arguments.batch, *array.shape[1:]) for key, array in feeds.items()}
    return smelt.build(accuracy_models.model(name, arguments.folder), **options)


def batches(samples: Iterator[accuracy_models.Feeds], size: int) -> Iterator[accuracy_models.Feeds]:
    while group := list(itertools.islice(samples, size)):
        yield {name: np.concatenate([sample[name] for sample in group]) for name in group[0]}


def time_on_gpu(engine: smelt.Engine, name: str, arguments: argparse.Namespace) -> str:
    import torch

    size = arguments.batch
    (feeds,) = batches(accuracy_models.feeds(name, arguments.folder, size, False, TEST_SEED), size)
    on_gpu = {key: torch.from_numpy(array).cuda() for key, array in feeds.items()}
    return f"a batch of {size} takes {timing.event_ms(lambda: engine.run(on_gpu)):.3f} ms"


def outputs_of(name: str, precision: str, arguments: argparse.Namespace) -> tuple[NDArray[Any], list[str]]:
    """A row for each test sample, and the build's notes."""
    settings = settings_of(precision, arguments)
    words = [name, arguments.device, *map(str, settings.values())]
    if "calibration_method" in settings:
        words.append(str(arguments.calibration_samples))
    if arguments.batch > 1:
        words.append(f"by{arguments.batch}")
    file = arguments.folder / "outputs" / f"{'-'.join(words)}.npz"
    rows, notes = [], []
    if file.exists() and (precision == "fp32" or not arguments.again):
        with np.load(file) as kept:
            rows, notes = list(kept["rows"]), kept["notes"].tolist()
    if len(rows) >= arguments.samples:
        return np.array(rows[: arguments.samples]), notes

    start = time.process_time()
    engine = build(name, settings, arguments)
    notes = list(engine.inspect().notes) if precision != "fp32" else []
    print(f"{name} {precision}: built in {time.process_time() - start:.0f} s of CPU time", file=sys.stderr)
    if arguments.batch > 1 and arguments.device != "cpu":
        notes.append(time_on_gpu(engine, name, arguments))
    file.parent.mkdir(exist_ok=True)
    samples = accuracy_models.feeds(name, arguments.folder, arguments.samples, False, TEST_SEED)
    for feeds in batches(itertools.islice(samples, len(rows), None), arguments.batch):
        (output,) = engine.run(feeds).values()
        rows.extend(output)
        if len(rows) % SAMPLES_PER_SAVE < arguments.batch or len(rows) == arguments.samples:
            unfinished = file.with_suffix(".part.npz")
            np.savez(unfinished, rows=np.array(rows), notes=np.array(notes, str))
            unfinished.replace(file)
    return np.array(rows), notes


def agreement(actual: NDArray[Any], expected: NDArray[Any], classifies: bool) -> dict[str, float]:
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    norms = np.linalg.norm(expected, axis=1)
    cosines = (actual * expected).sum(1) / np.linalg.norm(actual, axis=1) / norms
    errors = np.linalg.norm(actual - expected, axis=1) / norms
    figures = {
        "mean_cosine": cosines.mean(),
        "least_cosine": cosines.min(),
        "error": np.linalg.norm(actual - expected) / np.linalg.norm(expected),  # as `smelt compare` has it
        "worst_error": errors.max(),
    }
    if classifies:
        figures["top1"] = np.mean(actual.argmax(1) == expected.argmax(1))
        figures["top1_in_top5"] = np.mean((np.argsort(-actual)[:, :5] == expected.argmax(1)[:, None]).any(1))
    return {key: float(value) for key, value in figures.items()}


def is_met(figures: dict[str, float], precision: str, budget: float | None) -> bool | None:
    """None where there is no target."""
    if budget is not None:
        return figures["error"] <= budget
    if precision not in TARGETS:
        return None
    top1, cosine = TARGETS[precision]
    return figures["top1"] >= top1 if "top1" in figures else figures["mean_cosine"] >= cosine


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", choices=accuracy_models.REPOSITORIES)
    parser.add_argument("--precisions", nargs="*", default=["fp16", "int8"], choices=["fp16", "bf16", "int8", "fp8"])
    parser.add_argument("--device", default="cpu", help="the CPU rounds as a GPU does")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--folder", type=Path, default=Path("build/accuracy"), help="for models, samples and outputs")
    parser.add_argument("--samples", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=1, help="of images; above 1, a GPU's engines are timed too")
    parser.add_argument("--calibration-samples", type=int, default=60)
    parser.add_argument("--method", default="minmax")
    parser.add_argument("--smoothing", type=float, default=0.5)
    parser.add_argument("--max-error", type=float)
    parser.add_argument("--again", action="store_true", help="use no kept outputs but those of FP32")
    parser.add_argument("--prepare", action="store_true", help="only fetch the models and the photographs")
    arguments = parser.parse_args()
    if arguments.batch < 1 or (arguments.batch > 1 and "minilm" in arguments.models):
        parser.error("--batch must be positive, and 1 for minilm, whose sentences differ in length")
    return arguments


def main() -> int:
    """Prints a line of JSON for each model and precision. The status is 1 if any misses its target."""
    arguments = parse_arguments()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    has_missed = False
    for name in arguments.models:
        if arguments.prepare:
            accuracy_models.model(name, arguments.folder)
            accuracy_models.photographs(arguments.folder)
            continue
        expected, _ = outputs_of(name, "fp32", arguments)
        for precision in arguments.precisions:
            actual, notes = outputs_of(name, precision, arguments)
            figures = agreement(actual, expected, name in accuracy_models.NORMALISATIONS)
            met = is_met(figures, precision, settings_of(precision, arguments).get("max_error"))
            has_missed |= met is False
            rounded = {key: round(value, 7) for key, value in figures.items()}
            line = {"model": name, "precision": precision, "samples": len(actual), "met": met} | rounded
            print(json.dumps(line | {"notes": notes}), flush=True)
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
