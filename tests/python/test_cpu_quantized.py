"""The CPU's kernels for quantised tensors round as the model's own operations do, so results are compared exactly."""

import itertools
import random

import numpy as np
import pytest
from support import make_model, normal, rng

import smelt

pytestmark = pytest.mark.parametrize("threads", [1, 5])


def run(model, feeds, threads):
    """Returns the first output and the tactics."""
    engine = smelt.build(model, device="cpu", threads=threads, cache=False)
    return next(iter(engine.run(feeds).values())), " ".join(kernel.detail for kernel in engine.profile(feeds))


def quantize(x, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.nan_to_num((np.rint(x / np.float32(scale)) + zero).clip(limits.min, limits.max)).astype(zero.dtype)


def quantize_dynamically(x):
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    scale = (high - low) / np.float32(255)
    zero = np.rint(-low / scale).astype(np.uint8)
    return quantize(x, scale, zero), scale, zero


def convolve(x, w, group, strides, dilations, pads):
    rank = len(strides)
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(w.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, spans, range(2, 2 + rank))
    windows = windows[(slice(None), slice(None), *(slice(None, None, step) for step in (*strides, *dilations)))]
    summed = [1, *range(2 + rank, 2 + 2 * rank)], range(1, 2 + rank)
    parts = zip(np.split(windows.astype("d"), group, 1), np.split(w.astype("d"), group), strict=True)
    return np.moveaxis(np.concatenate([np.tensordot(a, b, summed) for a, b in parts], -1), -1, 1).astype(np.int32)


def random_convolution(pick):
    """The shapes of the input and the weights, and the attributes."""
    rank, group = pick((1, 2, 2, 2)), pick((1, 1, 1, 2, 5))
    taps, strides, dilations = (
        [pick(choices) for _ in range(rank)] for choices in ((1, 1, 2, 3, 3, 5), (1, 1, 1, 2, 2, 3), (1, 1, 1, 2, 3))
    )
    pads = [pick((0, 0, 1, 2, 4)) for _ in range(2 * rank)]
    sizes = pick(([13, 700], [37, 41], [64, 64], [150, 23], [13, 14])) if rank == 2 else [pick((15, 513, 3001))]
    depth, columns = pick((1, 2, 3, 4, 7, 16, 37)), pick((1, 3, 4, 6, 16, 21, 40))
    if pick((0, 0, 0, 1)):
        group, depth, columns = pick((3, 16, 21, 72)), 1, 1
    attributes = {"group": group, "strides": strides, "dilations": dilations, "pads": pads}
    return [pick((1, 2)), group * depth, *sizes], [group * columns, depth, *taps], attributes


ENDINGS = {
    "y = Identity(m)": lambda m, b, r: m,
    "a = Add(m, b)  y = Relu(a)": lambda m, b, r: np.maximum(m + b, 0),
    "y = Clip(m, low, high)": lambda m, b, r: m.clip(-1, 6),
    "a = Add(b, m)  c = Add(a, r)  y = Abs(c)": lambda m, b, r: abs(m + b + r),
    "a = Add(m, b)  y = Mul(a, a)": lambda m, b, r: (m + b) * (m + b),
    "a = Add(m, b)  y = Max(a, g)": None,
    "a = Add(m, b)  c = Relu(a)  y = QuantizeLinear(c, high, u)": lambda m, b, r: quantize(
        np.maximum(m + b, 0), 6, np.uint8(7)
    ),
    "y = QuantizeLinear(m, high, i)": lambda m, b, r: quantize(m, 6, np.int8(-7)),
}


def check_dynamic_product(threads, pick, product, x_shape, w_shape, multiply):
    """Returns the tactics."""
    is_conv, spread = product.startswith("Conv"), pick((8, 25, 500))
    dtype, middle = pick(((np.int8, 0), (np.int8, 0), (np.int8, -3), (np.uint8, 128), (np.uint8, 121)))
    channels = w_shape[0] if is_conv else w_shape[-1]
    along = [channels] + [1] * (len(x_shape) - 2) * is_conv
    limits = np.iinfo(dtype)
    w = (normal(*w_shape, scale=spread).round() + middle).clip(limits.min, limits.max).astype(dtype)
    w_zero = (middle + rng.integers(-2, 3, channels) if pick((0, 0, 1)) else np.array(middle)).astype(dtype)
    x, w_scale, b = normal(*x_shape) + pick((0, 2)), abs(normal(*pick(([1], along)))) / 50, normal(*along)
    q, scale, zero = quantize_dynamically(x)
    centred = w.astype(int) - (w_zero.reshape(-1, *[1] * (w.ndim - 1)) if is_conv else w_zero)
    g = multiply(q.astype(int) - zero, centred).astype("f")
    m, r, ending = g * (scale * w_scale), normal(*g.shape), pick(list(ENDINGS))
    expected = ENDINGS[ending](m, b, r) if ENDINGS[ending] else np.maximum(m + b, g)
    sizes = ",".join(f"n{axis}" if axis != (1 if is_conv else x.ndim - 1) else str(n) for axis, n in enumerate(x_shape))
    model = make_model(
        f"""(float{pick((x_shape, f"[{sizes}]"))} x) => ({expected.dtype.name.removesuffix("32")}[] y)
        {{ q, s, z = DynamicQuantizeLinear(x)  n = {product}(q, w, z, wz)  g = Cast<to=1>(n)  t = Mul(s, ws)
        m = Mul(g, t)  {ending} }}""",
        {"w": w, "wz": w_zero, "ws": w_scale, "b": b, "r": r, "u": np.uint8(7), "i": np.int8(-7)}
        | {"low": np.float32(-1), "high": np.float32(6)},
    )
    y, tactics = run(model, {"x": x}, threads)
    np.testing.assert_array_equal(y, expected, f"{product} of {x_shape} by {w_shape}; {ending}; {tactics}")
    return tactics


@pytest.mark.parametrize("seed", range(6))
def test_dynamically_quantised_convolutions(threads, seed):
    pick, tactics = random.Random(f"{seed} {threads}").choice, ""
    for _ in range(25):
        x, w, attributes = random_convolution(pick)
        product = f"ConvInteger<{', '.join(f'{name}={value}' for name, value in attributes.items())}>"
        tactics += check_dynamic_product(threads, pick, product, x, w, lambda a, b, k=attributes: convolve(a, b, **k))
    assert all(
        tactic in tactics for tactic in ("planes", "panels", "windows", "extremes", "quantised rows and borders")
    )


@pytest.mark.parametrize("seed", range(2))
def test_dynamically_quantised_matrix_products(threads, seed):
    pick, tactics = random.Random(f"{seed} {threads}").choice, ""
    for _ in range(25):
        x = [*pick(([1], [7], [9], [3, 67], [250])), pick((3, 64, 131))]
        w = [x[-1], pick((2, 5, 24, 141))]
        tactics += check_dynamic_product(threads, pick, "MatMulInteger", x, w, np.matmul)
    assert "integer panels" in tactics


@pytest.mark.parametrize("middle", [128, 121])
@pytest.mark.parametrize(("group", "depth"), [(1, 5), (3, 4), (37, 1)])
def test_two_statically_quantised_convolutions(threads, group, depth, middle):
    attributes = {"group": group, "strides": [1, 1], "dilations": [1, 1], "pads": [1] * 4}
    conv, channels = f"Conv<group={group}, pads=[1,1,1,1]>", group * depth
    w = rng.integers(0, 256, (channels, depth, 3, 3), np.uint8)
    model = make_model(
        f"""(uint8[2,{channels},19,23] x) => (float[] y) {{ v = DequantizeLinear(w, t, m)
        a = DequantizeLinear(x, s, z)  b = {conv}(a, v)  c = QuantizeLinear(b, s, z)
        d = DequantizeLinear(c, s, z)  y = {conv}(d, v) }}""",
        {"w": w, "m": np.uint8(middle), "t": np.float32(1 / 512), "s": np.float32(0.5), "z": np.uint8(99)},
    )
    x = rng.integers(0, 256, (2, channels, 19, 23), np.uint8)

    def layer(codes):
        return convolve(codes.astype(int) - 99, w.astype(int) - middle, **attributes).astype("f") / 1024

    y, tactics = run(model, {"x": x}, threads)
    np.testing.assert_array_equal(y, layer(quantize(layer(x), 0.5, np.uint8(99))))
    assert tactics.count("integer") == (1 if group == 3 else 2)


@pytest.mark.parametrize("between", ["Concat<axis=2>(a, a)", "Transpose<perm=[0,1,3,2]>(a)"])
@pytest.mark.parametrize("sizes", [(16, 16), (300, 1), (1, 1)])
@pytest.mark.parametrize("is_free", [False, True])
def test_byte_convolutions_with_a_view_between(threads, is_free, sizes, between):
    w, x = rng.integers(-9, 9, (4, 4, 1, 1), np.int8), rng.integers(0, 99, (2, 4, *sizes), np.uint8)
    model = make_model(
        f"""(uint8{"[2,4,H,W]" if is_free else list(x.shape)} x) => (int32[] y)
        {{ n = ConvInteger(x, w)  a = Cast<to=2>(n)  b = {between}  y = ConvInteger(b, w) }}""",
        {"w": w},
    )
    a = convolve(x, w, 1, [1, 1], [1, 1], [0] * 4).astype(np.uint8)
    b = np.concatenate([a, a], 2) if "Concat" in between else a.swapaxes(2, 3)
    np.testing.assert_array_equal(run(model, {"x": x}, threads)[0], convolve(b, w, 1, [1, 1], [1, 1], [0] * 4))


def test_bytes_less_their_mean_are_summed_once(threads):
    model = make_model(
        "(uint8[6,512] x) => (float[] y) { d = DequantizeLinear(x, s)  m = ReduceMean(d, last)  y = Sub(d, m) }",
        {"s": np.float32(0.25), "last": [1]},
    )
    x = rng.integers(0, 256, (6, 512), np.uint8)
    y, tactics = run(model, {"x": x}, threads)
    np.testing.assert_array_equal(y, (x - x.mean(1, keepdims=True)) / 4)
    assert "6x1, sums of bytes" in tactics


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, -99, 99])
def test_the_range_of_a_tensor_sees_every_element(threads, odd):
    model = make_model("(float[A,B,C] x) => (float s) { q, s, z = DynamicQuantizeLinear(x) }")
    engine = smelt.build(model, device="cpu", threads=threads)
    for shape in (1, 1, 3), (1, 1, 9), (2, 3, 7), (3, 301, 257):
        for place in 0, 1, np.prod(shape) // 2, -2, -1:
            x = normal(*shape)
            x.flat[place] = odd
            expected = (np.maximum(x.max(), 0) - np.minimum(x.min(), 0)) / np.float32(255)
            np.testing.assert_array_equal(engine.run({"x": x})["s"], expected)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-5)])
