"""Work that moves into a neighbour's kernel on a GPU: that it does, and that the results hold at ragged sizes."""

import numpy as np
import pytest
from support import ints, make_model, normal, run_onnxruntime

import smelt

ARCHS = {"native": None, "ampere": "sm_80", "turing": "sm_75", "volta": "sm_72"}


def model_of(inputs, body, weights, outputs=("y",)):
    ports = ", ".join(f"float[{shape}] {name}" for name, shape in inputs.items())
    results = ", ".join(f"float[] {name}" for name in outputs)
    return make_model(f"({ports}) => ({results}) {{ {body} }}", weights, opset=23)


def matrix(rows, columns):
    return normal(rows, columns, scale=rows**-0.5)


def norm_weights(width):
    return {"g": 1 + normal(width) / 3, "o": normal(width)}


def encoder(shape, width, hidden, *, norm="LayerNormalization(s, g, o)"):
    body = f"""m = MatMul(x, w0)  s = Add(m, b0)  n = {norm}
        p = MatMul(n, w1)  q = Add(p, b1)  h = Gelu(q)  r = MatMul(h, w2)  t = Add(r, s)  y = MatMul(t, w3)"""
    weights = {"w0": matrix(40, width), "w1": matrix(width, hidden), "w2": matrix(hidden, width)}
    weights |= {"w3": matrix(width, 24), "b0": normal(width) + 2, "b1": normal(hidden)} | norm_weights(width)
    return model_of({"x": f"{shape}, 40"}, body, weights)


def post_norm(shape, width, hidden, *, norm="LayerNormalization({}, g, o)", join="t = Add(r, n)"):
    """As in BERT, each norm is also the residual of the layer that reads it."""
    body = f"""m = MatMul(x, w0)  s = Add(m, b0)  n = {norm.format("s")}
        p = MatMul(n, w1)  h = Gelu(p)  q = MatMul(h, w2)  r = Add(q, b0)  {join}  u = {norm.format("t")}
        v = MatMul(u, w1)  z = MatMul(v, w2)  e = Add(u, z)  y = MatMul(e, w3)"""
    weights = {"w0": matrix(40, width), "w1": matrix(width, hidden), "w2": matrix(hidden, width)}
    weights |= {"w3": matrix(width, 24), "b0": normal(width) + 2} | norm_weights(width)
    return model_of({"x": f"{shape}, 40"}, body, weights)


def gated(shape, width, hidden, form):
    gate = {
        "two": "p = MatMul(n, w1)  q = MatMul(n, w2)  a = Sigmoid(p)  c = Mul(p, a)",
        "halves": "z = MatMul(n, both)  u = Add(z, b)  q, p = Split<axis = -1, num_outputs = 2>(u)  c = Gelu(p)",
    }[form]
    body = f"s = MatMul(x, w0)  n = RMSNormalization(s, g)  {gate}  h = Mul(c, q)  y = MatMul(h, w3)"
    weights = {"w0": matrix(40, width), "w3": matrix(hidden, 24), "g": norm_weights(width)["g"]}
    if form == "two":
        weights |= {"w1": matrix(width, hidden), "w2": matrix(width, hidden)}
    else:
        weights |= {"both": matrix(width, 2 * hidden), "b": normal(2 * hidden)}
    return model_of({"x": f"{shape}, 40"}, body, weights)


