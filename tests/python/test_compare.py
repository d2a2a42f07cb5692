"""`smelt compare`: its references, measures, limits and data sets."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import call, refusal, save_model
from compare_support import compared, save_arrays, save_residual_network, with_onnxruntime  # noqa: F401
from support import make_model, normal

import smelt

pytestmark = pytest.mark.usefixtures("with_onnxruntime")

CPU = ("--device", "cpu")


def against(actual, expected, *arguments, status=0):
    """The report on an engine that gives `actual` where `expected` was saved."""
    kind = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(actual.dtype)).lower()
    port = f"{kind}[{', '.join(map(str, actual.shape))}]"
    save_model(f"({port} x) => ({port} y) {{ y = Identity(x) }}")
    np.save("x.npy", actual)
    np.savez("expected.npz", y=expected)
    return compared("model.onnx", *CPU, "--input", "x.npy", "--against", "expected.npz", *arguments, status=status)


def passing_on(actual, expected):
    """The arguments for an engine whose outputs are `actual`, where `expected` were saved. Both are floats by name."""
    ports = {name: f"float[{', '.join(map(str, value.shape))}] {name}" for name, value in actual.items()}
    body = " ".join(f"{name} = Identity({name}_in)" for name in actual)
    save_model(f"({', '.join(port + '_in' for port in ports.values())}) => ({', '.join(ports.values())}) {{ {body} }}")
    np.savez("in.npz", **{f"{name}_in": value for name, value in actual.items()})
    np.savez("expected.npz", **expected)
    return "model.onnx", *CPU, "--input", "in.npz", "--against", "expected.npz"


def test_the_default_reference_is_onnxruntime(device):
    done = call("compare", save_residual_network("model.onnx", blocks=1), "--device", device, "--runs", 1)
    assert "ONNX Runtime 1." in done.stdout
    assert done.stdout.endswith("PASS\n")
    assert "generated inputs" in done.stderr


def test_the_evaluator_stands_in_and_the_report_says_so(device, monkeypatch):
    monkeypatch.setenv("SMELT_ONNXRUNTIME", "absent.so")
    model = save_residual_network("model.onnx", blocks=1)
    report = compared(model, "--device", device, "--precision", "fp32")
    assert report["reference"]["kind"] == "evaluator"
    assert 0 < report["outputs"][0]["relative_error"] < 1e-5
    assert report["latency_ms"]["engine"] > 0
    assert report["latency_ms"]["reference"] > 0
    assert (report["latency_ms"]["engine_on_device"] is None) == (device == "cpu")
    assert "absent.so" in refusal("compare", model, "--against", "onnxruntime")


def test_a_model_that_onnxruntime_refuses_goes_to_the_evaluator():
    model = make_model("(float[4] x) => (float[4] y) { y = Relu(x) }")
    model.ir_version = 20
    onnx.save(model, "model.onnx")
    done = call("compare", "model.onnx", *CPU)
    assert "ONNX Runtime says" in done.stderr
    assert "reference evaluator" in done.stdout


def test_an_engine_is_never_its_own_reference():
    call("build", save_residual_network("model.onnx", blocks=1), *CPU, "-o", "model.smelt")
    shutil.copy("model.smelt", "copy.smelt")
    assert "--against" in refusal("compare", "model.smelt", status=2)
    assert "--against" in refusal("compare", "model.smelt", "--against", "onnxruntime", status=2)
    assert "engine itself" in refusal("compare", "model.smelt", "--against", "copy.smelt", status=2)
    assert compared("model.smelt", "--against", "model.onnx")["reference"]["kind"] == "onnxruntime"


def test_another_engine_is_a_reference(device):
    call("build", save_residual_network("good.onnx", blocks=1), "--device", device, "-o", "good.smelt")
    options = "--device", device, "--against", "good.smelt"
    assert compared("good.onnx", *options)["reference"]["kind"] == "engine"
    report = compared(save_residual_network("bad.onnx", {"head": 1.5}, blocks=1), *options, status=1)
    assert report["outputs"][0]["relative_error"] == pytest.approx(0.5, rel=0.01)


def test_the_measures_are_numpys():
    expected = normal(40, 10)
    actual = expected + normal(40, 10, scale=0.3)
    output = against(actual, expected, status=1)["outputs"][0]
    a, b = np.float64(actual), np.float64(expected)
    rows = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    shared = [len(set(one[-5:]) & set(other[-5:])) for one, other in zip(a.argsort(), b.argsort(), strict=True)]
    assert output["max_error"] == pytest.approx(np.abs(a - b).max())
    assert output["max_error_at"]["index"] == list(np.unravel_index(np.abs(a - b).argmax(), a.shape))
    assert output["mean_error"] == pytest.approx(np.abs(a - b).mean())
    assert output["relative_error"] == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(b))
    assert output["cosine"] == pytest.approx((a * b).sum() / np.linalg.norm(a) / np.linalg.norm(b))
    assert output["row_cosine"] == pytest.approx({"mean": rows.mean(), "min": rows.min()})
    assert output["top1_agreement"] == pytest.approx((a.argmax(1) == b.argmax(1)).mean())
    assert output["top5_agreement"] == pytest.approx(np.mean(shared) / 5)


def test_nan_and_infinity_must_be_on_both_sides():
    expected = np.float32([1, np.nan, np.inf, -np.inf, 2])
    assert against(expected, expected)["outputs"][0]["infinities"] == {"engine": 2, "reference": 2}
    for position, value in [(0, np.nan), (0, np.inf), (1, 1), (2, -np.inf)]:
        actual = expected.copy()
        actual[position] = value
        output = against(actual, expected, "--tolerance", 100, status=1)["outputs"][0]
        assert (output["relative_error"], output["max_error"], output["cosine"]) == (None, None, 0)
        assert output["max_error_at"]["index"] == [position]
        assert output["nans"] == {"engine": np.isnan(actual).sum(), "reference": 1}


def test_neither_a_mask_nor_a_large_tensor_hides_an_error():
    least = np.finfo(np.float32).min
    against(np.float32([least, 1, 2]), np.float32([least, 1, 3]), status=1)
    expected = np.ones(1_000_000, np.float32)
    actual = expected.copy()
    actual[77] = 1.01
    assert "largest error" in against(actual, expected, status=1)["failures"][0]


@pytest.mark.parametrize("masks", [[-1e9], [-65504], [-1e4], [-1e4, -2e4], [-1e4, -1e9, -np.inf]])
@pytest.mark.parametrize("is_added", [False, True])
def test_ordinary_masks_hide_no_error(masks, is_added):
    def masked(logits):
        result = logits.copy()
        result[:, 50:] = np.resize(masks, 50) + is_added * logits[:, 50:]
        result[3] = masks[0]
        return result

    logits = normal(4, 100)
    output = against(masked(-logits), masked(logits), status=1)["outputs"][0]
    assert (output["relative_error"], output["cosine"]) == pytest.approx((2, -1))
    assert against(masked(logits) * np.float32(1.00005), masked(logits))["passed"]


def test_masks_are_held_to_the_tolerance_too():
    expected = np.float32([-1e4, -1e4, 1, 2])
    assert against(np.float16([-9984, -9984, 1, 2]), expected)["passed"]
    assert "of a mask, 0.005" in against(np.float32([-1e4, -10050, 1, 2]), expected, status=1)["failures"][0]
    against(np.float32([-1e4, 0, 1, 2]), expected, "--min-cosine", 0.9, status=1)
    against(np.float32([1.009e31]), np.float32([1e31]), "--atol", 0, status=1)


def test_large_values_that_do_not_stand_apart_are_no_masks():
    expected = np.float32([-3e4, -2e4, -9e3, 1])
    assert against(expected + np.float32(0.5), expected)["passed"]


def in_8_bits(actual, expected, status):
    """Each row is a sample."""
    graph = "(float[1, C] x) => (float[1, C] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    save_model(graph, weights={"s": np.float32(np.abs(expected).max() / 127), "z": np.int8(0)})
    for folder, rows in [("in", actual), ("out", expected)]:
        save_arrays(folder, {f"{i:03}.npy": row[None] for i, row in enumerate(rows)})
    return compared("model.onnx", *CPU, "--input", "in", "--against", "out", status=status)


@pytest.mark.parametrize(("width", "factor"), [(10, 0), (10, 0.1), (2, 0)])
def test_a_lost_sample_fails_in_8_bits(width, factor):
    expected = np.sign(normal(200, width))
    expected[9] *= 0.001
    actual = expected.copy()
    in_8_bits(actual, expected, status=0)
    actual[5] *= factor
    assert "item 0 of 005.npy" in in_8_bits(actual, expected, status=1)["failures"][0]


def test_a_flipped_close_case_passes_in_8_bits():
    expected = np.eye(10, dtype=np.float32)[np.arange(200) % 10]
    actual = expected.copy()
    expected[5, :], actual[5, :] = [0.8, 0.2, *[0] * 8], [0.3, 0.7, *[0] * 8]
    in_8_bits(actual, expected, status=0)


def test_a_comparison_of_nothing_fails():
    nans = np.full((2, 8), np.nan, np.float32)
    for values in (nans, nans[:0]):
        report = against(values, values, "--min-top1", 1, status=1)
        assert "nothing was compared" in report["failures"][0]
        assert (report["outputs"][0]["cosine"], report["outputs"][0]["top1_agreement"]) == (None, None)
    actual, expected = np.float32([[np.nan, np.nan], [1, 1.1]]), np.float32([[np.nan, np.nan], [1.1, 1]])
    assert against(actual, expected, status=1)["outputs"][0]["top1_agreement"] == 0


def test_an_output_that_one_side_lacks():
    y = normal(2, 8)
    report = compared(*passing_on({"y": y}, {"y": y, "z": y}), status=1)
    assert report["missing_outputs"] == ["z"]
    assert report["failures"] == ["output 'z': the reference has it, but the engine does not"]
    options = passing_on({"y": y, "z": y}, {"y": y})
    assert compared(*options)["uncompared_outputs"] == ["z"]
    assert "Not compared, as the reference lacks them: 'z'" in call("compare", *options).stdout

    for folder in ("in", "out"):
        Path(folder).mkdir()
    for name, outputs in [("a", {"y": y}), ("b", {"y": y, "z": -y})]:
        shutil.copy("in.npz", f"in/{name}.npz")
        np.savez(f"out/{name}.npz", **outputs)
    assert "'out/b.npz' has 'z'" in refusal("compare", "model.onnx", *CPU, "--input", "in", "--against", "out")


def test_a_limit_on_top1_leaves_a_loose_tolerance():
    logits, sizes = normal(2, 8), np.float32([[1, 2, 3, 400]])
    options = *passing_on({"y": logits, "z": 1000 * sizes}, {"y": logits, "z": sizes}), "--min-top1", 0.99
    assert "'z': the relative error, 999, is above 0.5" in compared(*options, status=1)["failures"][0]
    compared(*options, "--min-cosine", 0.99)


def test_integers_are_equal_or_not():
    large = np.int64([2**60, 5, 7, 9])
    assert against(large, large)["outputs"][0]["judged_as"] == "discrete"
    assert against(large, large + np.int64([1, 0, 0, 0]), status=1)["outputs"][0]["relative_error"] == 0.25
    assert against(large[:1] + 1, large[:1], "--atol", 0, status=1)["outputs"][0]["max_error"] == 1


def test_another_shape_fails():
    assert "float32 2x3 and the reference float32 3x2" in against(normal(2, 3), normal(3, 2), status=1)["failures"][0]


@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ("", 1),
        ("--tolerance 0.11", 0),
        ("--tolerance 0.09", 1),
        ("--rtol 0.11", 0),
        ("--atol 0.41", 0),
        ("--atol 0.39", 1),
        ("--atol 0.2 --rtol 0.06", 0),
        ("--min-cosine 0.9999", 0),
        ("--min-top1 1", 0),
        ("--min-top1 1 --tolerance 0.01", 1),
    ],
)
def test_limits_replace_the_default(limits, status):
    expected = np.float32([[1, 2, 3, 4]])
    assert against(expected * np.float32(1.1), expected, *limits.split(), status=status)["passed"] == (status == 0)


def test_limits_on_cosine_and_top1_can_fail():
    actual, expected = np.float32([[1, 2], [2, 1]]), np.float32([[1, 2], [1, 2]])
    assert "cosine, 0.900000" in against(actual, expected, "--min-cosine", 0.95, status=1)["failures"][0]
    assert "agreement, 0.5" in against(actual, expected, "--min-top1", 0.9, status=1)["failures"][0]


def test_the_tolerance_follows_the_coarsest_arithmetic():
    assert against(normal(1) * 0, np.float32([0]))["tolerance"] == 1e-4
    assert against(np.float16([1]), np.float32([1.001]))["tolerance"] == 1e-2
    graph = "(float[8] x) => (float[8] y) { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    assert compared(save_model(graph, weights={"s": np.float32(0.01)}), *CPU)["tolerance"] == 0.15


def test_a_folder_is_compared_file_by_file(device):
    save_model("(float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }")
    save_model("(float[N, 4] input) => (float[N, 4] out) { out = Abs(input) }", "other.onnx")
    arrays = {"a.npy": np.ones((1, 4)), "deep/b.npy": np.float64([[1, 1, 1, -1]]), "c.npy": np.ones((3, 4))}
    save_arrays("data", arrays | {".hidden/d.npy": np.ones(1)})
    Path("data/notes.md").write_text("not a sample")
    options = "model.onnx", "--device", device, "--input", "data", "--against", "other.onnx"
    report = compared(*options, status=1)
    assert (report["samples"], report["worst_sample"]) == (3, "deep/b.npy")
    assert report["outputs"][0]["relative_error"] == pytest.approx(20**-0.5)
    notices = call("compare", *options, status=1).stderr
    assert notices.count("converting float64") == 1
    assert "notes.md" in notices


def test_folders_pair_up_with_each_other_and_with_saved_outputs():
    save_model("(float[2] a, float[2] b, float[2] c) => (float[2] y) { y = Sum(a, b, c) }")
    a, b, c = normal(3, 2), normal(3, 2), normal(2)
    for folder, rows in [("a", a), ("b", b), ("out", a + b + c)]:
        save_arrays(folder, {f"{i}.npy": row for i, row in enumerate(rows)})
    np.save("c.npy", c)
    options = "model.onnx", *CPU, "-i", "a=a", "-i", "b=b", "-i", "c=c.npy"
    assert compared(*options, "--against", "out")["samples"] == 3
    assert "3 samples" in refusal("compare", *options, "--against", "out/0.npy", status=2)
    Path("out/1.npy").unlink()
    assert "no outputs for the sample '1.npy'" in refusal("compare", *options, "--against", "out")
    Path("b/1.npy").unlink()
    assert "holds 2" in refusal("compare", *options)


def test_a_freed_batch_is_held_against_the_fixed_one(device):
    save_model("(float[2, 4] x) => (float[2, 3] y) { y = MatMul(x, w) }", weights={"w": normal(4, 3)})
    report = compared("model.onnx", "--device", device, "--rebatch", "--batch", 5)
    assert (report["outputs"][0]["shape"], report["outputs"][0]["elements"]) == ([5, 3], 15)
    # The refusal comes before the first run, which these labels would fail.
    np.save("x.npy", normal(5, 4))
    np.save("labels.npy", [9] * 5)
    options = "model.onnx", *CPU, "--rebatch", "-i", "x.npy", "--labels", "labels.npy", "--locate"
    assert "give inputs of batch 2" in refusal("compare", *options, status=2)


@pytest.mark.parametrize("reference", ["onnxruntime", "evaluator", "out.npz"])
def test_strings_sequences_and_empty_tensors(reference):
    save_model(
        "(string[2] s, float[2, 3] x, float[0] e) => (string[2] t, seq(float[1, 3]) rows, float[0] f)"
        "{ t = Identity(s) rows = SplitToSequence(x) f = Relu(e) }"
    )
    np.savez("in.npz", s=np.array(["né", ""]), x=normal(2, 3), e=normal(0))
    call("run", "model.onnx", *CPU, "-i", "in.npz", "-o", "out.npz")
    report = compared("model.onnx", *CPU, "-i", "in.npz", "--against", reference)
    assert [output["elements"] for output in report["outputs"]] == [2, 6, 0]


def test_wrong_references_are_named():
    model = save_model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    Path("empty").mkdir()
    Path("notes.txt").write_text("hello")
    np.savez("other.npz", a=normal(2), b=normal(2))
    save_model("(float[2] x, float[2] z) => (float[2] y) { y = Add(x, z) }", "two.onnx")
    for reference, cause in [
        ("absent.onnx", "there is no 'absent.onnx'"),
        ("notes.txt", "cannot use 'notes.txt' as the reference"),
        ("empty", "holds no .npz"),
        ("other.npz", "nothing to compare"),
        ("two.onnx", "needs an input 'z'"),
    ]:
        assert cause in refusal("compare", model, *CPU, "--against", reference)
    assert "saved outputs" in refusal("compare", model, "--against", "other.npz", "--locate", status=2)


def test_from_python(device):
    model = onnx.load(save_residual_network("good.onnx", blocks=2))
    engine = smelt.build(save_residual_network("bad.onnx", {"u1": 2}, blocks=2), device=device)
    feeds = [{"x": normal(batch, 3, 12, 12)} for batch in (1, 2)]
    report = smelt.compare(engine, model, iter(feeds), locate=True, runs=1)
    assert (report["passed"], report["samples"]) == (False, 2)
    assert report["locate"]["first"]["node"] == "Conv '/a1/Conv'"
    assert smelt.compare("bad.onnx", engine.run(feeds[0]), feeds[0], device=device, min_cosine=0.9999)["passed"]
    with pytest.raises(smelt.UsageError, match="its own reference"):
        smelt.compare(engine)
    with pytest.raises(smelt.Error, match="input 'x'"):
        smelt.compare(model, inputs={"x": normal(2)})


def test_shapes_as_build_takes_them():
    model = save_model("(float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    report = smelt.compare(model, shapes={"x": (7, 2)}, device="cpu", runs=1)
    assert report["passed"] and report["outputs"][0]["shape"] == [7, 2]


def test_lists_from_python():
    model = save_model("(float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    assert smelt.compare(model, {"y": [[1, 0]]}, {"x": [[1.0, -1.0]]}, device="cpu", runs=1)["passed"]
    with pytest.raises(smelt.UsageError, match="no sample"):
        smelt.compare(model, inputs=[])
    with pytest.raises(smelt.Error, match=r"(^|[ '])<inputs>/000000000\.npz"):
        smelt.compare(model, inputs={"x": [["a", "b"]]}, device="cpu")

    model = save_model("(seq(float[2]) x) => (float[M] y) { y = ConcatFromSequence <axis = 0> (x) }")
    for side, x in [(model, [np.float32([1, 2])] * 2), (smelt.build(model, device="cpu"), [[1.0, 2.0]] * 2)]:
        assert smelt.compare(side, {"y": [1, 2, 1, 2]}, {"x": x}, device="cpu", runs=1)["passed"]
