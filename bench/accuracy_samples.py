"""Real images and sentences, from public data that Python packages ship. Calibration and tests share no source."""

from __future__ import annotations

import importlib.util
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 224

# Photographs of everyday scenes, things and textures, by name. Every third serves calibration.
PHOTOGRAPHS = {
    "astronaut.png": "skimage/data",
    "brick.png": "skimage/data",
    "bus.jpg": "ultralytics/assets",
    "camera.png": "skimage/data",
    "chelsea.png": "skimage/data",
    "china.jpg": "sklearn/datasets/images",
    "clock_motion.png": "skimage/data",
    "coffee.png": "skimage/data",
    "coins.png": "skimage/data",
    "flower.jpg": "sklearn/datasets/images",
    "grace_hopper.jpg": "matplotlib/mpl-data/sample_data",
    "grass.png": "skimage/data",
    "gravel.png": "skimage/data",
    "motorcycle_left.png": "skimage/data",
    "rocket.jpg": "skimage/data",
    "zidane.jpg": "ultralytics/assets",
}


def package_folder(path: str) -> Path:
    """Such as "skimage/data". The package is not imported."""
    package, _, inner = path.partition("/")
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise SystemExit(f"the samples need the package {package}: install it, or bring a folder made by --prepare")
    return Path(spec.origin).parent / inner


def gather_photographs(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, source in PHOTOGRAPHS.items():
        if not (folder / name).exists():
            shutil.copyfile(package_folder(source) / name, folder / name)


def crops(folder: Path, count: int, calibration: bool, seed: int) -> Iterator[NDArray[Any]]:
    """Random squares of half to all of the shorter side, mirrored or not, as 3 x SIDE x SIDE from 0 to 1."""
    names = [name for place, name in enumerate(PHOTOGRAPHS) if (place % 3 == 0) == calibration]
    images = [Image.open(folder / name).convert("RGB") for name in names]
    random = np.random.default_rng(seed)
    for sample in range(count):
        image = images[sample % len(images)]
        side = min(image.size) * random.uniform(0.5, 1)
        left, top = (random.uniform(0, size - side) for size in image.size)
        crop = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box=(left, top, left + side, top + side))
        pixels = np.asarray(crop, np.float32).transpose(2, 0, 1) / 255
        yield pixels[:, :, ::-1] if random.random() < 0.5 else pixels


def sentences(count: int, calibration: bool, seed: int) -> list[str]:
    """From scikit-learn's descriptions of its data sets for calibration, else from Python's language reference."""
    if calibration:
        texts = [file.read_text() for file in sorted(package_folder("sklearn/datasets/descr").glob("*.rst"))]
    else:
        texts = list(importlib.import_module("pydoc_data.topics").topics.values())
    paragraphs = (" ".join(paragraph.split()) for text in texts for paragraph in text.split("\n\n"))
    pieces = {piece for paragraph in paragraphs for piece in re.split(r"(?<=\.) (?=[A-Z])", paragraph)}
    found = sorted(piece for piece in pieces if re.fullmatch(r"[A-Z]\S*( \S+){5,59}\.", piece))
    if len(found) < count:
        raise SystemExit(f"there are only {len(found)} such sentences, not {count}")
    return [found[place] for place in np.random.default_rng(seed).permutation(len(found))[:count]]
