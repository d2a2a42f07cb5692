"""INT8 and FP8 after training, from Python."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from exec_support import read_json, smeltexec
from quantize_support import (
    LIMITS,
    Weights,
    eight_bit_share,
    encoder_layer,
    images,
    int8,
    notes_of,
    one_product,
    relative_error,
    residual_net,
    rows,
    sequences,
    worst_error,
)
from support import assert_same, ints, make_model, normal, run_onnxruntime

import smelt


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


def test_fp8_weights_neither_shift_the_mean_nor_fill_the_padding(device):
    graph = "(float[1,256,W] x) => (float[] y) { y = Conv<pads=[9,9]>(x, w) }"
    model, feeds = make_model(graph, {"w": normal(64, 256, 3) / 28}), {"x": 4 + normal(1, 256, 400) / 2}
    y = smelt.build(model, device=device, precision="fp8", emulate=True, calibration=[feeds]).run(feeds)["y"]
    assert not y[..., :7].any()
    # Rounding to the nearest would leave about 0.1.
    assert (y - run_onnxruntime(model, feeds)["y"]).mean(-1).std() < 0.03


def test_smoothing_saves_a_transformer_from_its_outliers():
    model = encoder_layer(outlier=60)
    smooth, plain = (
        worst_error(int8(model, sequences(16), smoothing=strength), model, sequences(4, seed=1))
        for strength in (0.5, 0)
    )
    assert smooth < LIMITS["int8"] < plain / 3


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


def test_weights_make_up_for_each_others_rounding_where_channels_vary_together(device, tmp_path):
    """One large weight on a silent channel makes every output's steps coarse."""
    random = np.random.default_rng(0)
    weights, mixing = random.standard_normal((32, 16), np.float32), random.standard_normal((2, 32), np.float32)
    weights[0], mixing[:, 0] = 40, 0
    model = make_model("(float[N, 32] x) => (float[N, 16] y) { y = MatMul(x, w) }", {"w": weights})
    *samples, unseen = ({"x": sample["x"][:, :2] @ mixing} for sample in rows(5))
    file = tmp_path / "scales.json"
    informed = int8(model, samples, device, smoothing=0, save_calibration=file)
    content = json.loads(file.read_text())
    del content["tensors"]["x"]["correlations"]
    file.write_text(json.dumps(content))
    plain = int8(model, None, device, calibration_file=file)
    assert worst_error(informed, model, [unseen]) < worst_error(plain, model, [unseen]) / 2


@pytest.mark.parametrize("activation", [np.abs, np.positive])
def test_a_channel_that_the_samples_hardly_stirred_has_room_to_fire(device, activation):
    *samples, unseen = ({"x": activation(sample["x"])} for sample in rows(5))
    for sample in samples:
        sample["x"][1:, :4] = 0
        sample["x"][0, :4] /= 100
    assert worst_error(int8(one_product(), samples, device), one_product(), [unseen]) < LIMITS["int8"]


def test_values_that_a_samples_rows_share_are_not_taken_for_many(device):
    """As attention's results are. These samples show each channel 32 values, not 8,192."""
    shared = np.random.default_rng(2).standard_normal((96, 32), np.float32)
    inputs = [sample["x"] / 100 + row for sample, row in zip(rows(32), shared[:32], strict=True)]
    repeated, once = (
        worst_error(int8(one_product(), samples, device), one_product(), [{"x": shared[32:]}])
        for samples in ([{"x": x} for x in inputs], [{"x": shared[:32]}])
    )
    assert repeated == pytest.approx(once, rel=0.1)


def bottleneck(activation, stride):
    w = Weights()
    graph = f"""(float[N, 3, H, W] x) => (float[N, 128, A, B] y) {{
        stem = Conv<pads=[1,1,1,1]>(x, {w.filters(64, 3, 3)})
        entry = {activation}(stem)
        inner = Conv<pads=[1,1,1,1], strides=[{stride},{stride}]>(entry, {w.filters(32, 64, 3)})
        inner_on = Relu(inner)
        [last] wide = Conv(inner_on, {w.filters(128, 32, 1)})
        [shortcut] skipped = Conv<strides=[{stride},{stride}]>(entry, {w.filters(128, 64, 1)})
        sum = Add(wide, skipped)
        y = Relu(sum)
    }}"""
    return make_model(graph, w)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    ("precision", "activation", "is_joined"), [("int8", "Relu", True), ("int8", "Tanh", False), ("fp8", "Tanh", True)]
)
def test_a_shortcut_joins_the_last_convolution_if_their_inputs_are_of_one_type(
    device, precision, activation, is_joined, stride
):
    model = bottleneck(activation, stride)
    engine = smelt.build(model, device=device, precision=precision, calibration=images(16), max_error=1)
    together = [kernel for kernel in engine.inspect().kernels if {"Conv 'last'", "Conv 'shortcut'"} <= {*kernel.nodes}]
    assert eight_bit_share(engine)[0] == (2 if is_joined else 3) and (together or not is_joined)
    assert worst_error(engine, model, images(4, seed=1, side=13)) < LIMITS[precision]


def test_large_tensors_stay_in_8_bits_between_convolutions(tmp_path):
    onnx.save(residual_net(), tmp_path / "model.onnx")
    flags = (f"--onnx={tmp_path}/model.onnx", "--int8", "--device=cpu", "--profilingVerbosity=detailed")
    smeltexec(*flags, "--skipInference", f"--exportLayerInfo={tmp_path}/layers.json")
    layers = [layer for layer in read_json(tmp_path / "layers.json")["Layers"] if layer["LayerType"] == "conv"]
    written = [layer["Outputs"][0]["Format/Datatype"] for layer in layers]
    assert len(written) == 7 and all("int8" in kind.lower() for kind in written[:-1]), written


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


def test_taps_that_only_meet_padding_leave_the_bias_alone():
    w = normal(16, 16, 3, 3)
    w[..., 1, 1] = np.eye(16) * np.abs(w).max((1, 2, 3))[:, None]  # which FP8 holds exactly
    model = make_model("(float[N, 16, 1, 1] x) => (float[] y) { y = Conv <pads = [1, 1, 1, 1]> (x, w) }", {"w": w})
    feeds = {"x": np.ones((4, 16, 1, 1), np.float32)}
    engine = smelt.build(model, device="cpu", precision="fp8", calibration=[feeds])
    np.testing.assert_allclose(engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"], rtol=2e-3)
