"""ONNX's own tests of its operators, and the small exported models that ship with it, through `smelt.backend`."""

import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import smelt
import smelt.backend

CACHE = Path(__file__).parents[2] / "build" / f"onnx-{onnx.__version__}-node-cases.pickle"

# Smelt must refuse these as unsupported.
REFUSED = {
    "(adagrad|adam|(nesterov_)?momentum|model_gradient).*": "It is for training.",
    "ai_onnx_ml_.*": "It belongs to classical machine learning's domain, ai.onnx.ml.",
    "image_decoder_decode_(tiff|jpeg2k)_rgb": "Smelt decodes JPEG, PNG, WebP, BMP and PNM, but not TIFF or JPEG 2000.",
}

# ONNX computes these in single precision, and its rounding errors exceed its own tolerance. They must match the exact
# transform instead, at that tolerance.
INEXACT = ("dft_inverse(_opset19)?",)

# These run, but random numbers cannot match NumPy's. Only their types and shapes are compared.
RANDOM = ("bernoulli.*", r"training_dropout(_default)?(_mask)?")


def read_tensors(folder, prefix):
    return [onnx.load_tensor(path) for path in sorted(folder.glob(f"{prefix}_*.pb"))]


def collect_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = {
            case.name: (case.model, case.data_sets, case.rtol, case.atol) for case in load_model_tests(kind="node")
        }
    for kind in ("pytorch-converted", "pytorch-operator", "simple"):
        for case in load_model_tests(kind=kind):
            folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
            data_sets = [(read_tensors(folder, "input"), read_tensors(folder, "output")) for folder in folders]
            model = onnx.load(Path(case.model_dir) / "model.onnx")
            cases[f"model_{case.name.removeprefix('test_')}"] = (model, data_sets, case.rtol, case.atol)
    return {name.removeprefix("test_"): pickle.dumps(case) for name, case in cases.items()}


def cached_cases():
    """ONNX computes its cases on import, which is slow."""
    if not CACHE.exists():
        CACHE.parent.mkdir(exist_ok=True)
        draft = CACHE.with_suffix(".draft")
        draft.write_bytes(pickle.dumps(collect_cases()))
        draft.replace(CACHE)
    return pickle.loads(CACHE.read_bytes())


CASES = cached_cases()


def is_among(name, patterns):
    return any(re.fullmatch(pattern, name) for pattern in patterns)


def as_numpy(value):
    if isinstance(value, list):
        return [as_numpy(element) for element in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_matches(actual, expected, rtol, atol):
    if isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            assert_matches(one, other, rtol, atol)
    elif expected is None:
        assert actual is None
    elif expected.dtype.kind in "OU":
        assert actual.tolist() == expected.tolist()
    elif expected.dtype.itemsize == 1:
        assert actual.dtype == expected.dtype
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32), strict=True)
    else:
        Runner.assert_similar_outputs([expected], [actual], rtol, atol)


@pytest.mark.parametrize("name", CASES)
def test_node(name, device):
    model, data_sets, rtol, atol = pickle.loads(CASES[name])
    if is_among(name, REFUSED):
        with pytest.raises(smelt.UnsupportedError):
            smelt.backend.run_model(model, as_numpy(list(data_sets[0][0])), device)
        return
    prepared = smelt.backend.prepare(model, device)
    for inputs, outputs in data_sets:
        actual, expected = list(prepared.run(as_numpy(list(inputs)))), as_numpy(list(outputs))
        if is_among(name, INEXACT):
            exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
            expected = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
        if is_among(name, RANDOM):
            assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
        else:
            assert_matches(actual, expected, rtol, atol)
