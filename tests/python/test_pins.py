"""Nodes that the user keeps in FP32, and what `inspect` says of each kernel's precision."""

import numpy as np
import onnx
import pytest
from cli_support import call, refusal, report
from compare_support import save_arrays, save_named, save_transformer
from support import normal, run_onnxruntime

import smelt

pytestmark = pytest.mark.usefixtures("in_tmp_path")

HOPPER = ("--device", "cuda", "--arch", "sm_90")
EMULATED = ("--device", "cpu", "--emulate")


def save_layers():
    graph = """(float[8, 64] x) => (float[8, 64] y) {
        a = MatMul(x, u)  r = Relu(a)  size = Shape(r)  same = Reshape(r, size)
        b = MatMul(same, v)  y = MatMul(b, w) }"""
    return save_named("model.onnx", graph, {name: normal(64, 64, scale=0.125) for name in "uvw"})


def products(*arguments):
    kernels = report("inspect", *arguments)["kernels"]
    return [kernel["precision"] for kernel in kernels if kernel["name"] in ("matmul", "attention")]


@pytest.mark.parametrize("target", [HOPPER, EMULATED], ids=["hopper", "emulated"])
@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([], ["fp16", "fp16", "fp16"]),
        (["/b/MatMul"], ["fp16", "fp32", "fp16"]),
        (["/a/*", "/y/Mat?ul"], ["fp32", "fp16", "fp32"]),
        (["*"], ["fp32", "fp32", "fp32"]),
        # An epilogue is computed in FP32 in any case, and a Shape computes nothing.
        (["*Relu", "/size/Shape"], ["fp16", "fp16", "fp16"]),
    ],
)
def test_pins_by_name_and_pattern(target, patterns, expected):
    pins = [f"--fp32-node={pattern}" for pattern in patterns]
    assert products(save_layers(), *target, "--precision", "fp16", *pins) == expected


def test_a_pin_keeps_a_product_from_tf32_and_from_8_bits():
    model, pin = save_layers(), "--fp32-node=/b/MatMul"
    assert products(model, *HOPPER, pin) == ["tf32", "fp32", "tf32"]
    samples = save_arrays("samples", {f"{i}.npy": normal(8, 64) for i in range(4)})
    for precision in ("int8", "fp8"):
        options = "--precision", precision, "--calibrate", samples, pin
        assert products(model, *EMULATED, *options) == [precision, "fp32", precision]


def test_attention_is_taken_apart_only_for_a_pinned_product():
    model = save_transformer("model.onnx", layers=1), *HOPPER, "--precision", "fp16"
    assert products(*model, "--fp32-node=*Softmax") == products(*model) == ["fp16"] * 2
    assert products(*model, "--fp32-node=/scores0/*") == ["fp16", "fp32", "fp16", "fp16"]


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_with_every_node_pinned_the_results_are_fp32s(device, precision):
    model, feeds = save_transformer("model.onnx", layers=2), {"x": normal(2, 24, 64)}
    engine = smelt.build(model, device=device, precision=precision, emulate=True, fp32_nodes=["*"])
    np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=2e-5)


def test_a_pin_cures_an_overflow_that_only_the_data_causes(device):
    graph = (
        "(float[8, 64] x) => (float[8, 64] y) { h = MatMul(x, w)  n = LayerNormalization(h, gain)  y = MatMul(n, w) }"
    )
    model = save_named("model.onnx", graph, {"w": normal(64, 64, scale=0.125), "gain": np.ones(64, np.float32)})
    feeds, options = {"x": normal(8, 64, scale=1e6)}, {"device": device, "precision": "fp16", "emulate": True}
    for pins in [], ["/h/MatMul"]:
        engine = smelt.build(model, fp32_nodes=pins, **options)
        np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=5e-3)
        assert any("overflowed" in note for note in engine.inspect().notes) == (not pins)


def test_names_with_brackets_and_nodes_with_no_name():
    model = onnx.load(save_layers())
    model.graph.node[0].name, model.graph.node[4].name = "layer[0] 'é'", ""
    onnx.save(model, "model.onnx")
    pins = "--fp32-node=layer[0] '?'", "--fp32-node=b"
    assert products("model.onnx", *EMULATED, "--precision", "fp16", *pins) == ["fp32", "fp32", "fp16"]


def test_a_pin_that_matches_nothing_is_refused():
    model = save_layers()
    assert "no node is named '/c/*'" in refusal("inspect", model, "--fp32-node=/c/*", status=2)
    assert "'*Relu*' would match '/r/Relu'" in refusal("inspect", model, "--fp32-node=Relu", status=2)
    with pytest.raises(smelt.UsageError, match="a list of names"):
        smelt.build(model, fp32_nodes="/a/MatMul")


def test_trtexecs_layer_flags():
    def built(*flags):
        done = call(
            "exec", f"--onnx={save_layers()}", "--device=cpu", "--fp16", "--skipInference", "--saveEngine=e", *flags
        )
        return products("e", *EMULATED), done.stderr

    pins = "--layerPrecisions=*:fp16,/a/*:fp32", "--layerOutputTypes=/y/MatMul:fp32"
    assert built("--precisionConstraints=obey", *pins)[0] == ["fp32", "fp16", "fp32"]
    precisions, warnings = built(*pins)
    assert precisions == ["fp16"] * 3
    assert "--layerPrecisions has no effect without --precisionConstraints" in warnings
    assert (
        "cannot force '/b/MatMul' to int8"
        in built("--precisionConstraints=prefer", "--layerPrecisions=/b/MatMul:int8")[1]
    )


def test_inspect_and_python_describe_alike():
    model, options = save_layers(), (*EMULATED, "--precision", "bf16")
    text = call("inspect", model, *options).stdout
    assert all(word in text for word in ("Precision", "bf16", "Alive at once", "Workspace"))
    described = report("inspect", model, *options)
    description = smelt.build(model, device="cpu", precision="bf16", emulate=True).inspect()
    assert [kernel.precision for kernel in description.kernels] == [k["precision"] for k in described["kernels"]]
    assert 0 < description.live_bytes == described["live_bytes"] <= description.arena_bytes
    assert (description.workspace_bytes, list(description.notes)) == (described["workspace_bytes"], described["notes"])
    assert described["from_cache"]
