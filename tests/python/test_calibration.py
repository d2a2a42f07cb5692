"""INT8 and FP8 after training, from Python."""

import json
import struct
import subprocess
import sys

import numpy as np
import onnx
import pytest
from exec_support import read_json, smeltexec
from quantize_support import (
    Weights,
    eight_bit_share,
    encoder_layer,
    images,
    notes_of,
    relative_error,
    residual_net,
    sequences,
    worst_error,
)
from support import assert_same, ints, make_model, normal

import smelt

# Rounding costs each factor about 0.8% in INT8, and 2.7% in FP8. These allow for a few layers of that.
LIMITS = {"int8": 0.03, "fp8": 0.1}


def int8(model, samples, device="cpu", **options):
    return smelt.build(model, device=device, precision="int8", calibration=samples, **options)


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize(("make", "make_samples"), [(residual_net, images), (encoder_layer, sequences)])
def test_a_calibrated_network_stays_close_on_other_samples(device, make, make_samples, precision):
    engine = smelt.build(make(), device=device, precision=precision, calibration=iter(make_samples(24)))
    assert eight_bit_share(engine)[2] >= 40
    assert f"are in {precision}" in notes_of(engine) and "24 samples (minmax)" in notes_of(engine)
    assert 1e-3 < worst_error(engine, make(), make_samples(8, seed=1)) < LIMITS[precision]


def test_an_engine_takes_shapes_that_it_was_not_calibrated_at(device):
    batch = {"x": np.concatenate([sample["x"] for sample in images(3, seed=1, side=17)])}
    assert worst_error(int8(residual_net(), images(24), device), residual_net(), [batch]) < LIMITS["int8"]


def test_smoothing_saves_a_transformer_from_its_outliers():
    model = encoder_layer(outlier=60)
    smooth, plain = (
        worst_error(int8(model, sequences(16), smoothing=strength), model, sequences(4, seed=1))
        for strength in (0.5, 0)
    )
    assert smooth < LIMITS["int8"] < plain / 3


def one_product(width=32, scale=1.0):
    w = Weights()
    return make_model(f"(float[N, {width}] x) => (float[N, 16] y) {{ y = MatMul(x, {w.matrix(width, 16, scale)}) }}", w)


def rows(count, seed=0):
    return [{"x": x} for x in np.random.default_rng(seed).standard_normal((count, 256, 32), np.float32)]


def test_each_output_channel_has_its_own_scale():
    model = one_product(scale=np.logspace(-4, 4, 16))
    (sample,) = rows(1, seed=1)
    actual, expected = int8(model, rows(4)).run(sample)["y"], smelt.build(model, device="cpu").run(sample)["y"]
    assert max(map(relative_error, actual.T, expected.T)) < 0.02


def measured_range(tmp_path, samples, **options):
    int8(one_product(), samples, smoothing=0, save_calibration=tmp_path / "scales.json", **options)
    saved = json.loads((tmp_path / "scales.json").read_text())["tensors"]["x"]
    return saved["low"][0], saved["high"][0]


def test_minmax_spans_all_samples(tmp_path):
    values = np.array([sample["x"] for sample in rows(5)])
    assert measured_range(tmp_path, rows(5)) == pytest.approx((values.min(), values.max()))


@pytest.mark.parametrize("percentile", [90, 99, 99.9])
def test_a_percentile_is_that_of_the_magnitudes(tmp_path, percentile):
    samples = [{"x": sample["x"] * (1 + place)} for place, sample in enumerate(rows(8))]
    edge = np.percentile(np.abs([sample["x"] for sample in samples]), percentile)
    found = measured_range(tmp_path, samples, calibration_method="percentile", calibration_percentile=percentile)
    assert found == pytest.approx((-edge, edge), rel=0.02)


def test_least_error_finds_the_best_place_to_clip(tmp_path):
    values = np.random.default_rng(0).laplace(size=(16, 2048, 32)).astype(np.float32)

    def squared_error(edge):
        step = edge / 127
        return np.mean((np.clip(np.rint(values / step), -127, 127) * step - values) ** 2)

    _, edge = measured_range(tmp_path, [{"x": x} for x in values], calibration_method="mse")
    assert edge < 0.9 * np.abs(values).max()
    assert squared_error(edge) < 1.02 * min(map(squared_error, np.arange(7, 14, 0.5)))


