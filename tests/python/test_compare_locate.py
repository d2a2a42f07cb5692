"""`smelt compare --locate` names the layer in which a fault was planted, and none where there is only rounding."""

import numpy as np
import onnx
import pytest
from cli_support import call
from compare_support import (  # noqa: F401
    compared,
    save_arrays,
    save_named,
    save_residual_network,
    save_transformer,
    with_onnxruntime,
)
from support import normal

pytestmark = pytest.mark.usefixtures("with_onnxruntime")


def engine_options(device, precision, shape):
    options = ["--device", device, "--precision", precision]
    if precision in ("int8", "fp8"):
        options += ["--calibrate", save_arrays("calibration", {f"{i}.npy": normal(8, *shape) for i in range(4)})]
    return options + (["--emulate"] if device == "cpu" and precision != "fp32" else [])


def located(model, shape, *options, status=1):
    np.save("x.npy", normal(2, *shape))
    return compared(model, "--input", "x.npy", "--locate", *options, status=status)["locate"]


NETWORKS = {
    "residual": (save_residual_network, (3, 12, 12), {"u7": 3}, "Conv '/a7/Conv'"),
    "transformer": (save_transformer, (24, 64), {"wv3": -2}, "MatMul '/v3/MatMul'"),
}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8", "fp8"])
@pytest.mark.parametrize("network", NETWORKS)
def test_a_planted_fault_is_named(device, network, precision):
    save, shape, fault, node = NETWORKS[network]
    # As a saved engine it has no ONNX file, so only its kernels can tell.
    call("build", save("bad.onnx", fault), *engine_options(device, precision, shape), "-o", "bad.smelt")
    emulation = ["--emulate"] if device == "cpu" and precision != "fp32" else []
    location = located("bad.smelt", shape, "--against", save("good.onnx"), *emulation)
    assert location["first"]["node"] == node
    # The fault reaches every later tensor, but no later kernel is blamed.
    assert {entry["node"] for entry in location["boundaries"] if entry["own_error"] > location["tolerance"]} == {node}
    assert location["boundaries"][-1]["carried_error"] > location["tolerance"]


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("network", NETWORKS)
def test_error_that_only_gathers_is_no_fault(device, network, precision):
    save, shape, _, _ = NETWORKS[network]
    location = located(save("model.onnx"), shape, *engine_options(device, precision, shape), "--tolerance", 1e-6)
    assert location["first"] is None
    assert len(location["boundaries"]) > 20
    assert {"fp16": "float16", "int8": "int8"}[precision] in " ".join(b["stored_as"] for b in location["boundaries"])
    late = location["boundaries"][-5:]
    assert max(entry["carried_error"] / max(entry["own_error"], 1e-9) for entry in late) > 1.5


def test_the_first_of_two_faults_is_named_and_the_kernels_are_the_fused_ones(device):
    save_residual_network("good.onnx")
    save_residual_network("bad.onnx", {"v2": 1.01, "u9": 2})
    options = "bad.onnx", "--against", "good.onnx", "--device", device, "--precision", "fp32"
    first = located(options[0], (3, 12, 12), *options[1:])["first"]
    assert first["nodes"] == ["Conv '/b2/Conv'", "Add '/s2/Add'", "Relu '/h3/Relu'"]
    assert first["tensor"] == "h3"
    text = call("compare", *options, "--locate", status=1).stdout
    assert text.index("first part at Conv '/b2/Conv'") < text.index("Conv '/a9/Conv'")


@pytest.mark.parametrize("library", ["", "absent.so"])
def test_two_files_narrow_it_down_within_a_kernel(device, library, monkeypatch):
    monkeypatch.setenv("SMELT_ONNXRUNTIME", library)
    save_residual_network("good.onnx", blocks=3)
    save_residual_network("bad.onnx", {"gain1": 2}, blocks=3)
    first = located("bad.onnx", (3, 12, 12), "--against", "good.onnx", "--device", device)["first"]
    assert (first["node"], first["files_differ"]) == ("BatchNormalization '/n1/BatchNormalization'", True)


def test_another_engine_can_be_the_reference(device):
    call("build", save_residual_network("good.onnx"), "--device", device, "-o", "good.smelt")
    save_residual_network("bad.onnx", {"v4": 2})
    location = located("bad.onnx", (3, 12, 12), "--against", "good.smelt", "--device", device)
    assert location["first"]["node"] == "Conv '/b4/Conv'"


def test_weights_in_a_file_of_their_own(tmp_path):
    (tmp_path / "models").mkdir()
    onnx.save(onnx.load(save_residual_network("whole.onnx", blocks=2)), "models/good.onnx", save_as_external_data=True)
    save_residual_network("bad.onnx", {"u1": 2}, blocks=2)
    location = located("bad.onnx", (3, 12, 12), "--against", "models/good.onnx", "--device", "cpu")
    assert location["first"]["node"] == "Conv '/a1/Conv'"


@pytest.mark.parametrize(("fault", "node"), [("step", "Loop '/b/Loop'"), ("last", "Mul '/y/Mul'")])
def test_concatenations_loops_and_sizes_that_depend_on_data(device, fault, node):
    graph = """(float[2, 8] x) => (float[M] y) {
        left = Sin(x)
        right = MatMul(x, w)
        a = Concat <axis = 1> (left, right)
        b = Loop(trips, go, a) <body = body (int64 i, bool on, float[2, 16] t) => (bool still, float[2, 16] u) {
            still = Identity(on)
            u = Add(t, step)
        }>
        flat = Reshape(b, one_axis)
        large = Greater(flat, step)
        kept = Compress(flat, large)
        y = Mul(kept, last)
    }"""
    weights = {"w": normal(8, 8), "step": np.float32(0.25), "last": np.float32(2)}
    weights |= {"trips": np.int64(3), "go": np.bool_(True), "one_axis": np.int64([-1])}
    save_named("good.onnx", graph, weights)
    save_named("bad.onnx", graph, weights | {fault: weights[fault] * 2})
    location = located("bad.onnx", (8,), "--against", "good.onnx", "--device", device, "--precision", "fp32")
    assert location["first"]["node"] == node
