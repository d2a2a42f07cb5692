"""The attention of short sequences inside Hopper's kernel for its projection. With no GPU it is only compiled."""

import re
from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper
from support import ints, make_model, normal
from test_gpu_chains import HOPPER, build_chained
from test_gpu_fusions import assert_close, feeds_for, matrix, norm_weights

import smelt

build_with_attention = partial(build_chained, "chained into attention", HOPPER)

# From the projection `p`, of all three parts, to `q`, `k` and `v`.
SPLITS = {
    "by part": "q0, k0, v0 = Split<axis = -1, num_outputs = 3>(p)\n"
    + "".join(f"{x}1 = Reshape({x}0, heads)  {x} = Transpose<perm = ORDER>({x}1)\n" for x in "qkv"),
    "by head": "p1 = Reshape(p, wide_heads)  p2 = Transpose<perm = ORDER>(p1)\n"
    "k, v, q = Split<axis = -1, num_outputs = 3>(p2)",
}


def layer(batch, tokens, heads, size, *, split="by part", mask=None, before="", after="", tokens_first=False, width=72):
    """`before` may make `n` of `s`, and `after` may make `p` of `p0`."""
    attention = {None: "Attention(q, k, v)", "causal": "Attention<is_causal = 1>(q, k, v)"}
    order, back = ([1, 2, 0, 3], [2, 0, 1, 3]) if tokens_first else ([0, 2, 1, 3], [0, 2, 1, 3])
    body = f"""s = MatMul(x, w0)  {before or "n = Relu(s)"}  m = MatMul(n, w1)  p0 = Add(m, b)
        {after or "p = Identity(p0)"}  {SPLITS[split].replace("ORDER", str(order))}
        a = {attention.get(mask, "Attention(q, k, v, mask)")}
        t = Transpose<perm = {back}>(a)  r = Reshape(t, joined)  y = MatMul(r, w2)"""
    weights = {"w0": matrix(40, width), "w1": matrix(width, 3 * heads * size), "w2": matrix(heads * size, 24)}
    weights |= {"b": normal(3 * heads * size) / 4, "slopes": normal(3 * heads * size)} | norm_weights(width)
    weights |= {"heads": ints(0, 0, heads, size), "wide_heads": ints(0, 0, heads, 3 * size)}
    weights |= {"joined": ints(0, 0, heads * size)}
    ports = f"float[{tokens}, {batch}, 40] x" if tokens_first else f"float[{batch}, {tokens}, 40] x"
    ports += "" if mask in attention else f", float[{mask}] mask"
    used = {name: value for name, value in weights.items() if re.search(rf"\b{name}\b", body)}
    return make_model(f"({ports}) => (float[] y) {{ {body} }}", used, opset=23)


NORM = "n = LayerNormalization(s, g, o)"
CASES = {
    "whole tiles": lambda: layer(8, 128, 4, 64, width=520),
    "odd sizes": lambda: layer(7, 117, 3, 48, mask="7, 1, 117, 117", before=NORM, width=328),
    "narrow heads": lambda: layer(9, 77, 5, 32, mask="causal", split="by head"),
    "windows": lambda: layer(37, 49, 3, 32, mask="1, 3, 49, 49", before=NORM),
    "one head": lambda: layer(23, 64, 1, 16),
    "tokens first": lambda: layer(11, 100, 2, 64, tokens_first=True, before=NORM),
    "an epilogue by column": lambda: layer(12, 122, 2, 64, after="p = PRelu(p0, slopes)", width=264),
    "one tile each": lambda: layer(2, 126, 4, 64, mask="126, 126", before=NORM, width=264),
    "an odd tile out": lambda: layer(7, 125, 4, 64, mask="7, 4, 125, 125", before=NORM, width=520),
}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", CASES)
def test_matches_onnxruntime(gpu, case, precision):
    model = CASES[case]()
    engine = build_with_attention(model, gpu, precision=precision)
    assert_close(engine, model, feeds_for(model, 0), 2e-3 if precision == "fp16" else 1.5e-2)


@pytest.mark.parametrize("case", CASES)
def test_it_neither_spills_nor_serialises(case, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    build_with_attention(CASES[case](), cache=False)
    logs = [path.with_suffix(".log").read_text() for path in tmp_path.glob("*.cu") if "Follower" in path.read_text()]
    assert logs
    assert all(re.search(r"\b0 bytes spill stores", log) and "serialized" not in log for log in logs)


def test_other_lengths_run_apart(gpu):
    model = layer("batch", "tokens", 3, 32, mask="batch, 1, tokens, tokens", before=NORM)
    engine = build_with_attention(model, gpu, shapes={"x": (9, 64, 40), "mask": (9, 1, 64, 64)})
    for batch, tokens in [(9, 64), (9, 65), (3, 49), (1, 64), (9, 7), (13, 59), (4, 140), (9, 64)]:
        feeds = {"x": normal(batch, tokens, 40), "mask": normal(batch, 1, tokens, tokens)}
        assert_close(engine, model, feeds, 2e-3)
    assert engine.run({"x": normal(0, 64, 40), "mask": normal(0, 1, 64, 64)})["y"].shape == (0, 64, 24)


def test_a_projection_that_is_read_elsewhere_is_stored(gpu):
    model = CASES["one head"]()
    model.graph.output.add().name = "k"
    assert_close(smelt.build(model, device=gpu, precision="fp16", **HOPPER), model, feeds_for(model, 0), 2e-3)


def test_a_nan_stays_in_its_sequence(gpu):
    model = CASES["tokens first"]()
    feeds = feeds_for(model, 0)
    feeds["x"][99, 4, 0] = np.nan
    spoilt = np.isnan(build_with_attention(model, gpu).run(feeds)["y"])
    assert spoilt[:, 4].all() and not np.delete(spoilt, 4, 1).any()


def test_rows_past_a_sequence_are_no_overflow(gpu):
    # Their sums are 0, and so their values infinite.
    model, notices = layer(23, 50, 1, 16, before="n = Sigmoid(s)", after="a0 = Abs(m)  p = Log(a0)"), []
    engine = build_with_attention(model, gpu, on_notice=notices.append)
    assert np.isfinite(engine.run(feeds_for(model, 0))["y"]).all()
    assert not any("overflowed" in notice for notice in notices)


def test_an_overflow_of_the_values_is_mended(gpu):
    model, notices = layer(23, 64, 1, 16, before="n = Identity(s)"), []
    weights = next(tensor for tensor in model.graph.initializer if tensor.name == "w1")
    weights.CopyFrom(numpy_helper.from_array(matrix(72, 48) * np.repeat(np.float32([0, 0, 30]), 16), "w1"))
    engine = build_with_attention(model, gpu, on_notice=notices.append)
    assert_close(engine, model, {"x": normal(23, 64, 40) * 2000}, 3e-3)
    assert "overflowed" in notices[-1]


def test_no_error_is_located_in_what_stays_on_chip(gpu):
    report = smelt.compare(CASES["windows"](), device=gpu, precision="fp16", locate=True, tolerance=1e-2, **HOPPER)
    assert report["passed"] and report["locate"]["first"] is None
