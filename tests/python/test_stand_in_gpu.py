"""The measuring tools' GPU paths, on a driver that computes nothing and whose clock is known.

This shows that each figure comes from the right place. It says nothing about a real GPU.
"""

import os
from pathlib import Path

import pytest
from cli_support import COMMAND, call, refusal, report, save_model
from exec_support import quickly, statistics
from support import normal

STAND_INS = Path(COMMAND).parent / "tests" / "stand_ins"
GRAPH_MS, UPLOAD_MS, DOWNLOAD_MS, MEMORY_BYTES = 0.5, 0.25, 0.125, 64 * 2**20

pytestmark = pytest.mark.skipif(not (STAND_INS / "libcuda.so.1").exists(), reason="the stand-ins are not built")


@pytest.fixture
def model(in_tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(STAND_INS), prepend=os.pathsep)
    monkeypatch.setenv("SMELT_CACHE_DIR", str(Path.cwd().parent / "stand-in-cache"))
    graph = "(float[N, 256] x) => (float[N, 512] y) { [product] m = MatMul(x, w)  [last] y = Relu(m) }"
    return save_model(graph, weights={"w": normal(256, 512)})


def test_bench_tells_copies_from_compute_and_reads_the_gpus_state(model):
    facts = report("bench", model, "--runs", 300, "--warmup", 0)
    assert (facts["device"], facts["runs"]) == ("cuda:0", 300)
    medians = [facts[key]["median"] for key in ("latency_ms", "copy_in_ms", "copy_out_ms", "end_to_end_ms")]
    assert medians[:3] == [GRAPH_MS, UPLOAD_MS, DOWNLOAD_MS] and medians[3] >= sum(medians[:3]) - 1e-6
    assert (facts["gpu"]["throttling"], facts["gpu"]["peak_celsius"]) == (["the power limit"], None)
    state = "Stand-in, mode P0, clock 1410 of 1980 MHz, memory 2619 MHz, 698 of 700 W, throttled by the power limit"
    assert state in call("bench", model, "--runs", 1).stdout


@pytest.mark.parametrize("streams", [1, 2])
def test_exec_adds_the_copies_only_when_asked(model, streams):
    flags = (f"--onnx={model}", f"--infStreams={streams}")
    assert statistics(quickly(*flags), "Latency")["max"] == GRAPH_MS
    done = quickly(*flags, "--includeDataTransfers")
    means = [statistics(done, label)["mean"] for label in ("H2D Latency", "GPU Compute Time", "D2H Latency", "Latency")]
    assert means == [UPLOAD_MS, GRAPH_MS, DOWNLOAD_MS, UPLOAD_MS + GRAPH_MS + DOWNLOAD_MS]
    assert "CPU" not in done.stdout


def test_the_largest_batch_comes_from_the_gpus_free_memory(model):
    facts = report("bench", model, "--sweep-batch", "--max-batch", 2, "--runs", 1, "--warmup", 0)
    assert 0.95 * MEMORY_BYTES < facts["largest_memory_bytes"]["total"] < MEMORY_BYTES
    assert "GPU's free memory" in refusal("bench", model, "--batch", int(1.1 * facts["largest_batch"]))


@pytest.mark.parametrize(("precision", "weight_size"), [("fp32", 4), ("tf32", 4), ("fp16", 2)])
def test_profile_knows_each_kernels_precision(model, precision, weight_size):
    facts = report("profile", model, "--precision", precision, "--batch", 64, "--roofline", "1000,10")
    (product,) = (kernel for kernel in facts["kernels"] if kernel["is_product"])
    assert (product["precision"], product["flops"]) == (precision, 2 * 64 * 256 * 512 + 64 * 512)
    assert product["bytes"] == weight_size * (64 * 256 + 256 * 512) + 4 * 64 * 512


def test_the_roofline_is_measured_in_the_engines_precision(model):
    roofline = report("profile", model, "--precision", "fp16")["roofline"]
    assert roofline == {
        "precision": "fp16",
        "flops_per_second": 2 * 4096**3 * 1e3 / GRAPH_MS,
        "bytes_per_second": 2**28 * 1e3 / GRAPH_MS,
    }


def test_graph_only_compiles_again_what_a_plain_load_takes_from_the_file(model):
    call("build", model, "-o", "m.smelt")
    compiled = [
        report("inspect", "m.smelt", "--no-cache", *flag)["kernels_compiled"] for flag in ([], ["--graph-only"])
    ]
    assert compiled[0] == 0 < compiled[1]


def test_kernels_that_no_longer_fit_are_compiled_from_the_graph(model):
    engine = Path(__file__).parent / "engines" / "older-kernels.smelt"
    assert report("inspect", engine, "--no-cache")["kernels_compiled"] == 1


def test_a_profiler_sees_nested_nvtx_ranges(model, monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(STAND_INS / "libnvtx_recorder.so"))
    lines = [line for line in call("run", model, "--device", "cpu").stderr.splitlines() if line.startswith("p")]
    assert lines == [
        "push Smelt: build",
        "pop",
        "push Smelt: run",
        "push Smelt: MatMul 'product' to Relu 'last'",
        "pop",
        "pop",
    ]


def test_a_branch_that_the_gpu_steers_moves_none_of_the_bytes_that_it_captures(model):
    graph = """(float[64, 256] x, bool go) => (float[64, 256] y) { y = If(go) <
        then_branch = g () => (float[64, 256] a) { a = Neg(x) },
        else_branch = g () => (float[64, 256] b) { b = Abs(x) }> }"""
    kernels = report("profile", save_model(graph), "--roofline", "1000,10")["kernels"]
    assert [kernel["bytes"] for kernel in kernels if kernel["name"] == "if"] == [0]
