"""Layers that hand their results on in shared memory. With no GPU they are only compiled."""

import itertools
import re
from functools import partial

import numpy as np
import pytest
from support import make_model, normal, run_onnxruntime
from test_gpu_kernels import assert_close, chain, graph

import smelt

BOARD = {"arch": "orin-nano", "multiprocessors": 8}
HOPPER = {"arch": "sm_90", "multiprocessors": 8}


def bottleneck():
    """The sum is both the next product's factor and a later residual."""
    shapes = {"a": (64, 24, 1, 1), "b": (24, 24, 3, 3), "c": (64, 24, 1, 1), "d": (40, 64, 1, 1), "e": (64, 40, 3, 3)}
    weights = {name: normal(*shape, scale=np.prod(shape[1:]) ** -0.5) for name, shape in shapes.items()}
    body = """p = Conv(x, a)  q = Conv <pads = [1, 1, 1, 1]> (x, b)  r = Relu(q)  s = Conv(r, c)  t = Add(s, p)
        u = Relu(t)  v = Conv(u, d)  w = Tanh(v)  z = Conv <pads = [1, 1, 1, 1]> (w, e)  y = Add(z, u)"""
    return graph({"x": (1, 24, 17, 19)}, 4, body, weights)


def mlp(rows, *widths, scale=1.0):
    weights = {f"w{i}": normal(a, b, scale=scale * a**-0.5) for i, (a, b) in enumerate(itertools.pairwise(widths))}
    body = "".join(f"p{i} = MatMul(x{i}, w{i})  x{i + 1} = Relu(p{i})\n" for i in range(len(weights)))
    return graph({"x0": (rows, widths[0])}, 2, f"{body} y = Identity(x{len(weights)})", weights)


CHAINS = {
    "3x3 into 1x1": lambda: chain((2, 16, 33, 31), (40, 3, 1, 1), (72, 1, 1, 1), (16, 3, 1, 1)),
    "strided into 1x1": lambda: chain((1, 24, 45, 47), (64, 3, 2, 1), (19, 1, 1, 1)),
    "bottleneck": bottleneck,
    "mlp": lambda: mlp(1001, 48, 200, 50),
    "deep mlp": lambda: mlp(333, 20, 64, 24, 88, 8, 3),
}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", CHAINS)
def test_products_are_chained_on_chip(gpu, case, precision):
    model = CHAINS[case]()
    engine = smelt.build(model, device=gpu, **BOARD, precision=precision)
    assert any("chained into" in kernel.detail for kernel in engine.inspect().kernels)
    assert_close(engine, model, precision)


def test_a_nan_on_chip_reaches_joined_groups(gpu):
    weights = {"a": normal(32, 16, 3, 3, scale=0.1), "b": normal(32, 8, 1, 1, scale=0.3)}
    body = "p = Conv <pads = [1, 1, 1, 1]> (x, a)  q = Tanh(p)  y = Conv <group = 4> (q, b)"
    model, x = graph({"x": (1, 16, 33, 31)}, 4, body, weights), normal(1, 16, 33, 31)
    x[0, 0, 30, 30] = np.nan
    engine = smelt.build(model, device=gpu, **BOARD, precision="fp16")
    np.testing.assert_allclose(engine.run({"x": x})["y"], run_onnxruntime(model, {"x": x})["y"], atol=1e-2)


def test_a_chains_results_are_no_workspace():
    facts = smelt.build(bottleneck(), device="cuda", **BOARD, precision="fp16").inspect()
    assert any("chained into" in kernel.detail for kernel in facts.kernels)
    assert facts.workspace_bytes < 64 * 17 * 19 * 2


