"""What the importer makes of whole graphs: shape arithmetic, control flow, functions, ports and faults."""

import numpy as np
import onnx
import onnx.reference
import pytest
from support import assert_same, check_model, ints, make_model, normal

import smelt

CONSTANTS = {"zero": ints(0), "one": ints(1), "two": ints(2), "minus": ints(-1), "top": ints(2**63 - 1)}


def model_with_constants(graph, **options):
    return make_model(graph, {name: value for name, value in CONSTANTS.items() if name in graph}, **options)


# Each must need no read-back, no host work and at most the given number of kernels.
SHAPE_CHAINS = {
    "heads": (1, """s = Shape(x)  n = Gather(s, zero)  t = Concat<axis = 0>(n, minus, two)
                    r = Reshape(x, t)  y = Transpose<perm = [0, 2, 1]>(r)"""),
    "expand_with_minus_one": (1, """s = Shape(x)  n = Slice(s, zero, one)  t = Concat<axis = 0>(two, n, minus)
                    k = Shape(t)  ones = ConstantOfShape<value = int64[1] {1}>(k)  keeps = Equal(t, minus)
                    u = Where(keeps, ones, t)  y = Expand(x, u)"""),
    "positions": (1, """s = Shape<start = 1>(x)  m = Squeeze(s)  a = Squeeze(zero)  b = Squeeze(one)
                    p = Range(a, m, b)  f = Cast<to = 1>(p)  y = Add(x, f)"""),
    "half_through_floats": (1, """s = Shape<start = 1>(x)  f = Cast<to = 1>(s)  h = Constant<value_float = 0.5>()
                    g = Mul(f, h)  w = Floor(g)  e = Cast<to = 7>(w)  y = Slice(x, e, top, one)"""),
    "count": (1, """s = Shape(x)  n = ReduceProd(s)  r = Reshape(x, n)  y = Relu(r)"""),
    "known_branch": (1, """s = Shape(x)  r = Size(s)  c = Equal(r, two)
                    y = If(c) <then_branch = a () => (float[] p) { p = Relu(x) },
                               else_branch = b () => (float[] q) { q = Conv(x, x) }>"""),
}  # fmt: skip


@pytest.mark.parametrize("name", SHAPE_CHAINS)
def test_shape_arithmetic_leaves_no_work(name, device):
    most_kernels, body = SHAPE_CHAINS[name]
    model = model_with_constants(f"(float[N,M] x) => (float[] y) {{ {body} }}")
    engine = smelt.build(model, device=device)
    assert len(engine.inspect().kernels) <= most_kernels
    for shape in (3, 4), (1, 2), (2, 10):
        x = normal(*shape)
        expected = onnx.reference.ReferenceEvaluator(model).run(None, {"x": x})
        assert_same(list(engine.run({"x": x}).values()), expected)


def test_either_of_two_free_sizes_may_be_one(device):
    model = make_model("(float[A] a, float[B] b) => (float[] y) { s = Add(a, b)  t = Mul(s, a)  y = Sub(b, t) }")
    sizes = (3, 3), (1, 4), (4, 1), (0, 1), (1, 0)
    engine = check_model(model, *({"a": normal(a), "b": normal(b)} for a, b in sizes), device=device)
    with pytest.raises(smelt.InputError, match=r"Add 's'.*sizes 2 and 3"):
        engine.run({"a": normal(2), "b": normal(3)})


def test_shape_that_is_partly_data(device):
    model = model_with_constants("""(float[N,12] x, int64[1] k) => (float[] y) {
        n = Shape<end = 1>(x)  t = Concat<axis = 0>(n, k, minus)  y = Reshape(x, t) }""")
    engine = check_model(model, *({"x": normal(2, 12), "k": ints(k)} for k in (3, 0, 1)), device=device)
    with pytest.raises(smelt.InputError, match="Reshape 'y'"):
        engine.run({"x": normal(2, 12), "k": ints(5)})


