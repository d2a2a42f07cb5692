"""Classifies a photograph with a trained ResNet-18 from Hugging Face, through `smelt build` and `smelt run`.

    python examples/classify_photo.py FOLDER [--device cuda] [--precision fp16] [--compare]

It first writes the model, the labels and a photograph into FOLDER, unless they are there: a folder made with
--write-only also works on a machine with no network.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from resnet18 import CLASSES, SIDE, random_weights, resnet18

WEIGHTS_REPOSITORY = "timm/resnet18.a1_in1k"
LABELS_REPOSITORY = "microsoft/resnet-50"
MEAN, DEVIATION, CROP_FRACTION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 0.95


def write_model(folder: Path) -> tuple[Path, Path | None]:
    """Returns the model and, if it is the trained one, its labels."""
    trained, labels = folder / "resnet18.onnx", folder / "labels.txt"
    if trained.exists() and labels.exists():
        return trained, labels

    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        config = json.loads(Path(hf_hub_download(LABELS_REPOSITORY, "config.json")).read_text(encoding="utf-8"))
        weights = load_file(hf_hub_download(WEIGHTS_REPOSITORY, "model.safetensors"))
    except Exception as error:  # the hub's client raises its own errors and those of its HTTP library
        print(f"Cannot get {WEIGHTS_REPOSITORY} from Hugging Face ({type(error).__name__}).", file=sys.stderr)
        print("Running a ResNet-18 made on the spot, whose random weights give meaningless classes.", file=sys.stderr)
        untrained = folder / "resnet18-untrained.onnx"
        onnx.save(resnet18(random_weights()), untrained)
        return untrained, None
    onnx.save(resnet18(lambda name, shape: weights[name].reshape(shape)), trained)
    labels.write_text("".join(config["id2label"][str(i)] + "\n" for i in range(CLASSES)), encoding="utf-8")
    return trained, labels


def write_photo(folder: Path) -> Path:
    photo = folder / "cat.png"
    if not photo.exists():
        package = importlib.metadata.distribution("scikit-image")
        shutil.copyfile(str(package.locate_file("skimage/data/chelsea.png")), photo)
    return photo


def call(*command: object) -> None:
    words = [str(word) for word in command]
    print(f"\n$ {shlex.join(words)}", flush=True)
    if status := subprocess.run(words, check=False).returncode:
        sys.exit(status)


def agrees_with_onnxruntime(model: Path, photo: Path, outputs: Path) -> bool:
    """Pillow prepares the image here, so that this checks Smelt's decoding and resizing too."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers
    import onnxruntime
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    width, height = (int(side * SIDE / CROP_FRACTION / min(image.size) + 1e-6) for side in image.size)
    left, top = round((width - SIDE) / 2), round((height - SIDE) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR).crop((left, top, left + SIDE, top + SIDE))
    x = ((np.asarray(image) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"image": x})
    actual = np.load(outputs)["logits"]
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    print(f"\nTop class: Smelt {actual.argmax()}, ONNX Runtime {expected.argmax()}; relative error {error:.1e}")
    return bool(actual.argmax() == expected.argmax())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--photo", type=Path, help="a JPEG or PNG (default: scikit-image's cat)")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="tf32")
    parser.add_argument("--smelt", default="smelt", help="the command to run")
    parser.add_argument("--write-only", action="store_true", help="only write the model, labels and photograph")
    parser.add_argument("--compare", action="store_true", help="fail unless ONNX Runtime gives the same top class")
    args = parser.parse_args()
    if not args.write_only and not shutil.which(args.smelt):
        parser.error(f"cannot find '{args.smelt}': install Smelt, or name the command with --smelt")

    args.folder.mkdir(parents=True, exist_ok=True)
    model, labels = write_model(args.folder)
    photo = args.photo or write_photo(args.folder)
    if args.write_only:
        return 0

    engine, outputs = model.with_suffix(".smelt"), args.folder / "outputs.npz"
    call(args.smelt, "build", model, "-o", engine, "--device", args.device, "--precision", args.precision)
    image = (
        "--crop-fraction",
        CROP_FRACTION,
        "--mean",
        ",".join(map(str, MEAN)),
        "--std",
        ",".join(map(str, DEVIATION)),
    )
    classes = ("--labels", labels) if labels else ("--top", 5)
    call(args.smelt, "run", engine, "--device", args.device, "--input", photo, *image, *classes, "-o", outputs)
    return int(args.compare and not agrees_with_onnxruntime(model, photo, outputs))


if __name__ == "__main__":
    sys.exit(main())
