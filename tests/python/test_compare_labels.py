"""`smelt compare` on labelled data sets, and on detectors."""

import json
from pathlib import Path

import numpy as np
import pytest
from cli_support import call, refusal, save_model
from compare_support import compared, save_arrays, with_onnxruntime  # noqa: F401
from PIL import Image

pytestmark = pytest.mark.usefixtures("with_onnxruntime")

# The reference is right about three of these. The engine favours class 2, and is right about two.
SAMPLES = {"ant/a.npy": [3, 0, 0], "ant/b.npy": [1, 0, 0], "bee/c d.npy": [3, 0, 0], "cow/e.npy": [0, 0, 1]}
CLASSIFIERS = "engine.onnx", "--against", "reference.onnx", "--device", "cpu", "--input", "data"


@pytest.fixture
def classifiers(in_tmp_path):
    graph = "(float[N, 3] x) => (float[N, 3] y) { y = Add(x, bias) }"
    save_model(graph, "engine.onnx", weights={"bias": np.float32([0, 0, 2])})
    save_model(graph, "reference.onnx", weights={"bias": np.float32([0, 0, 0])})
    save_arrays("data", {name: np.float32([scores]) for name, scores in SAMPLES.items()})


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("data", None),
        ("val.txt", "cow/e.npy 2\nant/a.npy 0\nant/b.npy 0\nbee/c d.npy 1\nother.npy 1\n"),
        ("val.txt", "C:\\set\\ant\\a.jpg\t0\r\nb\t0\r\nc d.npy\t1\r\ne\t2\r\n"),
        ("val.csv", '\ufeff"label";"file";"width"\n0;"a.npy";5\n0;"b.npy";5\n1.0;"c d.npy";5\n2;"e.npy";5\n;;\n'),
        ("data/order.txt", "class\n0\n0\n\n1\n2.000e+00"),
        ("names.txt", "ant emmet, pismire\nbee\ncow\n"),
        ("order.json", "[0, 0, 1, 2]"),
        ("named.json", '{"e": 2, "a.npy": 0, "ant/b.npy": 0, "c d": "1"}'),
        ("class_to_idx.json", '{"ant": 0, "bee": 1, "cow": 2}'),
        ("config.json", '{"id2label": {"0": "ant", "1": "bee", "2": "cow"}}'),
        ("data/labels.npy", np.int32([0, 0, 1, 2])),
    ],
)
@pytest.mark.usefixtures("classifiers")
def test_each_form_of_classes(file, content):
    if isinstance(content, str):
        Path(file).write_bytes(content.encode())
    elif content is not None:
        np.save(file, content)
    accuracy = compared(*CLASSIFIERS, "--labels", file, status=1)["accuracy"]
    assert accuracy == {"outputs": ["y"], "labels": 4, "top1": {"engine": 0.5, "reference": 0.75}}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("0\n0\n1", "3 labels for 4 samples"),
        ("0\n0\n1\n2\n2", "5 labels"),
        ("0\n0\nbee\n2", "'bee' is not a class's number"),
        ("1\n1\n2\n3", "the class 3, but those of the output 'y' are 0 to 2"),
        ("a 0\nb 0\ne 2", "no class for the sample 'bee/c d.npy'"),
        ("a 0\nb 0\nc d 1\ne 2\na 1", "two classes"),
        ("a,ant\nb,ant\nc d,bee\ne,cow", "as a number"),
        ("a,0,7\nb,0,7\nc d,1,7\ne,2,7", "several numbers"),
        ("ant\nbee\ncat", "no class is called 'cow'"),
        ("ant\nbee\ncow\ndog", "4 classes, but the output 'y' has 3"),
    ],
)
@pytest.mark.usefixtures("classifiers")
def test_wrong_labels_are_refused(content, cause):
    Path("labels.txt").write_text(content)
    message = refusal("compare", *CLASSIFIERS, "--labels", "labels.txt")
    assert cause in message
    assert "labels.txt" in message


@pytest.mark.usefixtures("classifiers")
def test_an_unclear_order_is_refused():
    save_arrays("numbered", {f"{i}.npy": np.float32([[1, 0, 0]]) for i in (9, 10)})
    Path("labels.txt").write_text("0\n1\n")
    assert "'10.npy' sorts before '9.npy'" in refusal(
        "compare", *CLASSIFIERS[:-1], "numbered", "--labels", "labels.txt"
    )


