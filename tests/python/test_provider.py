"""The execution provider, inside stock ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from provider_support import open_session, parts_of, run
from support import assert_same, ints, make_model, normal, run_onnxruntime

import smelt
import smelt.ort

TENSORRT = "TensorrtExecutionProvider"
NETWORK = make_model(
    """(float[N,3,8,8] x, float[1] gain) => (float[N,5] y, int64[2,?] where, float[N,3,8,8] same) {
      c = Conv<pads = [1,1,1,1]>(x, k)  r = LeakyRelu<alpha = 0.25>(c)  limited = Clip(r, , top)
      big = Resize<mode = "linear">(limited, , scales)  p = GlobalAveragePool(big)  f = Flatten(p)
      n = Shape(f)  ones = ConstantOfShape<value = float[1] {2}>(n)  g = Mul(f, ones)  m = MatMul(g, w)
      y = Mul(m, gain)  positive = Relu(y)  where = NonZero(positive)  same = Identity(x) }""",
    {
        "k": normal(4, 3, 3, 3),
        "w": normal(4, 5),
        "top": np.float32(2),
        "scales": np.array([1, 1, 2, 2], np.float32),
        "gain": np.ones(1, np.float32),
    },
)
# Smelt lacks this Pad. It lies on one of two paths from the first node to the last.
SPLIT = make_model(
    """(float[N,4] x) => (float[N,4] y) {
      a = MatMul(x, w)  b = com.microsoft.Pad(a, none)  c = Tanh(a)  d = Mul(b, c)  y = MatMul(d, w) }""",
    {"w": normal(4, 4), "none": ints(0, 0, 0, 0)},
    domains={"com.microsoft": 1},
)


def branching(then_body):
    return make_model(
        f"""(bool take, float[N] x, int64[1] at) => (float[?] y) {{
          outer = Mul(x, two)
          y = If(take) <
            then_branch = a () => (float[?] picked) {{ {then_body} }},
            else_branch = b () => (float[?] rest) <float own = {{3}}> {{
              s = Add(outer, two)  rest = Mul(s, own) }}> }}""",
        {"two": np.float32(2), "none": ints(0, 0)},
        domains={"com.microsoft": 1},
    )


def check(session, model, *feeds):
    for feed in feeds:
        assert_same(run(session, feed), run_onnxruntime(model, feed))


def test_it_runs_a_whole_model_with_the_cpu_provider_off(device):
    session = open_session(NETWORK, device, shapes="x:2x3x8x8")
    assert len(parts_of(session)) == 1
    feeds = [{"x": normal(batch, 3, 8, 8)} for batch in (1, 3, 2, 3)]
    check(session, NETWORK, *feeds, {**feeds[0], "gain": -np.ones(1, np.float32)})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda feed: check(session, NETWORK, feed), feeds * 3))


def test_it_splits_around_what_it_lacks(device, capfd):
    session = open_session(SPLIT, device, alone=False, severity=1, shapes="x:8x4")
    assert "Smelt lacks com.microsoft.Pad" in capfd.readouterr().err
    assert parts_of(session) == [["MatMul", "Mul"], ["MatMul", "Tanh"]]
    check(session, SPLIT, {"x": normal(3, 4)}, {"x": normal(0, 4)})
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly disabled"):
        open_session(SPLIT, device)


def test_options_leave_more_to_the_host():
    assert parts_of(open_session(SPLIT, "cpu", alone=False, exclude="Tanh,Mul")) == [["MatMul"], ["MatMul"]]
    assert parts_of(open_session(SPLIT, "cpu", alone=False, trt_min_subgraph_size=3)) == []


def test_it_leaves_a_node_that_passes_an_operators_limits():
    model = make_model(
        """(float[3] x) => (float y) {
          a = Sin(x)  b = Reshape(a, too_many_axes)  total = ReduceSum<keepdims = 0>(b)  y = Cos(total) }""",
        {"too_many_axes": ints(*[1] * 99, 3)},
    )
    with pytest.raises(smelt.UnsupportedError):
        smelt.build(model, device="cpu")
    session = open_session(model, "cpu", alone=False)
    assert parts_of(session) == [["Cos"], ["Sin"]]
    check(session, model, {"x": normal(3)})


def test_sequences_stay_inside_and_strings_stay_outside(device):
    model = make_model(
        """(string[N] text) => (float[1] y, seq(float[?]) pieces) {
          x = Cast<to = 1>(text)  a = Sin(x)  inner = SplitToSequence(a)  b = SequenceAt(inner, one)  y = Cos(b)
          pieces = SplitToSequence(y) }""",
        {"one": np.int64(1)},
    )
    session = open_session(model, device, alone=False)
    assert parts_of(session) == [["Cos", "SequenceAt", "Sin", "SplitToSequence"]]
    check(session, model, {"text": np.array(["1", "2.5", "3"], object)})


def test_an_if_stays_lazy_and_a_fault_reaches_the_caller(device):
    model = branching("picked = Gather(outer, at)")
    session = open_session(model, device)
    assert parts_of(session) == [["If", "Mul"]]
    feeds = {"take": np.array(False), "x": normal(3), "at": ints(1000)}
    check(session, model, feeds)
    with pytest.raises(Exception, match="Smelt: .*Gather"):
        run(session, feeds | {"take": np.array(True)})
    check(session, model, feeds | {"take": np.array(True), "at": ints(2)})


def test_it_takes_parts_of_the_branches_of_an_if_that_it_must_leave(device, capfd):
    model = branching("g = Gather(outer, at)  picked = com.microsoft.Pad(g, none)")
    session = open_session(model, device, alone=False, severity=1)
    assert capfd.readouterr().err.count("Smelt: runs") == 3
    check(
        session,
        model,
        *({"take": np.array(take), "x": normal(3), "at": ints(at)} for take, at in ((False, 99), (True, 1))),
    )


def test_a_loop_passes_whole(device):
    model = make_model(
        """(int64 n, float[2] x) => (float[2] y, float[?,2] all) {
          y, all = Loop(n, , x) <body = step (int64 i, bool go, float[2] a) => (bool more, float[2] b, float[2] each) {
            more = Identity(go)  b = Mul(a, x)  each = Neg(b) }> }"""
    )
    check(open_session(model, device), model, {"n": np.array(3), "x": normal(2)})


def test_a_warm_cache_compiles_nothing(device, tmp_path, capfd):
    options = {"trt_engine_cache_enable": True, "trt_engine_cache_path": tmp_path, "severity": 1}
    for model in (NETWORK, branching("picked = Gather(outer, at)")):
        open_session(model, device, **options)
        assert "the engine was built" in capfd.readouterr().err
        open_session(model, device, **options)
        log = capfd.readouterr().err
        assert "came from the cache, with 0 kernels compiled" in log and "was built" not in log
    assert any(tmp_path.iterdir())
    open_session(NETWORK, device, cache=0, **options)
    assert "the engine was built" in capfd.readouterr().err


def test_each_part_takes_the_pins_of_its_own_nodes(device):
    model = make_model(
        """(float[2,64] x) => (float[2,64] y, float[2,64] signs) {
          [first] y = MatMul(x, w)  b = com.microsoft.Pad(y, none)  [second] signs = Neg(b) }""",
        {"w": normal(64, 64), "none": ints(0, 0, 0, 0)},
        domains={"com.microsoft": 1},
    )
    feeds, options = {"x": normal(2, 64)}, {"alone": False, "precision": "fp16", "emulate": device == "cpu"}
    exact = run_onnxruntime(model, feeds)["y"]
    rounded, pinned = (
        run(open_session(model, device, fp32_nodes=pins, **options), feeds)["y"] for pins in ("", "fir*")
    )
    assert np.abs(pinned - exact).max() < 1e-4 < np.abs(rounded - exact).max()


def test_int8_takes_its_scales_from_tensorrts_table(device, tmp_path, capfd):
    model = make_model("(float[8,64] x) => (float[8,64] y) { y = MatMul(x, w) }", {"w": normal(64, 64)})
    (tmp_path / "table").write_text("TRT-8601-EntropyCalibration2\nx: 3d010204\ny: 3e810204\n")
    options = {"trt_int8_enable": 1, "trt_int8_calibration_table_name": "table", "trt_engine_cache_path": tmp_path}
    feeds = {"x": normal(8, 64).clip(-4, 4)}
    plugged = open_session(model, device, severity=1, **options)
    assert "in int8" in capfd.readouterr().err
    mirrored = smelt.ort.InferenceSession(
        model.SerializeToString(), providers=[(TENSORRT, options | {"device": device})]
    )
    expected = smelt.build(model, device=device, precision="int8", calibration_file=tmp_path / "table").run(feeds)
    assert_same([run(plugged, feeds), run(mirrored, feeds)], [expected] * 2)
    assert 1e-3 < np.abs(expected["y"] - run_onnxruntime(model, feeds)["y"]).max() < 1


def test_a_prebuilt_engine_stands_for_the_model(device, tmp_path):
    sine, cosine = (make_model(f"(float[N] x) => (float[N] y) {{ y = {name}(x) }}") for name in ("Sin", "Cos"))
    smelt.build(cosine, device=device).save(tmp_path / "cosine")
    check(open_session(sine, device, engine=tmp_path / "cosine"), cosine, {"x": normal(4)})
    with pytest.raises(Exception, match="lacks the model's output"):
        open_session(NETWORK, device, engine=tmp_path / "cosine")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precison": "fp16"}, "there is no option 'precison'"),
        ({"cache": "perhaps"}, "cache takes 1, 0"),
        ({"shapes": "z:1x2"}, "'z', which is not a tensor that the model takes"),
        ({"fp32_nodes": "head*"}, "no node matches 'head"),
        ({"engine": "missing.smelt"}, "missing.smelt"),
    ],
)
def test_wrong_options_are_named(options, words):
    with pytest.raises(Exception, match=words):
        open_session(NETWORK, "cpu", **options)
