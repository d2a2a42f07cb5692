"""fp16 and bf16 keep the range that each tensor needs. The CPU runs the GPU's plan, with its rounding."""

import ml_dtypes
import numpy as np
import pytest
from support import ints, make_model, normal, run_onnxruntime

import smelt

NARROW = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16}
PRODUCTS = ("matmul", "conv", "attention")


def relative_error(actual, expected):
    actual, expected = np.float64(actual), np.float64(expected)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def check(device, graph, weights, feeds, precision="fp16", limit=None, opset=18, arch=None):
    """Holds the output `y` against ONNX Runtime's in FP32, and returns the precisions of the products."""
    model = make_model(graph, weights, opset=opset)
    engine = smelt.build(model, device=device, precision=precision, emulate=True, arch=arch)
    error = relative_error(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"])
    assert not engine.inspect().notes, "the build must have foreseen it, and not a run's overflow have mended it"
    assert error < (limit or {"fp16": 3e-3, "bf16": 2e-2}[precision])
    return [kernel.precision for kernel in engine.inspect().kernels if kernel.name in PRODUCTS]


def rounded(x, precision):
    return np.float64(np.float32(x).astype(NARROW[precision]))


@pytest.mark.parametrize("precision", NARROW)
def test_factors_and_stored_tensors_are_rounded_and_sums_are_not(device, precision):
    weights = {"u": normal(64, 48), "bias": normal(48), "v": normal(48, 32)}
    graph = "(float[N, 64] x) => (float[N, 32] y) { a = Gemm(x, u, bias) h = Relu(a) y = MatMul(h, v) }"
    engine = smelt.build(make_model(graph, weights), device=device, precision=precision, emulate=True)
    x = normal(200, 64)
    u, v = rounded(weights["u"], precision), rounded(weights["v"], precision)
    hidden = np.maximum(rounded(x, precision) @ u + weights["bias"], 0)
    y = engine.run({"x": x})["y"]
    assert engine.precision == precision
    # The order of an FP32 sum tips a rounding in a few rows, and the others are exact.
    errors = list(map(relative_error, y, rounded(hidden, precision) @ v))
    assert np.quantile(errors, 0.8) < relative_error(y, hidden @ v) / 50


def test_asked_only_for_speed_the_cpu_says_that_it_runs_fp32(tmp_path):
    precision = "fp16"
    model = make_model("(float[8, 64] x) => (float[8, 32] y) { y = MatMul(x, w) }", {"w": normal(64, 32)})
    feeds, notices = {"x": normal(8, 64)}, []
    engine = smelt.build(model, device="cpu", precision=precision, on_notice=notices.append)
    assert engine.precision == "fp32"
    assert relative_error(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"]) < 1e-6
    engine.save(tmp_path / "model.smelt")
    smelt.load(tmp_path / "model.smelt", on_notice=notices.append)
    assert [f"runs this engine in fp32; {precision} needs a GPU" in notice for notice in notices] == [True, True]

    built = smelt.build(model, device="cpu", precision=precision, emulate=True, on_notice=notices.append)
    loaded = smelt.load(tmp_path / "model.smelt", emulate=True, on_notice=notices.append)
    assert (loaded.precision, len(notices)) == (precision, 2)
    np.testing.assert_array_equal(loaded.run(feeds)["y"], built.run(feeds)["y"])
    assert relative_error(built.run(feeds)["y"], engine.run(feeds)["y"]) > 1e-5


@pytest.mark.parametrize("square", ["Pow(h, two)", "Mul(h, h)", "Mul(h, g)"])
def test_a_square_in_an_epilogue_is_not_narrowed_before_its_mean(device, square):
    graph = f"""(float[16, 64] x) => (float[16, 32] y) <float two = {{2}}, int64[1] last = {{-1}}> {{
        h = MatMul(x, u)  g = MatMul(x, v)  s = {square}  a = ReduceMean(s, last)  m = Abs(a)  root = Sqrt(m)
        n = Div(x, root)  y = MatMul(n, w) }}"""
    u = normal(64, 16, scale=0.125)
    weights = {"u": u, "v": u * 1.5, "w": normal(64, 32)}
    assert set(check(device, graph, weights, {"x": normal(16, 64, scale=2000)})) == {"fp16"}


@pytest.mark.parametrize("scale", [300, 1e-4])
def test_a_spelled_out_norm_between_products(device, scale):
    graph = """(float[8, 64] x) => (float[8, 32] y) <float two = {2}, float eps = {1e-12}, int64[1] last = {-1}> {
        h = MatMul(x, u)  mean = ReduceMean(h, last)  d = Sub(h, mean)  s = Pow(d, two)  variance = ReduceMean(s, last)
        padded = Add(variance, eps)  deviation = Sqrt(padded)  n = Div(d, deviation)  y = MatMul(n, w) }"""
    weights = {"u": normal(64, 64, scale=0.125), "w": normal(64, 32)}
    assert check(device, graph, weights, {"x": normal(8, 64, scale=scale)}) == ["fp16", "fp16"]


@pytest.mark.parametrize(
    "growth",
    ["g = Mul(h, h)", "small = Div(h, thirty) g = Exp(small)", "g = Mul(h, million)", "g = CumSum(h, one)"],
)
def test_a_factor_that_grows_beyond_the_range_stays_wide(device, growth):
    graph = f"""(float[8, 64] x) => (float[8, 32] y)
        <float thirty = {{30}}, float million = {{1e6}}, int64 one = {{1}}> {{
        a = MatMul(x, u)  h = Abs(a)  {growth}  y = MatMul(g, w) }}"""
    weights = {"u": normal(64, 4096, scale=0.125), "w": normal(4096, 32)}
    first, second = check(device, graph, weights, {"x": normal(8, 64, scale=100)}, limit=1e-2)
    assert (first, second) == ("fp16", "tf32" if device == "cuda" else "fp32")


def test_an_exponential_widens_one_product_and_not_the_whole_decoder(device):
    graph = """(float[8, 64] x) => (float[8, 64] y) {
        s = MatMul(x, w)  z = Exp(s)  a = MatMul(z, w)  r = Relu(a)  b = MatMul(r, w)
        t = Add(a, b)  y = MatMul(t, w) }"""
    precisions = check(device, graph, {"w": normal(64, 64, scale=0.125)}, {"x": normal(8, 64)})
    assert [precision == "fp16" for precision in precisions] == [True, False, True, True]


def test_a_long_sum_before_a_product(device):
    graph = """(float[2, 8192, 16] x) => (float[2, 32] y) <int64[1] axis = {1}> {
        a = MatMul(x, u)  h = Relu(a)  total = ReduceSum <keepdims = 0> (h, axis)  y = MatMul(total, w) }"""
    check(device, graph, {"u": normal(16, 16, scale=0.25), "w": normal(16, 32)}, {"x": normal(2, 8192, 16, scale=40)})


@pytest.mark.parametrize("scale", [1e6, 1e-8])
def test_weights_outside_the_range(device, scale):
    graph = "(float[8, 64] x) => (float[8, 32] y) { h = MatMul(x, u)  r = Relu(h)  y = MatMul(r, w) }"
    check(device, graph, {"u": normal(64, 64, scale=scale), "w": normal(64, 32)}, {"x": normal(8, 64)})


@pytest.mark.parametrize("precision", NARROW)
@pytest.mark.parametrize("lowest", [-1e12, np.finfo(np.float32).min])
@pytest.mark.parametrize("head", [16, 320], ids=["fused", "unfused"])
def test_a_mask_beyond_the_range_with_a_row_that_is_all_hidden(device, precision, lowest, head):
    graph = f"""(float[2, 8, {head}] q, float[2, {head}, 8] k, float[2, 8, 16] v, int64[2, 1, 8] keep)
        => (float[2, 8, 16] y) <float one = {{1}}> {{
        s = MatMul(q, k)  on = Cast <to = 1> (keep)  off = Sub(one, on)  mask = Mul(off, lowest)  t = Add(s, mask)
        p = Softmax(t)  y = MatMul(p, v) }}"""
    feeds = {"q": normal(2, 8, head, scale=head**-0.5), "k": normal(2, head, 8), "v": normal(2, 8, 16)}
    feeds["keep"] = np.int64([[[1] * 5 + [0] * 3], [[0] * 8]])
    assert set(check(device, graph, {"lowest": np.float32(lowest)}, feeds, precision)) == {precision}


@pytest.mark.parametrize("head", [16, 320], ids=["fused", "unfused"])
def test_scores_beyond_the_range(device, head):
    graph = f"""(float[2, 8, {head}] q, float[2, {head}, 8] k, float[2, 8, 16] v) => (float[2, 8, 16] y) {{
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }}"""
    feeds = {"q": np.round(normal(2, 8, head, scale=200)), "k": np.round(normal(2, head, 8, scale=200))}
    check(device, graph, {}, feeds | {"v": normal(2, 8, 16)})


def test_attention_on_values_beyond_the_range_takes_bf16(device):
    graph = """(float[2, 8, 16] q, float[2, 16, 8] k, float[2, 8, 16] x) => (float[2, 8, 16] y) <float big = {1e6}> {
        v = Mul(x, big)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    feeds = {"q": normal(2, 8, 16, scale=0.25), "k": normal(2, 16, 8), "x": normal(2, 8, 16)}
    assert set(check(device, graph, {}, feeds, limit=2e-2)) == {"bf16"}


def test_without_bf16_such_an_attention_stays_in_fp32(device):
    graph = """(float[2, 8, 16] q, float[2, 16, 8] k, float[2, 8, 16] x) => (float[2, 8, 16] y) <float big = {1e6}> {
        v = Mul(x, big)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    feeds = {"q": normal(2, 8, 16, scale=0.25), "k": normal(2, 16, 8), "x": normal(2, 8, 16)}
    assert check(device, graph, {}, feeds, arch="sm_75")[-1] == "fp32"


def test_emulation_follows_the_architecture_also_once_it_is_saved():
    graph = """(float[2, 8, 16] q, float[2, 16, 8] k, float[2, 8, 16] x) => (float[2, 8, 16] y) <float big = {1e6}> {
        v = Mul(x, big)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
    for device in "cpu", "cuda":
        for arch, expected in ("sm_75", "fp32"), ("sm_87", "bf16"):
            built = smelt.build(make_model(graph), device=device, precision="fp16", emulate=True, arch=arch)
            kernels = smelt.load(built.serialize(), device="cpu", emulate=True).inspect().kernels
            assert [kernel.precision for kernel in kernels if kernel.name in PRODUCTS][-1] == expected


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
def test_a_masks_fill_value_passes_through_a_product(device, precision):
    graph = "(float[8, 16] x, bool[8, 16] keep) => (float[8, 16] y) { m = Where(keep, x, lowest)  y = MatMul(m, eye) }"
    model = make_model(graph, {"lowest": np.finfo(np.float32).min, "eye": np.eye(16, dtype=np.float32)})
    feeds = {"x": normal(8, 16), "keep": normal(8, 16) > 0}
    y = smelt.build(model, device=device, precision=precision, emulate=True).run(feeds)["y"]
    np.testing.assert_array_equal(y, run_onnxruntime(model, feeds)["y"])


IDS = np.arange(30001, 30001 + 64 * 16).reshape(64, 16)


@pytest.mark.parametrize("precision", ["tf32", "fp16", "bf16"])
@pytest.mark.parametrize(
    "body",
    [
        "a = MatMul(x, ids)  y = Cast <to = 7> (a)",
        "a = MatMul(x, ids)  r = Round(a)  n = Cast <to = 6> (r)  y = Cast <to = 7> (n)",
        "a = MatMul(x, ids)  t = Transpose(a)  b = MatMul(t, x)  u = Transpose(b)  y = Cast <to = 7> (u)",
        "a = MatMul(x, ids)  i = Cast <to = 7> (a)  y = Gather(numbers, i)",
        """a = MatMul(x, ids)  s = ReduceSum <keepdims = 0> (x)  go = Cast <to = 9> (s)  y = If(go) <
            then_branch = g () => (int64[] p) { p = Cast <to = 7> (a) },
            else_branch = g () => (int64[] q) { n = Neg(a)  q = Cast <to = 7> (n) }>""",
    ],
)
def test_integers_pass_through_products_exactly(device, precision, body):
    model = make_model(
        f"(float[N, 64] x) => (int64[] y) {{ {body} }}", {"ids": np.float32(IDS), "numbers": np.arange(32000)}
    )
    engine = smelt.build(model, device=device, precision=precision, emulate=True)
    np.testing.assert_array_equal(engine.run({"x": np.eye(64, dtype=np.float32)})["y"], IDS)


@pytest.mark.parametrize(
    ("end", "last"),
    [
        ("y = ArgMax <axis = 1> (b)", "fp32"),
        ("p = Softmax(b)  best, y = TopK(p, three)", "fp32"),
        ("g = Greater(b, x)  y = NonZero(g)", "fp32"),
        ("q = QuantizeLinear(b, step)  y = Cast <to = 7> (q)", "tf32"),
    ],
)
def test_by_default_only_the_last_product_before_a_choice_keeps_fp32(end, last):
    graph = f"(float[N, 64] x) => (int64[] y) {{ a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, w)  {end} }}"
    model = make_model(graph, {"w": normal(64, 64), "three": ints(3), "step": np.float32(0.1)})
    kernels = smelt.build(model, device="cuda", arch="sm_90").inspect().kernels
    assert [kernel.precision for kernel in kernels if kernel.name in PRODUCTS] == ["tf32", last]


def test_grouped_queries_and_cleared_rows_in_attention(device):
    graph = """(float[1, 4, 5, 16] q, float[1, 2, T, 16] k, float[1, 2, T, 16] v, bool[5, T] mask)
        => (float[1, 4, 5, 16] y) { y = Attention(q, k, v, mask) }"""
    model = make_model(graph, opset=23)
    feeds = {"q": normal(1, 4, 5, 16), "k": normal(1, 2, 7, 16), "v": normal(1, 2, 7, 16), "mask": np.tri(5, 7, -1) > 0}
    exact = smelt.build(model, device="cpu").run(feeds)["y"]
    narrow = smelt.build(model, device=device, precision="fp16", emulate=True).run(feeds)["y"]
    assert 1e-5 < relative_error(narrow, exact) < 3e-3


def transformer_with_outliers(layers=4, width=64):
    """As in T5, large weights line up, so that the residual sum is far beyond 65504 while each factor is within."""
    weights, lines = {"gain": np.ones(width, np.float32), "head": normal(width, 32)}, ["h0 = Identity(x)"]
    for i in range(layers + 1):
        lines.append(
            f"s{i} = Pow(h{i}, two)  m{i} = ReduceMean(s{i}, last)  p{i} = Add(m{i}, eps)  r{i} = Sqrt(p{i})"
            f"  d{i} = Div(h{i}, r{i})  n{i} = Mul(d{i}, gain)"
        )
        if i < layers:
            up, down = normal(width, 128), normal(128, width)
            up[0, 0], down[0, 0] = 150, 150
            weights |= {f"up{i}": up, f"down{i}": down}
            lines.append(
                f"a{i} = MatMul(n{i}, up{i})  b{i} = Relu(a{i})  c{i} = MatMul(b{i}, down{i})"
                f"  h{i + 1} = Add(h{i}, c{i})"
            )
    constants = "<float two = {2}, float eps = {1e-6}, int64[1] last = {-1}>"
    body = " ".join(lines) + f" y = MatMul(n{layers}, head)  stream = Identity(h{layers})"
    return f"(float[16, {width}] x) => (float[16, 32] y, float[16, {width}] stream) {constants} {{ {body} }}", weights


def test_a_residual_sum_beyond_the_range_with_its_products_in_fp16(device):
    graph, weights = transformer_with_outliers()
    feeds = {"x": np.abs(normal(16, 64)) + 0.5}
    assert np.abs(run_onnxruntime(make_model(graph, weights), feeds)["stream"]).max() > 4 * 65504
    assert check(device, graph, weights, feeds) == ["fp16"] * 9


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_the_same_between_8_bit_products(device, precision):
    graph, weights = transformer_with_outliers()
    model, feeds = make_model(graph, weights), {"x": np.abs(normal(16, 64)) + 0.5}
    engine = smelt.build(model, device=device, precision=precision, emulate=True, calibration=[feeds])
    assert relative_error(engine.run(feeds)["stream"], run_onnxruntime(model, feeds)["stream"]) < 0.1


# Small integers pass through a 16-bit product exactly, so any error comes from how the coordinates are stored.
EXACT = {"x": np.float32(np.arange(64).reshape(4, 16) % 7), "eye": np.eye(16, dtype=np.float32)}


@pytest.mark.parametrize("precision", NARROW)
@pytest.mark.parametrize(
    "use",
    [
        "i = Cast <to = 7> (at)  f = Gather(table, i)  y = MatMul(f, eye)",
        "f = Sin(at)  y = MatMul(f, eye)",
        "f = Mod <fmod = 1> (at, four)  y = MatMul(f, eye)",
        "g = Floor(at)  f = Sub(g, far)  y = MatMul(f, eye)",
        """s = ReduceSum <keepdims = 0> (x)  on = Less(four, s)  f = If(on) <
            then_branch = a () => (float[4, 16] p) { p = Sin(at) },
            else_branch = b () => (float[4, 16] q) { q = Cos(at) }>
        y = MatMul(f, eye)""",
        """turns = Constant <value = int64 {2}> ()  go = Less(four, far)  last_at, f = Loop(turns, go, x, x) <
            body = b (int64 i, bool on, float[4, 16] angle, float[4, 16] old)
            => (bool c, float[4, 16] n, float[4, 16] p)
            { c = Identity(on)  n = Identity(at)  p = Sin(angle) }>
        y = MatMul(f, eye)""",
    ],
)
def test_indices_and_angles_keep_their_digits(device, precision, use):
    graph = f"""(float[4, 16] x) => (float[4, 16] y, float[4, 1] other) <float far = {{4097}}, float four = {{4}},
        int64[1] last = {{-1}}> {{
        offset = MatMul(x, eye)  at = Add(offset, far)  other = ReduceMax(at, last)  {use} }}"""
    check(device, graph, {"eye": EXACT["eye"], "table": normal(5000)}, {"x": EXACT["x"]}, precision)


@pytest.mark.parametrize("precision", NARROW)
def test_boxes_are_decoded_to_the_pixel(device, precision):
    graph = """(float[4, 16] x) => (float[4, 16] y, float[4, 1] other) <float far = {1200}, int64[1] last = {-1}> {
        offset = MatMul(x, eye)  centre = Add(offset, grid)  other = ReduceMax(centre, last)  y = Sub(centre, far) }"""
    grid = 1200 + np.abs(normal(4, 16))
    check(device, graph, {"eye": EXACT["eye"], "grid": grid}, {"x": EXACT["x"]}, precision, limit=1e-6)


def test_a_sampling_grid_keeps_its_digits_and_the_image_is_narrowed(device):
    graph = """(float[1, 16, 1, 2000] image, float[1, 1, 64, 16] x) => (float[1, 16, 1, 64] y) {
        offset = MatMul(x, u)  grid = Add(offset, base)  s = GridSample(image, grid)  y = Conv(s, w) }"""
    base = np.stack([np.linspace(0.5, 0.99, 64), np.zeros(64)], -1).astype(np.float32)[None, None]
    weights = {"u": normal(16, 2, scale=1e-4), "base": base, "w": normal(16, 16, 1, 1)}
    assert check(device, graph, weights, {"image": normal(1, 16, 1, 2000), "x": normal(1, 1, 64, 16)})[-1] == "fp16"


@pytest.mark.parametrize("precision", NARROW)
def test_the_models_own_casts_stand(device, precision):
    graph = """(float16[8, 64] x) => (float[8, 32] y) {
        h = MatMul(x, u)  wide = Cast <to = 1> (h)  g = MatMul(wide, v)  r = Relu(g)  y = MatMul(r, w) }"""
    weights = {"u": np.float16(normal(64, 64)), "v": normal(64, 64), "w": normal(64, 32)}
    wide = "tf32" if device == "cuda" else "fp32"
    feeds = {"x": np.float16(normal(8, 64, scale=1500))}
    assert check(device, graph, weights, feeds, precision, limit=3e-3) == ["fp16", wide, wide]


def test_a_cast_down_and_up_again_rounds(device):
    graph = "(float[4, 16] x) => (float[4, 16] y) { h = MatMul(x, w)  b = Cast <to = 16> (h)  y = Cast <to = 1> (b) }"
    engine = smelt.build(make_model(graph, {"w": normal(16, 16)}), device=device, precision="fp16", emulate=True)
    y = engine.run({"x": normal(4, 16)})["y"]
    np.testing.assert_array_equal(y, rounded(y, "bf16"))


@pytest.mark.parametrize(
    "activation",
    [
        *(f"g = {name}(h)" for name in ["Relu", "Elu", "Selu", "Celu", "Softplus", "Mish", "HardSwish", "Softmax"]),
        'g = Gelu <approximate = "tanh"> (h)',
        "g = Clip(h, lowest, highest)",
        "s = Sigmoid(h)  g = Mul(h, s)",
        "s = Relu(h)  g = Mul(h, s)",
        "g = LpNormalization <axis = 1> (h)",
        "g = LRN <size = 3> (h)",
        "g = AveragePool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]> (h)",
        'g = Resize <mode = "cubic"> (h, , , sizes)',
    ],
)
def test_ordinary_layers_cost_no_product_its_speed(device, activation):
    graph = f"(float[1, 16, 6, 6] x) => (float[1, 16, H, W] y) {{ h = Conv(x, w)  {activation}  y = Conv(g, w) }}"
    limits = {"lowest": np.finfo(np.float32).min, "highest": np.finfo(np.float32).max}
    weights = {"w": normal(16, 16, 1, 1, scale=0.25), "sizes": ints(1, 16, 9, 11), **limits}
    precisions = check(device, graph, weights, {"x": normal(1, 16, 6, 6)}, opset=20)
    # A GPU may chain the two in one kernel.
    assert precisions == ["fp16", "fp16"] or (device == "cuda" and precisions == ["fp16"])


def test_branches_and_loops_are_narrowed_too(device):
    graph = """(float[8, 32] x, int64 n) => (float[8, 32] y) <bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[8, 32] t) => (bool d, float[8, 32] u) {
            d = Identity(c)  m = MatMul(t, w)  u = Tanh(m) }> }"""
    feeds = {"x": normal(8, 32), "n": np.array(3, np.int64)}
    assert check(device, graph, {"w": normal(32, 32, scale=0.2)}, feeds) == ["fp16"]


@pytest.mark.parametrize(
    "body",
    [
        "h = MatMul(x, faint)  r = Relu(h)  m = Mul(r, large)  y = MatMul(m, w)",
        "h = MatMul(x, faint)  r = Relu(h)  m = Div(r, small)  y = MatMul(m, w)",
        "h = MatMul(x, faint)  r = Relu(h)  y = MatMul(r, steep)",
        "h = MatMul(x, w)  r = Relu(h)  m = Mul(r, small)  y = MatMul(m, steep)",
    ],
)
def test_faint_channels_that_are_magnified_keep_their_digits(device, body):
    small = np.where(np.arange(64) % 2, 1e-4 if "steep" in body else 1e-7, 1).astype("f")
    w, faint = normal(64, 64, scale=0.125), normal(64, 64, scale=0.002) * small
    weights = {"w": w, "faint": faint, "small": small / 500, "large": 1 / small, "steep": w / small[:, None]}
    weights = {name: value for name, value in weights.items() if name in body}
    check(device, f"(float[8, 64] x) => (float[8, 64] y) {{ {body} }}", weights, {"x": normal(8, 64)})


def test_dead_channels_cost_no_product_its_speed(device):
    graph = "(float[8, 64] x) => (float[8, 64] y) { h = MatMul(x, u)  r = Relu(h)  y = MatMul(r, w) }"
    weights = {"u": normal(64, 64) * np.float32([1e-9, 0.125] * 32), "w": normal(64, 64)}
    assert check(device, graph, weights, {"x": normal(8, 64)}) == ["fp16", "fp16"]
