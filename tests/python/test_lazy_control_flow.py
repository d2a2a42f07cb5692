"""A branch that is not taken never runs, and loops run as often as they should."""

import numpy as np
import onnx
import pytest
from support import assert_same, check_model, ints, make_model, normal

import smelt

LAYERS = 4


def early_exit():
    """A cheap gate decides whether a stack of convolutions runs at all."""
    layers = " ".join(f"c{i} = Conv<pads = [1,1,1,1]>(h{i}, w{i})  h{i + 1} = Relu(c{i})" for i in range(LAYERS))
    weights = {"stem_w": normal(16, 3, 3, 3, scale=0.3)}
    weights |= {f"w{i}": normal(16, 16, 3, 3, scale=0.1) for i in range(LAYERS)}
    graph = f"""(float[1,3,16,16] x, float threshold) => (float[1,16,1,1] y, bool unsure) {{
        stem = Conv<pads = [1,1,1,1]>(x, stem_w)  h0 = Relu(stem)
        peak = ReduceMax<keepdims = 0>(h0)  unsure = Less(peak, threshold)
        y = If(unsure) <
            then_branch = t () => (float[1,16,1,1] a) {{ {layers}  a = GlobalAveragePool(h{LAYERS}) }},
            else_branch = e () => (float[1,16,1,1] b) {{ b = GlobalAveragePool(h0) }}> }}"""
    return make_model(graph, weights)


def nodes_that_ran(engine, feeds):
    return {node for time in engine.profile(feeds) if time.milliseconds > 0 for node in time.nodes}


def test_an_early_exit_skips_the_costly_branch(device):
    x = normal(1, 3, 16, 16)
    cheap, costly = ({"x": x, "threshold": np.array(threshold, np.float32)} for threshold in (0, 1e9))
    engine = check_model(early_exit(), cheap, costly, cheap, device=device)
    convolutions = {f"Conv 'c{i}'" for i in range(LAYERS)}
    assert convolutions <= nodes_that_ran(engine, costly)
    assert not convolutions & nodes_that_ran(engine, cheap)
    assert "GlobalAveragePool 'b'" not in nodes_that_ran(engine, costly)


@pytest.mark.parametrize("index", ["i", "far"], ids=["from an input", "constant"])
def test_a_branch_that_would_fail_is_harmless_until_taken(device, index):
    model = make_model(
        f"""(float[N] x, int64[1] i, bool c) => (float[1] y) <int64[1] far = {{1000000}}> {{
            y = If(c) <then_branch = a () => (float[1] g) {{ g = Gather(x, {index}) }},
                       else_branch = b () => (float[1] m) {{ m = ReduceMax(x) }}> }}"""
    )
    feeds = {"x": normal(4), "i": ints(10**12), "c": np.array(False)}
    engine = check_model(model, feeds, device=device)
    with pytest.raises(smelt.InputError, match="Gather 'g'"):
        engine.run({**feeds, "c": True})
    assert_same(engine.run(feeds)["y"], feeds["x"].max(keepdims=True))


def test_a_branch_that_passes_a_feed_on_gives_a_copy(device):
    model = make_model(
        """(float[N] x, bool c) => (float[?] y) <float[2] fixed = {1, 2}> {
            y = If(c) <then_branch = a () => (float[N] p) { p = Identity(x) },
                       else_branch = b () => (float[2] q) { q = Identity(fixed) }> }"""
    )
    engine = smelt.build(model, device=device)
    x = np.ones(3, np.float32)
    for _ in range(2):
        for condition, expected in ((True, [1, 1, 1]), (False, [1, 2])):
            y = engine.run({"x": x, "c": condition})["y"]
            assert y.tolist() == expected
            y[:] = 0


def test_a_loop_with_a_branch_a_growing_value_and_an_early_stop(device):
    model = make_model(
        """(float[2] x, int64 n, float most) => (float[?] grown, float[?] totals) <bool yes = {1}, int64 two = {2}> {
            grown, totals = Loop(n, yes, x) <body = b (int64 i, bool c, float[?] v) => (bool go, float[?] w, float t) {
                early = Less(i, two)
                piece = If(early) <then_branch = p () => (float[2] a) { a = Abs(x) },
                                   else_branch = q () => (float[?] e) { e = Abs(v) }>
                w = Concat<axis = 0>(v, piece)  t = ReduceSum<keepdims = 0>(w)  go = Less(t, most) }> }"""
    )
    x = np.array([1, 2], np.float32)
    limits = ((5, 1e9), (1, 1e9), (50, 30))
    check_model(model, *({"x": x, "n": np.array(n), "most": np.array(m, np.float32)} for n, m in limits), device=device)
    outputs = smelt.build(model, device=device).run({"x": x, "n": 0, "most": 1.0})
    assert_same(outputs, {"grown": x, "totals": x[:0]})


def test_a_branch_costs_no_kernel_of_its_own_on_the_cpu():
    """The feature map that enters it is neither copied nor transposed."""
    feeds = {"x": normal(1, 3, 16, 16), "threshold": np.array(0, np.float32)}
    gated, cheap = early_exit(), early_exit()
    cheap.graph.node[-1].CopyFrom(onnx.helper.make_node("GlobalAveragePool", ["h0"], ["y"]))
    engines = [smelt.build(model, device="cpu") for model in (gated, cheap)]
    counts = [sum(kernel.name in ("map", "conv") for kernel in engine.profile(feeds)) for engine in engines]
    assert counts[0] == counts[1]


@pytest.mark.parametrize("inner", ["Conv(k, w)", "Identity(k)", "Transpose(k)", "Add(k, t)"])
def test_a_feature_map_is_read_inside_and_after_nested_regions(device, inner):
    model = make_model(
        f"""(float[N,3,H,5] x, bool c, int64 n) => (float[] y, float[] z, int64[] at) {{
            h = Conv(x, stem)  k = Relu(h)
            y = Loop(n, "", h) <body = b (int64 i, bool go, float[] v) => (bool on, float[] u) {{
                on = Identity(go)  u = Add(v, h) }}>
            r = If(c) <then_branch = p () => (float[] a) {{
                           a = Loop(n, "") <body = d (int64 j, bool g) => (bool o, float[] s) {{
                               o = Identity(g)  t = Cast<to = 1>(j)  s = {inner} }}> }},
                       else_branch = q () => (float[] e) {{ e = Unsqueeze(k, front) }}>
            large = Greater(k, one)  at = NonZero(large)  m = ReduceSum(r)  z = Mul(k, m) }}""",
        {"stem": normal(4, 3, 2, 2), "w": normal(2, 4, 1, 1), "front": ints(0), "one": np.float32(1)},
    )
    runs = ((2, 4, True), (1, 7, False), (3, 2, True))
    check_model(
        model, *({"x": normal(n, 3, h, 5), "c": np.array(c), "n": np.array(2)} for n, h, c in runs), device=device
    )
