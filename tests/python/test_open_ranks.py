"""Tensors whose rank, and lists whose length, the model leaves open."""

import numpy as np
import pytest
from support import assert_same, check_model, ints, make_model, normal

import smelt


def test_an_input_without_a_shape_takes_any_rank(device, tmp_path):
    model = make_model("(float[] x) => (float[] y, int64[] s) { e = Exp(x)  y = Add(e, x)  s = Shape(y) }")
    feeds = [{"x": normal(*shape)} for shape in ((2, 3), (), (4,), (2, 1, 3, 0, 2), (1, 2, 3, 4))]
    engine = check_model(model, *feeds, device=device)
    assert engine.inputs[0].shape is None
    engine.save(tmp_path / "e.smelt")
    assert_same(smelt.load(tmp_path / "e.smelt").run(feeds[0]), engine.run(feeds[0]))


def test_only_ranks_that_suit_the_model_are_compiled(device):
    model = make_model("(float[] x) => (float[] y) { r = Relu(x)  y = Conv(r, w) }", {"w": normal(4, 3, 2, 2)})
    engine = check_model(model, {"x": normal(1, 3, 5, 4)}, {"x": normal(2, 3, 2, 7)}, device=device)
    assert sum("Conv 'y'" in kernel.nodes and kernel.name == "conv" for kernel in engine.inspect().kernels) <= 1
    with pytest.raises(smelt.InputError, match="'x' has rank 3, but the engine was built for rank 4"):
        engine.run({"x": normal(3, 5, 4)})


def test_a_given_shape_fixes_the_rank(device):
    model = make_model("(float[] x) => (float[] y) { y = Neg(x) }")
    x = normal(2, 1, 1, 1, 1, 2, 3)
    with pytest.raises(smelt.InputError, match="name the shapes of the inputs"):
        smelt.build(model, device=device).run({"x": x})
    assert_same(smelt.build(model, device=device, shapes={"x": (1,) * 7}).run({"x": x})["y"], -x)


def test_several_inputs_without_shapes():
    model = make_model("(float[] a, float[] b, float[] c, float[] d) => (float[] y) { y = Sum(a, b, c, d) }")
    shapes = ((2, 3), (3,), (1,), (3,)), ((), (2, 2), (2, 1), (1, 2))
    check_model(model, *({name: normal(*shape) for name, shape in zip("abcd", row, strict=True)} for row in shapes))


def test_a_fault_that_no_rank_avoids_is_reported():
    with pytest.raises(smelt.ModelError, match="Cast 'y'.*'to' is missing"):
        smelt.build(make_model("(float[] x) => (float[] y) { y = Cast(x) }"), device="cpu")


def test_a_carried_value_may_change_its_rank(device):
    model = make_model("""(float[N] x, int64 n) => (float[] y) <int64[1] front = {0}> {
        grown = Loop(n, "", x) <body = b (int64 i, bool c, float[] v) => (bool c2, float[] w) {
            c2 = Identity(c)  u = Unsqueeze(v, front)  w = Concat<axis = 0>(u, u) }>
        y = Neg(grown) }""")
    engine, x = smelt.build(model, device=device), normal(3)
    for steps in 2, 0, 4:
        assert_same(engine.run({"x": x, "n": steps})["y"], np.broadcast_to(-x, (2,) * steps + (3,)))


def test_a_sequence_of_tensors_of_several_ranks(device):
    model = make_model("(seq(float[]) s, int64 i) => (float[] y) { t = SequenceAt(s, i)  y = Abs(t) }")
    tensors = [normal(2), normal(3, 1, 2)]
    check_model(model, *({"s": tensors, "i": np.array(i)} for i in (0, 1)), device=device)


@pytest.mark.parametrize(
    ("node", "lists"),
    [
        ("Reshape(x, k)", [(6,), (3, 1, -1), (0, 3)]),
        ("Expand(x, k)", [(1,), (4, 1, 3)]),
        ("ReduceSum(x, k)", [(1,), (0, 1), ()]),
        ("Pad(x, k)", [(1, 0, 0, 2)]),
        ("Slice(x, k, k)", [(1,), (1, 0)]),
        ("Tile(x, k)", [(2, 3)]),
    ],
)
def test_a_list_of_any_length(device, node, lists):
    model = make_model(f"(float[2,3] x, int64[K] k) => (float[] y) {{ r = {node}  y = Neg(r) }}")
    engine = check_model(model, *({"x": normal(2, 3), "k": ints(*k)} for k in lists), device=device)
    assert engine.inspect().arena_bytes < 2**30
    with pytest.raises(smelt.InputError, match="'k' has 20 entries"):
        engine.run({"x": normal(2, 3), "k": np.ones(20, np.int64)})