def test_axes_that_are_data_are_checked(device):
    model = make_model("(float[2,3,4] x, int64[2] axes) => (float[] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    x = normal(2, 3, 4)
    engine = check_model(model, {"x": x, "axes": ints(0, 1)}, {"x": x, "axes": ints(-1, 0)}, device=device)
    for wrong in ints(1, 1), ints(0, 3), ints(-4, 0), ints(2**63 - 1, -(2**63)):
        with pytest.raises(smelt.InputError, match="ReduceSum 'y'"):
            engine.run({"x": x, "axes": wrong})


def test_rank_follows_a_squeeze_without_axes(device):
    model = make_model("(float[N,1,M] x) => (float[] y, int64[] s) { q = Squeeze(x)  y = Relu(q)  s = Shape(y) }")
    check_model(model, *({"x": normal(n, 1, m)} for n, m in ((2, 3), (1, 3), (2, 1), (1, 1))), device=device)


def test_branches_of_different_sizes_feed_later_nodes(device):
    model = make_model("""(float[N] x, bool c) => (float[] y) {
        r = If(c) <then_branch = a () => (float[] p) { p = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float[] q) { q = Neg(x) }>
        y = Softmax(r) }""")
    check_model(model, *({"x": normal(n), "c": np.array(c)} for n in (3, 1) for c in (True, False)), device=device)


def test_an_invalid_branch_fails_only_when_taken(device):
    model = model_with_constants("""(float[2,3] x, bool c) => (float[] y) {
        y = If(c) <then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                   else_branch = b () => (float[] q) { q = Neg(x) }> }""")
    engine, x = smelt.build(model, device=device), normal(2, 3)
    with pytest.raises(smelt.InputError, match="Squeeze 'p'"):
        engine.run({"x": x, "c": np.array(True)})
    assert_same(engine.run({"x": x, "c": np.array(False)})["y"], -x)


def test_nested_loops_with_a_growing_value_and_outer_names(device):
    model = make_model("""(float[N] x, int64 n, float limit) => (float[] grown, float[] sums) <bool go = {1}> {
        grown, sums = Loop(n, go, x) <body = outer (int64 i, bool c, float[] g) => (bool c2, float[] g2, float t) {
            piece = Loop(i, go, x) <body = inner (int64 j, bool d, float[] p) => (bool d2, float[] p2) {
                d2 = Identity(d)  p2 = Add(p, x) }>
            g2 = Concat<axis = 0>(g, piece)  t = ReduceL1<keepdims = 0>(g2)  c2 = Less(t, limit) }> }""")
    runs = (3, 1e9), (1, 1e9), (50, 30), (0, 1e9)
    feeds = ({"x": normal(2) + 2, "n": np.array(n), "limit": np.array(limit, np.float32)} for n, limit in runs)
    check_model(model, *feeds, device=device)


def test_loop_that_slices_by_its_counter(device):
    model = model_with_constants("""(float[N,3] x) => (float[] y) { s = Shape<end = 1>(x)  n = Squeeze(s)
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool c2, float[] t) {
            c2 = Identity(c)  start = Unsqueeze(i, zero)  tail = Slice(x, start, top)
            t = ReduceSum(tail, zero) }> }""")
    check_model(model, {"x": normal(4, 3)}, {"x": normal(1, 3)}, device=device)


def test_scan_along_other_axes_and_directions(device):
    model = make_model("""(float[2] start, float[2,T] a, float[T,2] b) => (float[2] last, float[2,T] all) {
        last, all = Scan(start, a, b) <num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[2] s, float[2] p, float[2] q) => (float[2] s2, float[2] out) {
                m = Mul(s, p)  s2 = Add(m, q)  out = Neg(s2) }> }""")
    check_model(model, *({"start": normal(2), "a": normal(2, t), "b": normal(t, 2)} for t in (4, 1)), device=device)


def with_functions(graph, *functions):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    return make_model(graph + "".join(f"\n{header} {function}" for function in functions), domains={"local": 1})


def test_functions_nest_and_pass_attributes_and_absent_inputs(device):
    model = with_functions(
        """(float[N] x) => (float[N] y) <float cap = {0.5}> {
            h = local.Outer<slope = 0.3>(x)  y = local.Inner(h, cap) }""",
        'Outer <slope> (x) => (y) { y = local.Inner<alpha : float = @slope>(x, "") }',
        """Inner <alpha : float = 2.0> (x, cap) => (y) {
            h = LeakyRelu<alpha : float = @alpha>(x)  y = Clip(h, "", cap) }""",
    )
    x = np.array([-1, 0.25, 3], np.float32)
    assert_same(smelt.build(model, device=device).run({"x": x})["y"], np.array([-0.6, 0.25, 0.5], np.float32))


def test_recursive_function_is_refused():
    model = with_functions("(float[1] x) => (float[1] y) { y = local.F(x) }", "F (x) => (y) { y = local.F(x) }")
    with pytest.raises(smelt.UnsupportedError, match="recurse") as error:
        smelt.build(model, device="cpu")
    assert len(str(error.value)) < 500


def test_all_unsupported_operators_are_listed_at_once():
    model = with_functions(
        """(float[1] x, bool c) => (float[1] y) { a = local.First(x)  b = local.First(a)  f = local.F(b)
            y = If(c) <then_branch = t () => (float[1] p) { p = Second(f) },
                       else_branch = e () => (float[1] q) { q = Relu(f) }> }""",
        "F (x) => (y) { y = local.Third(x) }",
    )
    with pytest.raises(smelt.UnsupportedError) as error:
        smelt.build(model, device="cpu")
    for part in "local.First, at First 'a' and 1 more", "Second, at Second 'p'", "local.Third":
        assert part in str(error.value)


def test_nodes_may_come_in_any_order(device):
    model = make_model("(float[3] x) => (float[3] y) { y = Add(b, a)  b = Exp(a)  a = Neg(x) }")
    check_model(model, {"x": normal(3)}, device=device)


@pytest.mark.parametrize(("ir_version", "input_names"), [(3, ["x"]), (10, ["x", "w"])])
def test_initializer_that_is_an_input(ir_version, input_names, device):
    x, w = normal(3), normal(3)
    model = make_model("(float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }", {"w": w}, opset=8)
    model.ir_version = ir_version
    engine = smelt.build(model, device=device)
    assert [port.name for port in engine.inputs] == input_names
    assert_same(engine.run({"x": x})["y"], x * w)


def test_ports_and_metadata():
    model = make_model("(float[N,3,?] x) => (float[] y) { y = Concat<axis = 1>(x, x) }")
    model.producer_name = "maker"
    onnx.helper.set_model_props(model, {"key": "value"})
    engine = smelt.build(model, device="cpu")
    assert [port.shape for port in (*engine.inputs, *engine.outputs)] == [("N", 3, None), ("N", 6, None)]
    assert (engine.metadata.producer_name, engine.metadata.properties) == ("maker", {"key": "value"})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, v)", r"Add 'y': the shapes \[2, 3\] and \[4\] cannot be broadcast"),
        ("y = Add(x, one)", "Add 'y'.*float32 and int64"),
        ("y = MatMul(x, x)", "MatMul 'y'.*inner sizes"),
        ("y = Relu(nothing)", "Relu 'y': 'nothing' is no input"),
        ("y = Relu(z)  z = Relu(y)", "a cycle of 2 nodes: Relu 'z' reads 'y'"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is outside"),
        ("y = Transpose<perm = [0, 0]>(x)", "axis 0 is given twice"),
        ("y = Reshape(x, two)", r"cannot reshape \[2, 3\] to \[2\]"),
        ("y = Conv(x, x)", "Conv 'y'.*at least 3 dimensions"),
        ("y = Gather(x, two)", "index 2 is out of range"),
        ("y = Cast(x)", "attribute 'to' is missing"),
        ('y = Gelu<approximate = "x">(x)', "must be one of none, tanh"),
        ("y = Sqrt(one)", "does not take int64"),
        ("y = Clip(x, v)", "one number"),
        ("y = Where(x)", "input 1 is missing"),
        ("y, z = Relu(x)", "names 2 outputs"),
        ('y = Einsum<equation = "ab->c">(x)', "equation"),
    ],
)
def test_broken_model_names_the_node_and_the_fault(body, message):
    with pytest.raises(smelt.ModelError, match=message):
        smelt.build(model_with_constants(f"(float[2,3] x, float[4] v) => (float[] y) {{ {body} }}"), device="cpu")


