"""Makes models from ONNX's text syntax, and holds Smelt's results against ONNX Runtime's."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import smelt

onnxruntime.set_default_logger_severity(3)
rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return np.asarray(rng.standard_normal(shape) * scale, np.float32)


def ints(*values):
    return np.array(values, np.int64)


def make_model(graph, weights=None, opset=18, domains=None):
    """`graph` is such as "(float[N] x) => (float[N] y) { y = Relu(x) }". `domains` gives further opsets by name."""
    opsets = ", ".join(f'"{domain}" : {version}' for domain, version in {"": opset, **(domains or {})}.items())
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> test {graph}")
    for name, value in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def run_onnxruntime(model, feeds):
    """Returns the outputs by name. `model` is a ModelProto or a path."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_same(actual, expected, tolerance=1e-4):
    """Types and shapes must be equal, and so must values other than floats. Takes dicts, lists and None too."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        assert isinstance(actual, list)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, tolerance)
    elif expected is None:
        assert actual is None
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected)
            return
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0.0)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * size / 4)


def check_model(model, *feeds, device="cpu", precision="fp32", tolerance=1e-4):
    """Runs all the feeds through one engine, compares each result with ONNX Runtime's, and returns the engine."""
    engine = smelt.build(model, device=device, precision=precision, emulate=True)
    for feed in feeds:
        assert_same(engine.run(feed), run_onnxruntime(model, feed), tolerance)
    return engine
