"""Wraps a detector so that one engine takes uint8 frames and gives boxes in the frames' own coordinates.

```python
engine = smelt.build(smelt.detection.wrap("yolov8n.onnx", "yolo"), precision="fp16")
found = engine.run({"frames": frame[None]})
```

It needs the onnx package.
"""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from .. import FileError, UsageError
from ._steps import AFTER, BEFORE, Steps

__all__ = ["AFTER", "BEFORE", "retinanet_anchors", "wrap"]

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_UNIT = {"mean": (0.0, 0.0, 0.0), "std": (1.0, 1.0, 1.0)}
# What each family's own code does. No overlap reaches 2, so DETR's boxes are never suppressed.
_STYLES: dict[str, dict[str, Any]] = {
    "yolo": {**_UNIT, "side": 640, "fit": "letterbox", "pad": (114 / 255,) * 3, "score": 0.25, "iou": 0.7},
    "detr": {**_IMAGENET, "side": 800, "fit": "stretch", "pad": None, "score": 0.7, "iou": 2.0},
    "retinanet": {**_IMAGENET, "side": 800, "fit": "letterbox", "pad": None, "score": 0.3, "iou": 0.5},
}
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)


def wrap(
    model: str | os.PathLike[str] | onnx.ModelProto,
    style: str,
    *,
    size: Sequence[int] | None = None,
    fit: str | None = None,
    channels: str = "rgb",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    activation: str | None = None,
    anchors: Sequence[ArrayLike] | None = None,
    score_threshold: float | None = None,
    iou_threshold: float | None = None,
    max_boxes: int = 100,
    max_candidates: int = 1000,
) -> onnx.ModelProto:
    """Returns a model from `frames`, uint8 [batch, height, width, 3] of any size, to `counts` [batch], `boxes`
    [batch, max_boxes, 4] as left, top, right and bottom, `scores` and `classes`. Each row starts with its best box.

    Args:
        model: A detector that takes RGB images as [batch, 3, height, width].
        style: "yolo" gives [batch, 4 + classes, anchors]. "detr" gives logits, and boxes from 0 to 1. "retinanet" gives
            a score map for each level, then a box map for each.
        size: The height and width that the detector sees, unless it fixes them.
        fit: "letterbox" keeps the frame's proportions and pads it evenly; "stretch" does not.
        channels: The frames' order, "rgb" or "bgr".
        mean: Of red, green and blue, on a scale from 0 to 1.
        std: Likewise.
        activation: What turns the detector's scores into probabilities: "none", "sigmoid", or "softmax", whose last
            class means no object.
        anchors: For each of RetinaNet's levels, the corners of the anchors around one position, as [anchors, 4].
        score_threshold: Boxes below it are dropped.
        iou_threshold: A box is dropped if it overlaps a better one of its class by this much.
        max_boxes: For each frame.
        max_candidates: Only this many of the best boxes are compared with each other.
    """
    usual = _STYLES[_choice("style", style, list(_STYLES))]
    model = _copy_of(model)
    steps = Steps(model)
    image, *others = steps.inputs
    height, width = _canvas(image, size, usual["side"])
    mean = _colour("mean", usual["mean"] if mean is None else mean)
    std = _colour("std", usual["std"] if std is None else std)
    if 0 in std:
        raise UsageError("std must not be 0")
    max_boxes, max_candidates = _count("max_boxes", max_boxes), _count("max_candidates", max_candidates)
    canvas = np.array([height, width])

    fit = _choice("fit", fit or usual["fit"], ["letterbox", "stretch"])
    frame, fitted, corner = steps.call(BEFORE, fit, "frames", canvas, outputs=3)
    order = np.array([0, 1, 2] if _choice("channels", channels, ["rgb", "bgr"]) == "rgb" else [2, 1, 0])
    colours = (np.array(values, np.float32) for values in (usual["pad"] or mean, mean, std))
    steps.feed(image, *steps.call(BEFORE, "prepare", "frames", canvas, frame, fitted, corner, order, *colours))
    for port in others:
        if port.name != "pixel_mask":
            raise UsageError(f"the detector must take only images, and at most a pixel_mask, but takes '{port.name}'")
        steps.feed(port, *steps.call(BEFORE, "mask", "frames", canvas))

    if style == "retinanet":
        scores, boxes = _decode_retinanet(steps, anchors, canvas)
        activation = activation or ("none" if steps.operator_of(steps.outputs[0]) == "Sigmoid" else "sigmoid")
    elif style == "detr":
        scores, boxes = steps.call(AFTER, "detr", *_logits_and_boxes(steps), canvas, outputs=2)
    else:
        _check_yolo(model, steps.outputs[0], height, width)
        scores, boxes = steps.call(AFTER, "yolo", steps.outputs[0].name, outputs=2)
    activation = _choice(
        "activation", activation or ("softmax" if style == "detr" else "none"), ["none", "sigmoid", "softmax"]
    )
    if activation != "none":
        (scores,) = steps.call(AFTER, activation, scores)
    scores, boxes = steps.call(AFTER, "shortlist", scores, boxes, np.array([max_candidates]), outputs=2)
    if style == "yolo" or activation == "softmax":
        (scores,) = steps.call(AFTER, "best_class", scores)
    limits = {
        "score_threshold": max(_threshold("score_threshold", score_threshold, usual["score"]), 0.0),
        "iou_threshold": _threshold("iou_threshold", iou_threshold, usual["iou"]),
        "max_output_boxes": max_boxes,
    }
    results = steps.call(AFTER, "finish", scores, boxes, frame, fitted, corner, outputs=4, **limits)
    return steps.finish(image, dict(zip(("counts", "boxes", "scores", "classes"), results, strict=True)))


