"""The tensor-core kernels at ragged sizes, against ONNX Runtime. With no GPU they are only compiled."""

import os
import re

import numpy as np
import pytest
from support import ints, make_model, normal, run_onnxruntime

import smelt

# The relative L2 error that rounding the factors and the result explains.
LIMITS = {"fp16": 2e-3, "bf16": 1.5e-2, "tf32": 2e-3}
OLDER_ARCHS = {"volta": "sm_72", "turing": "sm_75", "ampere": "sm_80"}


def dims(shape):
    return ", ".join(map(str, shape))


def graph(inputs, rank, body, weights):
    ports = ", ".join(f"float[{dims(shape)}] {name}" for name, shape in inputs.items())
    return make_model(f"({ports}) => (float[{dims('?' * rank)}] y) {{ {body} }}", weights, opset=20)


def conv(x, columns, taps, *, stride=1, pad=None, dilation=1, group=1, residual=False, last=False):
    """A convolution with a bias and a Relu. Unless it is `last`, a pool keeps its result inside the engine."""
    axes = len(x) - 2
    pads = pad or [taps // 2 * dilation] * 2 * axes
    filter_shape = (columns, x[1] // group, *[taps] * axes)
    weights = {"w": normal(*filter_shape, scale=np.prod(filter_shape[1:]) ** -0.5), "b": normal(columns)}
    body = f"""t = Neg(x)
        c = Conv <strides = {[stride] * axes}, pads = {pads}, dilations = {[dilation] * axes}, group = {group}>
            (t, w, b)
        s = {"Add(c, t)" if residual else "Identity(c)"}
        r = Relu(s)
        y = {"Identity(r)" if last else f"MaxPool <kernel_shape = {[1] * (axes - 1) + [2]}> (r)"}"""
    return graph({"x": x}, len(x), body, weights)


def linear(x, columns, *, residual=False):
    weights = {"w": normal(x[-1], columns, scale=x[-1] ** -0.5), "b": normal(columns), "g": normal(columns)}
    body = f"""t = Neg(x)
        m = MatMul(t, w)
        c = Add(m, b)
        s = {"Add(c, t)" if residual else "Gelu(c)"}
        y = LayerNormalization(s, g, b)"""
    return graph({"x": x}, len(x), body, weights)


def product(a, b):
    return graph({"a": a, "b": b}, max(len(a), len(b)), "y = MatMul(a, b)", {})


def attention(batch, heads, queries, keys, size, *, causal=False):
    mask = np.triu(np.full((queries, keys), -np.inf, np.float32), 1) if causal else normal(1, 1, 1, keys)
    weights = {"scale": np.float32(size**-0.5), "mask": mask, "joined": ints(0, 0, -1)}
    body = """t = Transpose <perm = [0, 1, 3, 2]> (k)
        p = MatMul(q, t)
        s = Mul(p, scale)
        m = Add(s, mask)
        w = Softmax(m)
        h = MatMul(w, v)
        o = Transpose <perm = [0, 2, 1, 3]> (h)
        y = Reshape(o, joined)"""
    rows = {"q": queries, "k": keys, "v": keys}
    return graph({name: (batch, heads, count, size) for name, count in rows.items()}, 3, body, weights)


def grouped_attention():
    """Six heads of queries share two of keys and values, which are repeated as exporters do it."""
    weights = {"scale": np.float32(0.125), "axis": ints(2), "runs": ints(2, 2, 3, 90, 64), "all": ints(2, 6, 90, 64)}
    repeat = "{0}1 = Unsqueeze({0}, axis)  {0}2 = Expand({0}1, runs)  {0}3 = Reshape({0}2, all)\n"
    body = f"""{repeat.format("k")} {repeat.format("v")} t = Transpose <perm = [0, 1, 3, 2]> (k3)
        s = Mul(t, scale)  p = MatMul(q, s)  w = Softmax(p)  y = MatMul(w, v3)"""
    return graph({"q": (2, 6, 90, 64), "k": (2, 2, 90, 64), "v": (2, 2, 90, 64)}, 4, body, weights)


def transposed_attention():
    """Heads lie along the channels, and the values multiply the weights from the left, as in YOLO11."""
    body = """t = Transpose <perm = [0, 1, 3, 2]> (q)  p = MatMul(t, k)  s = Mul(p, scale)  w = Softmax(s)
        u = Transpose <perm = [0, 1, 3, 2]> (w)  y = MatMul(v, u)"""
    return graph(
        {"q": (2, 2, 32, 101), "k": (2, 2, 32, 101), "v": (2, 2, 64, 101)}, 4, body, {"scale": np.float32(0.2)}
    )


def attention_of_rank_five():
    body = """t = Transpose <perm = [0, 1, 2, 4, 3]> (k)  p = MatMul(q, t)  s = Mul(p, scale)  w = Softmax(s)
        y = MatMul(w, v)"""
    shapes = {"q": (2, 2, 3, 50, 32), "k": (2, 2, 1, 70, 32), "v": (2, 2, 1, 70, 32)}
    return graph(shapes, 5, body, {"scale": np.float32(0.2)})


def decomposed_bias(height, width):
    """Each query has a bias for each row of keys and one for each column, as in SAM."""
    count = height * width
    body = """t = Transpose <perm = [0, 2, 1]> (k)  p = MatMul(q, t)  s = Mul(p, scale)  b = Add(rows, columns)
        f = Reshape(b, flat)  m = Add(s, f)  w = Softmax(m)  y = MatMul(w, v)"""
    shapes = dict.fromkeys("qkv", (2, count, 64)) | {"rows": (2, count, height, 1), "columns": (2, count, 1, width)}
    return graph(shapes, 3, body, {"scale": np.float32(0.125), "flat": ints(2, count, count)})


def sliding_window(count, window):
    distance = np.arange(count)[:, None] - np.arange(count)
    weights = {
        "scale": np.float32(0.125),
        "seen": (distance >= 0) & (distance < window),
        "fill": np.finfo(np.float32).min,
    }
    body = """t = Transpose <perm = [0, 1, 3, 2]> (k)  p = MatMul(q, t)  s = Mul(p, scale)  m = Where(seen, s, fill)
        w = Softmax(m)  y = MatMul(w, v)"""
    return graph(dict.fromkeys("qkv", (1, 2, count, 64)), 4, body, weights)


def window_attention():
    """Each window's mask is added in a shape of its own, as in Swin."""
    weights = {"bias": normal(1, 3, 49, 49), "mask": -100 * np.float32(normal(1, 4, 1, 49, 49) > 1)}
    weights |= {"scale": np.float32(0.125), "apart": ints(2, 4, 3, 49, 49), "together": ints(8, 3, 49, 49)}
    body = """t = Transpose <perm = [0, 1, 3, 2]> (k)  p = MatMul(q, t)  s = Mul(p, scale)  b = Add(s, bias)
        r = Reshape(b, apart)  m = Add(r, mask)  j = Reshape(m, together)  w = Softmax(j)  y = MatMul(w, v)"""
    return graph(dict.fromkeys("qkv", (8, 3, 49, 32)), 4, body, weights)


def chain(x, *layers):
    """Convolutions in a row, each given as (channels, taps, stride, groups), or as "pool"."""
    weights, body, channels, last = {}, "", x[1], "x"
    for i, layer in enumerate(layers):
        if layer == "pool":
            body += f"r{i} = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> ({last})\n"
        else:
            columns, taps, stride, group = layer
            depth = channels // group
            weights |= {f"w{i}": normal(columns, depth, taps, taps, scale=depth**-0.5 / taps), f"b{i}": normal(columns)}
            options = f"strides = {[stride] * 2}, pads = {[taps // 2] * 4}, group = {group}"
            body += f"c{i} = Conv <{options}> ({last}, w{i}, b{i})\ng{i} = Sigmoid(c{i})\nr{i} = Mul(c{i}, g{i})\n"
            channels = columns
        last = f"r{i}"
    return graph({"x": x}, 4, f"{body}y = Identity({last})", weights)


def transposed(x, columns, taps, stride, pad, group=1, dilation=1):
    axes = len(x) - 2
    weights = {"w": normal(x[1], columns // group, *[taps] * axes, scale=x[1] ** -0.5), "b": normal(columns)}
    options = f"strides = {[stride] * axes}, pads = {[pad] * 2 * axes}, output_padding = {[stride - 1] * axes}"
    options += f", group = {group}, dilations = {[dilation] * axes}"
    return graph({"x": x}, len(x), f"c = ConvTranspose <{options}> (x, w, b)  y = Relu(c)", weights)


def fed_weights(x, columns, taps, stride=1, group=1):
    shapes = {"x": x, "w": (columns, x[1] // group, taps, taps), "b": (columns,)}
    return graph(
        shapes,
        4,
        f"c = Conv <strides = {[stride] * 2}, pads = {[taps // 2] * 4}, group = {group}> (x, w, b)  y = Relu(c)",
        {},
    )


def shortcut():
    """The sum of two pointwise convolutions, large enough to be merged."""
    weights = {"u": normal(256, 24, 1, 1), "v": normal(256, 40, 1, 1), "b": normal(256)}
    body = """p = Conv <strides = [2, 2]> (x, u, b)
        q = Conv(z, v)
        s = Add(p, q)
        y = Relu(s)"""
    return graph({"x": (5, 24, 141, 142), "z": (5, 40, 71, 71)}, 4, body, weights)


CASES = {
    "pointwise": lambda: conv((2, 64, 13, 11), 128, 1),
    "pointwise with residual": lambda: conv((3, 136, 9, 15), 136, 1, residual=True),
    "pointwise, many tiles": lambda: conv((9, 64, 57, 55), 256, 1),
    "pointwise, strided": lambda: conv((2, 128, 15, 14), 72, 1, stride=2),
    "pointwise, thin": lambda: conv((2, 16, 31, 30), 24, 1),
    "3x3": lambda: conv((2, 64, 13, 17), 64, 3),
    "3x3, tiny": lambda: conv((1, 512, 7, 7), 512, 3),
    "3x3, many tiles": lambda: conv((11, 64, 56, 56), 64, 3, residual=True),
    "3x3, wide": lambda: conv((2, 128, 70, 131), 256, 3),
    "3x3, odd count of tiles": lambda: conv((1, 256, 81, 80), 256, 3),
    "3x3, thin": lambda: conv((3, 32, 41, 39), 32, 3, residual=True),
    "3x3, thinnest": lambda: conv((3, 16, 41, 39), 16, 3),
    "3x3, strided": lambda: conv((2, 96, 15, 18), 80, 3, stride=2),
    "3x3, dilated": lambda: conv((2, 64, 15, 18), 40, 3, dilation=2),
    "3x3, uneven padding": lambda: conv((2, 64, 15, 18), 40, 3, pad=[0, 2, 1, 0]),
    "3x3, odd channels": lambda: conv((2, 37, 15, 18), 51, 3),
    "3x3, grouped": lambda: conv((2, 128, 15, 18), 64, 3, group=4),
    "3x3, narrow groups": lambda: conv((2, 128, 15, 18), 128, 3, group=32),
    "3x3, odd groups": lambda: conv((2, 72, 15, 18), 27, 3, group=3, stride=2),
    "transposed": lambda: transposed((2, 40, 9, 11), 24, 3, 2, 1),
    "transposed, one axis": lambda: transposed((2, 64, 51), 32, 16, 8, 4),
    "transposed, grouped": lambda: transposed((2, 48, 9, 11), 36, 4, 2, 1, group=3),
    "transposed, dilated": lambda: transposed((1, 24, 9, 11), 24, 3, 3, 2, dilation=2),
    "transposed, dilated with no stride": lambda: transposed((2, 32, 51), 16, 5, 1, 3, group=2, dilation=3),
    "three axes, grouped": lambda: graph(
        {"x": (2, 24, 5, 6, 7)},
        5,
        "y = Conv <group = 3, pads = [1, 1, 0, 1, 1, 0]> (x, w)",
        {"w": normal(24, 8, 3, 3, 2)},
    ),
    "transposed, three axes": lambda: transposed((1, 16, 4, 5, 6), 8, 2, 2, 0),
    "3x3, last": lambda: conv((2, 64, 15, 18), 45, 3, last=True),
    "depthwise": lambda: conv((2, 72, 15, 18), 72, 5, group=72),
    "depthwise, strided": lambda: conv((9, 30, 57, 55), 30, 3, stride=2, group=30),
    "depthwise, dilated": lambda: conv((2, 7, 15, 18), 7, 3, dilation=3, group=7, residual=True),
    "depthwise, one axis": lambda: conv((2, 48, 301), 48, 9, group=48),
    "fed weights": lambda: fed_weights((2, 96, 13, 11), 72, 3),
    "fed weights, stem": lambda: fed_weights((2, 3, 29, 30), 24, 7, stride=2),
    "fed weights, grouped": lambda: fed_weights((1, 64, 9, 10), 48, 1, group=2),
    "shortcut": shortcut,
    "stem": lambda: conv((2, 3, 61, 64), 64, 7, stride=2),
    "stem, 3x3": lambda: conv((2, 3, 61, 64), 16, 3, stride=2),
    "patches": lambda: conv((2, 3, 64, 96), 192, 16, stride=16, pad=[0] * 4),
    "one axis, long groups": lambda: conv((1, 96, 150), 96, 128, group=2),
    "one axis, far taps": lambda: conv((2, 32, 700), 32, 3, dilation=300),
    "one axis, long stride": lambda: conv((2, 32, 700), 32, 5, stride=11),
    "one axis": lambda: conv((2, 48, 301), 96, 5),
    "three axes": lambda: conv((1, 16, 7, 9, 10), 24, 3),
    "chain": lambda: chain((3, 3, 97, 90), (32, 3, 2, 1), "pool", (96, 1, 1, 1), (96, 3, 2, 96), (40, 1, 1, 1)),
    "linear": lambda: linear((3, 67, 200), 328),
    "linear with residual": lambda: linear((1, 197, 768), 768, residual=True),
    "linear, deep": lambda: linear((25, 3072), 96),
    "linear, deep and wide": lambda: linear((500, 8200), 1270),
    "3x3, deep": lambda: conv((2, 640, 31, 32), 640, 3, residual=True),
    "linear, 197 rows": lambda: linear((197, 136), 3072),
    "linear, many tiles": lambda: linear((4100, 384), 1544),
    "linear, odd": lambda: linear((33, 77), 51),
    "batched": lambda: product((2, 3, 70, 40), (2, 3, 40, 90)),
    "broadcast": lambda: product((2, 1, 70, 40), (1, 3, 40, 90)),
    "attention": lambda: attention(2, 3, 128, 128, 64),
    "attention, ragged": lambda: attention(1, 2, 197, 197, 64),
    "attention, causal": lambda: attention(2, 2, 300, 300, 40, causal=True),
    "attention, one query": lambda: attention(2, 2, 1, 777, 128),
    "attention, grouped": grouped_attention,
    "attention, windows": window_attention,
    "attention, transposed": transposed_attention,
    "attention, rank five": attention_of_rank_five,
    "attention, decomposed bias": lambda: decomposed_bias(8, 32),
    "attention, ragged decomposed bias": lambda: decomposed_bias(7, 9),
    "attention, sliding window": lambda: sliding_window(701, 150),
    "attention, long": lambda: attention(1, 2, 390, 1100, 80),
    "attention, odd head": lambda: attention(1, 3, 50, 33, 21),
    "attention, wide": lambda: attention(1, 2, 70, 130, 256),
    "attention, widest": lambda: attention(2, 1, 70, 130, 512),
}


def feeds_for(model):
    return {port.name: normal(*(d.dim_value for d in port.type.tensor_type.shape.dim)) for port in model.graph.input}


def assert_close(engine, model, precision):
    feeds = feeds_for(model)
    expected = run_onnxruntime(model, feeds)["y"]
    for _ in range(2):
        actual = engine.run(feeds)["y"]
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < LIMITS[precision] * np.linalg.norm(expected)
        # One wrong edge of a tile would drown in the norm.
        assert np.abs(actual - expected).max() < 4 * LIMITS[precision] * np.abs(expected).max()


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("case", CASES)
def test_matches_onnxruntime(gpu, case, precision):
    model = CASES[case]()
    assert_close(smelt.build(model, device=gpu, precision=precision), model, precision)


EIGHT_BIT_CASES = ["pointwise with residual", "3x3, many tiles", "3x3, odd channels", "3x3, strided", "3x3, grouped"]
EIGHT_BIT_CASES += ["chain", "linear with residual", "linear, deep", "linear, odd"]


@pytest.mark.parametrize(
    ("arch", "precision"), [(None, "int8"), (None, "fp8"), ("sm_89", "int8"), ("sm_89", "fp8"), ("sm_75", "int8")]
)
@pytest.mark.parametrize("case", EIGHT_BIT_CASES)
def test_eight_bits_match_the_cpus_rounding(gpu, case, arch, precision):
    model = CASES[case]()
    feeds = feeds_for(model)
    engine = smelt.build(model, device=gpu, arch=arch, precision=precision, calibration=[feeds], threads=1)
    assert precision in {kernel.precision for kernel in engine.inspect().kernels}
    expected = smelt.load(engine.serialize(), device="cpu", emulate=True, threads=1).run(feeds)["y"]
    cost_of_eight_bits = np.linalg.norm(expected - run_onnxruntime(model, feeds)["y"])
    # A value on the edge between two steps may fall to either side.
    assert np.linalg.norm(engine.run(feeds)["y"] - expected) < 0.5 * cost_of_eight_bits


def test_tf32_rounds_the_factors_and_not_the_residual(gpu):
    body = "t = Neg(x)  m = MatMul(t, w)  s = Add(m, t)  y = Neg(s)"
    engine = smelt.build(graph({"x": (300, 72)}, 2, body, {"w": np.eye(72, k=71, dtype=np.float32)}), device=gpu)
    x = normal(300, 72)
    assert "with residual" in engine.inspect().kernels[-1].detail
    np.testing.assert_array_equal(engine.run({"x": x})["y"][:, :71], x[:, :71])


@pytest.mark.parametrize(
    ("family", "precision"), [("volta", "fp16"), ("turing", "fp16"), *(("ampere", name) for name in LIMITS)]
)
@pytest.mark.parametrize("case", CASES)
def test_an_older_family_matches_onnxruntime(gpu, case, family, precision):
    model = CASES[case]()
    engine = smelt.build(model, device=gpu, precision=precision, arch=OLDER_ARCHS[family])
    assert engine.inspect().family == family
    assert_close(engine, model, precision)


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize("case", CASES)
def test_tuner_finds_no_wrong_tactic(gpu, case, precision, tmp_path):
    model, notices = CASES[case](), []
    seconds = float(os.environ.get("SMELT_TEST_TUNING_SECONDS", "2"))
    options = {"tune": seconds, "timing_cache": tmp_path / "timings", "on_notice": notices.append}
    assert_close(smelt.build(model, device=gpu, precision=precision, **options), model, precision)
    assert notices == []


@pytest.mark.parametrize("case", [case for case in CASES if "depthwise" not in case])
def test_a_small_gpus_tiles(gpu, case):
    model = CASES[case]()
    assert_close(smelt.build(model, device=gpu, arch="sm_80", multiprocessors=8, precision="fp16"), model, "fp16")


@pytest.mark.parametrize("family", OLDER_ARCHS)
def test_split_k_serves_any_shape_and_repeats_its_results(gpu, family):
    weights = {name: normal(2056, 72, scale=0.02) for name in "uv"} | {"b": normal(72)}
    body = "p = MatMul(x, u)  q = MatMul(z, v)  s = Add(p, b)  t = Tanh(q)  y = Concat <axis = 1> (s, t)"
    model = graph({"x": ("N", 2056), "z": ("N", 2056)}, 2, body, weights)
    shapes = dict.fromkeys("xz", (40, 2056))
    engine = smelt.build(model, device=gpu, arch=OLDER_ARCHS[family], precision="fp16", shapes=shapes)
    assert sum("split-K" in kernel.detail for kernel in engine.inspect().kernels) == 2
    for rows in (40, 1, 150, 701, 40):
        feeds = {name: normal(rows, 2056) for name in "xz"}
        first = engine.run(feeds)["y"]
        np.testing.assert_allclose(first, run_onnxruntime(model, feeds)["y"], atol=5e-3)
        np.testing.assert_array_equal(engine.run(feeds)["y"], first)


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize(
    ("channels", "taps", "dilations", "pads"),
    [
        (16, (3, 3), [1, 1], [1, 1, 1, 1]),
        (72, (3, 3), [2, 4], [2, 1, 2, 7]),
        (64, (1, 2), [1, 1], [0, 0, 0, 1]),
        (40, (5,), [3], [12, 0]),
        (32, (2, 3, 3), [1, 1, 1], [1, 0, 1, 0, 2, 1]),
    ],
    ids=str,
)
def test_a_halo_keeps_to_its_line(gpu, channels, taps, dilations, pads, precision):
    weights = {"w": normal(24, channels, *taps, scale=(channels * np.prod(taps)) ** -0.5)}
    body = f"y = Conv <dilations = {dilations}, pads = {pads}> (x, w)"
    model = graph({"x": ("N", channels, *"DHW"[-len(taps) :])}, 2 + len(taps), body, weights)
    shapes = {"x": (900, channels, *[20] * len(taps))}
    engine = smelt.build(model, device=gpu, arch="sm_80", multiprocessors=8, precision=precision, shapes=shapes)
    assert any("halo" in kernel.detail for kernel in engine.inspect().kernels)
    for width in (1, 2, 37):
        x = normal(3, channels, *[5] * (len(taps) - 1), width)
        x[1, 0, ..., -1] = np.nan
        expected = run_onnxruntime(model, {"x": x})["y"]
        np.testing.assert_allclose(engine.run({"x": x})["y"], expected, atol=5e-3)


@pytest.mark.parametrize("case", CASES)
def test_compiles_for_hopper_and_stays_in_registers(case, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    kernels = smelt.build(CASES[case](), device="cuda", arch="sm_90", precision="fp16", cache=False).inspect().kernels
    assert not any("plain" in kernel.detail for kernel in kernels)
    assert ("attention" in case) == any(kernel.name == "attention" for kernel in kernels)
    for source in tmp_path.glob("*.cu"):
        log = source.with_suffix(".log").read_text()
        assert "pack_weights" in source.read_text() or re.search(r"\b0 bytes stack frame", log), log
        assert "wgmma" not in log and "warpgroup" not in log, log


@pytest.mark.parametrize("arch", ["sm_75", "sm_87", "sm_120"])
@pytest.mark.parametrize("case", ["chain", "attention, causal"])
def test_compiles_for_other_gpus(case, arch):
    facts = smelt.build(CASES[case](), device="cuda", arch=arch, precision="fp16").inspect()
    assert arch in {target.name for target in facts.stored_targets}
    assert not any("plain" in kernel.detail for kernel in facts.kernels)


@pytest.mark.parametrize("activation", ["h = Gelu(p)", "q = Sigmoid(p)  h = Mul(p, q)", "h = Softplus(p)"])
def test_the_largest_tiles_do_not_spill(activation, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    weights = {"w": normal(768, 3072), "b": normal(3072), "v": normal(3072, 768)}
    body = f"m = MatMul(x, w)  p = Add(m, b)  {activation}  y = MatMul(h, v)"
    halves = {name: value.astype(np.float16) for name, value in weights.items()}
    model = make_model(f"(float16[4096, 768] x) => (float16[] y) {{ {body} }}", halves, opset=20)
    engine = smelt.build(model, device="cuda", arch="sm_90", precision="fp16", cache=False)
    assert "Gelu" not in activation or "128x192 ping-pong" in engine.inspect().kernels[0].detail
    logs = [path.read_text() for path in tmp_path.glob("*.log")]
    assert logs and all(re.search(r"\b0 bytes spill stores", log) for log in logs)


@pytest.mark.parametrize("batch", [2, 70])
@pytest.mark.parametrize("arch", [None, "sm_80"])
def test_a_residual_layer_of_only_the_first_token(gpu, arch, batch):
    weights = {"w": normal(64, 96) / 8, "v": normal(96, 24) / 10, "back": normal(24, 96) / 5, "first": 0}
    body = """m = MatMul(x, w)  n = Softmax(m)  p = MatMul(n, v)  h = MatMul(p, back)  s = Add(h, n)
        y = Gather<axis = 1>(s, first)"""
    model = graph({"x": ("n", "tokens", 64)}, 2, body, weights)
    engine = smelt.build(model, device=gpu, precision="fp16", arch=arch, shapes={"x": (batch, 9, 64)})
    for shape in [(2, 9, 64), (70, 1, 64), (33, 4, 64)]:
        feeds = {"x": normal(*shape)}
        np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=1e-3)
