"""Where ONNX's text leaves room or says otherwise, results are those of ONNX Runtime."""

import itertools

import numpy as np
import pytest
from node_support import Weight, check_node, node_model
from support import check_model, make_model, normal

import smelt


@pytest.mark.parametrize(
    ("op", "attributes"),
    [("MaxPool", {}), ("LpPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
)
@pytest.mark.parametrize("version", [11, 21])
@pytest.mark.parametrize("is_free", [False, True])
def test_a_window_larger_than_its_input(device, op, attributes, version, is_free):
    for kernel, stride, pads, heights in (
        (2, 2, [0] * 4, (1, 5)),
        (3, 2, [0] * 4, (2, 1, 6)),
        (5, 3, [1, 0] * 2, (1, 2)),
    ):
        window = {"kernel_shape": [kernel, 2], "strides": [stride, 2], "pads": pads, "version": version}
        for height in heights[:1] if is_free else heights:
            model, _ = node_model(op, [normal(1, 2, height, 4)], free_axes=(2, 3) * is_free, **window, **attributes)
            feeds = [{"in0": normal(1, 2, h, 4)} for h in (heights if is_free else [height])]
            check_model(model, *feeds, device=device)


def test_the_place_of_a_peak_in_such_a_window(device):
    check_node(device, "MaxPool", [-abs(normal(1, 2, 1, 4))], 2, kernel_shape=[2, 2], strides=[2, 2], free_axes=(2,))


def test_a_convolution_larger_than_its_input_is_refused(device):
    model, feed = node_model("Conv", [normal(1, 1, 1), Weight(normal(1, 1, 2))], strides=[2], free_axes=(2,))
    with pytest.raises(smelt.InputError, match="a spatial size of 1 is too small for a window of 2"):
        smelt.build(model, device=device).run(feed)


@pytest.mark.parametrize("producer", ["pytorch", "onnx.quantize"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_by_a_fraction(device, producer, mode):
    for transform, scale in itertools.product(["align_corners", "half_pixel", "asymmetric"], [0.5, 1.1]):
        inputs = [normal(1, 1, 2, 7), None, Weight([1, 1, 1, scale], np.float32)]
        model, feed = node_model("Resize", inputs, mode=mode, coordinate_transformation_mode=transform, free_axes=(3,))
        model.producer_name = producer
        check_model(model, feed, {"in0": normal(1, 1, 2, 15)}, device=device)


DRAWS = [
    "r = RandomUniformLike<seed = 3.0>(x)",
    "r = RandomNormal<seed = 3.0, shape = [64]>()",
    "r = Bernoulli<seed = 3.0>(x)",
    "u = Unsqueeze(x, zero)  m = Multinomial<seed = 3.0, sample_size = 64>(u)  r = Cast<to = 1>(m)",
    "r = Dropout<seed = 3>(x, half, yes)",
    "r = If(yes) <then_branch = a () => (float[] p) { p = RandomNormalLike<seed = 3.0>(x) },"
    "else_branch = b () => (float[] q) { q = Neg(x) }>",
]


@pytest.mark.parametrize("draw", DRAWS)
def test_seeded_numbers_advance_in_loops(device, draw):
    text = f"""(float[64] x, bool yes) => (float[] y) {{
        y = Scan(rows) <num_scan_inputs = 1, body = outer (float row) => (float[] all) {{
          all = Loop(n, "") <body = inner (int64 i, bool c) => (bool d, float[] r) {{
            d = Identity(c)  {draw} }}> }}> }}"""
    model = make_model(text, {"n": 4, "rows": normal(3), "zero": [0], "half": np.float32(0.5)})
    engine, feed = smelt.build(model, device=device), {"x": np.full(64, 0.5, "f"), "yes": np.array(True)}
    y = engine.run(feed)["y"]
    assert len(np.unique(y.reshape(12, 64), axis=0)) == 12
    np.testing.assert_array_equal(engine.run(feed)["y"], y)


def test_a_computed_zero_in_a_shape(device):
    text = """(float[A,B,4] x) => (float[] y) {
        b = Shape<start = 1, end = 2>(x)  s = Concat<axis = 0>(b, rest)  y = Reshape(x, s) }"""
    engine = check_model(
        make_model(text, {"rest": [-1]}), {"x": normal(2, 3, 4)}, {"x": normal(0, 3, 4)}, device=device
    )
    with pytest.raises(smelt.InputError, match="set allowzero"):
        engine.run({"x": normal(2, 0, 4)})  # ONNX makes [2, 0] of it, and the exporter meant [0, 8].
