"""ONNX's own tests through `smelt.backend`, and the table of operators that the docs make of them."""

import ctypes.util
import pickle

import numpy as np
import onnx
import operator_table
import pytest
from node_cases import AS_ONNX_RUNTIME, CASES, INEXACT, RANDOM, REFUSED, is_among
from onnx.backend.test.runner import Runner
from support import run_onnxruntime

import smelt
import smelt.backend

CODECS = {"image_decoder_decode_tiff_.*": "tiff"}
# Besides the refused: operators that need a fixed number of channels, and expansions, which take long to build.
NEED_SIZES = [*REFUSED, *CODECS, "causal_conv.*", "linear_attention_gated_delta_beta_scalar", ".*_expanded.*"]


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
    for pattern, library in CODECS.items():
        if is_among(name, [pattern]) and not ctypes.util.find_library(library):
            pytest.skip(f"lib{library} is not installed")
    if is_among(name, REFUSED):
        with pytest.raises(smelt.UnsupportedError):
            smelt.backend.run_model(model, as_numpy(list(data_sets[0][0])), device)
        return
    check_case(name, smelt.backend.prepare(model, device), data_sets, rtol, atol)


def check_case(name, prepared, data_sets, rtol, atol):
    for inputs, outputs in data_sets:
        actual, expected = list(prepared.run(as_numpy(list(inputs)))), as_numpy(list(outputs))
        if is_among(name, INEXACT):
            exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
            expected = [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
        if is_among(name, AS_ONNX_RUNTIME):
            model = pickle.loads(CASES[name])[0]
            feed = {port.name: as_numpy(value) for port, value in zip(model.graph.input, inputs, strict=True)}
            expected = list(run_onnxruntime(model, feed).values())
        if is_among(name, RANDOM):
            assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
        else:
            assert_matches(actual, expected, rtol, atol)


@pytest.mark.parametrize("name", [name for name in CASES if not is_among(name, NEED_SIZES)])
def test_node_with_every_size_free(name):
    model, data_sets, rtol, atol = pickle.loads(CASES[name])
    for port in model.graph.input:
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            size.dim_param = f"{port.name}_{axis}"
    check_case(name, smelt.backend.prepare(model), data_sets, rtol, atol)


def test_every_operator_of_the_default_domain_has_a_lowering():
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
    assert standard - set(smelt.supported_operators()) == set()


def test_the_docs_have_the_present_table():
    assert operator_table.PAGE.read_text() == operator_table.updated_page(), "run scripts/operator-table"