def test_unpooling_undoes_the_pooling_of_an_odd_size(device):
    model = make_model("""(float[N,2,H,W] x) => (float[] y) {
        peaks, at = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  s = Shape(x)
        y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(peaks, at, s) }""")
    check_model(model, {"x": normal(2, 2, 5, 7)}, {"x": normal(1, 2, 4, 4)}, device=device)


def test_a_choice_of_rank_is_made_once_however_often_it_recurs(device):
    steps = (f"q{i} = Squeeze(x{i})  t{i} = Tanh(q{i})  x{i + 1} = Reshape(t{i}, s)" for i in range(30))
    model = make_model(f"(float[N,M] x0) => (float[] x30) {{ s = Shape(x0)  {' '.join(steps)} }}")
    check_model(model, *({"x0": normal(n, m)} for n, m in ((2, 3), (1, 3), (2, 1), (1, 1))), device=device)


def test_too_many_choices_of_rank_are_refused():
    inputs = ", ".join(f"float[N{i}] x{i}" for i in range(16))
    steps = " ".join(f"q{i} = Squeeze(x{i})  y{i + 1} = Add(y{i}, q{i})" for i in range(16))
    with pytest.raises(smelt.UnsupportedError, match="too many ranks depend on the run"):
        smelt.build(make_model(f"(float y0, {inputs}) => (float[] y16) {{ {steps} }}"), device="cpu")


def test_a_long_chain_of_reflections(device):
    steps = (f'c{i} = Slice(x{i}, one, minus)  x{i + 1} = Pad<mode = "reflect">(c{i}, pads)' for i in range(30))
    model = model_with_constants(f"(float[N] x0) => (float[] x30) <int64[2] pads = {{2, 1}}> {{ {' '.join(steps)} }}")
    check_model(model, {"x0": normal(9)}, {"x0": normal(40)}, device=device)
