"""Jetsons: their presets, the estimate for one that is absent, a stand-in for one, and their drivers."""

from pathlib import Path

import numpy as np
import pytest
from cli_support import COMMAND, call, refusal, report, save_model
from shared_layers import Layers, feeds_of
from support import make_model, normal, run_onnxruntime

SIMULATOR = Path(COMMAND).parent / "tests" / "simulator"
PRODUCT = "(float[64, 512] x) => (float[64, 256] y) { m = MatMul(x, w)  y = Relu(m) }"
PRODUCT_WEIGHTS = {"w": normal(512, 256)}
# A cooperative kernel that takes all the multiprocessors it may, a branch, and a product.
MIXED = """(float[3, 1, 16] x) => (float[3, 1, 1, 16] y) {
    h = RNN <hidden_size = 512> (x, w, r)  peak = ReduceMax <keepdims = 0> (x)  high = Greater(peak, limit)
    y = If(high) <then_branch = g () => (float[3, 1, 1, 16] a) { a = MatMul(h, p) },
                  else_branch = g () => (float[3, 1, 1, 16] b) { b = Slice(h, start, end, axis) }> }"""
MIXED_WEIGHTS = {
    "w": normal(1, 512, 16, scale=0.1),
    "r": normal(1, 512, 512, scale=0.02),
    "p": normal(512, 16, scale=0.1),
    "limit": np.float32(0),
    **{name: np.array([value]) for name, value in {"start": 0, "end": 16, "axis": 3}.items()},
}


