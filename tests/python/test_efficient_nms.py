"""TensorRT's EfficientNMS_TRT, against a plain greedy loop."""

import numpy as np
import pytest
from node_support import node_model
from support import assert_same, normal, rng

import smelt

LIMIT = 30


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def suppress(corners, scores, background_class=-1, class_agnostic=0, **_):
    corners = np.broadcast_to(corners, (*scores.shape, 4))
    counts, classes = np.zeros((len(scores), 1), np.int32), np.zeros((len(scores), LIMIT), np.int32)
    boxes, best = np.zeros((*classes.shape, 4), np.float32), np.zeros(classes.shape, np.float32)
    for image, table in enumerate(scores):
        for box, label in zip(*np.unravel_index(np.argsort(-table, None), table.shape), strict=True):
            count, own = counts[image, 0], corners[image, box, label]
            if count == LIMIT or table[box, label] < 0.6 or label == background_class:
                continue
            rivals = [boxes[image, i] for i in range(count) if class_agnostic or classes[image, i] == label]
            if all(overlap(own, rival) < 0.3 for rival in rivals):
                boxes[image, count], best[image, count], classes[image, count] = own, table[box, label], label
                counts[image] += 1
    return [counts, boxes, best, classes]


@pytest.mark.parametrize(
    ("boxes_by_class", "anchored", "attributes"),
    [
        (False, False, {}),
        (True, False, {"background_class": 0, "score_activation": 1}),
        (False, False, {"class_agnostic": 1, "box_coding": 1}),
        (False, True, {"box_coding": 1}),
    ],
)
def test_efficient_nms(device, boxes_by_class, anchored, attributes):
    shape = (3, 50, 3 if boxes_by_class else 1, 2)
    centres, sizes = rng.uniform(0, 1, shape), rng.uniform(0.2, 0.6, shape)
    corners = np.concatenate([centres - sizes / 2, centres + sizes / 2], -1)
    if anchored:
        centres, sizes = (centres - 0.5) / 0.25, np.log(sizes / 0.25)
    boxes = np.concatenate([centres, sizes], -1) if "box_coding" in attributes else corners
    # Many detections, few, and none.
    logits = normal(3, 50, 3) - np.float32([0, 1.5, 9]).reshape(3, 1, 1)
    scores = 1 / (1 + np.exp(-logits))
    inputs = [
        np.float32(boxes if boxes_by_class else boxes[:, :, 0]),
        logits if "score_activation" in attributes else scores,
        np.tile(np.float32([0.5, 0.5, 0.25, 0.25]), (1, 50, 1)) if anchored else None,
    ]
    limits = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_output_boxes": LIMIT}
    model, feed = node_model("TRT.EfficientNMS_TRT", inputs, 4, (0,), **limits, **attributes)
    actual = smelt.build(model, device=device, precision="fp32").run(feed)
    assert_same(list(actual.values()), suppress(corners, scores, **attributes))
