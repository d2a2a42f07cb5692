"""The trained networks of the accuracy study, as ONNX files, and their feeds."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import accuracy_samples
import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

REPOSITORIES = {
    "resnet50": "timm/resnet50.a1_in1k",
    "vit": "google/vit-base-patch16-224",
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "resnet18": "timm/resnet18.a1_in1k",
}
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
NORMALISATIONS = {"resnet50": IMAGENET, "resnet18": IMAGENET, "vit": ((0.5,) * 3, (0.5,) * 3)}


def photographs(folder: Path) -> Path:
    accuracy_samples.gather_photographs(folder / "photographs")
    return folder / "photographs"


def resnet18_weights(folder: Path) -> dict[str, NDArray[Any]]:
    """Filters are rounded to FP16, which halves a file that may have to travel."""
    file = folder / "resnet18.npz"
    if not file.exists():
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        trained = load_file(hf_hub_download(REPOSITORIES["resnet18"], "model.safetensors"))
        narrow = {name: array.astype(np.float16) if array.ndim > 1 else array for name, array in trained.items()}
        np.savez(file, allow_pickle=False, **narrow)
    return dict(np.load(file))


def export(name: str, file: Path) -> None:
    import torch

    class Embedder(torch.nn.Module):
        """The mean over one sentence's tokens."""

        def __init__(self, encoder: torch.nn.Module) -> None:
            super().__init__()
            self.encoder = encoder

        def forward(self, ids: torch.Tensor) -> torch.Tensor:
            return self.encoder(input_ids=ids).last_hidden_state.mean(1)

    example = torch.zeros(2, 3, accuracy_samples.SIDE, accuracy_samples.SIDE)
    feed, free = "image", {"image": {0: "batch"}}
    if name == "resnet50":
        import timm

        network = timm.create_model(f"hf-hub:{REPOSITORIES[name]}", pretrained=True)
    elif name == "vit":
        from transformers import ViTForImageClassification

        network = ViTForImageClassification.from_pretrained(REPOSITORIES[name])
    else:
        from transformers import AutoModel

        network = Embedder(AutoModel.from_pretrained(REPOSITORIES[name]))
        example, feed, free = torch.ones(1, 8, dtype=torch.int64), "ids", {"ids": {1: "tokens"}}
    with torch.no_grad():
        torch.onnx.export(
            network.eval(), (example,), str(file), dynamo=False, opset_version=17, input_names=[feed], dynamic_axes=free
        )


def model(name: str, folder: Path) -> bytes | str:
    if name == "resnet18":
        sys.path.append(str(Path(__file__).parents[1] / "examples"))
        from resnet18 import resnet18

        weights = resnet18_weights(folder)
        return bytes(resnet18(lambda key, _: weights[key]).SerializeToString())
    file = folder / f"{name}.onnx"
    if not file.exists():
        unfinished = file.with_suffix(".part")
        export(name, unfinished)
        unfinished.replace(file)
    return str(file)


def feeds(name: str, folder: Path, count: int, calibration: bool, seed: int) -> Iterator[Feeds]:
    if name == "minilm":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_pretrained(REPOSITORIES[name])
        tokenizer.no_padding()
        for sentence in accuracy_samples.sentences(count, calibration, seed):
            yield {"ids": np.array([tokenizer.encode(sentence).ids], np.int64)}
        return
    mean, deviation = np.array(NORMALISATIONS[name], np.float32)[:, :, None, None]
    for crop in accuracy_samples.crops(photographs(folder), count, calibration, seed):
        yield {"image": np.ascontiguousarray(((crop - mean) / deviation)[None])}
