"""The suite's cases, the files that stand for them, and the rule that judges their results. Needs no PyTorch."""

from __future__ import annotations

import hashlib
import math
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SUITE = (
    "resnet50:1", "resnet50:8", "resnet50:128",
    "retinanet:1",
    "yolov8n:1", "yolov8n:32",
    "efficientnet:1", "efficientnet:64",
    "bert:1", "bert:32",
    "vit:1", "vit:64",
)  # fmt: skip
NETWORKS = tuple(dict.fromkeys(case.split(":")[0] for case in SUITE))
# Networks whose kernels nobody has looked at, to show whether the gains are general. Look, and they must be replaced.
UNSEEN = ("mobilenet:32", "regnet:16", "inception:8", "gpt2:4")
FIELD = (
    "yolo11m:1", "rtdetr:1", "convnext:32", "swin:16", "depth:1", "sam:1", "segformer:4", "upscaler:1",
    "unet:2", "video:4", "whisper:1", "wav2vec2:1", "vocoder:1", "lstm:16", "prefill:1",
)  # fmt: skip
SIBLINGS = ("gru:8", "vae:1", "groupnorm:8", "ddpm:16", "yolo12s:1", "resnext:16")
# Those whose time should be the tensor cores', on a GPU of a Jetson's size.
BOARD = ("resnet50:8", "retinanet:1", "yolo11m:1", "bert:1", "vit:1", "whisper:1")
GROUPS = {"board": BOARD, "unseen": UNSEEN, "field": FIELD, "siblings": SIBLINGS}
HERE = Path(__file__).resolve().parent

Array = NDArray[Any]


def stem_of(case: str) -> str:
    return case.replace(":", "_b")


def default_folder() -> Path:
    """Where exports are kept between runs. A change to the networks gives a new folder."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    sources = (HERE / "workloads.py").read_bytes() + (HERE / "field.py").read_bytes()
    return root / "smelt-dev" / "bench" / hashlib.sha256(sources).hexdigest()[:12]


def prepared(case: str, device: str, folder: Path) -> Path:
    """Exports the case unless it is there, and returns its files' path without their suffixes."""
    stem = folder / device / stem_of(case)
    if not stem.with_suffix(".json").exists():
        stem.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, HERE / "prepare.py", case, device, stem.parent], check=True)
    return stem


def save_arrays(path: Path, names: Iterable[str], arrays: Iterable[Array]) -> None:
    np.savez(path, **dict[str, Any](zip(names, arrays, strict=True)))


def load_arrays(path: Path) -> dict[str, Array]:
    with np.load(path) as archive:
        return dict(archive)


def judged_parts(case: str, outputs: Sequence[Array]) -> Sequence[Array]:
    """Splits outputs for the accuracy rule: YOLO's boxes would drown any error in its scores."""
    return (outputs[0][:, :4], outputs[0][:, 4:]) if case.startswith("yolo") else outputs


def matched_rows(got: Array, wanted: Array) -> tuple[Array, Array]:
    """Pairs each wanted row with the nearest that was got, and keeps the closer three quarters of the pairs.

    Near ties in a TopK reorder a detector's queries and swap the last few, which would hide any real error.
    """
    got, wanted = (x.reshape(-1, x.shape[-1]).astype(np.float64) for x in (got, wanted))
    distances = np.square(wanted).sum(1)[:, None] - 2 * wanted @ got.T + np.square(got).sum(1)
    kept = np.argsort(distances.min(1))[: len(wanted) * 3 // 4]
    return got[distances.argmin(1)[kept]], wanted[kept]


def relative_errors(case: str, actual: Sequence[Array], expected: Sequence[Array]) -> list[float]:
    """The relative L2 error of each judged part; infinite for a wrong shape or a NaN."""
    errors = []
    for got, wanted in zip(judged_parts(case, actual), judged_parts(case, expected), strict=True):
        error = math.inf
        if got.shape == wanted.shape:
            if case.startswith("rtdetr") and np.isfinite(got).all():
                got, wanted = matched_rows(got, wanted)
            exact = wanted.astype(np.float64)
            error = math.sqrt(np.square(got - exact).sum() / np.square(exact).sum())
        errors.append(error if math.isfinite(error) else math.inf)
    return errors


def error_limits(case: str, device: str, precision: str, parts: int, half_errors: Sequence[float]) -> list[float]:
    """The largest error allowed for each part. TF32 rounds as FP16 does, so it shares FP16's rule."""
    if device == "cpu":
        return [1e-4, 1e-3] if case.startswith("yolo") else [1e-4] * parts
    if precision == "fp32":
        return [1e-3] * parts
    if not all(map(math.isfinite, half_errors)):
        raise ValueError("PyTorch's own FP16 result is not finite, so the accuracy rule sets no limit")
    return [2 * error + 1e-3 for error in half_errors]


@dataclass
class Verdict:
    errors: list[float]
    limits: list[float]

    @property
    def passed(self) -> bool:
        return all(error <= limit for error, limit in zip(self.errors, self.limits, strict=True))

    def __str__(self) -> str:
        """The part that comes closest to its limit."""
        error, limit = max(zip(self.errors, self.limits, strict=True), key=lambda pair: pair[0] / pair[1])
        return f"{error:.1e} {'<' if self.passed else '>'} {limit:.1e}"
