"""An engine's kernels serve another host, which plans them again. scripts/arm-test makes the command that of Arm."""

import pytest
from cli_support import call
from random_graphs.check import Target
from random_graphs.themes import random_case
from shared_layers import LAYERS

import smelt

TARGETS = [("orin-nano", "fp16"), ("orin-nano", "int8"), ("agx-orin", "tf32"), ("sm_90", "fp16")]


def assert_needs_no_compiler(engine, path, monkeypatch):
    engine.save(path)
    monkeypatch.setenv("SMELT_DRIVER_VERSION", "0.0")
    monkeypatch.setenv("SMELT_NVRTC", "absent")
    shown = call("inspect", path)
    assert shown.stderr == ""
    assert "Estimate for" in shown.stdout


@pytest.mark.parametrize("kind", ["3x3", "pointwise with a residual", "matrices"])
def test_shared_kernels_need_no_compiler_there(kind, tmp_path, monkeypatch):
    engine = smelt.build(LAYERS[kind].stack(0)[0], device="cuda", precision="fp16", arch="orin-nano")
    assert_needs_no_compiler(engine, tmp_path / "m.smelt", monkeypatch)


@pytest.mark.parametrize("seed", range(24))
def test_nor_do_those_of_random_graphs(seed, tmp_path, monkeypatch):
    arch, precision = TARGETS[seed % len(TARGETS)]
    case = random_case(seed, Target("cuda", precision))
    calibration = case.feeds if precision == "int8" else None
    engine = smelt.build(case.to_onnx(), device="cuda", precision=precision, arch=arch, calibration=calibration)
    assert_needs_no_compiler(engine, tmp_path / "m.smelt", monkeypatch)