def test_entropy_gives_up_a_rare_outlier(tmp_path):
    samples = rows(16)
    samples[3]["x"][0, 0] = 40
    assert 3 < measured_range(tmp_path, samples, calibration_method="entropy")[1] < 8


def test_values_beyond_the_range_saturate(device):
    model = one_product()
    engine = int8(model, [{"x": np.array([[-1] * 32, [1] * 32], np.float32)}], device, smoothing=0)
    signs = np.sign(rows(1)[0]["x"])
    assert relative_error(engine.run({"x": signs * 1e6})["y"], engine.run({"x": signs})["y"]) < 0.01


def test_a_head_that_joins_boxes_and_scores_keeps_its_resolution(device):
    w = Weights()
    graph = f"""(float[1, 3, 12, 12] x) => (float[1, 12, 12, 12] y) {{
        stem = Conv<pads=[1,1,1,1]>(x, {w.filters(32, 3, 3)})
        stem_on = Relu(stem)
        neck = Conv<pads=[1,1,1,1]>(stem_on, {w.filters(32, 32, 3)})
        neck_on = Relu(neck)
        offsets = Conv(neck_on, {w.filters(4, 32, 1)})
        boxes = Mul(offsets, {w.add(640)})
        logits = Conv(neck_on, {w.filters(8, 32, 1)})
        scores = Sigmoid(logits)
        y = Concat<axis=1>(boxes, scores)
    }}"""
    model, (sample,) = make_model(graph, w), images(1, seed=1)
    engine = int8(model, images(16), device)
    actual, expected = engine.run(sample)["y"], smelt.build(model, device="cpu").run(sample)["y"]
    assert eight_bit_share(engine)[:2] == (1, 4)
    assert np.abs(actual - expected)[:, 4:].mean() < 0.005
    assert relative_error(actual[:, :4], expected[:, :4]) < 0.02


def test_a_classifier_stays_in_float():
    """It sees one value of each channel for a sample, and another class may fire a channel that was silent."""
    engine = int8(residual_net(), images(4))
    assert [kernel.precision for kernel in engine.inspect().kernels if kernel.name == "matmul"] == ["fp32"]


def test_rounding_keeps_the_total_of_each_filter(device):
    """Here every tap but one lies 0.45 of a step above a level, which on a flat image would add up."""
    filters = np.full((16, 16, 3, 3), 10.45 / 127, np.float32)
    filters[:, 0, 0, 0] = 1
    model = make_model("(float[1, 16, 3, 3] x) => (float[1, 16, 1, 1] y) { y = Conv(x, w) }", {"w": filters})
    light, dark = ({"x": np.full((1, 16, 3, 3), level, np.float32)} for level in (1, -1))
    assert worst_error(int8(model, [light, dark], device, smoothing=0), model, [light]) < 0.005


def test_large_tensors_stay_in_8_bits_between_convolutions(tmp_path):
    onnx.save(residual_net(), tmp_path / "model.onnx")
    flags = (f"--onnx={tmp_path}/model.onnx", "--int8", "--device=cpu", "--profilingVerbosity=detailed")
    smeltexec(*flags, "--skipInference", f"--exportLayerInfo={tmp_path}/layers.json")
    layers = [layer for layer in read_json(tmp_path / "layers.json")["Layers"] if layer["LayerType"] == "conv"]
    written = [layer["Outputs"][0]["Format/Datatype"] for layer in layers]
    assert len(written) == 7 and all("int8" in kind.lower() for kind in written[:-1]), written


def test_a_pinned_layer_stays_in_float():
    engine = int8(fragile_chain(), rows(4), fp32_nodes=["layer5"])
    assert {kernel.precision for kernel in engine.inspect().kernels if "MatMul 'layer5'" in kernel.nodes} == {"fp32"}
    assert eight_bit_share(engine)[:2] == (6, 8)


