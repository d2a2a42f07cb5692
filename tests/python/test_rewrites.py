"""Fusion, folding and tiling keep what the model means in FP32."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import assert_same, check_model, ints, make_model, normal

import smelt


def build(model, device):
    return smelt.build(model, device=device, precision="fp32")


@pytest.mark.parametrize("shape", [(65, 2, 10), (65, 3, 1), (70, 7, 33), (130, 5, 8), (3, 8, 1100)])
def test_a_sum_over_an_outer_and_an_inner_axis(device, shape):
    model = make_model("(float[A,B,C] x) => (float[B] y) { y = ReduceSum<keepdims=0>(x, axes) }", {"axes": ints(0, 2)})
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7
    np.testing.assert_array_equal(build(model, device).run({"x": x})["y"], x.sum((0, 2)))


def test_a_group_norm_after_a_convolution(device):
    graph = "(float[1,512,H,W] x) => (float[] y) { a = Conv(x, w)  y = GroupNormalization<num_groups=32>(a, s, b) }"
    model = make_model(graph, {"w": normal(512, 512, 1, 1) / 22, "s": normal(512), "b": normal(512)}, opset=21)
    check_model(model, *({"x": normal(1, 512, side, side)} for side in (8, 14)), device=device)


@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize("declared", ["A,B", "3,B", "3,50000"])
def test_transpositions_and_reshapes_in_a_row(device, count, declared):
    """The terms of the composed index pass 32 bits at the second step, and 64 at the fourth."""
    steps = " ".join(f"t{i} = Transpose(x{i})  x{i + 1} = Reshape(t{i}, s)" for i in range(count))
    model = make_model(f"(float[{declared}] x0) => (float[] x{count}) {{ s = Shape(x0) {steps} }}")
    shapes = {"A,B": [(3, 50000), (50000, 3), (1201, 1301)], "3,B": [(3, 7), (3, 400001)], "3,50000": [(3, 50000)]}
    check_model(model, *({"x0": normal(*shape)} for shape in shapes[declared]), device=device, tolerance=0)


def test_a_long_chain_of_movement_at_involved_sizes(device):
    """Composed into one index, its formula would have millions of parts."""

    def shuffle(x, y):
        return f"{y}t = Transpose({x})  {y}s = Shape({x})  {y} = Reshape({y}t, {y}s)"

    graph = f"""(float[A,B] x) => (float[] y) {{
        rest, a = Split<axis=1, num_outputs=2>(x)  {shuffle("a", "b")}  {shuffle("b", "c")}
        d = Pad<mode="reflect">(c, pads)  {shuffle("d", "e")}  f = Transpose(e)  g = Neg(f)  h = Concat<axis=1>(f, g)
        other, i = Split<axis=0, num_outputs=2>(h)  j = Transpose(i)  k = Relu(j)  l = Abs(j)
        m = Concat<axis=0>(j, k, l, j)  n = Reshape(m, pairs)  {shuffle("n", "o")}  {shuffle("o", "y")} }}"""
    model = make_model(graph, {"pads": ints(0, 0, 2, 0), "pairs": ints(-1, 2)})
    check_model(model, {"x": normal(31, 31)}, {"x": normal(5, 100)}, device=device, tolerance=0)


@pytest.mark.parametrize("background", [1, 0])
@pytest.mark.parametrize("mark", [-9999, 1e8, 1e20, np.inf, np.nan])
def test_one_huge_pixel_stays_in_its_windows(device, mark, background):
    """Such as a raster's mark for no data, at each place in a tile and at the edge."""
    graph = "(float[1,16,30,29] x) => (float[] y) { y = Conv<pads=[1,1,1,1]>(x, w, b) }"
    engine = build(make_model(graph, {"w": normal(16, 16, 3, 3) / 12, "b": normal(16)}), device)
    x = normal(1, 16, 30, 29) * background
    clean = engine.run({"x": x})["y"]
    for row, column in (8, 8), (9, 10), (10, 11), (11, 9), (29, 28), (27, 27):
        marked, is_far = x.copy(), np.ones((30, 29), bool)
        marked[0, :, row, column] = mark
        is_far[row - 1 : row + 2, column - 1 : column + 2] = False
        assert_same(engine.run({"x": marked})["y"][..., is_far], clean[..., is_far])


