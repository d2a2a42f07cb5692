"""A caller's streams, its CUDA graphs, and its forks."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cli_support import COMMAND
from support import assert_same, make_model, normal, run_onnxruntime

import smelt

RELU = "(float[N] x) => (float[N] y) { y = Relu(x) }"
STAND_INS = Path(COMMAND).parent / "tests" / "stand_ins"


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def test_a_stream_may_be_destroyed_once_its_run_has_ended(gpu):
    cupy = pytest.importorskip("cupy")
    engine, outputs = smelt.build(make_model(RELU), device=gpu), []
    for size in range(9, 60):
        stream = cupy.cuda.Stream(non_blocking=True)
        x = cupy.full(size * 999, size, "f")
        outputs.append(engine.run({"x": x}, stream=stream.ptr)["y"])
        stream.synchronize()
        del stream
        if size % 2:
            assert_same(engine.run({"x": np.ones(size, "f")})["y"], np.ones(size, "f"))
        if size % 7 == 0:
            engine.release_memory()
        if len(outputs) > 3:
            assert (outputs.pop(0) == size - 3).all()
    engine.synchronize()
    del engine
    assert (outputs.pop() == 59).all()


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_named_stream_waits_for_the_feeds_on_the_current_one(gpu, name):
    framework, engine = pytest.importorskip(name), smelt.build(make_model(RELU), device=gpu)
    is_torch = name == "torch"
    stream = framework.cuda.Stream() if is_torch else framework.cuda.Stream(non_blocking=True)
    x = framework.zeros(1 << 26, dtype=framework.float32, **({"device": "cuda"} if is_torch else {}))
    for total in (200, 400, 600):
        for _ in range(200):
            x += 1
        y = engine.run({"x": x[:9]}, stream=stream)["y"]
        stream.synchronize()
        assert y.tolist() == [total] * 9


def test_a_dropped_output_is_not_reused_while_its_stream_reads_it(gpu):
    cupy = pytest.importorskip("cupy")
    engine, streams = smelt.build(make_model(RELU), device=gpu), [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    inputs, totals = [cupy.full(1 << 22, value, "f") for value in range(1, 9)], []
    cupy.cuda.Device().synchronize()
    for position, x in enumerate(inputs):
        with streams[position % 2]:
            y = engine.run({"x": x})["y"]
            totals.append([y.max() for _ in range(20)][-1])
            del y
    cupy.cuda.Device().synchronize()
    assert [float(total) for total in totals] == list(range(1, 9))


NETWORKS = {
    "branches side by side": "a = MatMul(x, w)  b = Sigmoid(x)  c = MatMul(b, v)  y = Concat<axis = 1>(a, c, x)",
    "sizes": "s = Shape(x)  f = Cast<to = 1>(s)  t = ReduceSum(f)  y = Mul(x, t)",
    "loop": """y = Loop(thrice, "", x) <body = b (int64 i, bool c, float[N, 32] t) => (bool d, float[N, 32] u) {
        d = Identity(c)  m = MatMul(t, w)  u = Tanh(m) }>""",
    "branch": """t = ReduceSum<keepdims = 0>(x)  go = Greater(t, zero)  y = If(go) <
        then_branch = g () => (float[N, 32] p) { p = MatMul(x, w) },
        else_branch = g () => (float[N, 32] q) { q = Neg(x) }>""",
}


@pytest.mark.parametrize("is_warm", [True, False])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_run_in_the_callers_graph(torch, name, is_warm):
    weights = {"w": normal(32, 32) / 6, "v": normal(32, 8), "thrice": 3, "zero": np.float32(0)}
    model = make_model(f"(float[N, 32] x) => (float[] y) {{ {NETWORKS[name]} }}", weights)
    engine, x, graph = smelt.build(model, device="cuda"), torch.randn(5, 32, device="cuda"), torch.cuda.CUDAGraph()
    if is_warm:
        engine.run({"x": x})
    with torch.cuda.graph(graph):
        y = engine.run({"x": x * 2})["y"] + 1
    for shift in 1, -1, 1:
        # Other runs take other memory, and hand it back.
        engine.run({"x": normal(3000, 32)})
        engine.release_memory()
        x.normal_(shift)
        graph.replay()
        assert_same(y.cpu().numpy(), run_onnxruntime(model, {"x": x.cpu().numpy() * 2})["y"] + 1, 1e-2)


def test_a_replay_reports_its_fault(torch):
    graph_text = "(int64[N] i) => (float[] y) { g = Gather(table, i)  a = MatMul(g, w)  y = MatMul(a, w) }"
    engine = smelt.build(make_model(graph_text, {"table": normal(4, 256), "w": normal(256, 256)}), device="cuda")
    i, graph = torch.zeros(99, dtype=torch.int64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        engine.run({"i": i})
    i[7] = 4
    graph.replay()
    torch.cuda.synchronize()
    with pytest.raises(smelt.InputError, match="Gather"):
        engine.synchronize()


@pytest.mark.parametrize(
    ("body", "cause"),
    [("n = NonZero(x)  y = Cast<to = 1>(n)", "must read a size"), ("y = RandomNormalLike(x)", "the host computes")],
)
def test_what_a_replay_could_not_repeat_is_refused(torch, body, cause):
    engine = smelt.build(make_model(f"(float[N] x) => (float[] y) {{ {body} }}"), device="cuda")
    x = torch.ones(9, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(smelt.UnsupportedError, match=cause):
        engine.run({"x": x + 1})
    assert engine.run({"x": x})["y"].numel() == 9


FORK = """
import os, sys
import numpy as np
import smelt, smelt.ort
from support import make_model

model, x = make_model("{graph}"), np.ones(3, "f")
{before}
if os.fork() == 0:
    for attempt in {attempts}:
        try:
            attempt()
            print("ran", flush=True)
        except smelt.DeviceError as error:
            print(error, flush=True)
    engine = None
    sys.exit()
assert os.wait()[1] == 0
smelt.build(model, device="cuda").run(dict(x=x))
"""


@pytest.fixture(params=["stand-in", "gpu"])
def in_a_fork(request):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    elif (STAND_INS / "libcuda.so.1").exists():
        environment["LD_LIBRARY_PATH"] = os.pathsep.join([str(STAND_INS), os.environ.get("LD_LIBRARY_PATH", "")])
    else:
        pytest.skip("the stand-ins are not built")

    def lines(before, attempts):
        program = FORK.format(graph=RELU, before=before, attempts=attempts)
        done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, timeout=100)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout.decode().splitlines()

    return lines


def test_after_a_fork_the_error_names_it(in_a_fork):
    before = 'engine = smelt.build(model, device="cuda"); engine.run(dict(x=x))'
    lines = in_a_fork(
        before, 'lambda: engine.run(dict(x=x)), engine.synchronize, lambda: smelt.build(model, device="cuda")'
    )
    assert len(lines) == 3 and all("forked" in line and "spawn" in line for line in lines)


def test_listing_providers_and_using_the_cpu_leave_cuda_to_the_child(in_a_fork):
    before = (
        'smelt.ort.get_available_providers(); smelt.ort.get_device(); smelt.build(model, device="cpu").run(dict(x=x))'
    )
    assert in_a_fork(before, '[lambda: smelt.build(model, device="cuda").run(dict(x=x))]') == ["ran"]


def test_the_gpus_providers_are_listed_where_there_is_one(gpu, monkeypatch):
    import smelt.ort as ort

    assert ort.get_device() == "GPU" and "CUDAExecutionProvider" in ort.get_available_providers()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert ort.get_available_providers() == ["CPUExecutionProvider"]