def test_an_overflow_on_chip_is_mended(gpu):
    model, notices = mlp(300, 32, 64, 16, scale=8.0), []
    options = BOARD | {"precision": "fp16", "on_notice": notices.append}
    engine = smelt.build(model, device=gpu, **options)
    assert "chained into" in engine.inspect().kernels[-1].detail
    feeds = {"x0": normal(300, 32) * 8000}
    expected = run_onnxruntime(model, feeds)["y"]
    np.testing.assert_allclose(engine.run(feeds)["y"], expected, atol=3e-3 * expected.max())
    assert "overflowed" in notices[-1]


def filters(**shapes):
    return {name: normal(*shape, scale=np.prod(shape[1:]) ** -0.5) for name, shape in shapes.items()}


def inverted_residual():
    weights = filters(a=(72, 24, 1, 1), b=(72, 1, 3, 3), c=(24, 72, 1, 1), d=(24, 24, 1, 1))
    body = """t = Conv(x, d)  p = Conv(t, a)  q = Tanh(p)  r = Conv <group = 72, pads = [1, 1, 1, 1]> (q, b)
        s = Relu(r)  u = Conv(s, c)  y = Add(u, t)"""
    return graph({"x": (2, 24, 37, 29)}, 4, body, weights)


def lopsided(x=(2, 16, 41, 38)):
    """A bias must not show in the padding."""
    weights = filters(a=(24, 16, 2, 3), b=(24, 24, 3, 2)) | {"c": normal(24) + 1}
    body = """p = Conv <pads = [2, 0, 0, 1], dilations = [2, 1]> (x, a, c)  q = Softplus(p)
        r = Conv <pads = [0, 3, 2, 1], strides = [1, 2], dilations = [1, 2]> (q, b)
        y = AveragePool <kernel_shape = [2, 3], strides = [2, 1], pads = [1, 1, 0, 1]> (r)"""
    return make_model(f"(float[{', '.join(map(str, x))}] x) => (float[?, ?, ?, ?] y) {{ {body} }}", weights, opset=20)


def stem(x=(2, 3, 93, 101)):
    return chain(x, (40, 7, 2, 1), "pool")


PATCHES = {
    "stem into pool": stem,
    "stem into strided": lambda: chain((1, 3, 131, 150), (16, 3, 2, 1), (32, 3, 2, 1), (32, 1, 1, 1)),
    "two 3x3": lambda: chain((3, 16, 33, 47), (16, 3, 1, 1), (24, 3, 1, 1)),
    "1x1 into depthwise": lambda: chain((1, 24, 61, 59), (24, 1, 1, 1), (152, 1, 1, 1), (152, 5, 2, 152)),
    "depthwise into 1x1": lambda: chain((2, 40, 45, 31), (40, 3, 1, 40), (56, 1, 1, 1)),
    "inverted residual": inverted_residual,
    "lopsided": lopsided,
}


def build_chained(pattern, target, model, device="cuda", **options):
    engine = smelt.build(model, device=device, **{"precision": "fp16", **target, **options})
    assert any(re.search(pattern, kernel.detail) for kernel in engine.inspect().kernels)
    return engine


build_patches = partial(build_chained, "patches of", BOARD)
build_pool = partial(build_chained, " pool, patches of", BOARD)
build_in_registers = partial(build_chained, r"stages(?! of).*chained into", HOPPER)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", PATCHES)
def test_patches_match_onnxruntime(gpu, case, precision):
    model = PATCHES[case]()
    assert_close(build_patches(model, gpu, precision=precision), model, precision)