@pytest.mark.parametrize("width", [8, 9, 33, 9001])
def test_quantising_rounds_to_even_and_saturates(threads, zero, width):
    x = rng.integers(-700, 700, (300 if width < 99 else 3, width + 1)).astype("f") / 8
    x[1, 1:6] = np.nan, np.inf, -np.inf, 3e9, -3e38
    model = make_model(
        f"""(float{list(x.shape)} x, float s) => ({zero.dtype}[] y)
        {{ t = Slice(x, one, end, one)  y = QuantizeLinear(t, s, z) }}""",
        {"z": zero, "one": [1], "end": [10**6]},
    )
    for scale in 0.25, 0.3, 1:
        y, tactics = run(model, {"x": x, "s": np.array(scale, "f")}, threads)
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(y, quantize(x[:, 1:], scale, zero))
        assert "quantised rows" in tactics


@pytest.mark.parametrize(("op", "combine"), [("Add", np.add), ("Mul", np.multiply)])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_every_pair_of_quantised_operands(threads, op, combine, dtype):
    a, b = np.array(list(itertools.product(range(256), range(255)))).T.astype(dtype)
    scales, zeros = np.array([0.1, 0.23, 0.7], "f"), np.array([120, 0, 31], dtype)
    model = make_model(
        f"""({dtype}[N] a, {dtype}[N] b) => ({dtype}[] y)
        {{ y = com.microsoft.QLinear{op}(a, s0, z0, b, s1, z1, s2, z2) }}""",
        {f"s{i}": scales[i] for i in range(3)} | {f"z{i}": zeros[i] for i in range(3)},
        domains={"com.microsoft": 1},
    )
    y, tactics = run(model, {"a": a[3:], "b": b[3:]}, threads)
    real = combine((a.astype("f") - zeros[0]) * scales[0], b.astype("f") * scales[1])
    np.testing.assert_array_equal(y, quantize(real, scales[2], zeros[2])[3:])
    assert "quantised rows" in tactics


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint32"])
@pytest.mark.parametrize("second", ["b", "number"])
@pytest.mark.parametrize(
    ("op", "combine"), [("Add", np.add), ("Sub", np.subtract), ("Mul", np.multiply), ("BitwiseXor", np.bitwise_xor)]
)
def test_narrow_arithmetic_wraps(threads, op, combine, second, dtype):
    number = np.array(-77).astype(dtype)
    text = f"({dtype}[A,N] a, {dtype}[N] b) => ({dtype}[] y) {{ y = {op}(a, {second}) }}"
    for length in 3, 45, 9001:
        a, b = rng.integers(0, 2**32, (50, length)).astype(dtype), rng.integers(0, 2**32, length).astype(dtype)
        y, _ = run(make_model(text, {"number": number}), {"a": a, "b": b}, threads)
        np.testing.assert_array_equal(y, combine(a, b if second == "b" else number))


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-5)])
@pytest.mark.parametrize("side", [4, 32])
def test_a_global_pool_of_bytes(threads, side, zero):
    model = make_model(
        f"""({zero.dtype}[2,5,{side},{side}] x) => (float[] y)
        {{ d = DequantizeLinear(x, s, z)  y = GlobalAveragePool(d) }}""",
        {"s": np.float32(0.25), "z": zero},
    )
    x = rng.integers(0, 256, (2, 5, side, side)).astype(zero.dtype)
    x[0, 0], x[0, 1] = np.iinfo(x.dtype).max, np.iinfo(x.dtype).min
    y, tactics = run(model, {"x": x}, threads)
    np.testing.assert_array_equal(y, (x.astype("d") - zero).mean((2, 3), keepdims=True) / 4)
    assert ("sums of bytes" in tactics) == (side == 32)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_joining_bytes_of_different_scales(threads, axis):
    model = make_model(
        f"""(uint8[3,41,67] a, uint8[3,41,67] b) => (uint8[] y) {{ c = DequantizeLinear(a, s, z)
        d = DequantizeLinear(b, t, z)  e = Concat<axis={axis}>(c, d, c)  y = QuantizeLinear(e, s, z) }}""",
        {"s": np.float32(0.3), "t": np.float32(0.7), "z": np.uint8(99)},
    )
    a, b = rng.integers(0, 256, (2, 3, 41, 67), np.uint8)
    expected = np.concatenate([a, quantize((b.astype("f") - 99) * np.float32(0.7), 0.3, np.uint8(99)), a], axis)
    np.testing.assert_array_equal(run(model, {"a": a, "b": b}, threads)[0], expected)


@pytest.mark.parametrize("pads", [[0, 1, 2, 0, 3, 1], [1, 0, 0, 0, 0, 0], [0, -2, 3, 1, 4, -5], [9, 9, 9, 9, 9, 9]])
def test_padded_bytes(threads, pads):
    model = make_model("(uint8[A,B,C] x) => (uint8[] y) { y = Pad(x, pads, z) }", {"pads": pads, "z": np.uint8(77)})
    x = rng.integers(0, 256, (5, 37, 41), np.uint8)
    wide = np.pad(x, 9, constant_values=77)
    expected = wide[tuple(slice(9 - pads[i], 9 + x.shape[i] + pads[i + 3]) for i in range(3))]
    np.testing.assert_array_equal(run(model, {"x": x}, threads)[0], expected)
