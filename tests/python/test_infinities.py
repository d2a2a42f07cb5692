"""An infinity or a NaN reaches the outputs that it would in FP32, and no others, whatever a GPU rewrites or skips."""

from functools import partial

import numpy as np
import pytest
import torch
from support import make_model, normal, run_onnxruntime
from torch.nn import functional

import smelt

ARCHS = {"native": None, "ampere": "sm_80", "volta": "sm_72"}
MARKS = [np.inf, -np.inf, np.nan]


def conv(shape, weights, stride=1, pad=0, groups=1, *, transposed=False, upsampled=False, mark=None):
    axes = len(shape) - 2
    w, b = normal(*weights) / 8, normal(weights[1] * groups if transposed else weights[0])
    if mark is not None:
        w.flat[[0, w.size - 1]] = mark
    text = f"Conv{'Transpose' * transposed}<strides={[stride] * axes}, pads={[pad] * 2 * axes}, group={groups}>"
    source = 'Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, "", s)'
    graph = (
        f"(float{list(shape)} x) => (float[] y) {{ u = {source if upsampled else 'Identity(x)'}  y = {text}(u, w, b) }}"
    )
    model = make_model(graph, {"w": w, "b": b} | ({"s": np.array([1, 1, 2, 2], "f")} if upsampled else {}))
    function = getattr(functional, f"conv{'_transpose' * transposed}{axes}d")

    def expected(x):
        x = x.repeat(2, 2).repeat(2, 3) if upsampled else x
        return function(*(torch.from_numpy(t).double() for t in (x, w, b)), stride, pad, groups=groups).numpy()

    return model, shape, expected


CONVS = {
    "stem": partial(conv, (2, 3, 37, 30), (40, 3, 7, 7), 2, 3),
    "stem of three axes": partial(conv, (1, 3, 5, 11, 13), (16, 3, 3, 3, 3), 2, 1),
    "transposed": partial(conv, (1, 24, 9, 11), (24, 10, 3, 3), 2, 1, transposed=True),
    "transposed, gaps": partial(conv, (2, 16, 41), (16, 7, 2), 3, transposed=True),
    "transposed, narrow groups": partial(conv, (1, 6, 5, 7), (6, 1, 3, 3), 2, groups=3, transposed=True),
    "groups": partial(conv, (1, 128, 9, 10), (128, 4, 3, 3), 1, 1, 32),
    "groups of two": partial(conv, (1, 4, 30), (6, 2, 3), groups=2),
    "upsampled": partial(conv, (1, 16, 23, 25), (12, 16, 3, 3), 1, 1, upsampled=True),
}


def assert_alike(actual, expected, limit=0.02):
    np.testing.assert_allclose(actual, expected, atol=limit * np.abs(expected[np.isfinite(expected)]).max(initial=0))


def check_marks(engine, shape, expected):
    for seed, mark in enumerate(MARKS):
        x = normal(*shape)
        x.flat[[0, x.size - 1, *np.random.default_rng(seed).integers(x.size, size=3)]] = mark
        assert_alike(engine.run({"x": x})["y"], expected(x))


@pytest.mark.parametrize(("family", "precision"), [*((family, "fp16") for family in ARCHS), ("native", "tf32")])
@pytest.mark.parametrize("case", CONVS)
def test_a_rewritten_convolution(gpu, case, family, precision):
    model, shape, expected = CONVS[case]()
    check_marks(smelt.build(model, device=gpu, precision=precision, arch=ARCHS[family]), shape, expected)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("case", CONVS)
def test_an_emulated_convolution(case, precision):
    model, shape, expected = CONVS[case]()
    check_marks(smelt.build(model, device="cpu", precision=precision, emulate=True), shape, expected)


@pytest.mark.parametrize("mark", [np.inf, np.nan])
@pytest.mark.parametrize("case", CONVS)
def test_among_the_constant_weights(device, case, mark):
    model, shape, expected = CONVS[case](mark=mark)
    x = normal(*shape)
    assert_alike(smelt.build(model, device=device, precision="fp16", emulate=True).run({"x": x})["y"], expected(x))


@pytest.mark.parametrize("case", ["stem", "groups"])
def test_a_rewritten_convolution_that_is_widened_to_the_plain_kernel(gpu, case):
    model, shape, expected = CONVS[case]()
    engine = smelt.build(model, device=gpu, precision="fp16", arch="sm_75")
    engine.run({"x": normal(*shape) * 1e6})
    assert any("plain" in kernel.detail for kernel in engine.inspect().kernels)
    check_marks(engine, shape, expected)


@pytest.mark.parametrize("groups", [1, 12])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_nan_among_the_fed_weights_of_a_transposed_convolution(device, precision, groups):
    body = f"y = ConvTranspose<group={groups}, strides=[3, 1]>(x, w)"
    model = make_model(f"(float[2,12,5,7] x, float[12,5,2,4] w) => (float[] y) {{ {body} }}")
    feeds = {"x": normal(2, 12, 5, 7), "w": normal(12, 5, 2, 4)}
    feeds["w"][3, 2, 1, 0] = np.nan
    engine = smelt.build(model, device=device, precision=precision, emulate=True)
    assert_alike(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"])


def test_a_nan_in_eight_bits(gpu):
    """Between two products the columns are interleaved."""
    body = "c = Conv<group=16, pads=[1,1,1,1]>(x, w, b)  y = Conv<group=4>(c, v)"
    weights = {"w": normal(128, 8, 3, 3) / 8, "b": normal(128)}
    model = make_model(f"(float[1,128,9,9] x) => (float[] y) {{ {body} }}", weights | {"v": normal(128, 32, 1, 1) / 6})
    feeds = {"x": normal(1, 128, 9, 9)}
    engine = smelt.build(model, device=gpu, precision="fp8", calibration=[feeds])
    feeds["x"][0, 3, 4, 4] = np.nan
    assert_alike(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], 0.1)


@pytest.mark.parametrize("family", ["native", "ampere"])
@pytest.mark.parametrize("fill", [-np.inf, np.finfo("f").min, -1e4])
def test_what_a_mask_hides(gpu, fill, family):
    tokens = 397
    ports = ", ".join(f"float[1,2,{tokens},{size}] {name}" for name, size in (("q", 32), ("k", 32), ("v", 24)))
    body = "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  m = Add(s, mask)  p = Softmax(m)  y = MatMul(p, v)"
    mask = np.triu(np.full((tokens, tokens), fill, "f"), 1)
    model = make_model(f"({ports}) => (float[] y) {{ {body} }}", {"mask": mask})
    engine = smelt.build(model, device=gpu, precision="fp16", arch=ARCHS[family])
    assert any("hidden tiles" in kernel.detail for kernel in engine.inspect().kernels)
    for name in "kv":
        feeds = {"q": normal(1, 2, tokens, 32) / 4, "k": normal(1, 2, tokens, 32), "v": normal(1, 2, tokens, 24)}
        feeds[name][0, 1, -1, -1] = np.nan
        q, k, v = (torch.from_numpy(feeds[port]) for port in "qkv")
        assert_alike(engine.run(feeds)["y"], ((q @ k.mT + torch.from_numpy(mask)).softmax(-1) @ v).numpy())