def test_a_model_in_half_precision_is_calibrated_too(device):
    weights = {"w": normal(32, 16).astype(np.float16)}
    model = make_model("(float16[N, 32] x) => (float16[N, 16] y) { y = MatMul(x, w) }", weights)
    samples = [{"x": sample["x"].astype(np.float16)} for sample in rows(4)]
    engine = int8(model, samples, device)
    assert eight_bit_share(engine) == (1, 1, 100) and engine.run(samples[0])["y"].dtype == np.float16
    assert relative_error(engine.run(samples[0])["y"], samples[0]["x"] @ weights["w"].astype(np.float64)) < 0.02


def test_a_model_with_nothing_to_quantise_says_so():
    model = make_model("(float[N, 32] x) => (float[N, 32] y) { y = Relu(x) }")
    assert notes_of(int8(model, rows(2))) == "no product is in 8 bits"


@pytest.mark.parametrize("cache", [False, True])
def test_memory_does_not_grow_with_the_samples(tmp_path, cache):
    graph = "(float[N, 32] x) => (float[1, 16] y) { row = Gather(x, first) y = MatMul(row, w) }"
    onnx.save(make_model(graph, {"first": ints(0), "w": normal(32, 16)}), tmp_path / "model.onnx")
    script = f"""
import resource, numpy as np, smelt
x = np.random.default_rng(0).standard_normal((1 << 15, 32), np.float32)
for count in (70, 120):
    samples = ({{"x": x + sample}} for sample in range(count))
    smelt.build("model.onnx", device="cpu", precision="int8", calibration=samples, cache={cache} and "cache")
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    few, many = map(int, done.stdout.split())
    assert many - few < 100  # of the 200 MiB more that it was given


def test_a_sample_may_reuse_its_memory():
    def reusing():
        x = np.empty((256, 32), np.float32)
        for sample in rows(6):
            x[:] = sample["x"]
            yield {"x": x}

    (sample,) = rows(1, seed=1)
    for cache in (False, True):
        expected = int8(one_product(), rows(6), cache=False).run(sample)
        assert_same(int8(one_product(), reusing(), cache=cache).run(sample), expected, 0)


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
        (lambda text: text.replace('"x"', '"z"'), "no scale for any tensor"),
    ],
)
def test_a_damaged_calibration_is_refused(saved, damage, cause):
    saved.write_text(damage(saved.read_text()))
    with pytest.raises(smelt.Error, match=cause):
        int8(one_product(), None, calibration_file=saved)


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


def fragile_chain():
    """Eight layers. The fourth takes differences of large and nearly equal numbers, which 8 bits cannot hold."""
    w = Weights()
    lines = []
    for layer in range(8):
        source, matrix = f"h{layer}" if layer else "x", w.matrix(32, 32)
        if layer == 3:
            w[matrix] -= w[matrix].mean(0)
            lines.append(f"level = ReduceMax(h3, last) common = Mul(level, {w.add(12)}) raised = Add(h3, common)")
            source = "raised"
        lines.append(f"[layer{layer}] {f'h{layer + 1}' if layer < 7 else 'y'} = MatMul({source}, {matrix})")
    return make_model(f"(float[N, 32] x) => (float[N, 32] y) {{ {' '.join(lines)} }}", w | {"last": np.array([1])})


def test_a_layer_that_causes_most_of_the_error_stays_in_float_unasked():
    engine = int8(fragile_chain(), rows(8))
    assert eight_bit_share(engine)[:2] == (7, 8)
    assert "kept in float for accuracy: MatMul 'layer3'" in notes_of(engine)


@pytest.mark.parametrize(("precision", "budget"), [("int8", 0.035), ("fp8", 0.11)])
def test_a_budget_is_met_on_unseen_data_with_most_work_in_8_bits(device, tmp_path, precision, budget):
    options = {"device": device, "precision": precision}
    engine = smelt.build(
        fragile_chain(), calibration=rows(24), max_error=budget, save_calibration=tmp_path / "mix", **options
    )
    plain_error = float(notes_of(engine).split(f"plain {precision} has ")[1].split()[0])
    assert worst_error(engine, fragile_chain(), rows(16, seed=1)) <= budget < plain_error
    assert eight_bit_share(engine)[2] > 50 and "MatMul 'layer3'" in notes_of(engine)
    again = smelt.build(fragile_chain(), calibration_file=tmp_path / "mix", **options)
    assert_same(again.run(rows(1)[0]), engine.run(rows(1)[0]), 0)


def test_a_budget_alone_chooses_the_precision(device):
    loose, tight = (smelt.build(one_product(), device=device, calibration=rows(4), max_error=e) for e in (0.1, 1e-5))
    assert eight_bit_share(loose) == (1, 1, 100)
    assert "no product is in 8 bits" in notes_of(tight)
    assert worst_error(tight, one_product(), rows(2, seed=1)) <= 1e-5


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({}, smelt.UsageError, "int8 needs scales.*--calibrate"),
        ({"precision": "fp8"}, smelt.UsageError, "fp8 needs scales"),
        ({"calibration": []}, smelt.UsageError, "no samples"),
        ({"calibration": rows(1)[0]}, smelt.UsageError, "not one dict"),
        ({"calibration": "folder"}, smelt.UsageError, "calibration_file="),
        ({"calibration": 5}, smelt.UsageError, "iterable of feeds"),
        ({"calibration": [np.zeros(3)]}, smelt.UsageError, "sample 1: feeds must be a dict"),
        ({"calibration": [*rows(1), {"z": 1}]}, smelt.InputError, "sample 2: the model has no input 'z'"),
        ({"calibration": [{"x": np.zeros((2, 31), np.float32)}]}, smelt.InputError, "sample 1: .*31"),
        ({"calibration": [{"x": np.full((2, 32), np.nan, np.float32)}]}, smelt.InputError, "NaN or infinity in 'x'"),
        ({"calibration": rows(1), "precision": "fp16"}, smelt.UsageError, "for int8 and fp8"),
        ({"calibration": rows(1), "calibration_method": "best"}, smelt.UsageError, "choose minmax"),
        ({"calibration": rows(1), "calibration_percentile": 101}, smelt.UsageError, "at most 100"),
        ({"calibration": rows(1), "smoothing": "much"}, smelt.UsageError, "must be a number"),
        ({"calibration": rows(1), "smoothing": 2}, smelt.UsageError, "from 0 to 1"),
        ({"calibration": rows(1), "max_error": 0.1}, smelt.UsageError, "two samples"),
        ({"calibration": rows(2), "max_error": 0}, smelt.UsageError, "must be positive"),
        ({"max_error": 0.1}, smelt.UsageError, "needs real inputs"),
        ({"save_calibration": "scales.json"}, smelt.UsageError, "no calibration to save"),
        ({"calibration_file": "absent.json"}, smelt.FileError, "absent.json"),
    ],
)
def test_a_wrong_call_names_its_cause(options, kind, cause):
    with pytest.raises(kind, match=cause):
        smelt.build(one_product(), **{"device": "cpu", "precision": "int8"} | options)


@pytest.mark.parametrize("cache", [False, True])
def test_what_the_samples_raise_reaches_the_caller(cache):
    def failing():
        yield from rows(2)
        raise KeyError("the loader broke")

    with pytest.raises(KeyError, match="the loader broke"):
        int8(one_product(), failing(), cache=cache)


def test_every_saved_range_holds_zero_whichever_way_its_ends_round(tmp_path):
    graph = "(float[1, 16, 3, 3] x) => (float[1, 8, 3, 3] y) { c = Conv(x, u)  r = Relu(c)  y = Conv(r, v) }"
    weights = {"u": normal(16, 16, 1, 1), "v": np.sign(normal(8, 16, 1, 1))}
    model, file = make_model(graph, weights), tmp_path / "scales.json"
    options = {"device": "cpu", "precision": "int8", "cache": False}
    for _ in range(100):
        feeds = {"x": normal(1, 16, 3, 3)}
        first = smelt.build(model, calibration=[feeds], save_calibration=file, **options)
        assert max(json.loads(file.read_text())["tensors"]["r"]["low"]) == 0
    again = smelt.build(model, calibration_file=file, **options)
    np.testing.assert_array_equal(again.run(feeds)["y"], first.run(feeds)["y"])
