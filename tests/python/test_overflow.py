"""A finite value that overflows as it is narrowed is never silent: the run widens the engine, or fails."""

import threading

import numpy as np
import pytest
from cli_support import call, save_model
from support import make_model, normal, run_onnxruntime

import smelt


def error_of(actual, expected):
    return np.linalg.norm(np.float64(actual) - expected) / np.linalg.norm(np.float64(expected))


def narrow(model, device, notices, **options):
    options = {"precision": "fp16", "emulate": True, "on_notice": notices.append} | options
    engine = smelt.build(model, device=device, **options)
    notices.clear()
    return engine


def products_of(engine):
    names = ("matmul", "conv", "attention")
    return [kernel.precision for kernel in engine.inspect().kernels if kernel.name in names]


# The input `shift` makes a tensor large, and a Tanh or a norm would hide its infinity.
ROWS, IMAGES = "[N, 24]", "[N, 24, 9, 11]"
END = "d = Mul(b, down)  y = Tanh(d)"
CASES = {
    "product": (ROWS, "g = Add(x, shift)  a = MatMul(g, small)  d = Mul(a, down)  b = Tanh(d)  y = MatMul(b, w)"),
    "epilogue": (ROWS, f"a = MatMul(x, w)  g = Add(a, shift)  b = MatMul(g, small)  {END}"),
    "odd columns": (ROWS, f"a = MatMul(x, odd)  g = Add(a, shift)  b = MatMul(g, back)  {END}"),
    "residual": (
        ROWS,
        """a = MatMul(x, w)  k = Mul(row, shift)  b = MatMul(a, w)  s = Add(b, k)  n = LayerNormalization(s, row)
        y = MatMul(n, w)""",
    ),
    "concat": (ROWS, f"a = MatMul(x, w)  g = Add(x, shift)  c = Concat<axis = 0>(a, g)  b = MatMul(c, small)  {END}"),
    "convolution": (
        IMAGES,
        f"a = Conv<pads = [1, 1, 1, 1]>(x, filter)  g = Add(a, shift)  r = Relu(g)  b = Conv(r, point)  {END}",
    ),
    "depthwise": (
        IMAGES,
        f"""a = Conv<group = 24>(x, each)  g = Add(a, shift)  p = MaxPool<kernel_shape = [2, 2]>(g)
        b = Conv(p, point)  {END}""",
    ),
    "attention's values": (
        "[N, 2, 37, 24]",
        f"""t = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, t)  p = Softmax(s)  g = Add(x, shift)
        a = MatMul(p, g)  b = MatMul(a, small)  {END}""",
    ),
    "loop": (
        ROWS,
        """y = Loop(twice, "", x) <body = b (int64 i, bool c, float[N, 24] t) => (bool d, float[N, 24] u) {
        d = Identity(c)  a = MatMul(t, w)  g = Add(a, shift)  b = MatMul(g, small)  e = Mul(b, down)  u = Tanh(e) }>""",
    ),
}
LARGE = 1e5


def case(name, rows=3):
    shape, body = CASES[name]
    weights = {"w": normal(24, 24) / 5, "small": normal(24, 24) / 5 / 1e3, "row": normal(24), "twice": 2}
    weights |= {"odd": normal(24, 7) / 5, "back": normal(7, 24) / 3e3, "filter": normal(24, 24, 3, 3) / 15}
    weights |= {"point": normal(24, 24, 1, 1) / 5e3, "each": normal(24, 1, 3, 3) / 3}
    model = make_model(f"(float{shape} x, float shift, float down) => (float[] y) {{ {body} }}", weights)
    x = normal(rows, *map(int, shape.strip("[]").split(",")[1:]))
    feeds = {"x": x, "down": np.array(0.01, np.float32)}
    return model, *(feeds | {"shift": np.array(shift, np.float32)} for shift in (0, LARGE))


