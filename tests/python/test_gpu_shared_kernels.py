"""A Jetson's products share kernels, which take their sizes as arguments."""

import re

import numpy as np
import pytest
from shared_layers import LAYERS, feeds_of, shared_count
from support import run_onnxruntime

import smelt

BOARD = {"arch": "orin-nano", "multiprocessors": 8}


def assert_exact(engine, model, *shape):
    feeds = feeds_of(*shape)
    expected = run_onnxruntime(model, feeds)["y"]
    assert len(np.unique(expected)) > 2
    for _ in range(2):
        np.testing.assert_array_equal(engine.run(feeds)["y"], expected)


@pytest.mark.parametrize(("precision", "seed"), [("fp16", 0), ("fp16", 1), ("fp16", 2), ("bf16", 3), ("tf32", 4)])
@pytest.mark.parametrize("kind", LAYERS)
def test_layers_of_different_sizes_share_a_kernel(gpu, kind, precision, seed):
    model, shape = LAYERS[kind].stack(seed)
    engine = smelt.build(model, device=gpu, precision=precision, **BOARD)
    assert shared_count(engine.inspect()) >= 2
    assert_exact(engine, model, *shape)


@pytest.mark.parametrize("kind", LAYERS)
def test_they_do_with_a_free_batch(gpu, kind):
    model, shape = LAYERS[kind].stack(5, batch="N")
    engine = smelt.build(model, device=gpu, precision="fp16", **BOARD)
    assert shared_count(engine.inspect()) >= 2
    for batch in (1, 3, 11):
        assert_exact(engine, model, batch, *shape[1:])


@pytest.mark.parametrize("kind", ["3x3", "pointwise with a residual", "shrinking", "odd channels", "deep", "matrices"])
def test_they_do_on_a_xavier(gpu, kind):
    model, shape = LAYERS[kind].stack(8)
    engine = smelt.build(model, device=gpu, precision="fp16", arch="xavier", multiprocessors=8)
    assert engine.inspect().family == "volta"
    assert shared_count(engine.inspect()) >= 2
    assert_exact(engine, model, *shape)


@pytest.mark.parametrize("board", ["orin-nano", "thor"])
@pytest.mark.parametrize("kind", ["3x3 with a residual", "deep"])
def test_shared_kernels_stay_in_registers(kind, board, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    smelt.build(LAYERS[kind].stack(0)[0], device="cuda", precision="fp16", arch=board, cache=False)
    logs = [path.with_suffix(".log") for path in tmp_path.glob("*.cu") if "Divisor{" in path.read_text()]
    assert logs
    assert all(re.search(r"\b0 bytes stack frame", log.read_text()) for log in logs)


@pytest.mark.parametrize("kind", ["3x3", "pointwise"])
def test_they_do_in_eight_bits(gpu, kind):
    model, shape = LAYERS[kind].stack(6)
    feeds = feeds_of(*shape)
    options = {"device": gpu, "precision": "int8", "calibration": [feeds], **BOARD}
    shared, own = (smelt.build(model, own_kernels=wanted, **options) for wanted in (False, True))
    assert shared_count(shared.inspect()) >= 2
    np.testing.assert_array_equal(shared.run(feeds)["y"], own.run(feeds)["y"])


def test_a_tuned_engine_has_its_own_kernels_and_later_builds_use_its_timings(gpu, tmp_path):
    model, shape = LAYERS["pointwise"].stack(7)
    options = {"device": gpu, "precision": "fp16", "timing_cache": tmp_path / "timings.tsv", **BOARD}
    untuned = shared_count(smelt.build(model, **options).inspect())
    tuned = smelt.build(model, tune=10, **options)
    later = smelt.build(model, **options)
    assert shared_count(tuned.inspect()) == 0
    assert shared_count(later.inspect()) < untuned
    for engine in (tuned, later):
        assert_exact(smelt.load(engine.serialize(), multiprocessors=8, recompile=False), model, *shape)