@pytest.mark.usefixtures("classifiers")
def test_a_limit_on_the_drop():
    compared(*CLASSIFIERS, "--labels", "data", "--max-accuracy-drop", 0.25)
    report = compared(*CLASSIFIERS, "--labels", "data", "--max-accuracy-drop", 0.2, status=1)
    assert report["failures"] == ["accuracy: Top-1 drops from 0.7500 to 0.5000, by more than 0.2"]


@pytest.mark.usefixtures("classifiers")
def test_a_drop_that_cannot_be_exceeded_replaces_no_tolerance():
    report = compared(*CLASSIFIERS, "--labels", "data", "--max-accuracy-drop", 0.75, status=1)
    assert "relative error" in report["failures"][0]
    np.save("wrong.npy", [1, 1, 1, 1])
    compared(*CLASSIFIERS, "--labels", "wrong.npy", "--max-accuracy-drop", 0, status=1)


@pytest.mark.parametrize(
    ("folders", "labels"),
    [("2010", {"0": 0, "1": 1, "2": 2}), ("201", {"0": 0, "1": 1, "2": 2}), ("2010", {"0": 2, "1": 0, "2": 1, "3": 0})],
)
def test_numbered_files_in_numbered_folders(folders, labels):
    save_model("(float[1, 3] x) => (float[1, 3] y) { y = Relu(x) }")
    save_arrays("data", {f"{k}/{i}.npy": np.eye(3, dtype=np.float32)[[int(k)]] for i, k in enumerate(folders)})
    Path("labels.json").write_text(json.dumps(labels))
    report = compared("model.onnx", "--device", "cpu", "--input", "data", "--labels", "labels.json")
    assert report["accuracy"]["top1"] == {"engine": 1, "reference": 1}


def test_a_batch_has_a_label_for_each_row():
    save_model("(float[N, 8] x) => (float[N, 8] y) { y = Softmax(x) }")
    np.save("x.npy", np.tile(np.arange(8, dtype=np.float32), (4, 1)))
    np.save("labels.npy", [7, 3, 2, 7])
    accuracy = compared("model.onnx", "--device", "cpu", "-i", "x.npy", "--labels", "labels.npy")["accuracy"]
    assert (accuracy["top1"]["engine"], accuracy["top5"]["engine"]) == (0.5, 0.75)


def test_images_take_the_options_of_run():
    save_model("(float[2, 3, 4, 4] x) => (float[2, 3, 1, 1] y) { y = GlobalAveragePool(x) }")
    for label, colour in enumerate(["red", "lime", "blue"]):
        Path(f"data/{label}").mkdir(parents=True)
        Image.new("RGB", (9, 7), colour).save(f"data/{label}/image.PNG")
    options = "model.onnx", "--device", "cpu", "--input", "data", "--labels", "data"
    assert compared(*options)["accuracy"]["top1"]["engine"] == 1
    assert compared(*options, "--bgr")["accuracy"]["top1"]["reference"] == pytest.approx(1 / 3)


ROWS = np.float32([[10, 10, 30, 30, 0.9, 0], [50, 20, 90, 40, 0.8, 1], [12, 60, 20, 70, 0.6, 1], [0, 0, 5, 5, 0.1, 0]])


def save_detector(path, outputs):
    """Its outputs are these constants, whatever the image."""
    kinds = {"float32": "float", "int64": "int64", "int32": "int32"}
    ports = ", ".join(f"{kinds[value.dtype.name]}{list(value.shape)} {name}" for name, value in outputs.items())
    body = " ".join(f"{name} = Identity(fixed_{name})" for name in outputs)
    weights = {f"fixed_{name}": value for name, value in outputs.items()}
    return save_model(f"(float[1, 3, 80, 100] x) => ({ports}) {{ {body} }}", path, weights=weights)


def detected(actual, expected, *arguments, status=0):
    models = save_detector("engine.onnx", actual), "--against", save_detector("reference.onnx", expected)
    return compared(*models, "--device", "cpu", *arguments, status=status)


def centred(rows):
    return np.hstack([(rows[:, :2] + rows[:, 2:4]) / 2, rows[:, 2:4] - rows[:, :2]])


def class_scores(rows):
    return np.eye(2, dtype=np.float32)[np.int64(rows[:, 5])] * rows[:, 4:5]