@pytest.mark.parametrize("arch", [None, "sm_80", "sm_75"])
@pytest.mark.parametrize("name", CASES)
def test_a_run_that_waits_widens_once_and_is_right(device, name, arch):
    (model, usual, large), notices = case(name), []
    engine = narrow(model, device, notices, arch=arch)
    assert error_of(engine.run(usual)["y"], run_onnxruntime(model, usual)["y"]) < 1e-2
    assert notices == []
    for feeds in large, large, usual:
        assert error_of(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"]) < 1e-2
    assert len(notices) == 1 and "overflowed 16 bits" in notices[0]


def test_only_what_overflowed_is_widened_and_a_saved_engine_keeps_that(device):
    (model, _, large), notices = case("product"), []
    engine = narrow(model, device, notices)
    assert products_of(engine) == ["fp16", "fp16"]
    y = engine.run(large)["y"]
    assert products_of(engine) == ["tf32" if device == "cuda" else "fp32", "fp16"]
    loaded = smelt.load(engine.serialize(), device=device, emulate=True, recompile=False, on_notice=notices.append)
    np.testing.assert_array_equal(loaded.run(large)["y"], y)
    assert len(notices) == 1 and any("overflowed" in note for note in loaded.inspect().notes)


@pytest.mark.parametrize("place", [(0, 0), (130, 23), (200, 7), (200, 16)])
@pytest.mark.parametrize("value", [65520, -7e4, 3e38])
def test_one_element_is_enough_even_beside_an_infinity(device, place, value):
    graph = "(float[N, 24] x, float[N, 24] r) => (float[] y) { a = MatMul(x, w)  s = Add(a, r)  y = MatMul(s, w) }"
    notices, r = [], np.zeros((201, 24), np.float32)
    engine = narrow(make_model(graph, {"w": np.eye(24, dtype=np.float32)}), device, notices)
    r[place], r[place[0] - 8, place[1]] = value, np.inf
    y = engine.run({"x": np.zeros_like(r), "r": r})["y"]
    assert len(notices) == 1 and y[place] == pytest.approx(value, rel=1e-3)


@pytest.mark.parametrize("arch", [None, "sm_80", "sm_75"])
@pytest.mark.parametrize("activation", ["Identity", "Relu"])
@pytest.mark.parametrize("value", [65000, 65520, -7e4, np.inf])
def test_one_result_of_a_product_decides(gpu, value, activation, arch):
    body = f"a = MatMul(x, w)  s = Add(a, shift)  g = {activation}(s)  y = MatMul(g, back)"
    weights = {"w": normal(24, 77) / 5, "back": normal(77, 300) / 9}
    model = make_model(f"(float[201, 24] x, float[201, 77] shift) => (float[] y) {{ {body} }}", weights)
    for place in [(0, 0), (137, 42), (200, 76)]:
        notices, shift = [], np.zeros((201, 77), np.float32)
        shift[place], shift[place[0], 1] = value, np.nan
        narrow(model, gpu, notices, arch=arch).run({"x": np.zeros((201, 24), np.float32), "shift": shift})
        assert len(notices) == (value == 65520 or (value == -7e4 and activation == "Identity"))


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 65000])
def test_what_is_not_finite_or_fits_widens_nothing(device, value):
    graph = "(float[N, 24] x) => (float[] y) { a = MatMul(x, w)  b = Relu(a)  y = MatMul(b, w) }"
    notices, x = [], normal(5, 24)
    engine = narrow(make_model(graph, {"w": np.eye(24, dtype=np.float32)}), device, notices)
    x[2, 3] = value
    y = engine.run({"x": x})["y"]
    np.testing.assert_allclose(y[[0, 1, 3, 4]], np.maximum(x, 0)[[0, 1, 3, 4]], rtol=1e-3)
    assert notices == [] and products_of(engine) == ["fp16", "fp16"]


@pytest.mark.parametrize("shape", [(1, 16, 13, 19), (2, 16, 61, 67)])
def test_what_lies_past_a_tiles_edge_is_no_overflow(device, shape):
    """There the sum is 0, and so the quotient huge."""
    graph = f"""(float{list(shape)} x, float least) => (float[] y) {{
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  s = Add(a, least)  q = Reciprocal(s)  y = Conv(q, v) }}"""
    model, notices = make_model(graph, {"w": np.full((21, 16, 3, 3), 0.01, np.float32), "v": normal(8, 21, 1, 1)}), []
    feeds = {"x": np.ones(shape, np.float32), "least": np.array(1e-9, np.float32)}
    assert error_of(narrow(model, device, notices).run(feeds)["y"], run_onnxruntime(model, feeds)["y"]) < 3e-3
    assert notices == []


