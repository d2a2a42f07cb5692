"""Saving and loading engines, and files that are no sound engine."""

import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from engines.make_engine import MODEL
from support import assert_same, make_model, normal, rng, run_onnxruntime

import smelt

EVERY_PRIMITIVE = onnx.parser.parse_model(MODEL)
DENSE = make_model("(float[N,64] x) => (float[N,8] y) { y = MatMul(x, w) }", {"w": normal(64, 8)})


def check_every_primitive(engine):
    for batch, sign, steps in ((1, 1, 3), (3, -1, 1)):
        feeds = {
            "x": np.abs(normal(batch, 2, 4, 4)) * sign,
            "boxes": rng.random((1, 5, 4), np.float32),
            "scores": rng.random((1, 1, 5), np.float32),
            "steps": np.array(steps),
            "words": np.array(["world", "é"], object),
        }
        assert_same(engine.run(feeds), run_onnxruntime(EVERY_PRIMITIVE, feeds))


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "dense.smelt"
    smelt.build(DENSE, device="cpu").save(path)
    return path


def test_a_loaded_engine_is_the_saved_one(tmp_path, device):
    built = smelt.build(EVERY_PRIMITIVE, device=device, precision="fp32", shapes={"x": (2, 2, 4, 4)})
    built.save(tmp_path / "first.smelt")
    notices = []
    loaded = smelt.load(tmp_path / "first.smelt", cache=False, on_notice=notices.append)
    check_every_primitive(loaded)
    for name in ("inputs", "outputs", "metadata", "device", "precision"):
        assert getattr(loaded, name) == getattr(built, name)
    assert (loaded.inspect().kernels, loaded.inspect().kernels_compiled) == (built.inspect().kernels, 0)
    assert notices == []
    loaded.save(tmp_path / "second.smelt")
    assert (tmp_path / "second.smelt").read_bytes() == (tmp_path / "first.smelt").read_bytes()


@pytest.mark.parametrize("version", [1])
def test_engines_of_every_format_still_open(version, device):
    engine = smelt.load(Path(__file__).parent / "engines" / f"format-{version}.smelt", device=device)
    assert engine.metadata.properties == {"purpose": "every primitive"}
    check_every_primitive(engine)


def test_an_engine_with_kernels_for_an_older_runtime_still_runs(device):
    engine = smelt.load(Path(__file__).parent / "engines" / "older-kernels.smelt", device=device)
    x = normal(9)
    assert_same(engine.run({"x": x}), {"y": -np.maximum(x, 0)})


def test_an_engine_for_another_device_is_compiled_again_with_one_notice(gpu, tmp_path):
    x = normal(2, 64)
    for built_for, loaded_on in ((gpu, "cpu"), ("cpu", gpu)):
        smelt.build(DENSE, device=built_for, precision="fp32").save(tmp_path / "e.smelt")
        notices = []
        engine = smelt.load(tmp_path / "e.smelt", device=loaded_on, on_notice=notices.append)
        assert ["compiled again" in notice for notice in notices] == [True]
        assert_same(engine.run({"x": x}), run_onnxruntime(DENSE, {"x": x}))


def test_graph_only_takes_none_of_the_files_code(gpu, tmp_path):
    built = smelt.build(DENSE, device=gpu, precision="fp32", cache=False)
    built.save(tmp_path / "e.smelt")
    loaded = smelt.load(tmp_path / "e.smelt", graph_only=True, cache=False)
    assert loaded.inspect().kernels_compiled == built.inspect().kernels_compiled > 0
    feeds = {"x": normal(2, 64)}
    assert_same(loaded.run(feeds), run_onnxruntime(DENSE, feeds))


def test_a_weight_is_stored_once_and_aligned(tmp_path):
    weight = normal(64, 64)
    model = make_model(
        """(float[N,64] x, bool c) => (float[N,64] y) {
            h = MatMul(x, w)
            y = If(c) <then_branch = a () => (float[N,64] p) { p = MatMul(h, w) },
                       else_branch = b () => (float[N,64] q) { q = MatMul(x, w) }> }""",
        {"w": weight},
    )
    smelt.build(model, device="cpu").save(tmp_path / "e.smelt")
    content = (tmp_path / "e.smelt").read_bytes()
    assert content.count(weight.tobytes()) == 1
    assert content.index(weight.tobytes()) % 64 == 0


def test_saving_over_a_loaded_engine_leaves_it_working(saved):
    loaded = smelt.load(saved)
    smelt.build(make_model("(float[1] x) => (float[1] y) { y = Neg(x) }"), device="cpu").save(saved)
    feeds = {"x": normal(2, 64)}
    assert_same(loaded.run(feeds), run_onnxruntime(DENSE, feeds))
    assert [path.name for path in saved.parent.iterdir()] == [saved.name]


def test_a_place_that_cannot_be_written(saved):
    with pytest.raises(smelt.FileError, match="cannot write .*absent"):
        smelt.load(saved).save(saved.parent / "absent" / "e.smelt")


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda content: b"", "is empty"),
        (lambda content: content[:5], "is cut short"),
        (lambda content: content[:-1], "is cut short"),
        (lambda content: content + b"\n", "is damaged"),
        (lambda content: content[:8] + struct.pack("<Q", 2) + content[16:], "newer format 2"),
        (lambda content: b"ftrt" + bytes(100), "TensorRT plan"),
        (lambda content: b"ptrt" + bytes(100), "TensorRT plan"),
        (lambda content: DENSE.SerializeToString(), "is an ONNX model"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda content: b"hello", "is not a Smelt engine"),
    ],
)
def test_each_wrong_file_has_its_message(saved, change, text):
    saved.write_bytes(change(saved.read_bytes()))
    with pytest.raises(smelt.FileError, match=f"{saved.name}.* {text}"):
        smelt.load(saved)


def test_any_changed_byte_is_noticed(saved):
    content = saved.read_bytes()
    for position in [*range(64), *range(64, len(content), 37), len(content) - 1]:
        saved.write_bytes(content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :])
        with pytest.raises(smelt.FileError):
            smelt.load(saved)


def test_an_engine_is_not_taken_for_a_model(saved):
    for source in (saved, saved.read_bytes()):
        with pytest.raises(smelt.FileError, match="Smelt engine, not an ONNX model"):
            smelt.build(source, device="cpu")