def in_format(name, rows):
    if name == "split":
        padded = np.vstack([rows, np.float32([[0, 0, 9, 9, 1, 0]])])[None]
        outputs = {"boxes": padded[..., :4], "scores": padded[..., 4], "classes": np.int32(padded[..., 5])}
        return outputs | {"num_dets": np.int32([[len(rows)]])}
    if name == "detr":
        logits = np.log(np.hstack([class_scores(rows), 1 - rows[:, 4:5]]) + 1e-9)
        return {"logits": logits[None], "pred_boxes": (centred(rows) / np.float32([100, 80, 100, 80]))[None]}
    # A head finds each object twice, and has many more places than classes.
    twice = np.vstack([rows, rows * np.float32([1, 1, 1, 1.01, 0.99, 1]), np.zeros((20, 6), np.float32)])
    if name == "yolov8":
        return {"y": np.hstack([centred(twice), class_scores(twice)]).T[None].copy()}
    if name == "yolov5":
        return {"y": np.hstack([centred(twice), twice[:, 4:5], np.sign(class_scores(twice))])[None]}
    return {"y": rows[None]}


@pytest.mark.parametrize("name", ["rows", "split"])
def test_detections_are_matched_whatever_their_order_and_number(name):
    report = detected(in_format(name, ROWS[[2, 0, 1]]), in_format(name, ROWS))
    assert report["detections"]["format"] == name
    assert (report["detections"]["matched"], report["detections"]["mean_overlap"]) == (3, 1)


@pytest.mark.parametrize(
    ("column", "value", "counts", "cause"),
    [
        (5, 1, (2, 1, 1), "share matched"),
        (2, 90, (2, 1, 1), "share matched"),
        (2, 32, (3, 0, 0), "boxes"),
        (4, 0.2, (3, 0, 0), "scores"),
    ],
)
def test_a_wrong_detection_fails(column, value, counts, cause):
    rows = ROWS.copy()
    rows[0, column] = value
    report = detected({"y": rows}, {"y": ROWS}, status=1)
    assert tuple(report["detections"][key] for key in ("matched", "missed", "extra")) == counts
    assert cause in report["failures"][0]


def test_with_nothing_to_match_the_elements_decide():
    faint = ROWS * np.float32([1, 1, 1, 1, 0.1, 1])
    assert "relative error" in detected({"y": faint[::-1].copy()}, {"y": faint}, status=1)["failures"][0]
    detected({"y": ROWS[::-1].copy()}, {"y": ROWS}, "--detections", "none", status=1)


def usage_error(outputs, *arguments):
    return refusal("compare", save_detector("model.onnx", outputs), "--device", "cpu", *arguments, status=2)


@pytest.mark.parametrize("name", ["rows", "yolov8"])
def test_a_limit_on_no_matches_replaces_no_tolerance(name):
    faint = in_format(name, ROWS * np.float32([1, 1, 1, 1, 0.1, 1]))
    detected(faint, faint, "--min-matched", 0.99)
    report = detected({"y": np.full_like(faint["y"], -777)}, faint, "--min-matched", 0.99, status=1)
    assert "relative error" in report["failures"][0]


def test_boxes_in_another_order_are_not_taken_for_padding():
    rows = np.float32([[30, 30, 80, 80, 0.9, 1], [300, 300, 40, 40, 0.9, 2], [400, 200, 50, 60, 0.8, 3]])
    wrong = np.float32([rows[0], [500, 77, 3, 3, 0.3, 7], [0] * 6])
    assert detected({"y": wrong}, {"y": rows}, status=1)["detections"] is None
    assert detected({"y": rows[::-1].copy()}, {"y": rows}, "--boxes", "cxcywh")["detections"]["matched"] == 3
    for option in [("--detections", "rows"), ("--min-matched", 1)]:
        assert "--boxes" in usage_error({"y": rows}, *option)


def test_other_outputs_are_not_taken_for_detections():
    plain = np.float32([[1, 2, 3, 4, 0.5, 0], [5, 1, 2, 7, 0, 0], [0, 3, 9, 1, 0.1, 0]])
    wrong = plain.copy()
    wrong[1:, :4] = -1234
    assert detected({"y": wrong}, {"y": plain}, status=1)["detections"] is None
    outputs = {"action": ROWS[:, :4].copy(), "score": ROWS[:, 4].copy()}
    assert detected(outputs, outputs)["detections"] is None
    assert detected(outputs, outputs, "--min-matched", 1)["detections"]["format"] == "split"


@pytest.mark.parametrize("box", [[60, 60, 50, 70], [60, 60, 60, 70]])
def test_a_box_with_no_area_needs_a_partner(box):
    many = np.vstack([ROWS + np.float32([100 * i, 0, 100 * i, 0, 0, 0]) for i in range(4)])
    more = np.vstack([many, np.float32([[*box, 0.9, 0]])])
    assert detected({"y": more}, {"y": many}, status=1)["detections"]["extra"] == 1
    assert detected({"y": many}, {"y": more}, status=1)["detections"]["missed"] == 1
    assert detected({"y": more[::-1].copy()}, {"y": more})["detections"]["matched"] == 13


