"""`smelt.detection`, against OpenCV, torchvision and Ultralytics, and the example that takes frames to boxes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import make_model, normal, rng

import smelt
from smelt.detection import wrap

cv2 = pytest.importorskip("cv2")
EXAMPLES = Path(__file__).parents[2] / "examples"


def canned(outputs, height, width, opset=12):
    """A detector that gives `outputs`, by name, whatever it sees."""
    batch = len(next(iter(outputs.values())))
    ports = ", ".join(f"float{list(value.shape)} {name}" for name, value in outputs.items())
    nodes = " ".join(f"{name} = Add({name}_value, zero)" for name in outputs)
    return make_model(
        f"(float[{batch},3,{height},{width}] images) => ({ports}) {{"
        f"  most = ReduceMax<keepdims = 0>(images)  zero = Sub(most, most)  {nodes} }}",
        {f"{name}_value": value for name, value in outputs.items()},
        opset,
    )


def found_in(model, frames, device, precision="fp32"):
    """For each frame, rows of left, top, right, bottom, score and class."""
    outputs = smelt.build(model, device=device, precision=precision).run({"frames": frames})
    rows = np.concatenate([outputs["boxes"], outputs["scores"][..., None], outputs["classes"][..., None]], -1)
    return [row[:count] for row, count in zip(rows, outputs["counts"], strict=True)]


def random_frames(*shape):
    return rng.integers(0, 256, (*shape, 3), np.uint8)


def yolo_output(batch, side):
    places = rng.uniform(0, side, (batch, 2, 300)), rng.uniform(side / 6, side / 3, (batch, 2, 300))
    return np.concatenate([*places, rng.uniform(0, 1, (batch, 3, 300)) ** 4], 1).astype(np.float32)


@pytest.mark.parametrize(("fit", "channels"), [("letterbox", "bgr"), ("stretch", "rgb")])
def test_frames_are_prepared_as_opencv_does(device, fit, channels):
    mean, std = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.4])
    model = wrap(canned({"out": yolo_output(2, 48)}, 48, 64), "yolo", fit=fit, channels=channels, mean=mean, std=std)
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info("images"))
    engine = smelt.build(model, device=device, precision="fp32")
    for height, width in [(48, 64), (101, 333), (30, 17), (1, 500)]:
        frames = random_frames(2, height, width)
        scale = min(48 / height, 64 / width)
        tall, wide = (max(round(height * scale), 1), round(width * scale)) if fit == "letterbox" else (48, 64)
        top, left = (48 - tall) // 2, (64 - wide) // 2
        canvas = np.full((2, 48, 64, 3), 114.0)
        canvas[:, top : top + tall, left : left + wide] = [
            cv2.resize(frame.astype(np.float32), (wide, tall)) for frame in frames
        ]
        expected = ((canvas[..., ::-1] if channels == "bgr" else canvas) / 255 - mean) / std
        np.testing.assert_allclose(engine.run({"frames": frames})["images"], expected.transpose(0, 3, 1, 2), atol=1e-3)


def test_yolo_boxes_are_those_of_ultralytics(device, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")  # without it the import probes the network
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    torch, nms, ops = map(pytest.importorskip, ("torch", "ultralytics.utils.nms", "ultralytics.utils.ops"))
    output = yolo_output(2, 64)
    model = wrap(canned({"boxes": output}, 64, 64), "yolo", iou_threshold=0.3, max_boxes=300)
    expected = nms.non_max_suppression(torch.tensor(output), 0.25, 0.3, max_time_img=60)
    for ours, theirs in zip(found_in(model, random_frames(2, 120, 320), device), expected, strict=True):
        theirs[:, :4] = ops.scale_boxes((64, 64), theirs[:, :4], (120, 320))
        assert 20 < len(theirs) < (output[0, 4:].max(0) > 0.25).sum() - 20
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-3)


def test_retinanet_boxes_are_those_of_torchvision(device):
    torch, detection = map(pytest.importorskip, ("torch", "torchvision.models.detection"))
    height, width, classes = 128, 160, 4
    grids = [(-(-height // stride), -(-width // stride)) for stride in (8, 16, 32, 64, 128)]
    logits = [normal(1, 9 * classes, *grid) - 2.5 for grid in grids]
    deltas = [normal(1, 36, *grid, scale=0.3) for grid in grids]

    backbone = torch.nn.Identity()
    backbone.out_channels = 1
    reference = detection.RetinaNet(backbone, classes, score_thresh=0.4, detections_per_img=200)
    images = detection.image_list.ImageList(torch.empty(1, 3, height, width), [(height, width)])
    (anchors,) = reference.anchor_generator(images, list(map(torch.tensor, logits)))

    def rows(maps):
        return [torch.tensor(m).unflatten(1, (9, -1)).permute(0, 3, 4, 1, 2).flatten(1, 3) for m in maps]

    heads = {"cls_logits": rows(logits), "bbox_regression": rows(deltas)}
    by_level = anchors.split([9 * y * x for y, x in grids])
    (theirs,) = reference.postprocess_detections(heads, [by_level], [(height, width)])
    expected = np.column_stack([theirs["boxes"] * 2, theirs["scores"], theirs["labels"]])

    maps = {f"map{i}": value for i, value in enumerate(logits + deltas)}
    model = wrap(canned(maps, height, width), "retinanet", score_threshold=0.4, max_boxes=200)
    (ours,) = found_in(model, random_frames(1, 2 * height, 2 * width), device)
    assert len(expected) > 50
    np.testing.assert_allclose(ours, expected, atol=1e-3)


def test_detr_boxes_skip_the_empty_class_and_are_not_suppressed(device):
    logits = np.log([[[0.8, 0.1, 0.1], [0.05, 0.05, 0.9], [0.9, 0.05, 0.05], [0.1, 0.85, 0.05]]], dtype=np.float32)
    boxes = np.array([[[0.5, 0.5, 0.5, 0.2]] * 3 + [[0.9, 0.25, 0.4, 0.5]]], np.float32)
    model = wrap(canned({"first": boxes, "second": logits}, 32, 32), "detr")
    expected = [[1000, 400, 3000, 600, 0.9, 0], [2800, 0, 4000, 500, 0.85, 1], [1000, 400, 3000, 600, 0.8, 0]]
    np.testing.assert_allclose(found_in(model, random_frames(1, 1000, 4000), device)[0], expected, atol=1e-2)


@pytest.mark.parametrize(
    ("style", "options", "words"),
    [
        ("ssd", {}, "one of yolo, detr, retinanet"),
        ("detr", {}, "is the style right"),
        ("retinanet", {}, "is the style right"),
        ("yolo", {"size": (32, 32)}, "exported for the size"),
        ("yolo", {"mean": 0.5}, "three numbers"),
        ("yolo", {"mean": ("r", "g", "b")}, "three numbers"),
        ("yolo", {"size": (64.0, 64.0)}, "size must be an integer"),
        ("yolo", {"max_candidates": 1e3}, "max_candidates must be an integer"),
        ("yolo", {"max_boxes": None}, "max_boxes must be an integer"),
        ("yolo", {"score_threshold": "0.5"}, "score_threshold must be a number"),
    ],
)
def test_mistakes_are_named(style, options, words):
    with pytest.raises(smelt.UsageError, match=words):
        wrap(canned({"out": yolo_output(1, 64)}, 64, 64), style, **options)


def test_detectors_that_would_decode_to_nonsense_are_refused():
    of_bytes, of_poses = (canned({"out": yolo_output(1, 64)}, 64, 64) for _ in range(2))
    of_bytes.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    onnx.helper.set_model_props(of_poses, {"task": "pose"})
    for model, style, words in [
        (of_bytes, "yolo", "must be of floats"),
        (of_poses, "yolo", "'pose'"),
        (of_poses.SerializeToString(), "yolo", "not bytes"),
        (canned({"out": normal(1, 252, 8)}, 64, 64), "yolo", "is .batch, 252, 8."),
        (canned({"out": normal(1, 300, 6)}, 64, 64), "yolo", "is .batch, 300, 6."),
        (canned({"a": normal(1, 5, 3), "b": normal(1, 5, 6)}, 64, 64), "detr", "4 numbers"),
    ]:
        with pytest.raises(smelt.UsageError, match=words):
            wrap(model, style)
    wrap(canned({"many_classes": normal(1, 1207, 84)}, 64, 64), "yolo")


def test_a_sigmoid_before_a_cast_is_not_applied_twice(device):
    model = make_model(
        "(float[1,3,32,32] images) => (float[1,1,1,1] s, float[1,4,1,1] b) {"
        "  p = Sigmoid(logit)  q = Cast<to = 1>(p)  s = Identity(q)  b = Identity(deltas) }",
        {"logit": np.zeros((1, 1, 1, 1), np.float32), "deltas": np.zeros((1, 4, 1, 1), np.float32)},
    )
    wrapped = wrap(model, "retinanet", anchors=[[[0, 0, 8, 8]]], size=np.array([32, 32], np.int32))
    np.testing.assert_allclose(found_in(wrapped, random_frames(1, 32, 32), device)[0], [[0, 0, 8, 8, 0.5, 0]])


def detect_objects(*arguments):
    command = [sys.executable, EXAMPLES / "detect_objects.py", *arguments, "--out", "found"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout, [json.loads(line) for line in Path("found/boxes.jsonl").read_text().splitlines()]


def test_the_example_takes_a_video_and_a_saved_engine(device, in_tmp_path):
    output = np.array([[[32], [32], [16], [8], [0.1], [0.9]]], np.float32)
    onnx.save(canned({"out": output}, 64, 64), "model.onnx")
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (128, 96))
    for _ in range(4):
        video.write(np.zeros((96, 128, 3), np.uint8))
    video.release()
    text, records = detect_objects(
        "model.onnx", "clip.avi", "--style=yolo", f"--device={device}", "--save-engine=e.smelt"
    )
    assert [record["objects"] for record in records] == [
        [{"class": 1, "label": "1", "score": 0.9, "box": [48, 40, 80, 56]}]
    ] * 4
    assert all(stage in text for stage in ("read", "engine", "draw", "write", "preprocess", "postprocess"))
    drawn = cv2.VideoCapture("found/drawn.mp4")
    assert drawn.get(cv2.CAP_PROP_FRAME_COUNT) == 4 and drawn.read()[1][56, 64].max() > 100
    assert detect_objects("e.smelt", "clip.avi", "--frames=2")[1] == records[:2]


@pytest.fixture(scope="module")
def trained_detr():
    """Exported once, into the folder that the scripts keep their caches in."""
    file = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "smelt-dev", "detr-480.onnx")
    if not file.exists():
        if "SMELT_TEST_DOWNLOADS" not in os.environ:
            pytest.skip("SMELT_TEST_DOWNLOADS=1 lets it fetch DETR's weights")
        file.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([sys.executable, EXAMPLES / "export_detr.py", file, "--size", "480", "480"], check=True)
    return file


def test_trained_detr_finds_the_cup_and_the_spoon_in_a_photograph(device, trained_detr, in_tmp_path):
    photo = Path(pytest.importorskip("skimage").__file__).parent / "data" / "coffee.png"
    _, (record,) = detect_objects(trained_detr, photo, "--style=detr", f"--device={device}")
    boxes = {found["label"]: found["box"] for found in reversed(record["objects"])}
    # As the same weights give them through the transformers library's own processing, which smooths as it resizes.
    expected = {"cup": [171, 20, 409, 285], "dining table": [0, 1, 600, 398], "spoon": [329, 65, 427, 328]}
    assert sorted(boxes) == list(expected)
    np.testing.assert_allclose([boxes[label] for label in expected], list(expected.values()), atol=3)
    assert cv2.imread("found/00000_coffee.png").shape == (400, 600, 3)
