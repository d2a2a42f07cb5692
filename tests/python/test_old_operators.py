"""Operators and forms that ONNX has withdrawn, but that old models hold."""

import numpy as np
import pytest
from node_support import check_node
from support import assert_same, ints, make_model, normal

import smelt


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": 0.5}),
        ("Crop", {"border": [1, 2, 0, 1]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.5}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
    ],
)
def test_experimental(device, op, attributes):
    check_node(device, op, [normal(2, 3, 6, 5)], version=8, free_axes=(0, 2), **attributes)


def test_dynamic_slice(device):
    check_node(device, "DynamicSlice", [normal(4, 5), ints(1), ints(-1), ints(1)], version=9)


def test_copies_between_devices_change_nothing(device):
    model = make_model("(float[2] x) => (float[2] y) { h = MemcpyToHost(x)  y = MemcpyFromHost(h) }")
    x = normal(2)
    assert_same(smelt.build(model, device=device).run({"x": x})["y"], x)


def test_scan_with_a_length_for_each_sequence(device):
    model = make_model(
        """(int64[2] lengths, float[2,3] start, float[2,4,3] x) => (float[2,3] last, float[2,4,3] all) {
            last, all = Scan(lengths, start, x) <num_scan_inputs = 1,
                body = step (float[3] s, float[3] row) => (float[3] t, float[3] u) {
                    t = Add(s, row)  u = Neg(t) }> }""",
        opset=8,
    )
    engine, start, x = smelt.build(model, device=device), normal(2, 3), normal(2, 4, 3)
    sums = start[:, None] + x.cumsum(1)
    expected = {"last": sums[[0, 1], [3, 1]], "all": -sums}
    expected["all"][1, 2:] = 0
    assert_same(engine.run({"lengths": ints(4, 2), "start": start, "x": x}), expected)
    with pytest.raises(smelt.InputError, match="Scan.*length is 5"):
        engine.run({"lengths": np.array([5, 1]), "start": start, "x": x})