def test_the_lowest_float_overflows_bf16(device):
    model, notices = make_model("(float[8, 16] x) => (float[] y) { y = MatMul(x, w) }", {"w": normal(16, 16) / 1e3}), []
    feeds = {"x": normal(8, 16)}
    feeds["x"][0, 0] = np.finfo(np.float32).min
    y = narrow(model, device, notices, precision="bf16").run(feeds)["y"]
    assert len(notices) == 1 and error_of(y, run_onnxruntime(model, feeds)["y"]) < 3e-3


def test_a_deep_network_that_overflows_throughout(device):
    layers = " ".join(f"a{i} = MatMul(x{i}, w)  x{i + 1} = Abs(a{i})" for i in range(40))
    orthogonal = np.float32(np.linalg.qr(normal(16, 16))[0])
    model, notices = make_model(f"(float[4, 16] x0) => (float[] x40) {{ {layers} }}", {"w": orthogonal}), []
    feeds = {"x0": normal(4, 16, scale=1e6)}
    assert error_of(narrow(model, device, notices).run(feeds)["x40"], run_onnxruntime(model, feeds)["x40"]) < 2e-2
    assert len(notices) == 1


def test_threads_share_one_widening(device):
    (model, _, large), notices, results = case("epilogue"), [], []
    engine = narrow(model, device, notices)
    threads = [threading.Thread(target=lambda: results.append(engine.run(large)["y"])) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 4 and len(notices) == 1
    assert all(error_of(y, run_onnxruntime(model, large)["y"]) < 1e-2 for y in results)


def test_an_output_that_is_bound_over_its_input(device):
    import smelt.ort as ort

    graph = "(float[4, 16] x) => (float[4, 16] y) { a = MatMul(x, w)  y = Tanh(a) }"
    model, x = make_model(graph, {"w": normal(16, 16) / 1e3}), normal(4, 16, scale=1e5)
    provider = ("TensorrtExecutionProvider", {"trt_fp16_enable": True}) if device == "cuda" else "CPUExecutionProvider"
    session = ort.InferenceSession(model.SerializeToString(), providers=[provider])
    value, binding = ort.OrtValue.ortvalue_from_numpy(x.copy(), device), session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert error_of(value.numpy(), run_onnxruntime(model, {"x": x})["y"]) < 5e-2


def pins_in(error):
    return [part.split("'")[0] for part in str(error.value).split("--fp32-node '")[1:]]


def test_a_run_that_did_not_wait_fails_later_with_the_pin(gpu):
    torch = pytest.importorskip("torch")
    (model, usual, large), notices = case("epilogue"), []
    engine, on_gpu = narrow(model, gpu, notices), {name: torch.as_tensor(x).cuda() for name, x in large.items()}
    for later in engine.synchronize, lambda: engine.run(usual):
        engine.run(on_gpu)
        with pytest.raises(smelt.InputError, match="the result of MatMul 'a' overflowed") as error:
            later()
    assert notices == []
    pinned = narrow(model, gpu, notices, fp32_nodes=pins_in(error))
    y = pinned.run(on_gpu)["y"]
    pinned.synchronize()
    assert error_of(y.cpu().numpy(), run_onnxruntime(model, large)["y"]) < 1e-2


def test_where_it_cannot_compile_the_error_has_the_pin(gpu):
    model, usual, large = case("product")
    engine = smelt.load(narrow(model, gpu, []).serialize(), device=gpu, recompile=False)
    with pytest.raises(smelt.InputError, match="overflowed .* --fp32-node .* could not be widened"):
        engine.run(large)
    assert error_of(engine.run(usual)["y"], run_onnxruntime(model, usual)["y"]) < 1e-2


def test_the_command_says_so(in_tmp_path):
    graph = "(float[4, 16] x) => (float[4, 16] y) { [first] a = MatMul(x, w)  y = Tanh(a) }"
    model = save_model(graph, weights={"w": normal(16, 16)})
    np.save("x.npy", normal(4, 16, scale=1e6))
    done = call("run", model, "--precision", "fp16", "--emulate", "--input", "x.npy", "-o", "y.npz")
    assert "a factor of MatMul 'first' overflowed" in done.stderr and np.isfinite(np.load("y.npz")["y"]).all()