@pytest.mark.parametrize("case", PATCHES)
def test_patches_stay_in_registers(case, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    build_patches(PATCHES[case](), cache=False)
    logs = [path.with_suffix(".log") for path in tmp_path.glob("*.cu") if "patch_chain.cuh" in path.read_text()]
    assert logs
    assert all(re.search(r"\b0 bytes stack frame", log.read_text()) for log in logs)


@pytest.mark.parametrize(
    ("x", "layer", "weights"),
    [
        ((1, 24, 37, 29), "Conv <group = 24, pads = [1, 1, 1, 1]>", (24, 1, 3, 3)),
        ((1, 24, 37, 29), "Conv <pads = [1, 1, 1, 1]>", (24, 24, 3, 3)),
        ((1, 24, 37, 29), "Conv", (24, 24, 1, 1)),
        ((700, 24), "MatMul", (24, 24)),
        ((2, 64), "MatMul", (64, 64)),
    ],
)
def test_a_layer_may_add_its_own_input(gpu, x, layer, weights):
    body = f"p = {layer} (x, a)  q = Sub(p, x)  r = {layer} (q, b)  y = Add(r, q)"
    model = graph({"x": x}, len(x), body, filters(a=weights, b=weights))
    assert_close(smelt.build(model, device=gpu, **BOARD, precision="fp16"), model, "fp16")


def test_patches_serve_any_size(gpu):
    model = lopsided(("n", 16, "h", "w"))
    engine = build_patches(model, gpu, shapes={"x": (2, 16, 41, 38)})
    for shape in [(1, 16, 3, 4), (3, 16, 17, 64), (0, 16, 9, 9), (1, 16, 70, 5)]:
        feeds = {"x": normal(*shape)}
        np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=1e-2)


@pytest.mark.parametrize("unusual", [np.inf, np.nan])
def test_a_stem_on_chip_spreads_no_further_than_the_models(gpu, unusual):
    weights = filters(a=(32, 3, 3, 3), b=(32, 1, 3, 3)) | {"c": normal(32)}
    body = """p = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, a, c)  q = Tanh(p)
        y = Conv <group = 32, pads = [1, 1, 1, 1]> (q, b)"""
    model, x = graph({"x": (1, 3, 90, 94)}, 4, body, weights), normal(1, 3, 90, 94)
    x[0, 1, 30, 30] = x[0, 0, 61, 17] = x[0, 2, 89, 0] = unusual
    actual = build_patches(model, gpu).run({"x": x})["y"]
    np.testing.assert_allclose(actual, run_onnxruntime(model, {"x": x})["y"], atol=1e-2)


def test_an_overflow_in_a_patch_is_mended(gpu):
    weights = filters(a=(16, 16, 3, 3), b=(16, 16, 3, 3))
    weights = {"a": 8 * weights["a"], "b": weights["b"] / 64}
    body = "p = Conv <pads = [1, 1, 1, 1]> (x, a)  q = Relu(p)  y = Conv <pads = [1, 1, 1, 1]> (q, b)"
    model, notices = graph({"x": (1, 16, 40, 45)}, 4, body, weights), []
    engine = build_patches(model, gpu, on_notice=notices.append)
    feeds = {"x": normal(1, 16, 40, 45) * 8000}
    expected = run_onnxruntime(model, feeds)["y"]
    np.testing.assert_allclose(engine.run(feeds)["y"], expected, atol=3e-3 * expected.max())
    assert "overflowed" in notices[-1]


def wide_bottleneck():
    """The widest tile has a residual, and is stored as well as handed on."""
    weights = filters(a=(256, 64, 1, 1), b=(256, 64, 1, 1), c=(64, 256, 1, 1), d=(256, 64, 3, 3))
    body = """p = Conv(x, a)  q = Tanh(p)  r = Conv(x, b)  s = Add(r, q)  t = Relu(s)  u = Conv(t, c)  v = Relu(u)
        w = Conv <pads = [1, 1, 1, 1]> (v, d)  y = Add(w, t)"""
    return graph({"x": (2, 64, 37, 41)}, 4, body, weights)


def late_residual(x=(3, 32, 45, 43)):
    weights = filters(a=(96, 32, 1, 1), b=(32, 32, 3, 3), c=(96, 32, 1, 1), d=(8, 96, 3, 3))
    body = """p = Conv(x, a)  q = Tanh(p)  r = Conv <pads = [1, 1, 1, 1]> (x, b)  s = Relu(r)  t = Conv(s, c)
        u = Add(t, q)  y = Conv <strides = [2, 2]> (u, d)"""
    return graph({"x": x}, 4, body, weights)


