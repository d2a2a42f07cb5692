"""The Ampere family's products of few steps: persistent blocks, and residuals that come through the stages."""

import numpy as np
import pytest
from support import make_model, normal, run_onnxruntime
from test_gpu_kernels import assert_close, graph

import smelt

SMALL_GPU = {"arch": "sm_80", "multiprocessors": 8}


def pointwise(channels, columns, *, taps=1, residual=True):
    """Pools keep the tensors inside the engine, and the product out of any chain."""
    weights = {"w": normal(columns, channels, 1, taps, scale=(channels * taps) ** -0.5), "b": normal(columns)}
    weights["u"] = normal(columns, 8, 1, 1, scale=0.3)
    body = f"""z = Conv(r, u)
        c = Conv <pads = {[0, taps // 2] * 2}> (x, w, b)
        s = {"Mul(c, z)" if residual else "Identity(c)"}
        h = Relu(s)
        p = GlobalMaxPool(z)
        q = GlobalMaxPool(h)
        k = Add(p, q)
        y = Sub(h, k)"""
    return graph({"x": ("N", channels, "H", "W"), "r": ("N", 8, "H", "W")}, 4, body, weights)


def planned_for_many_rows(model, channels, gpu, **options):
    shapes = {"x": (64, channels, 80, 80), "r": (64, 8, 80, 80)}
    return smelt.build(model, device=gpu, shapes=shapes, **SMALL_GPU, **options)


def details(engine):
    return " ".join(kernel.detail for kernel in engine.inspect().kernels)


@pytest.mark.parametrize("precision", ["fp16", "bf16", "tf32"])
@pytest.mark.parametrize(
    ("channels", "columns", "taps", "residual"),
    [(64, 256, 1, True), (56, 120, 1, True), (64, 248, 1, False), (56, 61, 1, True), (32, 128, 3, True)],
    ids=str,
)
def test_persistent_blocks_serve_any_number_of_tiles(gpu, channels, columns, taps, residual, precision):
    model = pointwise(channels, columns, taps=taps, residual=residual)
    engine = planned_for_many_rows(model, channels, gpu, precision=precision)
    assert "persistent" in details(engine)
    for images, height, width in [(1, 1, 1), (3, 7, 19), (2, 61, 47)]:
        feeds = {"x": normal(images, channels, height, width), "r": normal(images, 8, height, width)}
        expected = run_onnxruntime(model, feeds)["y"]
        limit = (2e-2 if precision == "bf16" else 3e-3) * np.abs(expected).max()
        np.testing.assert_allclose(engine.run(feeds)["y"], expected, atol=limit)


@pytest.mark.parametrize("channels", [128, 120, 56])
def test_a_staged_residual_rounds_to_eight_bits_as_on_the_cpu(gpu, channels):
    weights = {name: normal(channels, channels, 1, 1, scale=channels**-0.5) for name in "uvw"}
    body = "a = Conv(x, u)  t = Relu(a)  c = Conv(t, v)  s = Add(c, t)  h = Relu(s)  y = Conv(h, w)"
    model = graph({"x": ("N", channels, 45, 47)}, 4, body, weights)
    feeds = {"x": normal(2, channels, 45, 47)}
    options = {"precision": "int8", "calibration": [feeds], "shapes": {"x": (99, channels, 45, 47)}}
    engine = smelt.build(model, device=gpu, **SMALL_GPU, **options)
    staged = [kernel for kernel in engine.inspect().kernels if "staged residual" in kernel.detail]
    assert any(kernel.detail.endswith("persistent") and kernel.precision == "int8" for kernel in staged)
    expected = smelt.load(engine.serialize(), device="cpu", emulate=True).run(feeds)["y"]
    cost_of_eight_bits = np.linalg.norm(expected - run_onnxruntime(model, feeds)["y"])
    assert np.linalg.norm(engine.run(feeds)["y"] - expected) < 0.5 * cost_of_eight_bits


@pytest.mark.parametrize("depth", [16, 24, 64, 104, 128, 200])
@pytest.mark.parametrize(("batch", "rows", "columns"), [(1, 333, 136), (3, 45, 40)], ids=str)
def test_a_float_residual_is_loaded_by_the_epilogue(gpu, batch, rows, columns, depth):
    body = "t = LogSoftmax(r)  m = MatMul(a, b)  s = Div(m, scale)  h = Add(s, t)  y = LogSoftmax(h)"
    shapes = {"a": (batch, rows, depth), "b": (batch, depth, columns), "r": (batch, rows, columns)}
    model = graph(shapes, 3, body, {"scale": np.float32(depth**0.5)})
    assert_close(smelt.build(model, device=gpu, precision="fp16", **SMALL_GPU), model, "fp16")


@pytest.mark.parametrize("depth", [16, 24, 48, 64, 104, 2000])
@pytest.mark.parametrize(("batch", "rows", "columns"), [(1, 333, 136), (9, 45, 40), (1, 1001, 88)], ids=str)
def test_a_short_products_residual_comes_through_the_stages(gpu, batch, rows, columns, depth):
    shapes = {"a": (batch, rows, depth), "b": (batch, depth, columns), "r": (batch, rows, columns)}
    ports = ", ".join(f"float16{list(shape)} {name}" for name, shape in shapes.items())
    model = make_model(f"({ports}) => (float16[] y) {{ m = MatMul(a, b)  y = Add(m, r) }}")
    engine = smelt.build(model, device=gpu, precision="fp16", **SMALL_GPU)
    # At the other depths, the tile decides whether the steps leave it room.
    if depth in (16, 24, 64, 2000):
        assert ("staged residual" in details(engine)) == (depth < 2000)
    # Sums of small whole numbers are exact.
    a, b, r = (np.sign(normal(*shape)).astype(np.float16) for shape in shapes.values())
    np.testing.assert_array_equal(engine.run({"a": a, "b": b, "r": r})["y"], np.float32(a) @ np.float32(b) + r)


@pytest.mark.parametrize(("queries", "keys", "size", "tile"), [(197, 197, 64, "128x32"), (250, 333, 40, "128x48")])
def test_a_busy_attention_takes_fewer_keys_at_a_time(gpu, queries, keys, size, tile):
    body = (
        "t = Transpose <perm = [0, 1, 3, 2]> (k)  p = MatMul(q, t)  s = Mul(p, scale)  w = Softmax(s)  y = MatMul(w, v)"
    )
    shapes = {"q": (1, 12, queries, size), "k": (1, 12, keys, size), "v": (1, 12, keys, size)}
    model = graph(shapes, 4, body, {"scale": np.float32(size**-0.5)})
    engine = smelt.build(model, device=gpu, precision="fp16", **SMALL_GPU)
    assert tile in details(engine)
    assert_close(engine, model, "fp16")
