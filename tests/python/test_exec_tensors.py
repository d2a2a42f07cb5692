"""The tensors that `smelt exec` loads, generates, checks and writes."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import save_model
from exec_support import bindings, failure, figure, quickly, read_json
from support import make_model, normal

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ONNX = "--onnx=m.onnx"
X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture
def doubler(in_tmp_path):
    save_model("(float[N, 2] x) => (float[N, 2] y) { y = Add(x, x) }", "m.onnx")
    X.tofile("x.bin")


def outputs(*flags):
    quickly(ONNX, *flags, "--exportOutput=o.json")
    return read_json("o.json")


def test_loaded_inputs_reach_the_model(doubler, device):
    np.save("x.npy", X)
    X.tofile("c:x.npy")
    expected = [{"name": "y", "dimensions": "2x2", "values": [2, 4, 6, 8]}]
    for source in ("x:x.bin", "x.bin", "x:x.npy", "'x':c:x.npy"):
        assert outputs(f"--loadInputs={source}", f"--device={device}") == expected
    assert "[I] 2 4 6 8\n" in quickly(ONNX, "--loadInputs=x:x.bin", "--dumpOutput").stdout


def test_a_file_of_another_size_or_type_is_refused(doubler):
    assert "16 bytes, but 'x' is fp32 1x2 and needs 8" in failure(ONNX, "--shapes=x:1x2", "--loadInputs=x:x.bin")
    np.save("x.npy", X.astype(np.float64))
    assert "float64" in failure(ONNX, "--loadInputs=x:x.npy")


def test_generated_ids_and_masks_are_valid_beside_a_loaded_input():
    graph = """(int64[N, 500] ids, int64[N, 500] mask, float[N, 1] gain) => (float[N, 500] y, int64[N, 500] m) {
        t = Gather(table, ids)  y = Mul(t, gain)  m = Identity(mask) }"""
    save_model(graph, "m.onnx", weights={"table": np.arange(7, dtype=np.float32)})
    np.ones(3, np.float32).tofile("gain.bin")
    ids, mask = outputs("--loadInputs=gain:gain.bin")
    assert (ids["dimensions"], set(ids["values"]), set(mask["values"])) == ("3x500", set(range(7)), {1})
    assert "would round 'ids'" in failure(ONNX, "--inputIOFormats=fp16:chw")


def test_io_formats_change_the_types_at_the_edge(doubler, device):
    X.astype(np.float16).tofile("half.bin")
    formats = ("--inputIOFormats=fp16:chw", "--outputIOFormats=int32:chw+hwc", f"--device={device}")
    quickly(ONNX, *formats, "--saveEngine=m.trt")
    quickly("--loadEngine=m.trt", "--loadInputs=x:half.bin", "--dumpRawBindingsToFile")
    assert Path("x.input.2.2.fp16.raw").read_bytes() == Path("half.bin").read_bytes()
    assert np.fromfile("y.output.2.2.int32.raw", np.int32).tolist() == [2, 4, 6, 8]


def check(*flags):
    return ONNX, "--loadInputs=x:x.bin", "--loadRefOutputs=y:y.bin", *flags


@pytest.mark.parametrize(
    ("algorithm", "loss"),
    [("l0", 0.5), ("l1", 1), ("l2", 2.5), ("lInf", 3), ("cos", 1 - 150 / np.sqrt(120 * 190))],
)
def test_reference_outputs_decide_the_verdict(doubler, algorithm, loss):
    np.array([2, 4, 7, 11], np.float32).tofile("y.bin")
    flags = check(f"--accuracyAlgorithm={algorithm}")
    done = quickly(*flags, f"--accuracyThreshold={loss * 1.01}")
    assert figure(done, f"Accuracy of y: {algorithm} loss = #") == pytest.approx(loss, rel=1e-5)
    assert f"'y' has the {algorithm} loss" in failure(*flags, f"--accuracyThreshold={loss * 0.99}")
    np.array([2, 4, 6, np.nan], np.float32).tofile("y.bin")
    assert "loss inf" in failure(*flags, "--accuracyThreshold=1000")


def test_tolerances_and_pairs(doubler):
    (2 * X + 0.5).tofile("y.bin")
    assert "l0 loss 0.25" in failure(*check("--accuracyThreshold=0.1", "--atol=0.1", "--rtol=0.1"))
    quickly(*check("--accuracyThreshold=0", "--atol=0.5"))
    (2 * X).tofile("good.bin")
    good = ("--refPair=0", "--loadInputs=x:x.bin", "--loadRefOutputs=y:good.bin", "--accuracyThreshold=0.1")
    assert "of pair 1" in failure(*good, "--refPair=1", *check())
    assert "needs a run" in failure(ONNX, *good, "--skipInference")


def test_exports_are_json_with_any_name_and_any_number():
    name = '../"a\\\n</script>\u00e9'
    model = make_model(
        "(float[4] x) => (float[4] y, int64 n) { y = Neg(x)  n = Identity(big) }", {"big": np.int64(2**63 - 1)}
    )
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.save(model, "m.onnx")
    np.array([np.nan, np.inf, -np.inf, 0.1], np.float32).tofile("x.bin")
    flags = (
        "--exportProfile=p.json",
        "--exportLayerInfo=l.json",
        "--profilingVerbosity=detailed",
        "--dumpRawBindingsToFile",
    )
    assert outputs("--loadInputs=x:x.bin", *flags) == [
        {"name": name, "dimensions": "4", "values": ["NaN", "-Infinity", "Infinity", -0.1]},
        {"name": "n", "dimensions": "", "values": [2**63 - 1]},
    ]
    assert read_json("p.json")[1]["name"] == read_json("l.json")["Layers"][0]["Name"] == name
    assert sum(file.endswith(".raw") for file in os.listdir()) == 3


@pytest.mark.parametrize("streams", [1, 3])
def test_a_run_that_fails_prints_no_timing(streams, device):
    save_model("(int64[2] i) => (float[2] y) { y = Gather(table, i) }", "m.onnx", weights={"table": normal(10)})
    np.array([3, 10]).tofile("i.bin")
    assert "Gather" in failure(ONNX, "--loadInputs=i:i.bin", f"--streams={streams}", f"--device={device}")


def test_outputs_whose_size_is_random_can_be_timed():
    graph = "(float[64] x) => (int64[1, ?] y) { r = RandomUniformLike(x)  b = Less(r, x)  y = NonZero(b) }"
    save_model(graph, "m.onnx")
    assert bindings(quickly(ONNX, "--includeDataTransfers", "--dumpProfile"))["y"].startswith("1x")