HOPPER_CHAINS = {
    "halo into 1x1": lambda: chain((3, 64, 45, 43), (64, 3, 1, 1), (80, 1, 1, 1), (16, 3, 2, 1)),
    "strided into 1x1": lambda: chain((3, 64, 75, 71), (72, 3, 2, 1), (19, 1, 1, 1)),
    "wide bottleneck": wide_bottleneck,
    "late residual": late_residual,
    "mlp": lambda: mlp(3001, 80, 200, 50),
    "wide mlp": lambda: mlp(2900, 96, 256, 64),
    "deep mlp": lambda: mlp(2333, 20, 64, 24, 88, 8, 3),
}


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", HOPPER_CHAINS)
def test_hopper_hands_results_on_in_registers(gpu, case, precision):
    model = HOPPER_CHAINS[case]()
    assert_close(build_in_registers(model, gpu, precision=precision), model, precision)


@pytest.mark.parametrize("case", HOPPER_CHAINS)
def test_hoppers_chains_neither_spill_nor_serialise(case, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    build_in_registers(HOPPER_CHAINS[case](), "cuda", cache=False)
    logs = [path.with_suffix(".log").read_text() for path in tmp_path.glob("*.cu") if "Problem1" in path.read_text()]
    assert logs
    assert all(re.search(r"\b0 bytes spill stores", log) and "serialized" not in log for log in logs)


def test_hoppers_chains_serve_any_size(gpu):
    model = late_residual(("n", 32, "h", "w"))
    engine = build_in_registers(model, gpu, shapes={"x": (3, 32, 45, 43)})
    assert engine.run({"x": normal(0, 32, 9, 9)})["y"].shape == (0, 8, 4, 4)
    for shape in [(1, 32, 3, 4), (3, 32, 17, 64), (1, 32, 70, 5)]:
        feeds = {"x": normal(*shape)}
        np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=1e-2)


def test_an_overflow_in_registers_is_mended(gpu):
    model, notices = mlp(3000, 96, 64, 16, scale=8.0), []
    engine = build_in_registers(model, gpu, on_notice=notices.append)
    feeds = {"x0": normal(3000, 96) * 8000}
    expected = run_onnxruntime(model, feeds)["y"]
    np.testing.assert_allclose(engine.run(feeds)["y"], expected, atol=3e-3 * expected.max())
    assert "overflowed" in notices[-1]


def squeeze_excite(x=(2, 24, 13, 11), channels=248):
    weights = filters(a=(channels, 24, 1, 1), b=(channels, 1, 3, 3), c=(channels, channels, 1, 1))
    body = f"""t = Neg(x)  p = Conv(t, a, e)  q = Tanh(p)  r = Conv <group = {channels}, pads = [1, 1, 1, 1]> (q, b, e)
        s = Softplus(r)  m = GlobalAveragePool(s)  g = Conv(m, c)  y = Mul(s, g)"""
    return graph({"x": x}, 4, body, weights | {"e": normal(channels)})


def pooled_classifier():
    weights = filters(a=(100, 32, 3, 3)) | {"b": normal(100, 10)}
    body = "p = Conv(x, a)  q = Relu(p)  m = GlobalAveragePool(q)  f = Flatten(m)  y = MatMul(f, b)"
    return graph({"x": (8, 32, 18, 21)}, 2, body, weights)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("make", [squeeze_excite, pooled_classifier])
def test_whole_images_are_pooled_on_chip(gpu, make, precision):
    model = make()
    assert_close(build_pool(model, gpu, precision=precision), model, precision)


def test_a_pool_on_chip_serves_any_size_and_keeps_images_apart(gpu):
    model = squeeze_excite(("n", 24, "h", "w"))
    engine = build_pool(model, gpu, shapes={"x": (2, 24, 13, 11)})
    for shape in [(2, 24, 1, 1), (37, 24, 9, 17), (3, 24, 40, 33)]:
        feeds = {"x": normal(*shape)}
        feeds["x"][0, 0, 0, 0] = np.nan
        np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=3e-2)


