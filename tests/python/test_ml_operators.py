"""The tensor operators of ai.onnx.ml, against ONNX Runtime."""

import numpy as np
import pytest
from node_support import node_model
from support import check_model, ints, make_model, normal, rng

import smelt

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def ml_model(op, inputs, outputs=1, ml=1, **attributes):
    model, feed = node_model("ai.onnx.ml." + op, inputs, outputs, free_axes=(0,), **attributes)
    next(opset for opset in model.opset_import if opset.domain).version = ml
    return model, feed


def check(device, *arguments, **options):
    check_model(*ml_model(*arguments, **options), device=device)


def words(*texts):
    return np.array(texts, object)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
def test_features_of_each_type(device, dtype):
    x = (normal(4, 3) * 5).astype(dtype)
    x[1] = 0
    check(device, "Scaler", [x], offset=[1.0, -2.0, 0.5], scale=[1.0, 2.0, 3.0])
    check(device, "Scaler", [x[0]], offset=[1.0], scale=[2.0])
    for norm in "MAX", "L1", "L2":
        check(device, "Normalizer", [x], norm=norm)
    check(device, "Normalizer", [x[0]], norm="L2")
    check(device, "FeatureVectorizer", [x, x[:, :2].copy(), x], inputdimensions=[3, 4, 1])
    check(device, "FeatureVectorizer", [x[0]], inputdimensions=[3])
    check(device, "ArrayFeatureExtractor", [x, ints([2, 0], [1, 1])])
    check(device, "ArrayFeatureExtractor", [x[0], np.int64(2)])


def test_imputer(device):
    x = np.float32([[np.nan, 1, 2], [1, np.nan, 1]])
    check(device, "Imputer", [x], imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=np.nan)
    check(device, "Imputer", [x], imputed_value_floats=[7.0], replaced_value_float=1.0)
    check(device, "Imputer", [ints([2**60, 2**60 + 1])], imputed_value_int64s=[3, 4], replaced_value_int64=2**60 + 1)


def test_binarizer(device):
    check(device, "Binarizer", [np.float32([[-1, 0.5, 0.6]])], threshold=0.5)
    model, feed = ml_model("Binarizer", [np.float32([np.nan])])
    with pytest.raises(smelt.InputError, match="NaN"):
        smelt.build(model, device=device).run(feed)


KINDS = {
    "floats": ([2.5, np.nan, -1.0, 0.0, 2.5], np.float32([[0, 2.5, np.nan], [-1, 9, -np.inf]])),
    "int64s": ([5, 2**62, -3, 2**62 + 1, 5], ints([5, 2**62 + 1, 0], [-3, -4, 2**63 - 1])),
    "strings": (["b", "", "ab", "é", "b"], words(["b", "é", "a"], ["", "ab", "zz"])),
}


@pytest.mark.parametrize("version", [2, 4])
@pytest.mark.parametrize("keys", KINDS)
@pytest.mark.parametrize("values", KINDS)
def test_label_encoder(device, version, keys, values):
    attributes = {f"keys_{keys}": KINDS[keys][0], f"values_{values}": KINDS[values][0][::-1]}
    attributes[f"default_{values[:-1]}"] = KINDS[values][0][2]
    check(device, "LabelEncoder", [KINDS[keys][1]], ml=version, **attributes)


@pytest.mark.parametrize("count", [1, 2, 3, 64, 1000])
def test_tables_of_any_length(device, count):
    keys = rng.permutation(2 * count)[:count].tolist()
    check(device, "LabelEncoder", [np.arange(-1, 2 * count + 1)], ml=2, keys_int64s=keys, values_int64s=range(count))


@pytest.mark.parametrize("x", [words("b", "?", "a"), ints(1, 7, -1, 2)])
def test_both_ways(device, x):
    check(device, "LabelEncoder", [x], classes_strings=["a", "b", "a"])
    check(device, "CategoryMapper", [x], cats_strings=["a", "b", "c"], cats_int64s=[7, 1, 7], default_int64=-5)
    check(device, "ArrayFeatureExtractor", [x, ints(2, 0)])


def test_one_hot_encoder(device):
    for x in ints([3, 1], [9, 3]), np.float32([3.5, 1, 2]):
        check(device, "OneHotEncoder", [x], cats_int64s=[3, 1, 4])
    check(device, "OneHotEncoder", [words(["b"], ["?"])], cats_strings=["a", "b"])
    model, feed = ml_model("OneHotEncoder", [ints(2)], cats_int64s=[1], zeros=0)
    with pytest.raises(smelt.InputError, match="unknown category"):
        smelt.build(model, device=device).run(feed)


def linear_parts(rows):
    """Scores that lie in (0, 1), as PROBIT needs, but for a row of zeros."""
    weights, intercepts = rng.uniform(-0.1, 0.1, (rows, 3)), rng.uniform(0.3, 0.4, rows)
    weights[2:], intercepts[2:] = 0, 0
    return {"coefficients": weights.ravel().tolist(), "intercepts": intercepts.tolist()}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_linear_models(device, transform, rows):
    x, parts = rng.uniform(-0.3, 0.3, (5, 3)).astype("f"), linear_parts(rows) | {"post_transform": transform}
    check(device, "LinearRegressor", [x], targets=rows, **parts)
    if (rows, transform) != (1, "PROBIT"):  # There ONNX Runtime leaves half of its output unwritten.
        check(device, "LinearClassifier", [x], 2, classlabels_ints=[7, 5, 6][: max(rows, 2)], **parts)


def test_labels_of_a_binary_classifier(device):
    x = ints([1, 2], [2, 1], [0, 0])
    parts = {"coefficients": [1.0, -1.0], "intercepts": [0.0], "post_transform": "LOGISTIC"}
    check(device, "LinearClassifier", [x], 2, classlabels_strings=["no", "yes"], **parts)
    check(device, "LinearClassifier", [x[1]], 2, classlabels_ints=[4, 2], **parts)


def test_around_a_network(device):
    text = """(float[N,3] x) => (int64[] y) { s = ai.onnx.ml.Scaler<offset=[1.0,1.0,1.0], scale=[1.0,2.0,3.0]>(x)
        best = ArgMax<axis=1>(s)  y = ai.onnx.ml.ArrayFeatureExtractor(labels, best) }"""
    model = make_model(text, {"labels": [10, 20, 30]}, domains={"ai.onnx.ml": 1})
    check_model(model, {"x": np.float32([[2, 2, 2], [9, 2, 2]])}, device=device)
