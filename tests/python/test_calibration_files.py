"""Saved calibrations, and TensorRT's cache."""

import base64
import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from engines import make_calibration
from quantize_support import (
    LIMITS,
    eight_bit_share,
    encoder_layer,
    images,
    int8,
    notes_of,
    one_product,
    residual_net,
    rows,
    sequences,
    worst_error,
)
from support import assert_same, make_model

import smelt


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize(("make", "make_samples"), [(residual_net, images), (encoder_layer, sequences)])
def test_a_saved_calibration_and_a_saved_engine_give_the_same_results(tmp_path, make, make_samples, precision):
    file, options = tmp_path / "scales.json", {"device": "cpu", "precision": precision}
    first = smelt.build(make(), calibration=make_samples(8), save_calibration=file, **options)
    first.save(tmp_path / "engine")
    again = smelt.build(make(), calibration_file=file, **options)
    (sample,) = make_samples(1, seed=1)
    assert "scales.json" in notes_of(again)
    for engine in (again, smelt.load(tmp_path / "engine")):
        assert_same(engine.run(sample), first.run(sample), 0)


@pytest.fixture
def saved(tmp_path):
    int8(one_product(), rows(2), save_calibration=tmp_path / "scales.json")
    return tmp_path / "scales.json"


def test_the_calibration_of_another_model_is_refused(saved):
    with pytest.raises(smelt.UsageError, match="belongs to another model"):
        int8(one_product(scale=2), None, calibration_file=saved)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-20], "neither a whole calibration"),
        (lambda text: "", "is empty"),
        (lambda text: text.replace('"version":1', '"version":2'), "version 2"),
        (lambda text: text.replace('"peak"', '"peek"'), "damaged"),
        (lambda text: text.replace('"high":[', '"high":[1,'), "does not fit"),
        (lambda text: text.replace('"low":[-', '"low":['), "does not fit"),
        (lambda text: text.replace('"deviations":[', '"deviations":[1,'), "does not fit"),
        (lambda text: text.replace('"correlations":"', '"correlations":"AAAA'), "does not fit"),
        (lambda text: text.replace('"correlations":"', '"correlations":"????'), "for 'x' are not base64"),
        (lambda text: text.replace('"x"', '"z"'), "no scale for any tensor"),
    ],
)
def test_a_damaged_calibration_is_refused(saved, damage, cause):
    saved.write_text(damage(saved.read_text()))
    with pytest.raises(smelt.Error, match=cause):
        int8(one_product(), None, calibration_file=saved)


def test_the_saved_correlations_are_those_of_the_samples(tmp_path):
    mixing = np.random.default_rng(1).standard_normal((32, 32), np.float32)
    samples = [{"x": sample["x"][:100] @ mixing + 1000} for sample in rows(3)]
    int8(one_product(), samples, save_calibration=tmp_path / "scales.json")
    entry = json.loads((tmp_path / "scales.json").read_text())["tensors"]["x"]
    seen = np.concatenate([sample["x"] for sample in samples]).astype(np.float64)
    pairs = np.frombuffer(base64.b64decode(entry["correlations"], validate=True), np.int8)
    np.testing.assert_allclose(entry["deviations"], seen.std(0), rtol=1e-4)
    np.testing.assert_allclose(pairs, 127 * np.corrcoef(seen.T)[np.tril_indices(32, -1)], atol=0.51)


def test_correlations_that_no_data_can_have_still_give_a_sound_engine(saved):
    content = json.loads(saved.read_text())
    content["tensors"]["x"]["correlations"] = base64.b64encode(np.full(32 * 31 // 2, -127, np.int8)).decode()
    saved.write_text(json.dumps(content))
    assert worst_error(int8(one_product(), None, calibration_file=saved), one_product(), rows(1)) < LIMITS["int8"]


def tensorrt_cache(folder, peaks):
    lines = [f"{name}: {struct.pack('>f', peak / 127).hex()}" for name, peak in peaks.items()]
    (folder / "cache").write_bytes("\r\n".join(["TRT-8601-EntropyCalibration2", *lines, ""]).encode())
    return folder / "cache"


def test_tensorrts_scales_are_used_as_they_are(device, tmp_path):
    model = make_model(
        '(float[N, 32] "in:0") => (float[N, 32] y) { y = MatMul("in:0", w) }', {"w": np.eye(32, dtype="f")}
    )
    file = tensorrt_cache(tmp_path, {"(Unnamed Layer* 3) [Constant]_output": 1, "in:0": 127 / 32, "y": 5})
    engine, x = int8(model, None, device, calibration_file=file), rows(1)[0]["x"] * 2
    assert "TRT-8601-EntropyCalibration2" in notes_of(engine)
    assert_same(engine.run({"in:0": x})["y"], np.clip(np.rint(x * 32), -128, 127) / 32, 1e-3)


def test_a_layer_that_tensorrts_cache_lacks_stays_in_float(device, tmp_path):
    names = ["stem_on", "a_on", "first", "shortcut", "c_on"]
    probe = residual_net()
    probe.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    tensors = smelt.build(probe, device="cpu").run({"x": np.concatenate([sample["x"] for sample in images(16)])})
    file, notices = tensorrt_cache(tmp_path, {name: np.abs(tensors[name]).max() for name in names}), []
    engine = int8(residual_net(), None, device, calibration_file=file, on_notice=notices.append)
    assert eight_bit_share(engine)[:2] == (5, 8)
    assert any("1 of 6 layers, such as 'joined'" in notice for notice in notices)
    assert worst_error(engine, residual_net(), images(4, seed=1)) < LIMITS["int8"]


def test_a_bad_cache_of_tensorrt_is_refused(tmp_path):
    with pytest.raises(smelt.UsageError, match="another model"):
        int8(one_product(), None, calibration_file=tensorrt_cache(tmp_path, {"images": 1}))
    (tmp_path / "cache").write_text("TRT-8601-EntropyCalibration2\nx: 0.5\n")
    with pytest.raises(smelt.FileError, match="line 2"):
        int8(one_product(), None, calibration_file=tmp_path / "cache")


def test_a_calibration_of_format_1_opens_whichever_scales_are_folded(tmp_path):
    model, sample = make_calibration.make_model(), make_calibration.make_sample()
    stored = Path(make_calibration.__file__).with_name("calibration-1.json")
    engine = int8(model, None, calibration_file=stored, save_calibration=tmp_path / "again.json")
    assert "kept in float for accuracy: MatMul" in notes_of(engine)
    assert "want of a scale" not in notes_of(engine)
    assert worst_error(engine, model, [sample]) < LIMITS["int8"]
    again = int8(model, None, calibration_file=tmp_path / "again.json")
    assert_same(again.run(sample), engine.run(sample), 0)