def squeeze(x, channels, taps, stride):
    weights = filters(a=(channels, x[1], 1, 1), b=(channels, 1, taps, taps), c=(16, channels, 1, 1))
    window = f"group = {channels}, pads = {[taps // 2] * 4}, strides = {[stride] * 2}"
    body = f"""t = Neg(x)  p = Conv(t, a)  q = Tanh(p)  r = Conv <{window}> (q, b)  s = Softplus(r)
        m = GlobalAveragePool(s)  g = Conv(m, c)  k = Flatten(g)  y = Identity(k)"""
    return graph({"x": x}, 2, body, weights)


build_bands = partial(build_chained, r", 1, 1, \d+\] pool, patches of")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    ("x", "channels", "taps", "stride"),
    [((1, 16, 59, 45), 72, 3, 2), ((3, 16, 30, 37), 48, 3, 1), ((8, 16, 45, 27), 88, 5, 1)],
)
def test_large_images_are_pooled_on_chip_by_bands(gpu, x, channels, taps, stride, precision):
    model = squeeze(x, channels, taps, stride)
    assert_close(build_bands(BOARD, model, gpu, precision=precision), model, precision)


def test_bands_serve_any_batch_and_keep_images_apart(gpu):
    model = squeeze(("n", 16, 28, 27), 48, 3, 1)
    engine = build_bands(BOARD, model, gpu, shapes={"x": (4, 16, 28, 27)})
    for batch in (1, 4, 19):
        feeds = {"x": normal(batch, 16, 28, 27) + np.linspace(-2, 2, batch * 28, dtype="f").reshape(batch, 1, 28, 1)}
        feeds["x"][batch // 2 : batch - 1, 0, 27, 26] = np.nan
        np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=3e-3)


def test_a_pool_finds_its_patch_far_down_an_image(gpu):
    body = "p = Conv <group = 16> (x, a)  q = Tanh(p)  y = MaxPool <kernel_shape = [1, 4], strides = [4, 4]> (q)"
    model = graph({"x": (1, 16, "h", "w")}, 4, body, filters(a=(16, 1, 1, 2)))
    engine, feeds = build_patches(model, gpu, shapes={"x": (1, 16, 512, 513)}), {"x": normal(1, 16, 360_000, 5)}
    np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=1e-2)


def test_a_pool_that_is_also_quantised_gives_both_results(gpu):
    weights = filters(a=(100, 32, 3, 3)) | {"scale": np.float32(0.01), "zero": np.int8(0)}
    ports = "(float[8, 32, 18, 21] x) => (float[8, 100, 1, 1] y, int8[8, 100, 1, 1] z)"
    body = "p = Conv(x, a)  q = Relu(p)  y = GlobalAveragePool(q)  z = QuantizeLinear(y, scale, zero)"
    model, feeds = make_model(f"{ports} {{ {body} }}", weights), {"x": normal(8, 32, 18, 21)}
    actual = smelt.build(model, device=gpu, **BOARD, precision="fp16").run(feeds)
    expected = run_onnxruntime(model, feeds)
    np.testing.assert_allclose(actual["y"], expected["y"], atol=1e-3)
    np.testing.assert_allclose(actual["z"], expected["z"], atol=1)


def test_an_image_of_one_pixel_is_scaled_by_its_own_mean(gpu):
    body = "p = Conv(x, a)  q = LeakyRelu(p)  m = GlobalAveragePool(q)  g = Sigmoid(m)  y = Mul(q, g)"
    model = graph({"x": (2, 8, 3, 3)}, 4, body, filters(a=(21, 8, 3, 3)))
    assert_close(smelt.build(model, device=gpu, **BOARD, precision="fp16"), model, "fp16")