def rotary(batch, tokens, size, *, interleaved=None, outputs=("y",)):
    body = "s = MatMul(x, w0)  n = LayerNormalization(s, g, o)\n"
    weights = {"w0": matrix(40, 72), "w4": matrix(4 * size, 24), "joined": ints(0, 0, -1)} | norm_weights(72)
    weights["heads"] = ints(0, 0, -1, size)
    for name, heads in {"q": 4, "k": 2, "v": 2}.items():
        weights |= {f"w{name}": matrix(72, heads * size), f"b{name}": normal(heads * size) / 4}
        body += f"""{name}0 = MatMul(n, w{name})  {name}1 = Add({name}0, b{name})  {name}2 = Reshape({name}1, heads)
            {name}3 = Transpose<perm = [0, 2, 1, 3]>({name}2)\n"""
    angles = normal(batch, tokens, size // 2)
    if interleaved is None:
        angles = np.concatenate([angles, angles], -1)[:, None]
        turn = """{0}4, {0}5 = Split<axis = -1, num_outputs = 2>({0}3)  {0}6 = Neg({0}5)
            {0}7 = Concat<axis = -1>({0}6, {0}4)  {0}8 = Mul({0}3, cos)  {0}9 = Mul({0}7, sin)
            {0} = Add({0}8, {0}9)\n"""
    else:
        turn = f"{{0}} = RotaryEmbedding<interleaved = {interleaved}>({{0}}3, cos, sin)\n"
    body += turn.format("q") + turn.format("k")
    body += "a = Attention(q, k, v3)  t = Transpose<perm = [0, 2, 1, 3]>(a)  r = Reshape(t, joined)  y = MatMul(r, w4)"
    weights |= {"cos": np.cos(angles), "sin": np.sin(angles)}
    return model_of({"x": f"{batch}, {tokens}, 40"}, body, weights, outputs)


def batch_inside(batch, tokens):
    """As PyTorch's MultiheadAttention is exported."""
    body = """s = MatMul(x, w0)  n = LayerNormalization(s, g, o)  t = Transpose<perm = [1, 0, 2]>(n)  p = MatMul(t, w1)
        q0, k0, v0 = Split<axis = -1, num_outputs = 3>(p)\n"""
    body += "".join(f"{x}1 = Reshape({x}0, heads)  {x} = Transpose<perm = [1, 2, 0, 3]>({x}1)\n" for x in "qkv")
    body += """a = Attention(q, k, v)  b = Transpose<perm = [2, 0, 1, 3]>(a)  c = Reshape(b, rows)  d = MatMul(c, w2)
        e = Reshape(d, back)  f = Transpose<perm = [1, 0, 2]>(e)  r = Add(f, s)  m = LayerNormalization(r, g, o)
        y = MatMul(m, w2)"""
    weights = {"w0": matrix(40, 96), "w1": matrix(96, 288), "w2": matrix(96, 96)} | norm_weights(96)
    weights |= {"heads": ints(0, 0, 3, 32), "rows": ints(-1, 96), "back": ints(tokens, batch, 96)}
    return model_of({"x": f"{batch}, {tokens}, 40"}, body, weights)


def hooked(shape, channels, hook, window="", taps=1):
    body = f"""c = Conv(x, w0)  {hook}  d = Conv{window}(h, w1, b)  r = Relu(d)  e = Conv(r, w2)
        f = GlobalAveragePool(c)  k = Conv(f, w3)  y = Add(e, k)"""
    weights = {"w0": normal(channels, 8, 1, 1) / 3, "w1": normal(40, channels, taps, taps) / 8, "b": normal(40)}
    weights |= {"w2": normal(8, 40, 1, 1) / 6, "w3": normal(8, channels, 1, 1) / 8}
    weights |= {"g": normal(channels, 1, 1)} if hook == ACTIVATE else {"w4": normal(channels, channels, 1, 1) / 20}
    return model_of({"x": shape}, body, weights)


def deformable(levels):
    body, weights = "", {"axis": ints(-1)}
    for level in range(levels):
        body += f"g{level} = Tanh(p{level})  s{level} = GridSample(v{level}, g{level})\n"
    body += f"""s = Concat<axis = -1>({", ".join(f"s{level}" for level in range(levels))})  m = Mul(s, w)
        y = ReduceSum<keepdims = 0>(m, axis)"""
    inputs = {f"v{level}": f"3, 16, {9 + level}, {12 - level}" for level in range(levels)}
    inputs |= {f"p{level}": "3, 37, 4, 2" for level in range(levels)} | {"w": f"3, 1, 37, {4 * levels}"}
    return model_of(inputs, body, weights)


def volume(shape, taps, attributes):
    weights = {"w0": normal(24, 8, 1, 1, 1) / 3, "w1": normal(40, 24, *taps) / 20}
    return model_of({"x": shape}, f"c = Conv(x, w0)  r = Relu(c)  y = Conv<{attributes}>(r, w1)", weights)


def upsampled(shape, scales, taps, pads):
    body = f"""c = Conv(x, w0)
        u = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(c, "", s)
        d = Conv<pads = {pads}>(u, w1, b)  y = Relu(d)"""
    weights = {"w0": normal(24, 8, 1, 1) / 3, "w1": normal(40, 24, *taps) / 15, "b": normal(40)}
    return model_of({"x": shape}, body, weights | {"s": np.array([1, 1, *scales], "f")})


def grouped_norm(shape, channels, groups, taps=3):
    norm = f"GroupNormalization<num_groups = {groups}>" if groups else "InstanceNormalization"
    body = f"c = Conv<pads = {[taps // 2] * 4}>(x, w, b)  n = {norm}(c, g, o)  y = Relu(n)"
    weights = {"w": normal(channels, 16, taps, taps) / 4 / taps, "b": normal(channels)}
    return model_of({"x": shape}, body, weights | norm_weights(channels))


def wide_head(queries, keys):
    body = "t = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, t)  c = Mul(s, g)  p = Softmax(c)  y = MatMul(p, v)"
    inputs = {"q": f"2, {queries}, 512", "k": f"2, {keys}, 512", "v": f"2, {keys}, 512"}
    return model_of(inputs, body, {"g": np.float32(0.04)})


SQUEEZE = "p = GlobalMaxPool(c)  q = Conv(p, w4)  s = Sigmoid(q)  h = Mul(c, s)"
ACTIVATE = "s = Mul(c, g)  h = Sigmoid(s)"
# Each has what its kernels must say, and how many there are beside the first, which narrows the input.
CASES = {
    "LayerNorm": (lambda: encoder("3, 67", 200, 328), "with a norm", 4),
    "LayerNorm, deep": (lambda: encoder("2, 13", 1544, 2056), "with a norm", 4),
    "LayerNorm, many tiles": (lambda: encoder("5, 1801", 384, 520), "with a norm", 4),
    "LayerNorm, free sizes": (lambda: encoder("batch, sequence", 136, 72), "with a norm", 4),
    "RMSNorm": (lambda: encoder("1, 130", 72, 200, norm="RMSNormalization(s, g)"), "with a norm", 4),
    "a residual's norm": (lambda: post_norm("3, 67", 200, 328), "with a residual's norm", 6),
    "a residual's norm, deep": (lambda: post_norm("2, 13", 1032, 2056), "with a residual's norm", 6),
    "a residual's norm, many tiles": (lambda: post_norm("5, 1801", 384, 520), "with a residual's norm", 6),
    "a residual's norm, free sizes": (lambda: post_norm("batch, sequence", 136, 72), "with a residual's norm", 6),
    "a residual's RMSNorm": (lambda: post_norm("130", 72, 200, norm="RMSNormalization({}, g)"), "residual's norm", 6),
    "a norm that is subtracted": (lambda: post_norm("130", 72, 200, join="t = Sub(r, n)"), "residual's norm", 7),
    "SwiGLU": (lambda: gated("3, 67", 200, 328, "two"), "with a gate with a norm", 3),
    "SwiGLU, many tiles": (lambda: gated("4100", 136, 776, "two"), "with a gate with a norm", 3),
    "GEGLU": (lambda: gated("batch, sequence", 72, 104, "halves"), "with a gate with a norm", 3),
    "GEGLU, few rows": (lambda: gated("2, 7", 72, 104, "halves"), "with a gate", 4),
    "SwiGLU, one row": (lambda: gated("1", 200, 328, "two"), "with a gate with a load hook", 3),
    "rotary": (lambda: rotary(2, 70, 64), "with a rotation with a norm", 4),
    "rotary, keys kept": (lambda: rotary(1, 33, 32, outputs=("y", "k")), "with a norm", 8),
    "rotary operator": (lambda: rotary(2, 70, 40, interleaved=0), "with a rotation with a norm", 4),
    "rotary operator, interleaved": (lambda: rotary(2, 70, 32, interleaved=1), "with a rotation with a norm", 4),
    "batch inside": (lambda: batch_inside(3, 50), "with a norm", 5),
    "squeeze and excite": (lambda: hooked("3, 8, 57, 55", 56, SQUEEZE), "with a load hook", 10),
    "activation first": (lambda: hooked("1, 8, 97, 101", 64, ACTIVATE), "with a load hook", 7),
    "activation first, padded": (
        lambda: hooked("3, 8, 113, 111", 24, ACTIVATE, "<strides = [2, 2], pads = [1, 1, 1, 0]>", 2),
        "with a load hook",
        7,
    ),
    "GroupNorm": (lambda: grouped_norm("2, 16, 24, 20", 80, 8), "with statistics", 3),
    "GroupNorm, images in a strip": (lambda: grouped_norm("7, 16, 7, 7", 136, 34, taps=1), "with statistics", 3),
    "GroupNorm, odd channels": (lambda: grouped_norm("3, 16, 19, 21", 35, 5), "with statistics", 3),
    "InstanceNorm": (lambda: grouped_norm("1, 16, 45, 47", 24, None), "with statistics", 3),
    "head of 512": (lambda: wide_head(70, 83), "over 83 keys", 5),
    "upsampled": (lambda: upsampled("2, 8, 19, 21", (2, 2), (3, 3), [1, 1, 1, 1]), "depth 4x24", 3),
    "upsampled, uneven": (lambda: upsampled("2, 8, H, 21", (2, 1), (5, 4), [0, 3, 2, 1]), "depth 12x24", 3),
    "deformable": (lambda: deformable(4), "tile", 4),
    "three axes": (lambda: volume("2, 8, 5, 9, 10", (3, 3, 3), "pads = [1, 1, 1, 1, 1, 1]"), "depth 27x24", 2),
    "three axes, strided": (
        lambda: volume(
            "3, 8, D, 9, W", (3, 1, 2), "pads = [2, 0, 1, 1, 0, 0], strides = [2, 1, 3], dilations = [2, 1, 1]"
        ),
        "depth 6x24",
        2,
    ),
}


def feeds_for(model, free):
    shapes = {port.name: [d.dim_value or free for d in port.type.tensor_type.shape.dim] for port in model.graph.input}
    return {name: normal(*shape) for name, shape in shapes.items()}


def assert_close(engine, model, feeds, limit):
    for name, expected in run_onnxruntime(model, feeds).items():
        actual = engine.run(feeds)[name]
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < limit * np.linalg.norm(expected)
        assert np.abs(actual - expected).max() < 4 * limit * np.abs(expected).max()


@pytest.mark.parametrize("arch", ["sm_90", "sm_87"])
@pytest.mark.parametrize("case", CASES)
def test_the_work_is_fused(case, arch):
    make, words, count = CASES[case]
    kernels = smelt.build(make(), device="cuda", arch=arch, precision="fp16").inspect().kernels
    details = [kernel.detail for kernel in kernels]
    assert any(words in detail for detail in details) and len(details) <= 1 + count, details


@pytest.mark.parametrize(("family", "precision"), [*((family, "fp16") for family in ARCHS), ("native", "bf16")])
@pytest.mark.parametrize("case", CASES)
def test_matches_onnxruntime(gpu, case, family, precision):
    model = CASES[case][0]()
    engine = smelt.build(model, device=gpu, precision=precision, arch=ARCHS[family])
    for free in (23, 3, 23):
        assert_close(engine, model, feeds_for(model, free), 2e-3 if precision == "fp16" else 1.5e-2)


@pytest.mark.parametrize("level", [0, 0.1, 900])
def test_a_folded_norm_of_a_constant_row_gives_its_offset(gpu, level):
    body = "m = MatMul(x, w0)  s = Add(m, b)  n = LayerNormalization<epsilon = 1e-12>(s, g, o)  y = MatMul(n, w1)"
    weights = {"w0": matrix(40, 768), "b": np.full(768, level, "f"), "w1": matrix(768, 96)} | norm_weights(768)
    engine = smelt.build(model_of({"x": "70, 40"}, body, weights), device=gpu, precision="fp16")
    assert "with a norm" in engine.inspect().kernels[-1].detail or engine.inspect().family != "hopper"
    actual = engine.run({"x": np.zeros((70, 40), "f")})["y"]
    np.testing.assert_allclose(actual, np.tile(weights["o"] @ weights["w1"], (70, 1)), atol=1e-2)


@pytest.mark.parametrize("level", [0, 0.1, 900])
def test_a_residuals_norm_of_a_constant_row_gives_its_offset(gpu, level):
    body = """m = MatMul(x, w0)  s = Add(m, b)  n = LayerNormalization<epsilon = 1e-12>(s, g, o)
        p = MatMul(x, w1)  r = Add(p, n)  y = MatMul(r, same)"""
    weights = {"w0": matrix(40, 768), "b": np.full(768, level, "f"), "w1": matrix(40, 768)}
    weights |= {"same": np.eye(768, dtype="f")} | norm_weights(768)
    engine = smelt.build(model_of({"x": "70, 40"}, body, weights), device=gpu, precision="fp16")
    assert any("residual's norm" in kernel.detail for kernel in engine.inspect().kernels)
    actual = engine.run({"x": np.zeros((70, 40), "f")})["y"]
    np.testing.assert_allclose(actual, np.tile(weights["o"], (70, 1)), atol=1e-2)


@pytest.mark.parametrize(
    "tail", ["h = Mul(x, e)  y = Mul(h, half)", "h = Mul(half, x)  y = Mul(e, h)", "h = Mul(e, half)  y = Mul(x, h)"]
)
def test_a_quick_gelu_errs_less_than_rounding_its_input(gpu, tail):
    weights = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    model = model_of({"x": "n"}, f"d = Div(x, root)  f = Erf(d)  e = Add(f, one)  {tail}", weights)
    x = np.concatenate([np.linspace(-9, 9, 3001, dtype="f"), np.float32([-1e30, -700, 700, 1e30])])
    engine = smelt.build(model, device=gpu, precision="fp16")
    error = np.abs(engine.run({"x": x})["y"] - run_onnxruntime(model, {"x": x})["y"])
    assert (error <= 2**-11 * np.abs(x)).all()
    np.testing.assert_array_equal(
        engine.run({"x": np.float32([np.inf, -np.inf, np.nan])})["y"], [np.inf, np.nan, np.nan]
    )


def test_a_norm_whose_scale_would_underflow_the_weights_is_not_folded(gpu):
    body = "s = MatMul(x, w0)  n = RMSNormalization(s, g)  m = MatMul(n, w1)  y = Mul(m, large)"
    weights = {"w0": matrix(40, 72), "g": np.full(72, 2e-3, "f"), "w1": matrix(72, 96) / 200, "large": np.float32(1e5)}
    model = model_of({"x": "70, 40"}, body, weights)
    assert_close(smelt.build(model, device=gpu, precision="fp16"), model, feeds_for(model, 1), 2e-3)


@pytest.mark.parametrize(
    "body",
    [
        # The product that turns has a reader of another rank.
        """p = MatMul(x, w)  q0, k0, v0 = Split<axis = -1, num_outputs = 3>(p)  q1 = Unsqueeze(q0, one)
        k1 = Unsqueeze(k0, one)  v = Unsqueeze(v0, one)  z = Tanh(v0)""",
        # It has the attention's own shape.
        "u = Unsqueeze(x, one)  q1 = MatMul(u, a)  k1 = MatMul(x4, a)  v = Neg(u)  z = Neg(x)",
    ],
)
def test_rotations_of_one_head(gpu, body):
    body += """  q = RotaryEmbedding<interleaved = 1>(q1, cos, sin)  k = RotaryEmbedding<interleaved = 1>(k1, cos, sin)
        h = Attention(q, k, v)  m = Add(h, z)  y = MatMul(m, a)"""
    weights = {"w": matrix(32, 96), "a": matrix(32, 32), "one": ints(1)}
    weights |= {"cos": np.cos(normal(1, 40, 16)), "sin": np.sin(normal(1, 40, 16))}
    model = model_of({"x": "1, 40, 32", "x4": "1, 1, 40, 32"}, body, weights)
    assert_close(smelt.build(model, device=gpu, precision="fp16"), model, feeds_for(model, 1), 2e-3)


def test_a_gate_serves_one_row_and_many(gpu):
    model = gated("rows", 128, 328, "two")
    engine = smelt.build(model, device=gpu, precision="fp16", shapes={"x": (1, 40)})
    for rows in (1, 70, 9):
        assert_close(engine, model, feeds_for(model, rows), 2e-3)


def test_no_error_is_located_in_a_rotated_projection(gpu):
    model = rotary(2, 70, 64)
    report = smelt.compare(model, device=gpu, precision="fp16", locate=True, tolerance=1e-2)
    assert report["passed"] and report["locate"]["first"] is None