@pytest.mark.parametrize(("own", "other"), [(np.nan, 0), (0, np.nan), (np.nan, np.inf), (-np.inf, np.inf)])
def test_lists_have_nan_and_infinity_on_both_sides(own, other):
    actual, expected = ROWS.copy(), ROWS.copy()
    actual[3, 0], expected[3, 0] = own, other
    assert "one side only" in detected({"y": actual}, {"y": expected}, status=1)["failures"][0]
    detected({"y": expected[::-1].copy()}, {"y": expected})


def test_lists_have_as_many_images():
    report = detected({"y": ROWS[None]}, {"y": np.stack([ROWS, 0 * ROWS])}, status=1)
    assert "images is 1 in the engine and 2 in the reference" in report["failures"][0]


@pytest.mark.parametrize("option", ["--atol", "--rtol", "--min-cosine"])
def test_limits_on_elements_are_not_ignored_for_lists(option):
    assert "--detections none" in usage_error({"y": ROWS}, option, 0.5)
    model = save_detector("model.onnx", {"y": ROWS, "masks": np.float32([1, 2])})
    assert "--detections none" in call("compare", model, "--device", "cpu", option, 0.5).stderr


@pytest.mark.parametrize(("score", "status"), [(0.34, 0), (0.36, 1)])
def test_a_detection_near_the_least_score_needs_no_partner(score, status):
    more = np.vstack([ROWS, np.float32([[60, 60, 70, 70, score, 0]])])
    detected({"y": ROWS}, {"y": more}, "--tolerance", 0.15, "--min-matched", 1, status=status)


@pytest.mark.parametrize("labels", ["coco.json", "boxes"])
@pytest.mark.parametrize("name", ["rows", "split", "yolov8", "yolov5", "detr"])
def test_mean_average_precision(name, labels):
    Path("images").mkdir()
    Path("boxes").mkdir()
    Image.new("RGB", (200, 40)).save("images/a.jpg")
    Path("boxes/a.txt").write_text("0 0.2 0.25 0.2 0.25\r\n1 0.7 0.375 0.4 0.25\r\n1  0.12 0.75 0.2 0.75 0.2 0.875\r\n")
    truth = [(3, [20, 5, 40, 10]), (8, [100, 10, 80, 10]), (8, [24, 30, 16, 5])]
    coco = {
        "images": [{"id": 5, "file_name": "a.jpg", "width": 200, "height": 40}],
        "annotations": [{"image_id": 5, "category_id": category, "bbox": box} for category, box in truth],
        "categories": [{"id": 8}, {"id": 3}],
    }
    Path("coco.json").write_text(json.dumps(coco))
    # The engine overlaps class 0's box by 0.77, which passes 6 of the 10 levels, and misses half of class 1.
    rows = ROWS.copy()
    rows[0, 2], rows[2, :4] = 36, [70, 60, 80, 70]
    options = ["--detections", "detr"] if name == "detr" else []
    options += ["--input", "images", "--labels", labels]
    accuracy = detected(in_format(name, rows), in_format(name, ROWS), *options, status=1)["accuracy"]
    assert accuracy["map"] == pytest.approx({"engine": (0.6 + 51 / 101) / 2, "reference": 1})
    assert accuracy["map50"] == pytest.approx({"engine": (1 + 51 / 101) / 2, "reference": 1})


def test_wrong_boxes_are_refused():
    options = "compare", save_detector("model.onnx", {"y": ROWS}), "--device", "cpu", "--input", "images", "--labels"
    Path("images").mkdir()
    Image.new("RGB", (8, 8)).save("images/a.png")
    Path("images/a.txt").write_text("0 10 10 30 30")
    Path("coco.json").write_text('{"images": [], "annotations": []}')
    Path("cut.json").write_text('{"images": [')
    assert "a.txt: '0 10 10 30 30' is not" in refusal(*options, "images")
    assert "do not include the sample 'a.png'" in refusal(*options, "coco.json")
    assert "not valid JSON" in refusal(*options, "cut.json")
    Path("images/a.txt").write_text("0 .5 .5 .1 .1")
    assert "cropping" in refusal(*options, "images", "--resize", "crop", status=2)
    assert "format 'detr'" in refusal(*options, "images", "--detections", "detr", status=2)
