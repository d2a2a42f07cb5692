"""The shapes of a detector: upsampled pixels in its neck, pools in a row, and heads side by side."""

import numpy as np
import pytest
from support import normal, run_onnxruntime
from test_gpu_kernels import assert_close, graph

import smelt

SMALL_GPU = {"arch": "orin-nano", "multiprocessors": 8, "precision": "fp16"}
JOINS = {"alone": "u", "first": "u, t", "last": "t, u", "between": "t, u, v"}


def neck(pieces, repeats=(2, 2)):
    channels = sum({"u": 96, "t": 24, "v": 24}[piece] for piece in pieces.split(", "))
    weights = {"w": normal(40, channels, 1, 1, scale=channels**-0.5), "b": normal(40)}
    body = f"""u = Resize <mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
            (x, "", scales)
        v = Tanh(t)  j = Concat <axis = 1> ({pieces})  c = Conv(j, w, b)  y = Softplus(c)"""
    inputs = {"x": (2, 96, 35, 33), "t": (2, 24, 35 * repeats[0], 33 * repeats[1])}
    return graph(inputs, 4, body, weights | {"scales": np.float32([1, 1, *repeats])})


def build(model, device):
    engine = smelt.build(model, device=device, **SMALL_GPU)
    assert any("[2, 40, 35, 33]" in kernel.detail for kernel in engine.inspect().kernels)
    return engine


@pytest.mark.parametrize("repeats", [(2, 2), (1, 2)])
@pytest.mark.parametrize("join", JOINS)
def test_matches_onnxruntime(gpu, join, repeats):
    model = neck(JOINS[join], repeats)
    assert_close(build(model, gpu), model, "fp16")


def test_terms_that_overflow_and_cancel_are_mended(gpu):
    weights = {"w": np.full((40, 192, 1, 1), 1, np.float32), "scales": np.float32([1, 1, 2, 2])}
    body = 'u = Resize <mode = "nearest"> (x, "", scales)  j = Concat <axis = 1> (u, t)  c = Conv(j, w)  y = Tanh(c)'
    model = graph({"x": (2, 96, 35, 33), "t": (2, 96, 70, 66)}, 4, body, weights)
    feeds = {"x": np.full((2, 96, 35, 33), 1024, np.float32), "t": np.full((2, 96, 70, 66), -1024, np.float32)}
    np.testing.assert_allclose(build(model, gpu).run(feeds)["y"], run_onnxruntime(model, feeds)["y"], atol=1e-2)


def heads(second="Relu"):
    shapes = {"a": (32, 24, 3, 3), "b": (48, 24, 3, 3), "c": (16, 32, 3, 3), "d": (16, 48, 1, 1)}
    weights = {name: normal(*shape, scale=np.prod(shape[1:]) ** -0.5) for name, shape in shapes.items()}
    same = "Conv <pads = [1, 1, 1, 1]>"
    body = f"""p = {same} (x, a, e)  q = Relu(p)  r = {same} (q, c)
        s = {same} (x, b, f)  t = {second}(s)  u = Conv(t, d)  y = Add(r, u)"""
    return graph({"x": (2, 24, 21, 19)}, 4, body, weights | {"e": normal(32), "f": normal(48)})


@pytest.mark.parametrize("precision", ["fp16", "tf32"])
@pytest.mark.parametrize("second", ["Relu", "Tanh"])
def test_heads_that_are_alike_share_a_kernel(gpu, second, precision):
    model = heads(second)
    engine = smelt.build(model, device=gpu, precision=precision)
    assert any("[2, 80, 21, 19]" in kernel.detail for kernel in engine.inspect().kernels) == (second == "Relu")
    assert_close(engine, model, precision)


@pytest.mark.parametrize("element", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(2, 6, 9, 14), (1, 3, 8, 7), (3, 1, 5, 16)])
def test_a_max_pool_of_16_bits_is_exact(gpu, element, shape):
    to = {"float16": 10, "bfloat16": 16}[element]
    pool = "MaxPool <kernel_shape = [5, 5], pads = [2, 2, 2, 2]>"
    model = graph(
        {"x": shape}, 4, f"h = Cast <to = {to}> (x)  p = {pool} (h)  q = {pool} (p)  y = Cast <to = 1> (q)", {}
    )
    model.opset_import[0].version = 22
    x = np.round(8 * normal(*shape)) - 40
    x[0, 0, 0, 0], x[-1, -1, -1, -1], x[0, -1, -1, :] = np.nan, np.inf, -np.inf
    padded = np.pad(x, [(0, 0), (0, 0), (4, 4), (4, 4)], constant_values=-np.inf)
    expected = np.lib.stride_tricks.sliding_window_view(padded, (9, 9), (2, 3)).max((4, 5))
    np.testing.assert_array_equal(smelt.build(model, device=gpu).run({"x": x})["y"], expected)


def boxes(anchors):
    """Each side's distance is the mean of a distribution, and the corners become a centre and a size."""
    weights = {"bins": np.arange(16, dtype="f").reshape(1, 16, 1, 1), "points": normal(1, 2, anchors)}
    weights |= {"strides": normal(1, anchors), "two": np.float32(2), "sides": np.int64([1, 4, anchors])}
    body = """p = Softmax <axis = 1> (x)  d = Conv(p, bins)  e = Reshape(d, sides)
        near, far = Split <axis = 1> (e, halves)
        low = Sub(points, near)  high = Add(points, far)  both = Add(low, high)  centre = Div(both, two)
        size = Sub(high, low)  box = Concat <axis = 1> (centre, size)  y = Mul(box, strides)"""
    return graph({"x": (1, 16, 4, anchors)}, 3, body, weights | {"halves": np.int64([2, 2])})


def launches(engine):
    return sum(kernel.name in ("map", "reduce") for kernel in engine.inspect().kernels)


@pytest.mark.parametrize("anchors", [3, 525, 2100])
def test_boxes_are_decoded_in_two_kernels(gpu, anchors):
    model = boxes(anchors)
    engine = smelt.build(model, device=gpu)
    assert launches(engine) == 2
    assert_close(engine, model, "tf32")


@pytest.mark.parametrize("summed", [0, 1, 2])
@pytest.mark.parametrize("normed", [0, 1, 2])
def test_only_a_sum_along_its_own_rows_joins_a_softmax(gpu, normed, summed):
    body = f"p = Softmax <axis = {normed}> (x)  q = Mul(p, w)  y = ReduceSum <keepdims = 0> (q, axes)"
    model = graph({"x": (19, 19, 19)}, 2, body, {"w": normal(19, 19, 19), "axes": np.int64([summed])})
    engine = smelt.build(model, device=gpu)
    assert launches(engine) == (1 if normed == summed else 2)
    assert_close(engine, model, "tf32")
