"""Exports the trained DETR of Hugging Face's facebook/detr-resnet-50 to ONNX, with its classes' names.

    python examples/export_detr.py detr.onnx [--size HEIGHT WIDTH]

It needs torch, transformers, timm and onnxscript.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from transformers import DetrForObjectDetection

REPOSITORY = "facebook/detr-resnet-50"


class Detr(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = DetrForObjectDetection.from_pretrained(REPOSITORY)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.net(pixel_values=images)
        return result.logits, result.pred_boxes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=[800, 800], metavar=("HEIGHT", "WIDTH"))
    arguments = parser.parse_args()

    model = Detr().eval()
    images = torch.zeros(1, 3, *arguments.size)
    program = torch.onnx.export(model, (images,), output_names=["logits", "boxes"], optimize=False, verbose=False)
    program.model.metadata_props["names"] = repr(model.net.config.id2label)
    partial = arguments.file.with_suffix(".partial.onnx")
    program.save(partial, external_data=False)
    partial.replace(arguments.file)


if __name__ == "__main__":
    main()