@pytest.mark.parametrize("product", ["MatMul(x, w)", "Gemm(x, w, bias)"])
@pytest.mark.parametrize("grid", [1, 2**-8, 2**-20])
def test_rounding_by_a_large_constant(device, product, grid):
    """The product is exact, in eighths of the grid."""
    graph = f"(float[N,16] x) => (float[] y) {{ a = {product}  b = Add(a, c)  y = Sub(b, c) }}"
    x, w, bias = (
        np.rint(normal(5, 16) * 4),
        np.rint(normal(16, 16) * 4) * (grid / 8),
        np.rint(normal(16) * 9) * (grid / 8),
    )
    model = make_model(graph, {"w": w, "bias": bias, "c": np.float32(1.5 * 2**23 * grid)})
    expected = np.rint((x @ w + bias * ("bias" in product)) / grid) * grid
    np.testing.assert_array_equal(build(model, device).run({"x": x})["y"], expected)


def test_a_large_constant_is_added_last(device):
    graph = "(float[1,8,6,6] x) => (float[] y) { a = Conv<group=8>(x, w, bias)  y = Add(a, c) }"
    weights = {"w": np.full((8, 1, 3, 3), 0.25, np.float32), "bias": np.full(8, 0.375, np.float32)}
    engine = build(make_model(graph, weights | {"c": np.float32(2**23)}), device)
    assert (engine.run({"x": np.ones((1, 8, 6, 6), np.float32)})["y"] == 2**23 + 3).all()


@pytest.mark.parametrize("product", ["Identity(x)", "Conv(x, w)"])
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("Mul(a, zero)", lambda a: a * 0),
        ("Add(a, zero)", lambda a: a),
        ("Sub(a, a)", lambda a: a - a),
        ("Div(a, a)", lambda a: a / a),
        ("Div(a, zero)", lambda a: a / 0),
        ("Relu(a)", lambda a: np.maximum(a, 0)),
        ("Max(zero, a)", lambda a: np.maximum(a, 0)),
        ("Min(a, six)", lambda a: np.minimum(a, 6)),
        ("Clip(a, zero, six)", lambda a: np.clip(a, 0, 6)),
        ("Sigmoid(a)", lambda a: 1 / (1 + np.exp(-a))),
        ("Sigmoid(a)  y = Mul(a, b)", lambda a: a * (1 / (1 + np.exp(-a)))),
        ("Mul(a, six)  y = Div(b, six)", lambda a: a * 6 / 6),
        ("MaxPool<kernel_shape=[1,2], strides=[1,2]>(a)", lambda a: a.reshape(1, 1, 1, 4, 2).max(-1)),
    ],
)
def test_nan_and_infinities_are_kept(device, product, text, function):
    graph = f"(float[1,1,1,8] x) => (float[] y) {{ a = {product}  {'b' if 'y =' in text else 'y'} = {text} }}"
    weights = {"w": np.ones((1, 1, 1, 1), np.float32), "zero": np.float32(0), "six": np.float32(6)}
    x = np.float32([[[[np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2, 1e37]]]])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(build(make_model(graph, weights), device).run({"x": x})["y"], function(x), 1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "b = Div(a, seven)  y = Floor(b)",
        "b = Mul(a, tenth)  y = Floor(b)",
        "b = Div(a, seven)  c = Floor(b)  y = Concat<axis=0>(b, c)",
        "y = Floor(a)",
    ],
)
def test_whole_numbers_stay_exact(device, text):
    """Neither a scale in the weights nor Winograd's transforms may round them."""
    graph = f"(float[1,16,16,16] x) => (float[] y) {{ a = Conv<pads=[1,1,1,1]>(x, w)  {text} }}"
    model = make_model(graph, {"w": np.rint(normal(16, 16, 3, 3)), "seven": np.float32(7), "tenth": np.float32(0.1)})
    x = np.rint(normal(1, 16, 16, 16))
    expected = ReferenceEvaluator(model).run(None, {"x": x})[0]
    np.testing.assert_array_equal(build(model, device).run({"x": x})["y"], expected)


@pytest.mark.parametrize(("precision", "least", "tolerance"), [("fp32", -43, 1e-5), ("fp16", -7, 2e-3)])
def test_a_small_scale_keeps_the_bits_of_its_channel(device, precision, least, tolerance):
    graph = "(float[N,16] x) => (float[] y) { a = MatMul(x, w)  b = Mul(a, c)  y = Mul(b, c) }"
    x, w, c = (
        normal(32, 16) * (1e20 if precision == "fp32" else 1),
        normal(16, 16),
        np.logspace(least / 2, 1, 16, dtype="f"),
    )
    engine = smelt.build(make_model(graph, {"w": w, "c": c}), device=device, precision=precision, emulate=True)
    assert_same(engine.run({"x": x})["y"] / c / c, x @ w, tolerance * 4)


