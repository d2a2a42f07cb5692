"""INT8 and FP8 after training, from the command and from smeltexec."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import call, refusal, report
from exec_support import failure, quickly, warnings_of
from PIL import Image
from quantize_support import images, residual_net

import smelt

pytestmark = pytest.mark.usefixtures("in_tmp_path")
INT8 = ("model.onnx", "--device", "cpu", "--precision", "int8")


@pytest.fixture(autouse=True)
def files(in_tmp_path):
    onnx.save(residual_net(), "model.onnx")
    for folder, seed in (("samples", 0), ("unseen", 1)):
        Path(folder).mkdir()
        for number, sample in enumerate(images(8, seed)):
            np.save(f"{folder}/{number}.npy", sample["x"])


def test_the_command_and_python_calibrate_alike():
    assert "are in int8" in call("build", *INT8, "--calibrate", "samples", "-o", "engine").stdout
    call("run", *INT8, "--calibrate", "x=samples", "--input", "unseen/0.npy", "-o", "out.npz")
    (sample,) = images(1, seed=1)
    expected = smelt.build("model.onnx", device="cpu", precision="int8", calibration=images(8)).run(sample)["y"]
    np.testing.assert_array_equal(smelt.load("engine").run(sample)["y"], expected)
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected)


def test_bench_and_compare_calibrate():
    assert not report("bench", *INT8, "--calibrate", "samples", "--runs", 1)["timing_only"]
    assert report("compare", *INT8, "--calibrate", "samples", "--input", "unseen", "--runs", 1)["passed"]
    assert report("compare", *INT8, "--calibrate", "samples", "--max-error", 0.01, "--input", "unseen")["passed"]


def test_images_are_prepared_as_for_a_run_whatever_the_batch():
    Path("photos").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(f"photos/{number}.png")
    preparation = ("--mean", 0.5, "--std", 0.25, "--shape", "x:64x3x12x12")
    call("build", *INT8, "--calibrate", "photos", *preparation, "--save-calibration", "command.json", "-o", "engine")
    samples = [{"x": np.float32((image.transpose(2, 0, 1)[None] / 255 - 0.5) / 0.25)} for image in pixels]
    smelt.build("model.onnx", device="cpu", precision="int8", calibration=samples, save_calibration="python.json")
    command, python = (json.loads(Path(f"{name}.json").read_text()) for name in ("command", "python"))
    assert command["samples"] == 3
    assert command["tensors"]["joined"]["peak"] == pytest.approx(python["tensors"]["joined"]["peak"], rel=1e-4)


def test_a_saved_calibration_serves_the_command_and_smeltexec():
    method = ("--calibration-method", "percentile", "--calibration-percentile", 99.9, "--smoothing", 0.3)
    call("build", *INT8, "--calibrate", "samples", *method, "--save-calibration", "scales", "-o", "first")
    assert "'scales' (percentile)" in call("build", *INT8, "--calibration-file", "scales", "-o", "second").stdout
    done = quickly("--onnx=model.onnx", "--device=cpu", "--int8", "--fp16", "--calib=scales", "--saveEngine=third")
    assert "are in int8" in done.stdout and not warnings_of(done, "timing only")
    first, *others = (smelt.load(name).run(images(1)[0])["y"] for name in ("first", "second", "third"))
    np.testing.assert_array_equal(others, [first, first])


def test_smeltexec_reads_tensorrts_cache():
    Path("cache").write_text("TRT-8601-EntropyCalibration2\nx: 3c010204\nstem_on: 3d800000\na_on: 3d800000\n")
    done = quickly("--onnx=model.onnx", "--int8", "--calib=cache")
    assert "2 of 8 products" in done.stdout and warnings_of(done, "stay in float")
    assert warnings_of(quickly("--onnx=model.onnx", "--calib=cache"), "no effect without --int8")
    assert "does not calibrate on random data" in failure("--onnx=model.onnx", "--int8", "--calib=absent")


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_without_scales_smeltexec_times_the_same_kernels(precision):
    done = quickly("--onnx=model.onnx", f"--{precision}", "--fp16")
    assert warnings_of(done, "timing only") and "6 of 8 products" in done.stdout and f"in {precision}" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ((), 2, "--calibrate FOLDER"),
        (("--calibrate", "absent"), 1, "no such folder"),
        (("--calibrate", "samples", "--calibration-method", "best"), 2, "choose minmax"),
        (("--calibrate", "samples", "--max-error", 0), 2, "--max-error"),
        (("--calibrate", "samples", "--save-calibration", "model.onnx"), 2, "names the model itself"),
        (("--calibrate", "samples", "--save-calibration", "absent/scales"), 1, "folder does not exist"),
        (("--calibration-file", "model.onnx"), 1, "either this is no text file"),
        (("--smoothing", 0), 2, "requires --calibrate"),
        (("--max-error", 0.1), 2, "needs real inputs"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, status, cause):
    assert cause in refusal("build", *INT8, *arguments, "-o", "engine", status=status)
    assert not Path("engine").exists()


def test_a_saved_engine_cannot_be_calibrated():
    call("build", "model.onnx", "--device", "cpu", "-o", "engine")
    assert "need the ONNX model" in refusal("run", "engine", "--calibrate", "samples", status=2)