def retinanet_anchors(levels: int = 5) -> list[np.ndarray[Any, Any]]:
    """Those of torchvision: three proportions and three sizes, from 32 pixels and doubling with each level."""
    anchors = []
    for level in range(levels):
        sides = [int(32 * 2**level * 2 ** (step / 3)) for step in range(3)]
        sizes = [(side / math.sqrt(ratio), side * math.sqrt(ratio)) for ratio in (0.5, 1, 2) for side in sides]
        anchors.append(np.round(np.array([(-w, -h, w, h) for w, h in sizes], np.float32) / 2))
    return anchors


def _choice(name: str, value: str, choices: list[str]) -> str:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def _colour(name: str, values: Sequence[float]) -> Sequence[float]:
    if np.shape(values) != (3,) or np.asarray(values).dtype.kind not in "fiu":
        raise UsageError(f"{name} must be three numbers, not {values!r}")
    return values


def _count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise UsageError(f"{name} must be an integer of at least 1, not {value!r}")
    return int(value)


def _threshold(name: str, value: Any, usual: float) -> float:
    if value is not None and (not isinstance(value, numbers.Real) or math.isnan(value)):
        raise UsageError(f"{name} must be a number, not {value!r}")
    return usual if value is None else float(value)


def _copy_of(model: Any) -> onnx.ModelProto:
    if isinstance(model, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(model)
        return copy
    if isinstance(model, bytes):
        raise UsageError("model must be a path or an onnx.ModelProto, not bytes: use onnx.load_from_string")
    try:
        return onnx.load(model, format="protobuf")
    except Exception as error:  # protobuf's class depends on its version
        raise FileError(f"cannot read '{model}' as an ONNX model: {error}") from error


def _sizes(port: onnx.ValueInfoProto) -> list[int]:
    """0 is a free size."""
    return [max(dim.dim_value, 0) for dim in port.type.tensor_type.shape.dim]


def _canvas(image: onnx.ValueInfoProto, size: Sequence[int] | None, side: int) -> tuple[int, int]:
    shape = _sizes(image)
    if len(shape) != 4 or shape[1] not in (0, 3):
        raise UsageError(f"the detector's input '{image.name}' must be [batch, 3, height, width], but is {shape}")
    if image.type.tensor_type.elem_type not in _FLOATS:
        raise UsageError(f"the detector's input '{image.name}' must be of floats, as it receives normalised images")
    if size is None:
        return shape[2] or side, shape[3] or side
    if np.shape(size) != (2,):
        raise UsageError(f"size must be a height and a width, not {size!r}")
    size = [_count("each side of size", length) for length in size]
    if any(fixed not in (0, wanted) for fixed, wanted in zip(shape[2:], size, strict=True)):
        raise UsageError(f"the detector was exported for the size {shape[2:]}, not {list(size)}")
    return size[0], size[1]


def _check_ranks(ports: Sequence[onnx.ValueInfoProto], rank: int, rule: str) -> None:
    for port in ports:
        if len(_sizes(port)) not in (0, rank):
            raise UsageError(f"{rule}, but '{port.name}' has {len(_sizes(port))} axes: is the style right?")


def _check_yolo(model: onnx.ModelProto, port: onnx.ValueInfoProto, height: int, width: int) -> None:
    """YOLO's other outputs have three axes too, and would decode to nonsense."""
    rule = "a YOLO model's first output is [batch, 4 + classes, anchors], as from YOLOv8's export without NMS"
    _check_ranks([port], 3, rule)
    _, rows, columns = _sizes(port) or (0, 0, 0)
    # A box and its scores are fewer than the cells of the finest grid, and the anchors are not.
    if 0 < rows <= 4 or 4 < columns < min(rows, (height // 8) * (width // 8)):
        raise UsageError(f"{rule}, but '{port.name}' is [batch, {rows}, {columns}]")
    for entry in model.metadata_props:
        if entry.key == "task" and entry.value in ("segment", "pose", "obb"):
            raise UsageError(f"{rule}, but this model's task, '{entry.value}', adds rows that are no classes")


def _logits_and_boxes(steps: Steps) -> list[str]:
    rule = "a DETR model's first outputs are logits and boxes, each [batch, queries, ...]"
    ports = steps.outputs[:2]
    if len(ports) < 2:
        raise UsageError(f"{rule}, but this model has one output: is the style right?")
    _check_ranks(ports, 3, rule)
    ports.sort(key=lambda port: (_sizes(port)[-1:] == [4], "box" in port.name))
    if _sizes(ports[1])[-1:] not in ([], [0], [4]):
        raise UsageError(f"{rule}, but neither has the 4 numbers of a box: is the style right?")
    return [port.name for port in ports]


def _decode_retinanet(steps: Steps, anchors: Sequence[ArrayLike] | None, canvas: Any) -> list[str]:
    rule = "a RetinaNet gives a score map for each level and then a box map for each, all [batch, channels, y, x]"
    levels, odd = divmod(len(steps.outputs), 2)
    if odd:
        raise UsageError(f"{rule}, but this model has {len(steps.outputs)} outputs: is the style right?")
    _check_ranks(steps.outputs, 4, rule)
    tables = [np.asarray(table, np.float32) for table in (retinanet_anchors(levels) if anchors is None else anchors)]
    if len(tables) != levels or any(table.ndim != 2 or table.shape[1] != 4 for table in tables):
        raise UsageError(f"anchors must be {levels} arrays of [anchors, 4], one for each level")
    decoded = []
    for scores, boxes, table in zip(steps.outputs[:levels], steps.outputs[levels:], tables, strict=True):
        if _sizes(boxes)[1:2] not in ([], [0], [table.size]):
            raise UsageError(
                f"'{boxes.name}' has {_sizes(boxes)[1]} channels, which {len(table)} anchors do not explain"
            )
        decoded.append(steps.call(AFTER, "retinanet", scores.name, boxes.name, table, canvas, outputs=2))
    return [steps.join(names) for names in zip(*decoded, strict=True)]