@pytest.fixture
def simulated(in_tmp_path, tmp_path_factory, monkeypatch):
    """An Orin of 16 multiprocessors, which sets them aside in twos."""
    if not SIMULATOR.exists():
        pytest.skip("the simulator is not built")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(SIMULATOR))
    monkeypatch.setenv("SMELT_NVRTC", str(SIMULATOR / "libcuda.so.1"))
    monkeypatch.setenv("SMELT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "simulated-boards"))
    monkeypatch.setenv("SIMULATED_CAPABILITY", "87")
    monkeypatch.setenv("SIMULATED_MULTIPROCESSORS", "16")


def check_mixed_model(*options):
    save_model(MIXED, weights=MIXED_WEIGHTS)
    x = normal(3, 1, 16)
    np.save("x.npy", x)
    call("run", "model.onnx", "--device", "cuda", "--precision", "fp32", *options, "-i", "x.npy", "-o", "y.npz")
    expected = run_onnxruntime(make_model(MIXED, MIXED_WEIGHTS), {"x": x})["y"]
    np.testing.assert_allclose(np.load("y.npz")["y"], expected, atol=1e-4)


def test_a_share_of_a_gpu_gives_the_same_results(gpu, in_tmp_path):
    check_mixed_model("--multiprocessors", 8)
    assert report("profile", "model.onnx", "--multiprocessors", 8, "--roofline", "1000,10")["total_ms"] > 0


@pytest.mark.parametrize("version", ["10.2", "11.4", "12.2", "12.6"])
def test_an_older_drivers_ways_give_the_same_results(gpu, in_tmp_path, monkeypatch, version):
    monkeypatch.setenv("SMELT_DRIVER_VERSION", version)
    assert f"used as CUDA {version}" in call("doctor").stdout
    check_mixed_model()


def test_a_cooperative_kernel_keeps_to_its_share(simulated):
    check_mixed_model("--multiprocessors", 6)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("SMELT_DRIVER_VERSION", "11.4"), ("SIMULATED_MEMORY_POOLS", "0")],
)
def test_a_board_runs_with_what_its_driver_has(simulated, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    check_mixed_model()


def test_a_boards_layers_share_kernels_unless_each_is_to_have_its_own(simulated, monkeypatch):
    model, shape = Layers(image=(21, 17), pad=2, channels=(24, 32, 56, 64), count=10).stack(1)
    Path("model.onnx").write_bytes(model.SerializeToString())
    feeds = feeds_of(*shape)
    np.save("x.npy", feeds["x"])
    compiled = []
    for flags in [(), ("--own-kernels",)]:
        dump = Path(f"kernels{len(flags)}")
        dump.mkdir()
        monkeypatch.setenv("SMELT_DUMP_KERNELS", str(dump))
        call("build", "model.onnx", "--precision", "fp16", *flags, "-o", "m.smelt")
        compiled.append(len(list(dump.glob("*.cu"))))
        call("run", "m.smelt", "--no-recompile", "--device", "cuda", "-i", "x.npy", "-o", "y.npz")
        np.testing.assert_array_equal(np.load("y.npz")["y"], run_onnxruntime(model, feeds)["y"])
    assert compiled[0] <= compiled[1] - 3


def test_shares_that_cannot_be_had_are_refused(simulated, monkeypatch):
    bench = ("bench", save_model(PRODUCT, weights=PRODUCT_WEIGHTS), "--multiprocessors")
    assert "the GPU has 16" in refusal(*bench, 18, status=2)
    assert "sets aside for ampere kernels is 6" in refusal(*bench, 5, status=2)
    assert "give 1 to" in refusal(*bench, -1, status=2)
    assert "number of threads" in refusal(*bench, 8, "--device", "cpu", status=2)
    monkeypatch.setenv("SMELT_DRIVER_VERSION", "12.2")
    assert "needs a driver of CUDA 12.4" in refusal(*bench, 8)


def test_each_share_has_its_own_entry_in_the_cache(simulated):
    inspect = ("inspect", save_model("(float[7] x) => (float[7] y) { y = Neg(x) }"), "--multiprocessors")
    assert [report(*inspect, count)["from_cache"] for count in (8, 4, 8)] == [False, False, True]


def test_inspect_estimates_from_a_boards_rates(simulated):
    inspect = ("inspect", save_model(PRODUCT, weights=PRODUCT_WEIGHTS), "--precision", "fp16")
    assert report(*inspect)["estimate"] is None
    estimate = report(*inspect, "--arch", "orin-nano")["estimate"]
    assert (estimate["gpu"], estimate["multiprocessors"]) == ("orin-nano", 8)
    assert estimate["flops_per_second"]["fp16"] == pytest.approx(17e12, rel=0.02)
    (product,) = (kernel for kernel in estimate["kernels"] if kernel["flops"] > 0)
    activations = 2 * 64 * 512 + 4 * 64 * 256
    assert (product["activation_bytes"], product["bytes"]) == (activations, activations + 2 * 512 * 256)
    assert (product["bound"], product["milliseconds"]) == ("memory", pytest.approx(product["bytes"] / 102e6))
    assert "Estimate for orin-nano, not a measurement" in call(*inspect, "--arch", "orin-nano").stdout
    assert "agx-orin" in refusal(*inspect, "--arch", "orin", status=2)
    assert "two sizes of sm_87" in refusal(*inspect, "--arch", "orin-nano,agx-orin", status=2)


def test_a_saved_engine_shows_its_own_kernels_with_no_gpu_and_no_compiler(simulated, monkeypatch):
    monkeypatch.setenv("SMELT_DRIVER_VERSION", "0.0")
    model = save_model(PRODUCT, weights=PRODUCT_WEIGHTS)
    call("build", model, "--precision", "fp16", "--arch", "agx-orin,xavier", "-o", "m.smelt")
    monkeypatch.setenv("SMELT_NVRTC", "absent")
    for flags, board, family in [((), "agx-orin", "ampere"), (("--arch", "sm_72"), "xavier", "volta")]:
        facts = report("inspect", "m.smelt", *flags)
        assert (facts["estimate"]["gpu"], facts["family"], facts["precision"]) == (board, family, "fp16")
        assert {kernel["place"] for kernel in facts["kernels"]} == {"cuda"}
    assert report("inspect", "m.smelt", "--device", "cpu")["estimate"] is None
    assert "holds kernels for sm_72, sm_87" in refusal("inspect", "m.smelt", "--arch", "thor", status=2)
