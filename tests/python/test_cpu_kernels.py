"""Sizes at which the CPU's kernels change their tactics, alone and with several threads."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, make_model, normal, rng, run_onnxruntime

import smelt

pytestmark = pytest.mark.parametrize("threads", [1, 5])


def check(model, feeds, threads, expected=None, tolerance=1e-4):
    """Returns the tactics."""
    engine = smelt.build(model, device="cpu", threads=threads)
    assert_same(engine.run(feeds), expected or run_onnxruntime(model, feeds), tolerance)
    return " ".join(kernel.detail for kernel in engine.profile(feeds))


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU<linear_before_reset=1,", 3), ("RNN", 1)])
@pytest.mark.parametrize(("batch", "units"), [(1, 150), (7, 70), (53, 33)])
def test_recurrent_layers(threads, op, gates, batch, units, is_fed):
    r = {"r": normal(2, gates * units, units, scale=units**-0.5)}
    weights = {"w": normal(2, gates * units, 4), "b": normal(2, 2 * gates * units)}
    layer = f'{op}{"<" * ("<" not in op)} hidden_size={units}, direction="bidirectional">(x, w, r, b, lengths)'
    inputs = "float[T,B,4] x, int32[B] lengths" + f", float[2,{gates * units},{units}] r" * is_fed
    model = make_model(f"({inputs}) => (float[] y, float[] h) {{ y, h = {layer} }}", weights | ({} if is_fed else r))
    feeds = {"x": normal(9, batch, 4), "lengths": rng.integers(1, 10, batch, np.int32)}
    check(model, feeds | (r if is_fed else {}), threads)


@pytest.mark.parametrize("is_inverse", [False, True])
@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(("name", "dtype", "tolerance"), [("float", "f", 1e-6), ("double", "d", 1e-12)])
def test_transforms_of_any_length(threads, name, dtype, tolerance, parts, is_inverse):
    text = f"({name}[3,T,{parts}] x) => ({name}[] y) {{ y = DFT<axis=1, inverse={int(is_inverse)}>(x) }}"
    engine = smelt.build(make_model(text), device="cpu", threads=threads)
    for length in (1, 2, 3, 4, 6, 7, 14, 45, 400, 1024, 4099):
        x = normal(3, length, parts).astype(dtype)
        bins = (np.fft.ifft if is_inverse else np.fft.fft)(x.astype("d") @ np.array([1, 1j][:parts]))
        assert_same(engine.run({"x": x})["y"], np.stack([bins.real, bins.imag], -1).astype(dtype), tolerance)


@pytest.mark.parametrize("spread", [20, 128])
@pytest.mark.parametrize(("shape", "groups"), [((21, 18, 1, 1), 1), ((40, 18, 3, 3), 1), ((18, 1, 3, 3), 18)])
def test_dynamically_quantised_convolutions(threads, shape, groups, spread):
    model = make_model(
        f"""(float[2,18,37,41] x) => (float[] y) {{ q, scale, zero = DynamicQuantizeLinear(x)
        sum = ConvInteger<group={groups}, pads={[shape[2] // 2] * 4}>(q, w, zero, middle)
        f = Cast<to=1>(sum)  y = Mul(f, scale) }}""",
        {"w": rng.integers(128 - spread, 128 + spread, shape, np.uint8), "middle": np.uint8(121)},
    )
    check(model, {"x": normal(2, 18, 37, 41)}, threads, tolerance=1e-6)


@pytest.mark.parametrize("turned", [0, 10])
@pytest.mark.parametrize("is_interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(2, 3, 77, 38), (2, 77, 114)])
def test_rotary_embeddings(threads, shape, is_interleaved, turned):
    attributes = f"interleaved={is_interleaved}, rotary_embedding_dim={turned}, num_heads=3"
    model = make_model(
        f"(float{list(shape)} x, int64[2,77] at) => (float[] y) {{ y = RotaryEmbedding<{attributes}>(x, c, s, at) }}",
        {name: normal(200, (turned or 38) // 2) for name in "cs"},
        opset=23,
    )
    feeds = {"x": normal(*shape), "at": rng.integers(0, 200, (2, 77))}
    assert ("rotation" in check(model, feeds, threads, tolerance=1e-6)) == (turned == 0)
    feeds["at"][1, 70] = 200
    with pytest.raises(smelt.Error, match="outside the table"):
        smelt.build(model, device="cpu", threads=threads).run(feeds)


@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [2, 3, 2, 3], [4, 0, 1, 6]])
@pytest.mark.parametrize("options", ["", "count_include_pad=1,", "strides=[1,2],", "ceil_mode=1,"])
@pytest.mark.parametrize("sizes", ["2,3,H,W", "2,3,19,37"])
def test_large_average_pools(threads, sizes, options, pads):
    pool = f"AveragePool<{options} kernel_shape=[5,7], pads={pads}>"
    model = make_model(f"(float[{sizes}] x) => (float[] y) {{ a = {pool}(x)  y = Sub(x0, a) }}", {"x0": np.float32(1)})
    for shape in [(19, 37), (5, 7)][: 1 + ("H" in sizes)]:
        x = normal(2, 3, *shape)
        x[1, 1, 3, 4] = np.inf
        tactics = check(model, {"x": x}, threads, tolerance=1e-5)
        assert tactics.count("tiles") == (1 if "strides" in options else 2)


def test_rotating_a_piece_of_a_tensor_of_free_size(threads):
    model = make_model(
        """(float[1,8,64,64] a, float[N,8,64,64] p) => (float[] y, float[] k)
        { x = Softmax(a)  y = RotaryEmbedding(x, c, s)  k = Concat<axis=0>(x, p) }""",
        {name: normal(1, 64, 32) for name in "cs"},
        opset=23,
    )
    assert "rotation" in check(model, {"a": normal(1, 8, 64, 64), "p": normal(2, 8, 64, 64)}, threads)


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize("queries", [1, 150])
def test_attention_with_shared_heads_is_fused(threads, queries, is_causal):
    model = make_model(
        f"""(float[2,6,S,40] q, float[2,2,T,40] k, float[2,2,T,24] v) => (float[] y)
        {{ y = Attention<is_causal={is_causal}>(q, k, v) }}""",
        opset=23,
    )
    feeds = {"q": normal(2, 6, queries, 40), "k": normal(2, 2, 301, 40), "v": normal(2, 2, 301, 24)}
    assert "fused" in check(model, feeds, threads)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 40, 700])
@pytest.mark.parametrize(("name", "dtype"), [("float", "f"), ("double", "d"), ("int32", "i"), ("int64", "l")])
def test_top_k_keeps_the_order_of_ties(threads, name, dtype, k, largest):
    text = f"({name}[6,900] x) => ({name}[] y, int64[] i) {{ y, i = TopK<largest={largest}>(x, k) }}"
    x = rng.integers(-300, 300, (6, 900)).astype(dtype)
    order = np.argsort(-x if largest else x, kind="stable")[:, :k]
    check(make_model(text, {"k": [k]}), {"x": x}, threads, {"y": np.take_along_axis(x, order, 1), "i": order})


@pytest.mark.parametrize("heads", [(6, 2), (8, 1)])
@pytest.mark.parametrize("mask", ["float", "bool"])
def test_one_query_with_a_mask_for_each_shared_head(threads, mask, heads):
    own, shared = heads
    model = make_model(
        f"""(float[3,{own},1,40] q, float[3,{shared},T,40] k, float[3,{shared},T,24] v, {mask}[3,{own},1,T] m)
        => (float[] y) {{ y = Attention(q, k, v, m) }}""",
        opset=23,
    )
    m = normal(3, own, 1, 70)
    feeds = {"q": normal(3, own, 1, 40), "k": normal(3, shared, 70, 40), "v": normal(3, shared, 70, 24)}
    assert "fused" in check(model, feeds | {"m": m > 0 if mask == "bool" else m}, threads)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("depth", "block", "dtype"), [(256, 32, "f"), (150, 64, "f"), (70, 4, "f"), (96, 16, "e")])
def test_packed_weights_stay_packed(threads, depth, block, dtype, bits, has_zero_points):
    columns, blocks, name = 405, -(-depth // block), "float" if dtype == "f" else "float16"

    def packed(fields):
        pairs = np.pad(fields, ((0, 0), (0, fields.shape[1] % 2)))
        return fields if bits == 8 else pairs[:, ::2] | pairs[:, 1::2] << 4

    codes = rng.integers(0, 2**bits, (columns, blocks * block), np.uint8)
    zeros = rng.integers(0, 2**bits, (columns, blocks), np.uint8)
    scales, bias = normal(columns, blocks, scale=2.0**-bits).astype(dtype), normal(columns).astype(dtype)
    steps = codes - (zeros.repeat(block, 1).astype("d") if has_zero_points else 2.0 ** (bits - 1))
    weights = (steps * scales.repeat(block, 1))[:, :depth]
    model = make_model(
        f"""({name}[B,M,{depth}] x) => ({name}[] y) {{
        p = com.microsoft.MatMulNBits<K={depth}, N={columns}, bits={bits}, block_size={block}>(x, w, s
        {", z" * has_zero_points})  q = Add(p, b)  y = Relu(q) }}""",
        {"w": packed(codes).reshape(columns, blocks, -1), "s": scales, "z": packed(zeros), "b": bias},
        domains={"com.microsoft": 1},
    )
    engine = smelt.build(model, device="cpu", threads=threads)
    for batch, rows in ((1, 1), (2, 1), (1, 7), (2, 8), (1, 17), (3, 100), (1, 0)):
        x = normal(batch, rows, depth).astype(dtype)
        expected = np.maximum(x.astype("d") @ weights.T + bias, 0).astype(dtype)
        assert_same(engine.run({"x": x})["y"], expected, 4e-6 if dtype == "f" else 2e-3)
        if rows:
            tactics = " ".join(kernel.detail for kernel in engine.profile({"x": x}))
            assert ("in registers" if batch * rows <= 16 else "panel by panel") in tactics


def test_results_that_are_kept_outlast_later_runs(threads):
    engine = smelt.build(make_model("(float[N] x) => (float[N] y) { y = Neg(x) }"), device="cpu", threads=threads)
    kept = []
    for step in range(12):
        x = normal(40000 + 1500 * step)
        y = engine.run({"x": x})["y"]
        kept += [(x, y)] * (step % 3 == 0)
    del engine
    for x, y in kept:
        np.testing.assert_array_equal(y, -x)


@pytest.mark.parametrize("is_after_conv", [False, True])
@pytest.mark.parametrize(("side", "stride"), [(3, 1), (3, 2), (5, 1), (7, 3)])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_of_wide_images(threads, op, side, stride, is_after_conv):
    window = f"kernel_shape={[side] * 2}, strides={[stride] * 2}, pads={[side // 2] * 4}"
    body = f"a = Conv(x, w)  y = {op}<{window}>(a)" if is_after_conv else f"y = {op}<{window}>(x)"
    model = make_model(f"(float[2,5,H,W] x) => (float[] y) {{ {body} }}", {"w": normal(43, 5, 1, 1)})
    for width in (19, 45, 150):
        check(model, {"x": normal(2, 5, 23, width)}, threads)


def test_a_nan_reaches_its_own_windows_of_a_max_pool(threads):
    model = make_model("(float[1,2,9,90] x) => (float[] y) { y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) }")
    x = normal(1, 2, 9, 90)
    x[0, 0, 4, [0, 41]], x[0, 1, 2, 50:52] = np.nan, [np.inf, -np.inf]
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)), constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))
    check(model, {"x": x}, threads, {"y": expected})


@pytest.mark.parametrize("rows", [1, 2, 3, 11])
@pytest.mark.parametrize("spread", [8, 22, 30, 500])
def test_byte_products_do_not_saturate(threads, spread, rows):
    w = normal(603, 333, scale=spread).round().clip(-128, 127).astype(np.int8)
    w[:8, ::7], w[300:308, ::5] = 127, -128
    x = rng.integers(230, 256, (rows, 603), np.uint8)
    model = make_model("(uint8[M,603] x) => (int32[] y) { y = MatMulInteger(x, w) }", {"w": w})
    check(model, {"x": x}, threads, {"y": x.astype(np.int32) @ w})


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_channels_of_byte_images(threads, channels):
    text = f"(uint8[9,33,{channels}] x) => (float[] y) {{ t = Transpose<perm=[2,0,1]>(x)  y = Cast<to=1>(t) }}"
    check(make_model(text), {"x": rng.integers(0, 256, (9, 33, channels), np.uint8)}, threads)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("spread", [8, 25, 500])
@pytest.mark.parametrize(("name", "channels"), [("uint8", 3), ("uint8", 64), ("int8", 37)])
def test_pointwise_byte_convolutions_of_planar_images(threads, name, channels, spread, is_fed):
    w = {"w": normal(70, channels, 1, 1, scale=spread).round().clip(-128, 127).astype(np.int8)}
    inputs = f"{name}[2,{channels},H,W] x" + f", int8[70,{channels},1,1] w" * is_fed
    model = make_model(f"({inputs}) => (int32[] y) {{ y = ConvInteger(x, w) }}", {} if is_fed else w)
    x = rng.integers(0, 256, (2, channels, 37, 61)).astype(name)
    y = np.einsum("nchw,mc->nmhw", x.astype(np.int32), w["w"][:, :, 0, 0])
    assert "planes" in check(model, {"x": x} | (w if is_fed else {}), threads, {"y": y})


@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize("side", [np.tril, np.triu])
def test_attention_whose_mask_hides_whole_runs_of_keys(threads, side, has_nan):
    model = make_model(
        """(float[2,400,8] q, float[2,8,400] k, float[2,400,21] v, float[400,400] m) => (float[] y)
        { s = MatMul(q, k)  t = Add(s, m)  p = Softmax(t)  y = MatMul(p, v) }"""
    )
    mask = np.where(side(np.ones((400, 400))), 0, -np.inf).astype("f")
    feeds = {"q": normal(2, 400, 8), "k": normal(2, 8, 400), "v": normal(2, 400, 21), "m": mask}
    feeds["v"][1, 390, 3] = np.nan if has_nan else 1
    assert "fused" in check(model, feeds, threads)


def test_a_product_that_starts_at_zero_stays_there(threads):
    x = np.full((3, 400), 1e4, "f")
    x[:, 0] = 0
    model = make_model("(float[3,400] x) => (float[] y) { y = ReduceProd(x, axes) }", {"axes": [1]})
    check(model, {"x": x}, threads, {"y": np.zeros((3, 1), "f")})


def test_integer_convolutions_in_wide_groups_are_exact(threads):
    w = rng.integers(-128, 128, (64, 32, 3, 3), np.int8)
    model = make_model(
        "(uint8[1,64,40,40] x) => (int32[] y) { y = ConvInteger<group=2, pads=[1,1,1,1]>(x, w) }", {"w": w}
    )
    feeds = {"x": rng.integers(0, 256, (1, 64, 40, 40), np.uint8)}
    y = smelt.build(model, device="cpu", threads=threads).run(feeds)["y"]
    np.testing.assert_array_equal(y, run_onnxruntime(model, feeds)["y"])


@pytest.mark.parametrize(("name", "dtype"), [("float", "f"), ("double", "d"), ("int32", "i"), ("int64", "l")])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_sums_along_any_axis(threads, name, dtype, axis):
    model = make_model(f"({name}[A,B,C] x) => ({name}[] y) {{ y = CumSum(x, axis) }}", {"axis": np.int64(axis)})
    engine = smelt.build(model, device="cpu", threads=threads)
    for shape in (3, 37, 1100), (1, 1, 5), (4, 5, 1):
        x = rng.integers(-99, 99, shape).astype(dtype)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], x.cumsum(axis, dtype))


@pytest.mark.parametrize("width", [4, 8, 37, 1100])
def test_logic_on_bools_that_lie_side_by_side(threads, width):
    text = """(bool[3,5,W] a, bool[3,5,1] b, bool[W] c) => (bool[] y) { n = Not(a)  o = Or(n, b)  y = Xor(o, c) }"""
    a, b, c = (rng.integers(0, 3, shape, np.uint8) for shape in ((3, 5, width), (3, 5, 1), (width,)))
    y = smelt.build(make_model(text), device="cpu", threads=threads).run({"a": a > 0, "b": b > 1, "c": c.view(bool)})[
        "y"
    ]
    np.testing.assert_array_equal(y.view(np.uint8), ((a == 0) | (b > 1)) ^ (c > 0))


def test_division_of_32_bit_integers_at_their_ends(threads):
    model = make_model("(int32[N] a, int32[N] b) => (int32[] y, int32[] z) { y = Div(a, b)  z = Mod<fmod=1>(a, b) }")
    ends = np.array([-(2**31), 1 - 2**31, -7, -2, -1, 1, 2, 7, 2**31 - 1])
    a, b = (side.ravel() for side in np.meshgrid(ends, ends))
    y, z = smelt.build(model, device="cpu", threads=threads).run({"a": a.astype("i"), "b": b.astype("i")}).values()
    np.testing.assert_array_equal(z, np.fmod(a, b))
    np.testing.assert_array_equal(y, ((a - np.fmod(a, b)) // b).astype("i"))


@pytest.mark.parametrize("least", [-9.0, 0.5, 2.0, 9.0])
def test_suppression_among_many_boxes(threads, least):
    text = """(float[2,N,4] boxes, float[2,3,N] scores) => (int64[] y)
    { y = NonMaxSuppression<center_point_box=1>(boxes, scores, most, overlap, least) }"""
    model = make_model(text, {"most": np.array([70]), "overlap": np.float32([0.3]), "least": np.float32([least])})
    boxes = rng.random((2, 1500, 4), np.float32) * np.float32([300, 300, 90, 90])
    check(model, {"boxes": boxes, "scores": normal(2, 3, 1500)}, threads)


@pytest.mark.parametrize("rows", [1, 3, 17, 100])
@pytest.mark.parametrize("op", ["MatMul", "Conv<pads=[1,1,1,1]>"])
def test_bf16_rounds_the_factors_where_the_processor_multiplies_it(threads, op, rows):
    x, w = (normal(rows, 75), normal(75, 83)) if op == "MatMul" else (normal(1, 5, rows, 9), normal(41, 5, 3, 3))
    text = f"(float{list(x.shape)} x) => (float[] y) {{ p = {op}(x, w)  y = Relu(p) }}"
    engine = smelt.build(make_model(text, {"w": w}), device="cpu", precision="bf16", threads=threads)
    y = engine.run({"x": x})
    if any("BF16" in kernel.detail for kernel in engine.profile({"x": x})):
        x, w = (factor.astype(ml_dtypes.bfloat16).astype("f") for factor in (x, w))
    assert_same(y, run_onnxruntime(make_model(text, {"w": w}), {"x": x}), 1e-5)


@pytest.mark.parametrize("options", ["pads=[4,6,4,6]", "pads=[0,1,3,0], dilations=[2,1]", 'auto_pad="SAME_LOWER"'])
def test_large_windows_are_pooled_axis_by_axis(threads, options):
    model = make_model(f"(float[2,3,H,W] x) => (float[] y) {{ y = MaxPool<kernel_shape=[9,13], {options}>(x) }}")
    assert check(model, {"x": normal(2, 3, 21, 37)}, threads).count("tiles") == 2


@pytest.mark.parametrize("weight", [0.5, np.inf])
@pytest.mark.parametrize(("shape", "taps"), [((2, 9, 100), (7,)), ((1, 6, 11, 70), (3, 5))])
def test_depthwise_filters_of_a_planar_input(threads, shape, taps, weight):
    w = normal(shape[1], 1, *taps)
    w[2].flat[0] = weight
    conv = f"Conv<group={shape[1]}, pads={[side // 2 for side in taps] * 2}>(x, w)"
    model, x = make_model(f"(float{list(shape)} x) => (float[] y) {{ y = {conv} }}", {"w": w}), normal(*shape)
    padded = np.pad(x, [(0, 0), (0, 0), *[(side // 2,) * 2 for side in taps]])
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, range(2, x.ndim))
    with np.errstate(invalid="ignore"):
        terms = windows * w.reshape(shape[1], *[1] * len(taps), *taps)
    assert "windows" not in check(model, {"x": x}, threads, {"y": terms.reshape(*shape, -1).sum(-1)})


@pytest.mark.parametrize("size", [1, "N"])
@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
def test_an_index_into_one_element_is_checked(threads, op, size):
    model = make_model(f"(float[{size}] x, int64[3] at) => (float[] y) {{ y = {op}(x, at) }}")
    engine, x = smelt.build(model, device="cpu", threads=threads), normal(1)
    assert_same(engine.run({"x": x, "at": np.array([0, -1, 0])})["y"], x.repeat(3))
    with pytest.raises(smelt.InputError, match="out of range"):
        engine.run({"x": x, "at": np.array([0, 7, 0])})


@pytest.mark.parametrize("transform", ["half_pixel", "align_corners"])
@pytest.mark.parametrize(("shape", "scales"), [((2, 3, 7, 9), (2, 3.5)), ((1, 3, 5, 4, 6), (2, 4, 0.5))])
@pytest.mark.parametrize("rest", ["y = Identity(big)", "c = Sigmoid(big)  d = Mul(c, big)  y = Conv(d, v)"])
def test_linear_resizes_go_axis_by_axis(threads, transform, shape, scales, rest):
    ones = [1] * len(scales)
    model = make_model(
        f"""(float[N,3,{",".join("DHW"[-len(scales) :])}] x) => (float[] y) {{ a = Conv(x, w)
        big = Resize<mode="linear", coordinate_transformation_mode="{transform}">(a, , scales)  {rest} }}""",
        {"w": normal(37, 3, *ones), "v": normal(2, 37, *ones), "scales": np.array([1, 1, *scales], "f")},
    )
    assert check(model, {"x": normal(*shape)}, threads).count("tiles") > len(scales)
    check(model, {"x": normal(1, 3, *ones[1:], 2)}, threads)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max"])
@pytest.mark.parametrize("dtype", ["float", "int32", "int64"])
def test_slices_are_scattered_as_rows(threads, reduction, dtype):
    model = make_model(f"""({dtype}[9000,3,37] x, int64[N,1] at, {dtype}[N,3,37] new) => ({dtype}[] y)
        {{ y = ScatterND<reduction="{reduction}">(x, at, new) }}""")
    x, new = (rng.integers(-9, 9, (rows, 3, 37)).astype(dtype.replace("float", "f")) for rows in (9000, 5))
    at, expected = np.array([[8999], [0], [-1], [17], [0]]), x.copy()
    combine = {"none": lambda _, b: b, "add": np.add, "mul": np.multiply, "max": np.maximum}[reduction]
    for row, update in zip(at[:, 0], new, strict=True):
        expected[row] = combine(expected[row], update)
    assert "by rows" in check(model, {"x": x, "at": at, "new": new}, threads, {"y": expected}, 0)
    check(model, {"x": x, "at": at[:0], "new": new[:0]}, threads, {"y": x}, 0)
    with pytest.raises(smelt.InputError, match="out of range"):
        check(model, {"x": x, "at": at + 1, "new": new}, threads)


def test_hard_swish_is_a_convolutions_last_step(threads):
    model = make_model(
        "(float[1,5,9,9] x) => (float[] y) { a = Conv(x, w)  h = HardSwish(a)  y = Conv(h, v) }",
        {"w": normal(19, 5, 1, 1, scale=2), "v": normal(3, 19, 1, 1)},
    )
    assert "then" not in check(model, {"x": normal(1, 5, 9, 9)}, threads, tolerance=1e-5)


def test_a_small_quantised_filter_multiplies_bytes(threads):
    model = make_model(
        "(uint8[1,8,20,31] x) => (int32[] y) { y = ConvInteger(x, w, zero, zero) }",
        {"w": rng.integers(0, 256, (7, 8, 1, 1), np.uint8), "zero": np.uint8(121)},
    )
    assert "integer" in check(model, {"x": rng.integers(0, 256, (1, 8, 20, 31), np.uint8)}, threads, tolerance=0)


@pytest.mark.parametrize("pixels", [[1999], [37, 41], ["T"]])
@pytest.mark.parametrize("as_instance", [False, True])
def test_a_norm_over_all_the_channels_of_a_convolution(threads, pixels, as_instance):
    norm = "y = GroupNormalization<num_groups=1>(a, g, g)"
    if as_instance:
        norm = "r = Reshape(a, flat)  n = InstanceNormalization(r, one, one)  s = Shape(a)  y = Reshape(n, s)"
    weights = {"w": normal(35, 3, *[1] * len(pixels)), "g": normal(35), "flat": np.array([0, 1, -1]), "one": normal(1)}
    sizes = ",".join(map(str, pixels))
    model = make_model(f"(float[2,3,{sizes}] x) => (float[] y) {{ a = Conv(x, w)  {norm} }}", weights, 21)
    for length in (1999, 5):
        check(model, {"x": normal(2, 3, *[length if size == "T" else size for size in pixels]) + 3}, threads)


def test_classes_of_an_enlarged_image(threads):
    model = make_model(
        """(float[1,3,9,11] x) => (int64[] y) { a = Conv(x, w)  big = Resize<mode="linear">(a, , scales)
        y = ArgMax<axis=1>(big) }""",
        # Whole numbers keep every blend exact, so that ties are true ones.
        {"w": normal(19, 3, 1, 1, scale=9).round(), "scales": np.array([1, 1, 4, 8], "f")},
    )
    check(model, {"x": normal(1, 3, 9, 11, scale=9).round()}, threads, tolerance=0)


@pytest.mark.parametrize("pixels", [(701,), (19, 23)])
def test_a_softmax_over_a_convolutions_pixels(threads, pixels):
    model = make_model(
        f"(float{[2, 3, *pixels]} x) => (float[] y) {{ a = Conv(x, w)  r = Reshape(a, flat)  y = Softmax(r) }}",
        {"w": normal(17, 3, *[1] * len(pixels)), "flat": np.array([2, 17, -1])},
    )
    check(model, {"x": normal(2, 3, *pixels)}, threads, tolerance=1e-5)


@pytest.mark.parametrize("op", ["Gather", "GatherElements"])
def test_no_index_is_read_for_an_empty_reduction(threads, op):
    model = make_model(
        f"(int64[N] at) => (float[] y) {{ rows = {op}(table, at)  y = ReduceSum(rows) }}", {"table": normal(10)}
    )
    check(model, {"at": np.array([99])[:0]}, threads, {"y": np.zeros(1, "f")})


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (3, 3), (9, 19), (2, 70)])
@pytest.mark.parametrize("form", ["MatMul(x, w)", "Gemm<transB=1>(x, t)", "MatMul(x, fixed)"])
def test_very_long_products_keep_their_digits(threads, rows, columns, form):
    x, w = np.full((rows, 70001), 2.55, "f"), np.full((70001, columns), 0.03, "f")
    x[-1], w[:, -1] = abs(normal(70001)), abs(normal(70001))
    inputs = f"float[{rows},70001] x, float[70001,{columns}] w, float[{columns},70001] t"
    model = make_model(f"({inputs}) => (float[] y) {{ y = {form} }}", {"fixed": w} if "fixed" in form else {})
    y = smelt.build(model, device="cpu", threads=threads).run({"x": x, "w": w, "t": w.T.copy()})["y"]
    np.testing.assert_allclose(y, x.astype("d") @ w, rtol=2e-5)


@pytest.mark.parametrize("groups", [2, 3])
def test_byte_convolutions_in_deep_groups_multiply_bytes(threads, groups):
    model = make_model(
        f"""(uint8[2,{67 * groups},9,11] x) => (int32[] y)
        {{ y = ConvInteger<group={groups}, pads=[1,1,1,1]>(x, w, z, z) }}""",
        {"w": rng.integers(0, 256, (21 * groups, 67, 3, 3), np.uint8), "z": np.uint8(121)},
    )
    x = rng.integers(0, 256, (2, 67 * groups, 9, 11), np.uint8)
    assert "for each group" in check(model, {"x": x}, threads, tolerance=0)


@pytest.mark.parametrize("k", [5, 900])
@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "int16", "uint16", "uint32"])
def test_top_k_of_narrow_types(threads, dtype, k):
    model = make_model(f"({dtype}[7,900] x) => ({dtype}[] y, int64[] at) {{ y, at = TopK(x, k) }}", {"k": [k]})
    x = rng.integers(-999, 999, (7, 900)).astype(dtype)
    at = np.argsort(-x.astype("d"), kind="stable")[:, :k]
    tactics = check(model, {"x": x}, threads, {"y": np.take_along_axis(x, at, 1), "at": at}, 0)
    assert "serial" not in tactics


def terms_of_convolution(x, w):
    """For 3x3 filters and a padding of 1, by output channel, row and column."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x[0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    return np.einsum("chwij,ocij->ohwcij", windows.astype("d"), w).reshape(len(w), *x.shape[2:], -1)


def convolution_of(w, threads, order):
    """Returns a function that gives an image's worst error, as a share of the terms' norm of that order."""
    graph = f"(float[1,{w.shape[1]},H,W] x) => (float[] y) {{ y = Conv<pads=[1,1,1,1]>(x, w) }}"
    engine = smelt.build(make_model(graph, {"w": w}), device="cpu", threads=threads)

    def error_at(x):
        assert any("Winograd" in kernel.detail for kernel in engine.profile({"x": x}))
        terms = terms_of_convolution(x, w)
        return (abs(engine.run({"x": x})["y"][0] - terms.sum(-1)) / np.linalg.norm(terms, order, axis=-1)).max()

    return error_at


@pytest.mark.parametrize("contrast", [30, 170, 700])
def test_a_bright_pixel_leaves_its_neighbours_their_digits(threads, contrast):
    w, x = normal(24, 32, 3, 3), normal(1, 32, 24, 16)
    x[0, :, 5::8, 2::8] *= contrast
    assert convolution_of(w, threads, order=2)(x) < 4e-5


@pytest.mark.parametrize("height", [23, 24])
def test_a_bright_spot_that_reaches_every_window_of_a_tile(threads, height):
    error_at = convolution_of(normal(24, 16, 3, 3), threads, order=1)
    for rows, columns in itertools.product([slice(0, 3), slice(5, 7), slice(21, 24)], [slice(0, 3), slice(1, 3)]):
        x = normal(1, 16, height, 8)
        x[0, :, rows, columns] *= 3e4
        x[0, :, rows.start + 1, 1] *= 20
        assert error_at(x) < 2e-6


def test_a_strong_channel_with_weak_weights_hides_no_bright_pixel(threads):
    w, x = normal(24, 16, 3, 3), normal(1, 16, 24, 16)
    w[:, 0] *= 1e-6
    x[0, 0] *= 1e6
    x[0, 1:, 9, 6] *= 1e5
    assert convolution_of(w, threads, order=1)(x) < 2e-6


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 2)])
@pytest.mark.parametrize("shape", [(2, 19, 11, 13), (1, 150, 9, 80), (1, 200, 40, 41), (3, 32, 70), (1, 64, 1, 28)])
def test_depthwise_filters_slide_along_the_lines(threads, shape, taps, stride):
    axes, channels = len(shape) - 2, shape[1]
    pads = [taps + 1, taps // 2][-axes:] + [taps - 1, 1][-axes:]
    conv = f"Conv<group={channels}, pads={pads}, strides={[3, stride][-axes:]}>"
    body = f"a = Conv(x, u)  c = {conv}(a, w, b)  s = Sigmoid(c)  y = Mul(c, s)"
    weights = {
        "u": normal(channels, channels, *[1] * axes) / 9,
        "w": normal(channels, 1, *[4, taps][-axes:]),
        "b": normal(channels),
    }
    model = make_model(f"(float{list(shape)} x) => (float[] y) {{ {body} }}", weights)
    assert "sliding windows" in check(model, {"x": normal(*shape)}, threads)


@pytest.mark.parametrize("rows", [13, 49, 517, 530])
@pytest.mark.parametrize(("depth", "columns"), [(5, 200), (100, 1000), (300, 147)])
@pytest.mark.parametrize("last", ["Relu", "Sigmoid"])
def test_products_whose_strips_have_several_panels(threads, rows, depth, columns, last):
    body = f"p = MatMul(x, w)  q = Add(p, b)  s = Add(q, r)  y = {last}(s)"
    model = make_model(
        f"(float[{rows},{depth}] x, float[{rows},{columns}] r) => (float[] y) {{ {body} }}",
        {"w": normal(depth, columns) / 8, "b": normal(columns)},
    )
    check(model, {"x": normal(rows, depth), "r": normal(rows, columns)}, threads)


@pytest.mark.parametrize("shape", [(1, 3, 5, 7), (2, 3, 61, 67)])
def test_three_planes_become_pixels(threads, shape):
    model = make_model(f"(float{list(shape)} x) => (float[] y) {{ a = Neg(x)  y = Transpose<perm=[0,2,3,1]>(a) }}")
    x = normal(*shape)
    check(model, {"x": x}, threads, {"y": -x.transpose(0, 2, 3, 1)}, tolerance=0)


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_a_quantised_activation_is_a_table(threads, dtype):
    body = "d = DequantizeLinear(x, s, z)  e = Softsign(d)  y = QuantizeLinear(e, t, z)"
    weights = {"s": np.float32(0.11), "t": np.float32(0.013), "z": np.array(9, dtype)}
    model = make_model(f"({dtype}[3,7,251] x) => ({dtype}[] y) {{ {body} }}", weights)
    assert "table" in check(model, {"x": np.arange(21 * 251).astype(dtype).reshape(3, 7, 251)}, threads)


def test_squeeze_and_excite_pools_in_bands_and_scales_the_weights(threads):
    body = "c = Conv(x, u)  p = GlobalAveragePool(c)  q = Conv(p, e)  s = Sigmoid(q)  m = Mul(c, s)  y = Conv(m, v)"
    weights = {"u": normal(40, 3, 1, 1), "e": normal(40, 40, 1, 1), "v": normal(9, 40, 1, 1) / 6}
    model = make_model(f"(float[1,3,36,35] x) => (float[] y) {{ {body} }}", weights)
    tactics = check(model, {"x": normal(1, 3, 36, 35)}, threads)
    assert "1x40x1x1x12," in tactics and " 9x40x1x1," in tactics


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_that_take_different_counts_of_samples(threads, mode):
    body = f'y = RoiAlign<output_height=3, output_width=2, mode="{mode}">(x, r, i)'
    model = make_model(f"(float[1,40,30,30] x, float[4,4] r) => (float[] y) {{ {body} }}", {"i": np.zeros(4, np.int64)})
    regions = np.array([[1, 2, 3, 4], [0, 0, 29, 27], [5, 1, 7, 25], [2, 9, 22, 11]], "f")
    check(model, {"x": normal(1, 40, 30, 30), "r": regions}, threads)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize(("name", "dtype"), [("float", "f"), ("float16", "e"), ("uint8", "B"), ("int64", "q")])
def test_padded_rows_of_any_width(threads, mode, name, dtype):
    model = make_model(
        f'({name}[2, H, W] x) => ({name}[2, ?, ?] y) {{ y = Pad <mode = "{mode}"> (x, p) }}',
        {"p": [0, 2, 3, 0, 1, 9]},
        19,
    )
    engine = smelt.build(model, device="cpu", threads=threads)
    for shape in ((2, 3, 10), (2, 40, 19), (2, 9, 112), (2, 5, 2051)):
        x = rng.integers(0, 255, shape).astype(dtype)
        np.testing.assert_array_equal(engine.run({"x": x})["y"], np.pad(x, [(0, 0), (2, 1), (3, 9)], mode))


@pytest.mark.parametrize("fill", [0.0, -0.0, 2.0])
@pytest.mark.parametrize("count", [1, 70_000])
def test_a_scatter_into_a_filled_tensor(threads, fill, count):
    body = "s = Shape(x) d = Expand(v, s) y = ScatterElements(d, i, x)"
    model = make_model(f"(float[N] x, int64[N] i) => (float[N] y) {{ {body} }}", {"v": np.float32(fill)})
    x, places = normal(count), np.arange(count) // 2
    expected = np.full(count, fill, np.float32)
    expected[places] = x
    assert (
        smelt.build(model, device="cpu", threads=threads).run({"x": x, "i": places})["y"].tobytes()
        == expected.tobytes()
    )


def test_long_running_sums_side_by_side_keep_their_digits(threads):
    model = make_model("(float[L, 3] x) => (float[L, 3] y) { y = CumSum(x, axis) }", {"axis": np.int64(0)})
    x = np.full((3_000_000, 3), 0.1, np.float32)
    x[7, 2] = np.inf
    y = smelt.build(model, device="cpu", threads=threads).run({"x": x})["y"]
    np.testing.assert_allclose(y, np.cumsum(x, 0, np.float64), rtol=2e-7)


@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (3, 3), (4, 8), (8, 16), (3, 67), (9, 3)])
@pytest.mark.parametrize("form", ["y = MatMul(x, w)", "y = MatMul(x, fixed)", "p = Gemm(x, fixed, b)  y = Relu(p)"])
def test_products_of_many_short_rows(threads, depth, columns, form):
    weights = {"fixed": normal(depth, columns), "b": normal(columns)}
    model = make_model(f"(float[N,{depth}] x, float[{depth},{columns}] w) => (float[] y) {{ {form} }}", weights)
    for rows in (5, 3001):
        check(model, {"x": normal(rows, depth), "w": normal(depth, columns)}, threads)
