"""`smelt.ort`. Most tests are scripts that run on it and on ONNX Runtime, and must give the same."""

import json
import threading
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support import assert_same, make_model, normal

import smelt
import smelt.ort as ort

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
W, X = normal(4, 3), normal(5, 4)
PROTO = make_model(
    "(float[N,4] x, float[3] b) => (float[N,3] y, int64[2,?] where) {"
    "  m = MatMul(x, w)  s = Add(m, b)  y = Relu(s)  where = NonZero(y) }",
    {"w": W, "b": np.ones(3, np.float32)},
)
onnx.helper.set_model_props(PROTO, {"names": "{0: 'cat'}"})
PROTO.model_version, PROTO.producer_name, PROTO.doc_string = 3, "a test", "what it does"
MODEL = PROTO.SerializeToString()
Y = np.maximum(X @ W + 1, 0)


def providers_for(module, device):
    return [(CUDA, {"use_tf32": 0})] if module is ort and device == "cuda" else [CPU]


def on_both(script, device, model=MODEL):
    """`script` takes the module, a session and the device of bound memory, which for ONNX Runtime is the CPU."""
    ours, theirs = (
        script(module, module.InferenceSession(model, providers=providers_for(module, device)), place)
        for module, place in ((ort, device), (onnxruntime, "cpu"))
    )
    return ours, theirs


def test_runs_give_the_same(device):
    def script(module, session, place):
        value = module.OrtValue.ortvalue_from_numpy(X, place)
        return [
            session.run(None, {"x": X}),
            session.run([], {"x": X[::2], "b": -W[0]}),
            session.run(["where", "y", "y"], {"x": X.tolist()}, module.RunOptions()),
            session.run(["y"], {"x": value}),
            session.run((name for name in ["y"]), {"x": X}),
            [output.numpy() for output in session.run_with_ort_values(["y"], {"x": value})],
        ]

    assert_same(*on_both(script, device))


