"""A kernel writes only its own bytes, though the TMA stores in units of 16."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import make_model, normal, run_onnxruntime

import smelt

# As Smelt 0.1 built `beside_a_branch(2, 6)` for sm_90.
SPILLING_ENGINE = Path(__file__).parent / "engines" / "spilling-kernels.smelt"
WIDTHS = [(2, 6), (12, 4), (1, 7), (5, 11), (7, 1), (20, 12), (33, 7)]


def beside_a_branch(own, other, size=(24, 32), taps=3):
    graph = f"""(float[1, 16, {size[0]}, {size[1]}] x, float[1, {other}, {size[0]}, {size[1]}] s) => (float[] y) {{
        a = Conv<pads = {[taps // 2] * 4}>(x, w)  b = Relu(s)  c = Concat<axis = 1>(a, b)
        y = Conv<pads = [1, 1, 1, 1]>(c, v) }}"""
    rng = np.random.default_rng(own)
    weights = {
        "w": rng.standard_normal((own, 16, taps, taps)) / 12,
        "v": rng.standard_normal((8, own + other, 3, 3)) / 9,
    }
    model = make_model(graph, {name: np.float32(value) for name, value in weights.items()})
    return model, {"x": normal(1, 16, *size), "s": normal(1, other, *size)}


def assert_right_each_time(engine, model, feeds, limit=5e-3):
    expected = run_onnxruntime(model, feeds)["y"]
    for _ in range(5):
        assert np.linalg.norm(engine.run(feeds)["y"] - expected) < limit * np.linalg.norm(expected)


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize(("size", "taps"), [((24, 32), 3), ((75, 91), 1)])
@pytest.mark.parametrize(("own", "other"), WIDTHS)
def test_convolution_beside_another_branch_of_a_concatenation(gpu, own, other, size, taps, precision):
    model, feeds = beside_a_branch(own, other, size, taps)
    assert_right_each_time(smelt.build(model, device=gpu, precision=precision), model, feeds)


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, w)",
        "t = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, t)  p = Softmax(s)  a = MatMul(p, narrow)",
    ],
    ids=["product", "attention"],
)
def test_other_kernels_beside_another_branch(gpu, body, precision):
    graph = f"""(float[2, 3, S, 16] x, float[2, 3, S, 10] narrow, float[2, 3, S, 6] other) => (float[] y) {{
        {body}  b = Relu(other)  c = Concat<axis = 3>(a, b)  y = MatMul(c, v) }}"""
    model = make_model(graph, {"w": normal(16, 10), "v": normal(16, 16)})
    feeds = {"x": normal(2, 3, 70, 16, scale=0.5), "narrow": normal(2, 3, 70, 10), "other": normal(2, 3, 70, 6)}
    assert_right_each_time(smelt.build(model, device=gpu, precision=precision), model, feeds)


def test_nothing_is_written_past_the_callers_output(gpu):
    torch = pytest.importorskip("torch")
    import smelt.ort as ort

    model = make_model("(float[1, 64] x) => (float[1, 2] y) { y = MatMul(x, w) }", {"w": normal(64, 2)})
    session = ort.InferenceSession(model.SerializeToString(), providers=["CUDAExecutionProvider"])
    memory, binding = torch.full((8,), 7.0, device="cuda"), session.io_binding()
    binding.bind_cpu_input("x", normal(1, 64))
    binding.bind_output("y", "cuda", 0, np.float32, (1, 2), memory.data_ptr())
    session.run_with_iobinding(binding)
    assert memory[2:].tolist() == [7] * 6 and 7 not in memory[:2].tolist()


@pytest.mark.parametrize(("own", "other", "is_staged"), [(2, 6, False), (4, 4, True), (2, 0, True)])
def test_a_result_leaves_through_the_tma_only_where_that_spoils_nothing(own, other, is_staged, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    smelt.build(beside_a_branch(own, other)[0], device="cuda", arch="sm_90")
    sources = [path.read_text() for path in tmp_path.glob("*.cu")]
    (first,) = (text for text in sources if re.search(rf"int columns\(const Args& a\) {{\s*return {own};", text))
    assert ("tma_store" in first) == is_staged


def test_an_engine_with_the_faulty_kernels_is_compiled_again(gpu):
    notices = []
    engine = smelt.load(SPILLING_ENGINE, device=gpu, cache=False, on_notice=notices.append)
    assert len(notices) == 1 and "compiled again" in notices[0]
    assert_right_each_time(engine, *beside_a_branch(2, 6))
    with pytest.raises(smelt.UnsupportedError, match="forbidden"):
        smelt.load(SPILLING_ENGINE, device=gpu, recompile=False)