@pytest.mark.parametrize(("to", "square"), [(6, 70001**2 - 2**32), (1, int(np.float32(70001**2))), (7, 70001**2)])
def test_a_product_of_sizes_wraps_or_rounds_in_its_own_type(device, to, square):
    graph = f"(float[N] x) => (int64 y) {{ n = Size(x)  a = Cast<to={to}>(n)  b = Mul(a, a)  y = Cast<to=7>(b) }}"
    assert build(make_model(graph), device).run({"x": normal(70001)})["y"] == square


def test_a_loop_of_no_iterations_has_the_declared_scan_sizes(device):
    graph = """(float[2,A,8] x, int64 n) => (float[?,2,1,8] y) <bool yes = {1}> {
        last, y = Loop(n, yes, x) <body = b (int64 i, bool c, float[2,?,8] v)
            => (bool d, float[2,?,8] w, float[2,1,8] s) {
            d = Identity(c)  s = Slice(v, start, end, axis)  w = Concat<axis=1>(v, s) }> }"""
    engine = build(make_model(graph, {"start": ints(-1), "end": ints(999), "axis": ints(1)}), device)
    x = normal(2, 3, 8)
    for n in (0, 2, 0):
        np.testing.assert_array_equal(engine.run({"x": x, "n": np.array(n)})["y"], np.tile(x[:, -1:], (n, 1, 1, 1)))


def test_one_element_of_a_long_chain_of_movement(device):
    """Its index holds no coordinate, and a power of the size for each step."""
    steps = " ".join(f"t{i} = Transpose(x{i})  x{i + 1} = Reshape(t{i}, s)" for i in range(8))
    graph = f"(float[2,N] x0) => (float[] y) {{ s = Shape(x0)  {steps}  y = Slice(x8, from, to) }}"
    model = make_model(graph, {"from": ints(1, 1), "to": ints(2, 2)})
    check_model(model, {"x0": normal(2, 50_000)}, {"x0": normal(2, 46_341)}, device=device, tolerance=0)


@pytest.mark.parametrize(("text", "value"), [("LayerNormalization(p, g)", 0), ("Softmax(p)", 1)])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_product_less_its_own_mean_or_maximum_is_zero(device, precision, text, value):
    """As one multiply-add it would be the product's rounding error, which is large here."""
    model = make_model(f"(float[N,1] x) => (float[] y) {{ p = Mul(x, x)  y = {text} }}", {"g": np.ones(1, "f")})
    y = smelt.build(model, device=device, precision=precision).run({"x": normal(300, 1) * 1e5})["y"]
    np.testing.assert_array_equal(y, value)


def classifier(place, outputs="float[] y"):
    graph = f"""(float[B,T,32] x) => ({outputs}) {{
        n = LayerNormalization(x, s)  p = MatMul(n, u)  h = Relu(p)  q = MatMul(h, v)  r = Add(q, x)
        m = LayerNormalization(r, s)  y = Gather<axis=1>(m, place) }}"""
    weights = {"s": normal(32), "u": normal(32, 96) / 6, "v": normal(96, 32) / 10, "place": np.array(place)}
    return make_model(graph, weights)


@pytest.mark.parametrize("place", [0, -1, 2])
def test_a_classifier_reads_one_token(device, place):
    check_model(classifier(place), *({"x": normal(*rows, 32)} for rows in [(1, 3), (3, 70), (0, 5)]), device=device)


def test_unread_tokens_are_not_computed():
    feeds = {"x": normal(2, 50, 32)}
    one, every = (build(classifier(0, outputs), "cpu") for outputs in ("float[] y", "float[] y, float[] q"))
    assert all("x50x" not in kernel.detail for kernel in one.profile(feeds) if kernel.name == "matmul")
    assert any("x50x" in kernel.detail for kernel in every.profile(feeds) if kernel.name == "matmul")


def test_the_first_of_no_tokens_is_an_error(device):
    with pytest.raises(smelt.Error, match="Gather"):
        build(classifier(0), device).run({"x": normal(2, 0, 32)})