def test_descriptions_are_the_same(device):
    model = make_model(
        "(float16[N,?,2] x, seq(double[2]) q, optional(int64[1]) p, string s, bfloat16[1] h, float8e4m3fn[1] e)"
        " => (float16[N,?,2] y) { y = Identity(x) }",
        opset=21,
    )

    def script(module, session, place):
        groups = (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
        meta = session.get_modelmeta()
        facts = (meta.custom_metadata_map, meta.producer_name, meta.graph_name, meta.domain, meta.description)
        return [[(port.name, port.type, port.shape) for port in group] for group in groups], facts

    for source in (MODEL, model.SerializeToString()):
        ours, theirs = on_both(script, device, source)
        assert ours == theirs


def test_sequences_strings_and_optionals_pass():
    model = make_model(
        "(seq(float[2]) q, string[2] s, optional(float[1]) p) => (seq(float[2]) r, string[2] t, bool has) {"
        "  r = Identity(q)  t = Identity(s)  has = OptionalHasElement(p) }"
    )
    feeds = {"q": [X[0, :2], X[1, :2]], "s": np.array(["a", "é"])}
    assert_same(*on_both(lambda module, session, place: session.run(None, feeds), "cpu", model.SerializeToString()))


def test_io_binding_gives_the_same(device):
    def script(module, session, place):
        x = module.OrtValue.ortvalue_from_numpy(X.copy(), place, 0)
        y = module.OrtValue.ortvalue_from_shape_and_type([5, 3], np.float32, place, 0)
        binding, seen = session.io_binding(), []
        binding.bind_input(
            name="x", device_type=place, device_id=0, element_type=np.float32, shape=x.shape(), buffer_ptr=x.data_ptr()
        )
        binding.bind_output("where", place)
        binding.bind_output("y", place, 0, onnx.TensorProto.FLOAT, y.shape(), np.uint64(y.data_ptr()))
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        assert [value.device_name() for value in binding.get_outputs()] == [place, place]
        assert binding.get_outputs()[1].data_ptr() == y.data_ptr()
        seen.append(binding.copy_outputs_to_cpu())

        x.update_inplace(-X)
        binding.clear_binding_outputs()
        binding.bind_ortvalue_output("y", y)
        binding.bind_output("where")
        session.run_with_iobinding(binding)
        assert binding.get_outputs()[1].device_name() == "cpu"
        seen.append([y.numpy().copy(), binding.get_outputs()[1].numpy()])

        binding.clear_binding_inputs()
        binding.clear_binding_outputs()
        binding.bind_cpu_input("x", X[:2])
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        assert (y.data_type(), y.element_type(), y.tensor_size_in_bytes(), y.is_tensor()) == (
            "tensor(float)",
            1,
            60,
            True,
        )
        return [*seen, binding.copy_outputs_to_cpu()]

    assert_same(*on_both(script, device))


def test_a_loop_of_bound_runs_follows_its_buffers(device):
    model = make_model("(float[N,4] x) => (float[N,4] y) { y = Add(x, one) }", {"one": np.float32(1)})
    session = ort.InferenceSession(model.SerializeToString(), providers=providers_for(ort, device))
    values = [ort.OrtValue.ortvalue_from_numpy(X.copy(), device) for _ in range(2)]
    binding = session.io_binding()
    for step in range(6):
        binding.bind_ortvalue_input("x", values[step % 2])
        binding.bind_ortvalue_output("y", values[1 - step % 2] if step < 4 else values[step % 2])
        session.run_with_iobinding(binding)
    assert_same([value.numpy() for value in values], [X + 5, X + 4])


def test_torch_tensors_bind_on_the_callers_stream(gpu):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    session = ort.InferenceSession(
        MODEL, providers=[(CUDA, {"user_compute_stream": stream.cuda_stream, "use_tf32": 0})]
    )
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    binding = session.io_binding()
    with torch.cuda.stream(stream):
        x, y = torch.from_numpy(X / 2).cuda() * 2, torch.empty(5, 3, device="cuda")
        binding.bind_input("x", "cuda", 0, np.float32, tuple(x.shape), x.data_ptr())
        binding.bind_ortvalue_output("y", ort.OrtValue.from_dlpack(y))
        session.run_with_iobinding(binding, options)
        assert_same(y.cpu().numpy(), Y)
    assert torch.from_dlpack(binding.get_outputs()[0]).data_ptr() == y.data_ptr()


def test_a_value_shares_memory_and_keeps_it_alive():
    array = np.arange(1 << 18, dtype=np.float32)
    assert ort.OrtValue.ortvalue_from_numpy(array).data_ptr() == array.ctypes.data
    shared = np.from_dlpack(ort.OrtValue.from_dlpack(array))
    assert shared.ctypes.data == array.ctypes.data
    del array
    assert_same(shared, np.arange(1 << 18, dtype=np.float32))


def bound_run(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    session.run_with_iobinding(binding)


def terminated(module):
    options = module.RunOptions()
    options.terminate = True
    return options


@pytest.mark.parametrize(
    "script",
    [
        lambda module, session: session.run(None, {}),
        lambda module, session: session.run(["z"], {"x": X}),
        lambda module, session: session.run(None, {"x": X, "k": X}),
        lambda module, session: session.run(None, {"x": X.astype(np.float64)}),
        lambda module, session: session.run(None, {"x": X[:, :2]}),
        lambda module, session: session.run(None, {"x": X}, terminated(module)),
        lambda module, session: session.run("y", {"x": X}),
        lambda module, session: session.run(None, {"x": X}, {}),
        lambda module, session: module.InferenceSession(MODEL, [CPU]),
        lambda module, session: bound_run(session),
        lambda module, session: session.io_binding().bind_cpu_input("k", X),
        lambda module, session: session.io_binding().bind_output("y", buffer_ptr=64),
        lambda module, session: module.InferenceSession("missing.onnx"),
        lambda module, session: module.InferenceSession(b"not a model"),
        lambda module, session: module.InferenceSession(7),
        lambda module, session: module.InferenceSession(
            MODEL, providers=[(CPU, {})], provider_options=[{}], enable_fallback=0
        ),
        lambda module, session: module.SessionOptions().get_session_config_entry("key"),
    ],
)
def test_mistakes_raise_the_same_classes(script):
    def caught(module, session, place):
        with pytest.raises(Exception) as failure:
            script(module, session)
        return failure.value

    ours, theirs = on_both(caught, "cpu")
    assert isinstance(ours, smelt.Error)
    assert type(theirs).__name__ in [kind.__name__ for kind in type(ours).__mro__]


def test_wrong_types_are_named():
    session = ort.InferenceSession(MODEL, providers=[CPU])
    for words, mistake in {
        "input_feed must be a Mapping, not list": lambda: session.run(None, [X]),
        "smelt.ort.IOBinding, not dict": lambda: session.run_with_iobinding({"x": X}),
        "smelt.ort.OrtValue, not numpy.ndarray": lambda: session.io_binding().bind_ortvalue_output("y", Y),
        "smelt.ort.SessionOptions, not onnxruntime": lambda: ort.InferenceSession(MODEL, onnxruntime.SessionOptions()),
    }.items():
        with pytest.raises(TypeError, match=words):
            mistake()


def test_options_have_every_attribute_of_onnx_runtimes():
    for name in ("SessionOptions", "RunOptions"):
        ours, theirs = getattr(ort, name)(), getattr(onnxruntime, name)()
        for attribute in dir(theirs):
            if not attribute.startswith("_") and not callable(value := getattr(theirs, attribute)):
                assert getattr(ours, attribute) == getattr(value, "value", value), attribute


def test_a_fallback_is_told_and_keeps_the_cache_options(tmp_path, capsys):
    options = {
        "device_id": 99,
        "trt_fp16_enable": True,
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": tmp_path,
    }
    quiet = ort.SessionOptions()
    quiet.log_severity_level = 4
    for is_warm in (False, True):
        session = ort.InferenceSession(MODEL, quiet, [(TENSORRT, options), (CUDA, {"device_id": 99})])
        assert f"falling back from {TENSORRT} to {CPU}: cannot use cuda:99" in capsys.readouterr().err
        assert session.get_providers() == [CPU]
        assert session.engine.inspect().from_cache == is_warm
    assert any(tmp_path.iterdir())
    assert_same(session.run(["y"], {"x": X}), [Y])
    session.set_providers([(TENSORRT, options | {"trt_engine_cache_enable": False})])
    assert not session.engine.inspect().from_cache


def test_a_fallback_can_be_forbidden():
    missing = [(CUDA, {"device_id": 99})]
    strict = ort.SessionOptions()
    strict.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for keywords in ({"sess_options": strict}, {"enable_fallback": False}):
        with pytest.raises(ort.EPFail, match="cuda:99"):
            ort.InferenceSession(MODEL, providers=missing, **keywords)


def test_unknown_providers_and_options_warn_and_bad_values_fail():
    with pytest.warns(UserWarning, match="OpenVINO") as warnings:
        assert ort.InferenceSession(MODEL, providers=["OpenVINOExecutionProvider"]).get_providers() == [CPU]
    assert warnings[0].filename == __file__
    with pytest.warns(UserWarning, match="ignores the option 'trt_fp16_enabled'"):
        ort.InferenceSession(MODEL, providers=[CPU, (TENSORRT, {"trt_fp16_enabled": 1})])
    for options, words in (
        ({"trt_fp16_enable": "yes"}, "trt_fp16_enable"),
        ({"trt_profile_opt_shapes": "x:1,4"}, "name:1x3"),
    ):
        with pytest.raises(ort.InvalidArgument, match=words):
            ort.InferenceSession(MODEL, providers=[(TENSORRT, options)])


def test_tensorrt_options_choose_the_precision(gpu):
    shapes = {f"trt_profile_{kind}_shapes": f"x:{rows}x4" for kind, rows in (("min", 1), ("opt", 2), ("max", 3))}
    session = ort.InferenceSession(MODEL, providers=[(TENSORRT, {"trt_fp16_enable": True, **shapes}), CUDA])
    assert (session.get_providers(), session.engine.precision) == ([TENSORRT, CUDA, CPU], "fp16")
    assert_same(session.run(["y"], {"x": X}), [Y], 1e-2)


def test_a_saved_engine_opens_with_its_metadata(device, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved")
    ort.InferenceSession(MODEL, options, providers_for(ort, device))
    for source in (tmp_path / "saved", (tmp_path / "saved").read_bytes()):
        session = ort.InferenceSession(source, providers=providers_for(ort, device))
        assert session.engine.device.startswith(device)
        assert session.get_modelmeta().custom_metadata_map == {"names": "{0: 'cat'}"}
        assert_same(session.run(["y"], {"x": X}), [Y])


def test_overrides_of_sizes_and_weights_apply():
    def script(module):
        options, weight = module.SessionOptions(), module.OrtValue.ortvalue_from_numpy(-W)
        options.add_free_dimension_override_by_name("N", 5)
        options.add_initializer("w", weight)
        options.intra_op_num_threads = -1
        session = module.InferenceSession(MODEL, options, [CPU])
        options.add_free_dimension_override_by_name("N", 6)
        assert session.get_inputs()[0].shape == [5, 4]
        return session.run(["y"], {"x": X})

    assert_same(script(ort), script(onnxruntime))


def test_an_asynchronous_run_reports_results_and_errors():
    session, answers, done = ort.InferenceSession(MODEL, providers=[CPU]), {}, threading.Semaphore(0)

    def receive(outputs, tag, error):
        answers[tag] = (outputs, error)
        done.release()

    session.run_async(["y"], {"x": X}, receive, "good")
    session.run_async(["y"], {"x": X[0]}, receive, "bad")
    assert done.acquire(timeout=60) and done.acquire(timeout=60)
    assert_same(answers["good"][0], [Y])
    assert answers["good"][1] == "" and "rank 2" in answers["bad"][1]


def test_terminate_ends_a_run_from_another_thread():
    model = make_model(
        "(float[1] x) => (float[1] y) { y = Loop(, yes, x) <body = step (int64 i, bool go, float[1] a)"
        " => (bool more, float[1] b) { more = Identity(go)  b = Sin(a) }> }",
        {"yes": np.array(True)},
    )
    session, options = ort.InferenceSession(model.SerializeToString(), providers=[CPU]), ort.RunOptions()
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(ort.Fail):
        session.run(None, {"x": X[0, :1]}, options)


def test_profiling_writes_a_trace(in_tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling = True
    session = ort.InferenceSession(MODEL, options, [CPU])
    session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert [event["name"] for event in events if event["cat"] == "Session"] == ["session_initialization", "model_run"]
    assert any("MatMul 'm'" in event["args"]["nodes"] for event in events if event["cat"] == "Node")
    assert session.end_profiling() == ""


def test_deleting_a_session_frees_its_engine_and_writes_its_trace(in_tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling = True
    session = ort.InferenceSession(MODEL, options, [CPU])
    session.run(None, {"x": X})
    engine = weakref.ref(session.engine)
    del session
    assert engine() is None
    (trace,) = Path().glob("*.json")
    assert "model_run" in trace.read_text()
