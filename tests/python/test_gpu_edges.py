"""Graphs on which rounding or the tensor cores' limits could spoil a result."""

import numpy as np
import pytest
from support import check_model, ints, make_model, normal

import smelt


def rotary_angles():
    graph = """(int64[1, 1, S] at) => (float[1, 32, S] c, float[1, 32, S] s) {
        f = Cast <to = 1> (at)  angles = MatMul(rates, f)  c = Cos(angles)  s = Sin(angles) }"""
    rates = (1e4 ** -np.linspace(0, 1, 32, dtype=np.float32)).reshape(1, 32, 1)
    return make_model(graph, {"rates": rates}), [{"at": np.arange(4001, 4100).reshape(1, 1, -1)}]


def padding_to_a_multiple():
    graph = """(float[1, 16, L] x) => (float[1, 32, M] y) {
        n = Shape <start = 2> (x)  over = Mod(n, block)  rest = Sub(block, over)
        pads = Concat <axis = 0> (none, rest)  padded = Pad(x, pads)  y = Conv(padded, w) }"""
    weights = {"w": normal(32, 16, 3), "block": ints(256), "none": ints(0, 0, 0, 0, 0)}
    return make_model(graph, weights), [{"x": normal(1, 16, length)} for length in (300, 500)]


def nothing_but_padding():
    graph = "(float[1, 16, L] x) => (float[1, 32, M] y) { padded = Pad(x, pads)  y = Conv(padded, w, b) }"
    weights = {"w": normal(32, 16, 3), "b": normal(32), "pads": ints(0, 0, 2, 0, 0, 2)}
    return make_model(graph, weights), [{"x": normal(1, 16, length)} for length in (9, 0)]


def long_mean():
    graph = """(float[512, 8] x, float[8, 8] w) => (float y) {
        h = MatMul(x, w)  a = Unsqueeze(h, first)  b = Unsqueeze(h, second)
        d = Sub(a, b)  square = Mul(d, d)  y = ReduceMean <keepdims = 0> (square) }"""
    return make_model(graph, {"first": ints(0), "second": ints(1)}), [{"x": normal(512, 8, scale=9), "w": normal(8, 8)}]


def huge_scale():
    graph = "(float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y) { c = Conv(x, w)  y = Mul(c, scale) }"
    return make_model(graph, {"w": normal(16, 16, 1, 1), "scale": np.float32(1e6)}), [{"x": normal(1, 16, 8, 8)}]


def mask_from_outside():
    graph = """(float[4, 32] x, float[4, 16] mask) => (float[4, 16] y) {
        s = MatMul(x, w)  masked = Add(s, mask)  y = Softmax(masked) }"""
    mask = np.where(np.arange(16) < np.array([[0], [5], [16], [1]]), 0, -1e12).astype(np.float32)
    return make_model(graph, {"w": normal(32, 16, scale=0.1)}), [{"x": normal(4, 32), "mask": mask}]


def nine_axes():
    graph = "(float[2,1,1,1,1,1,1,4,8] x) => (float[2,1,1,1,1,1,1,4,8] y) { y = MatMul(x, w) }"
    return make_model(graph, {"w": normal(2, *[1] * 6, 8, 8)}), [{"x": normal(2, *[1] * 6, 4, 8)}]


CASES = [rotary_angles, padding_to_a_multiple, nothing_but_padding, long_mean, huge_scale, mask_from_outside, nine_axes]


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
@pytest.mark.parametrize("case", CASES)
def test_matches_onnxruntime(device, case, precision):
    model, feeds = case()
    check_model(model, *feeds, device=device, precision=precision, tolerance=5e-3)


@pytest.mark.parametrize("case", [rotary_angles, long_mean, mask_from_outside])
def test_what_needs_its_range_is_not_stored_in_fp16(case):
    kernels = smelt.build(case()[0], device="cuda", arch="sm_90", precision="fp16").inspect().kernels
    assert len(kernels) >= 2
    assert all(kernel.detail.startswith("float32") for kernel in kernels[-2:])


def test_a_convolution_of_no_channels_builds():
    model = make_model("(float[1, 0, 4, 4] x) => (float[1, 4, 2, 2] y) { y = Conv(x, w) }", {"w": normal(4, 0, 3, 3)})
    assert smelt.build(model, device="cuda", arch="sm_90").inspect().kernels
