"""Writes a small engine that uses every primitive that a file can hold.

    python make_engine.py format-N.smelt

Run it once for each new format version. The files of earlier versions stay as they are, and must keep opening.
"""

import sys

import onnx.parser

import smelt

MODEL = """
<ir_version: 10, opset_import: ["" : 20], producer_name: "make_engine", metadata_props: ["purpose": "every primitive"]>
test (float[N,2,4,4] x, float[1,5,4] boxes, float[1,1,5] scores, int64 steps, string[2] words, float[1] shift)
    => (float[?] y, float[?,?] trail, int64[?,3] kept, float[?,2] best, string[2] greeting, float[?] pieces)
    <float[3,2,1,2] kernel = {1, -2, 0.5, 3, -1, 0.25, 2, 1, -0.5, 1.5, -3, 1}, float[3] bias = {0.5, -1, 2},
     float[3,2] weight = {1, 2, -3, 0.5, 0.25, -1}, float[1] shift = {0.125}, float zero = {0}, int64 one = {1},
     int64[1] two = {2}, int64[1] flat = {-1}, int64[1,1] corner = {0}, float[1,1] mark = {7},
     float[1] overlap = {0.5}, string[1] hello = {"hello "}>
{
    convolved = Conv<pads = [0, 1, 0, 0], strides = [2, 1]>(x, kernel, bias)
    pooled = GlobalAveragePool(convolved)
    rows = Flatten(pooled)
    product = MatMul(rows, weight)
    shares = Softmax(product)
    joined = Concat<axis = 1>(shares, rows)
    sums = CumSum(joined, one)
    marked = ScatterElements(sums, corner, mark)
    best, order = TopK(marked, two)
    line = Reshape(marked, flat)
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    chosen = If(positive) <then_branch = a () => (float[?] longer) { longer = Concat<axis = 0>(line, shift) },
                           else_branch = b () => (float[?] lower) { lower = Sub(line, shift) }>
    y, trail = Loop(steps, "", chosen) <body = c (int64 i, bool go, float[?] v) => (bool on, float[?] w, float[?] u) {
        on = Identity(go)  w = Tanh(v)  u = Neg(v) }>
    kept = NonMaxSuppression(boxes, scores, two, overlap)
    greeting = StringConcat(hello, words)
    parts = SplitToSequence<keepdims = 0>(best)
    pieces = ConcatFromSequence<axis = 0>(parts)
}
"""

if __name__ == "__main__":
    shapes = {"x": (2, 2, 4, 4)}
    smelt.build(onnx.parser.parse_model(MODEL), device="cpu", precision="fp32", shapes=shapes).save(sys.argv[1])
