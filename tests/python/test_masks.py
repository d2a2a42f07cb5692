"""A mask's fill value never becomes NaN, and a NaN that the model makes stays one."""

import ml_dtypes
import numpy as np
import pytest
from node_support import Weight, node_model
from support import assert_same, make_model, normal

import smelt

MS = "com.microsoft."
TYPES = {np.float32: 1e-4, np.float16: 2e-2, ml_dtypes.bfloat16: 2e-1}
OPERATORS = ["Attention", MS + "Attention", MS + "MultiHeadAttention", MS + "GroupQueryAttention"]


@pytest.fixture(params=["fp32", "fp16"])
def run(request, device):
    """In FP16 the attention is fused."""

    def run(model, feed):
        return next(iter(smelt.build(model, device=device, precision=request.param, emulate=True).run(feed).values()))

    return run


def biased_attention(op, q, k, bias):
    """Of [1, length, 32] in two heads. One operator takes its keys from its queries."""
    length = q.shape[1]
    if op == "Attention":
        return node_model(op, [q, k, k, bias], version=23, q_num_heads=2, kv_num_heads=2)
    if op == MS + "Attention":
        weights = np.concatenate([np.eye(32), -np.eye(32), np.eye(32)], 1).astype(q.dtype)
        return node_model(op, [q, Weight(weights), None, None, None, bias], num_heads=2)
    if op == MS + "MultiHeadAttention":
        return node_model(op, [q, k, k, None, None, bias], num_heads=2)
    lengths = [Weight([length - 1], np.int32), Weight(length, np.int32)]
    return node_model(op, [q, k, k, None, None, *lengths, None, None, None, bias], num_heads=2, kv_num_heads=2)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("op", OPERATORS)
@pytest.mark.parametrize("is_infinite", [False, True])
def test_a_row_of_nothing_but_fill(run, op, dtype, is_infinite):
    q = (3 + normal(1, 3, 32) / 10).astype(dtype)  # Scores of about -36 take FP16's lowest value out of range.
    bias = np.zeros((1, 1, 3, 3), dtype)
    bias[..., 0, :] = -np.inf if is_infinite else ml_dtypes.finfo(dtype).min
    y = run(*biased_attention(op, q, -q, bias)).astype("f")
    assert np.isfinite(y).all()
    assert_same(y[:, 1:], run(*biased_attention(op, q, -q, np.zeros_like(bias))).astype("f")[:, 1:])
    assert not (is_infinite and y[:, 0].any())


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("fill", ["-3.4e38", "-inf", "-10000.0"])
def test_left_padding(run, dtype, fill):
    kind = {np.float32: "float"}.get(dtype, np.dtype(dtype).name)
    attend = f"{MS}Attention<num_heads=2, unidirectional=1, mask_filter_value={fill}>"
    text = f"({kind}[1,S,32] x, int32[1,S] m) => ({kind}[] y) {{ a = {attend}(x, w, b, m)  y = {attend}(a, w, b, m) }}"
    weights = {"w": (normal(32, 96) / 6).astype(dtype), "b": np.zeros(96, dtype)}
    model, x = make_model(text, weights, domains={"com.microsoft": 1}), normal(1, 4, 32).astype(dtype)
    padded = run(model, {"x": x, "m": np.int32([[0, 0, 1, 1]])}).astype("f")
    alone = run(model, {"x": x[:, 2:], "m": np.int32([[1, 1]])}).astype("f")
    assert_same(padded[:, 2:], alone, max(TYPES[dtype], 2e-2))


@pytest.mark.parametrize("op", [op for op in OPERATORS if op != MS + "Attention"])
@pytest.mark.parametrize("source", ["query", "bias"])
def test_a_nan_stays(run, op, source):
    q, bias = normal(1, 3, 32), np.zeros((1, 1, 3, 3), "f")
    (q[0] if source == "query" else bias[0, 0])[1, 0] = np.nan
    y = run(*biased_attention(op, q, normal(1, 3, 32), bias))
    assert np.isnan(y[0, 1, :16]).all()
    assert np.isfinite(y[0, [0, 2]]).all()


def test_a_mask_of_bools_hides_no_nan(run):
    q, k = normal(2, 1, 2, 3, 16)
    k[0, 0, 2, 0] = np.nan
    y = run(*node_model("Attention", [q, k, q, np.tile([True, True, False], (3, 1))], version=23))
    assert np.isnan(y[0, 0]).all() and np.isfinite(y[0, 1]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", OPERATORS)
def test_masked_attention_is_one_kernel(op, dtype):
    x = normal(1, 8, 32).astype(dtype)
    engine = smelt.build(biased_attention(op, x, x, np.zeros((1, 1, 8, 8), dtype))[0], arch="sm_90", precision="fp16")
    assert [kernel.name for kernel in engine.inspect().kernels].count("attention") == 1
