"""Tensors of other frameworks. On the CPU they take the same path as on the GPU, but for streams."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import ints, make_model

import smelt

torch = pytest.importorskip("torch")

AFFINE = "(float[N,M] x) => (float[N,M] y, float[N,M] same) <float two = {2}> { y = Mul(x, two)  same = Identity(x) }"


class Foreign:
    """A tensor of a framework that Smelt knows nothing about."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@pytest.fixture(scope="module")
def engine(device):
    return smelt.build(make_model(AFFINE), device=device)


@pytest.fixture(scope="module")
def gpu_engine(gpu):
    return smelt.build(make_model(AFFINE), device=gpu)


def test_torch_in_gives_torch_out(engine, device):
    whole = torch.randn(6, 9, device=device)
    for x in (whole, whole.T, whole[1:], whole[:0], whole.clone().requires_grad_(), torch.nn.Parameter(whole)):
        outputs = engine.run({"x": x})
        torch.testing.assert_close(outputs, {"y": 2 * x.detach(), "same": x.detach()})


def test_host_tensors_come_back_on_the_host(engine):
    x = torch.randn(2, 3)
    torch.testing.assert_close(engine.run({"x": x})["y"], 2 * x)
    np.testing.assert_array_equal(engine.run({"x": Foreign(x)})["y"], 2 * x.numpy())


def test_a_later_run_overwrites_no_output(engine, device):
    x = torch.zeros(4, 4, device=device)
    kept = [engine.run({"x": x.fill_(number)}) for number in range(20)]
    assert [(outputs["y"].max().item(), outputs["same"].max().item()) for outputs in kept] == [
        (2 * number, number) for number in range(20)
    ]


def test_types_that_numpy_lacks(device):
    model = make_model("(bfloat16[3] x) => (bfloat16[3] y, bool[3] z) { y = Neg(x)  z = Less(x, y) }")
    x = torch.tensor([1.5, -2, 0], dtype=torch.bfloat16, device=device)
    torch.testing.assert_close(smelt.build(model, device=device).run({"x": x}), {"y": -x, "z": x < 0})


def test_wrong_tensors(engine, device):
    with pytest.raises(smelt.InputError, match="'x' must be float32, but was given float16"):
        engine.run({"x": torch.zeros(1, 1, dtype=torch.half, device=device)})
    for x in (torch.zeros(1, 1, dtype=torch.cfloat), torch.zeros(1, 1, device="meta"), torch.eye(2).to_sparse()):
        with pytest.raises(smelt.InputError, match="'x' cannot be read"):
            engine.run({"x": x})
    with pytest.raises(smelt.UsageError, match="stream must be"):
        engine.run({"x": torch.zeros(1, 1)}, stream="main")


def test_a_cpu_engine_refuses_gpu_tensors(gpu):
    with pytest.raises(smelt.InputError, match="'x' is on cuda:0, but the engine runs on cpu"):
        smelt.build(make_model(AFFINE), device="cpu").run({"x": torch.zeros(1, 1, device=gpu)})


@pytest.mark.parametrize("given", ["current", "object", "handle"])
def test_a_run_is_ordered_on_its_stream_and_does_not_wait(gpu_engine, given):
    x = torch.zeros(64, 64, device="cuda")
    stream = torch.cuda.Stream()
    for number in (1, 2, 3):  # The first rounds load kernels and allocate, which may wait.
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(400_000_000)
            x.fill_(number)
            if given == "current":
                y = gpu_engine.run({"x": x})["y"]
        if given != "current":
            y = gpu_engine.run({"x": x}, stream=stream if given == "object" else stream.cuda_stream)["y"]
        was_busy = not stream.query()
        with torch.cuda.stream(stream):
            assert y.min().item() == 2 * number
    assert was_busy


def test_other_frameworks_get_a_dlpack_object(gpu_engine):
    x = torch.randn(5, 3, device="cuda")
    y = gpu_engine.run({"x": Foreign(x)})["y"]
    assert isinstance(y, smelt.DeviceArray)
    assert (y.shape, y.dtype) == ((5, 3), np.float32)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.testing.assert_close(torch.from_dlpack(y), 2 * x)
    torch.testing.assert_close(torch.from_dlpack(gpu_engine.run({"x": y})["y"]), 4 * x)


def test_a_fault_on_the_gpu_surfaces_at_synchronize_or_the_next_run(gpu):
    engine = smelt.build(make_model("(float[4] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"), device=gpu)
    x = torch.arange(4.0, device=gpu)
    for later in (engine.synchronize, lambda: engine.run({"x": x, "i": ints(0)})):
        engine.run({"x": x, "i": ints(9)})
        torch.cuda.synchronize()
        with pytest.raises(smelt.InputError, match="Gather 'y'"):
            later()
        assert engine.run({"x": x, "i": ints(3)})["y"].item() == 3
        engine.synchronize()


def test_threads_that_upload_pinned_inputs_get_their_own_results(gpu):
    engine = smelt.build(make_model(AFFINE), device=gpu)

    def serve(first):
        pinned = torch.empty(1024, 1024).pin_memory().numpy()
        for value in range(first, first + 20):
            pinned[:] = value
            assert (engine.run({"x": pinned})["y"] == 2 * value).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, [0, 100, 200, 300]))
