"""Kinds of graph on which users report that other ONNX runtimes refuse, crash or go wrong."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import check_model, ints, make_model, normal, rng


@dataclass
class Case:
    """One graph in ONNX's text syntax. All its feeds go through one engine, in order."""

    graph: str
    feeds: list
    weights: dict | None = None
    precision: str = "fp32"


CASES = {
    "fp16_layer_norm_whose_squares_overflow": Case(
        """(float[1,4,256] x) => (float[1,4,256] y) <int64[1] last = {-1}, float two = {2}, float eps = {1e-12}> {
            h = MatMul(x, w)  mean = ReduceMean(h, last)  d = Sub(h, mean)  square = Pow(d, two)
            variance = ReduceMean(square, last)  padded = Add(variance, eps)  sd = Sqrt(padded)  y = Div(d, sd) }""",
        [{"x": normal(1, 4, 256, scale=300)}, {"x": np.zeros((1, 4, 256), np.float32)}],
        {"w": normal(256, 256, scale=1 / 16)},
        precision="fp16",
    ),
    "fp16_mask_constant_beyond_its_range": Case(
        """(float[2,8,16] q, float[2,16,8] k, float[2,1,8] mask) => (float[2,8,8] y)
           <float one = {1}, float huge = {-1e12}> {
            s = MatMul(q, k)  off = Sub(one, mask)  bias = Mul(off, huge)  t = Add(s, bias)  y = Softmax(t) }""",
        [{"q": normal(2, 8, 16, scale=0.5), "k": normal(2, 16, 8, scale=0.5),
          "mask": np.array([[[1] * 5 + [0] * 3], [[0] * 8]], np.float32)}],
        precision="fp16",
    ),
    "if_branches_of_different_rank": Case(
        """(float[N,M] x) => (float[] y) <int64 one = {1}, int64[1] axis = {1}> {
            shape = Shape(x)  m = Gather(shape, one)  narrow = Equal(m, one)
            r = If(narrow) <then_branch = a () => (float[] s) { s = Squeeze(x, axis) },
                            else_branch = b () => (float[] i) { i = Identity(x) }>
            y = Relu(r) }""",
        [{"x": normal(4, 1)}, {"x": normal(4, 3)}, {"x": normal(2, 1)}],
    ),
    "if_guards_an_index_that_is_out_of_range": Case(
        """(float[4] x, int64 i) => (float y) <int64 size = {4}> {
            inside = Less(i, size)
            y = If(inside) <then_branch = a () => (float g) { g = Gather(x, i) },
                            else_branch = b () => (float m) { m = ReduceMax<keepdims = 0>(x) }> }""",
        [{"x": normal(4), "i": np.array(i, np.int64)} for i in (2, 10**12, 0)],
    ),
    "nonzero_with_none_some_and_all": Case(
        """(float[8] x) => (float[K] y) <float zero = {0}> {
            hit = Greater(x, zero)  at = NonZero(hit)  rows = Transpose(at)  y = GatherND(x, rows) }""",
        [{"x": -np.ones(8, np.float32)}, {"x": normal(8)}, {"x": np.ones(8, np.float32)}],
    ),
    "nms_on_five_thousand_boxes": Case(
        """(float[1,5000,4] boxes, float[1,2,5000] scores) => (int64[K,3] kept)
           <int64[1] most = {300}, float[1] overlap = {0.5}, float[1] least = {0.2}> {
            kept = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, overlap, least) }""",
        [{"boxes": (rng.random((1, 5000, 4)) * [600, 600, 90, 90] + 4).astype(np.float32),
          "scores": (rng.permutation(10000) / 10000).reshape(1, 2, 5000).astype(np.float32)}],
    ),
    "topk_large_with_ties_and_k_as_input": Case(
        "(float[1,10000] x, int64[1] k) => (float[1,K] values, int64[1,K] at) { values, at = TopK(x, k) }",
        [{"x": rng.integers(0, 500, (1, 10000)).astype(np.float32), "k": ints(k)} for k in (3841, 10000, 1)],
    ),
    "int64_is_not_narrowed": Case(
        """(int64[N] x) => (int64[A] tail, int64[N] reversed, int64[N] doubled)
           <int64[1] one = {1}, int64[1] zero = {0}, int64[1] back = {-1}> {
            tail = Slice(x, one, top)  reversed = Slice(x, back, bottom, zero, back)  doubled = Add(x, x) }""",
        [{"x": ints(2**53 + 1, -(2**40), 7)}, {"x": ints(5)}],
        {"top": ints(2**63 - 1), "bottom": ints(-(2**63))},
    ),
    "empty_batch_between_full_ones": Case(
        "(float[N,4,7,7] x) => (float[N,4,7,7] y) { c = Conv(x, w)  y = ConvTranspose(c, w) }",
        [{"x": normal(n, 4, 7, 7)} for n in (0, 3, 0, 1)],
        {"w": normal(8, 4, 3, 3)},
    ),
    "uint8_image_in_and_out": Case(
        """(uint8[1,H,W,3] image) => (float[1,8,A,B] y, uint8[1,3,H,W] planes) <float top = {255}> {
            planes = Transpose<perm = [0,3,1,2]>(image)  f = Cast<to = 1>(planes)  x = Div(f, top)
            y = Conv<strides = [2,2], auto_pad = "SAME_UPPER">(x, w) }""",
        [{"image": rng.integers(0, 256, (1, h, w, 3), np.uint8)} for h, w in ((8, 8), (13, 6))],
        {"w": normal(8, 3, 3, 3)},
    ),
    "loop_that_fills_a_sequence": Case(
        """(float[3] x, int64 n) => (float[K] y) <bool go = {1}> {
            empty = SequenceEmpty()  first = SequenceInsert(empty, x)
            all = Loop(n, go, first) <body = b (int64 i, bool c, seq(float[]) s) => (bool c2, seq(float[]) s2) {
                f = Cast<to = 1>(i)  v = Mul(x, f)  s2 = SequenceInsert(s, v)  c2 = Identity(c) }>
            y = ConcatFromSequence<axis = 0>(all) }""",
        [{"x": normal(3), "n": np.array(n, np.int64)} for n in (4, 0, 40)],
    ),
    "attention_with_large_scores_and_any_length": Case(
        """(float[2,2,S,72] q, float[2,2,S,72] k, float[2,2,S,72] v) => (float[2,2,S,72] y) {
            kt = Transpose<perm = [0,1,3,2]>(k)  s = MatMul(q, kt)  p = Softmax(s)  y = MatMul(p, v) }""",
        [{n: normal(2, 2, s, 72, scale=2) for n in "qkv"} for s in (1, 77, 300)],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_case(name, device):
    case = CASES[name]
    tolerance = 1e-4 if case.precision == "fp32" else 2e-2
    model = make_model(case.graph, case.weights)
    check_model(model, *case.feeds, device=device, precision=case.precision, tolerance=tolerance)
