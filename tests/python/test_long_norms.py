"""Norms whose rows span channels and pixels, in each spelling, which a GPU splits in three."""

import numpy as np
import pytest
from support import assert_same, ints, make_model, normal, run_onnxruntime

import smelt

AFFINE = "s = Mul(back, gamma)  n = Add(s, beta)"
SPELLINGS = {
    "operator": "n = GroupNormalization <num_groups = 4> (c, scale, shift)",
    "instances": "n = InstanceNormalization(c, scale, shift)",
    "as exported": f"""size = Shape(c)  g = Reshape(c, grouped)  i = InstanceNormalization(g, ones, zeros)
        back = Reshape(i, size)  {AFFINE}""",
    "by hand": f"""size = Shape(c)  g = Reshape(c, grouped)  mean = ReduceMean(g, last)  d = Sub(g, mean)  q = Mul(d, d)
        v = ReduceMean(q, last)  e = Add(v, epsilon)  r = Sqrt(e)  i = Div(d, r)  back = Reshape(i, size)  {AFFINE}""",
}


def norm_between_convolutions(spelling, shape, offset=0.0):
    weights = {"w": normal(40, 16, 1, 1, scale=0.25), "b": normal(40) + np.float32(offset), "u": normal(16, 40, 1, 1)}
    weights |= {"scale": normal(40), "shift": normal(40), "gamma": normal(40, 1, 1), "beta": normal(40, 1, 1)}
    weights |= {"ones": np.ones(4, np.float32), "zeros": np.zeros(4, np.float32), "epsilon": np.float32(1e-5)}
    weights |= {"grouped": ints(0, 4, -1), "last": ints(-1)}
    body = f"c = Conv(x, w, b)  {SPELLINGS[spelling]}  t = Sigmoid(n)  a = Mul(n, t)  y = Conv(a, u)"
    return make_model(f"(float[{shape}] x) => (float[?, ?, ?, ?] y) {{ {body} }}", weights, opset=21)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("shape", ["2, 16, 23, 29", "1, 16, 32, 32", "N, 16, H, W"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_matches_onnxruntime(device, spelling, shape, precision, tolerance):
    model = norm_between_convolutions(spelling, shape)
    engine = smelt.build(model, device=device, precision=precision, emulate=True)
    for sizes in [(3, 16, 17, 31), (1, 16, 2, 3)] if "N" in shape else [map(int, shape.split(","))]:
        feeds = {"x": normal(*sizes)}
        assert_same(engine.run(feeds), run_onnxruntime(model, feeds), tolerance)


def test_a_large_mean_does_not_cancel_the_variance(device):
    model, feeds = norm_between_convolutions("by hand", "1, 16, 64, 64", offset=1000), {"x": normal(1, 16, 64, 64)}
    assert_same(smelt.build(model, device=device, precision="fp32").run(feeds), run_onnxruntime(model, feeds), 2e-3)


def test_an_outlier_in_a_corner_costs_no_accuracy(device):
    weights = {"scale": np.ones(4, np.float32), "shift": np.zeros(4, np.float32)}
    model = make_model("(float[1,4,512,512] x) => (float[] y) { y = InstanceNormalization(x, scale, shift) }", weights)
    x = normal(1, 4, 512, 512)
    x[..., 0, 0] = 300
    exact = x.astype(np.float64) - x.mean((2, 3), np.float64, keepdims=True)
    exact /= np.sqrt((exact**2).mean((2, 3), keepdims=True) + 1e-5)
    actual = smelt.build(model, device=device, precision="fp32").run({"x": x})["y"]
    np.testing.assert_allclose(actual, exact, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("shape", ["2, 16, 64, 64", "N, 16, H, W"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_gpu_reads_the_tensor_at_most_twice(spelling, shape):
    engine = smelt.build(norm_between_convolutions(spelling, shape), device="cuda", arch="sm_90", precision="fp16")
    kernels = [(kernel.name, kernel.precision) for kernel in engine.inspect().kernels]
    is_fused = any(form in engine.inspect().kernels[-1].detail for form in ("load hook", "map, chained"))
    second_read = [] if is_fused else [("map", "fp16")]
    first_read = [("reduce", "fp32")] * ("H" in shape)
    assert ("with statistics" in engine.inspect().kernels[1].detail) == (not first_read)
    assert kernels[1:] == [("conv", "fp16"), *first_read, ("reduce", "fp32"), *second_read, ("conv", "fp16")]


def test_a_layer_norm_by_hand_is_one_kernel():
    body = """mean = ReduceMean(x, last)  d = Sub(x, mean)  q = Mul(d, d)  v = ReduceMean(q, last)  e = Add(v, epsilon)
        r = Sqrt(e)  n = Div(d, r)  y = Mul(n, gain)"""
    weights = {"last": ints(-1), "epsilon": np.float32(1e-5), "gain": normal(96)}
    model = make_model(f"(float[N, 7, 96] x) => (float[N, 7, 96] y) {{ {body} }}", weights)
    assert [kernel.name for kernel in smelt.build(model, device="cuda", arch="sm_90").inspect().kernels] == ["reduce"]
