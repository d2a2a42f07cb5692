"""Tensor files and generated inputs of the command."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cli_support import call, identity, received, refusal, save_model
from exec_support import failure
from support import assert_same, normal

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 4
PORT = "float[N, 3, 4]"


@pytest.fixture
def subtract(in_tmp_path):
    graph = "(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"
    return "run", save_model(graph), "--device", "cpu", "-o", "out.npy"


@pytest.mark.parametrize("stored", [X, np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">f8"))])
@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz"), (np.savez_compressed, "x.npz")])
def test_numpy_files_in_any_order(stored, save, name):
    save(name, stored)
    assert_same(received(PORT, "--input", name), X, 0)


@pytest.mark.parametrize(
    ("port", "array"),
    [
        ("bool[2]", np.array([True, False])),
        ("uint64[1]", np.array([2**64 - 1], np.uint64)),
        ("int64[2]", np.array([2**53 + 1, -(2**63)])),
        ("int8[2]", np.array([-128, 127], np.int8)),
        ("float16[2]", np.array([0.1, -65504], np.float16)),
        ("double", np.array(np.pi)),
        ("string[3]", np.array(["naïve 🐈", "", "b"])),
    ],
)
def test_every_type_arrives_exactly(port, array):
    np.save("x.npy", array)
    Path("x.json").write_text(json.dumps(array.tolist()))
    assert_same(received(port, "--input", "x.npy"), array, 0)
    assert_same(received(port, "--input", "x.json"), array, 0)


def test_each_conversion_gets_a_line():
    np.save("x.npy", np.asfortranarray(X.astype(">f8")))
    lines = call(*identity(PORT), "--input", "x.npy").stderr.splitlines()
    assert [word in line for word, line in zip(("Fortran", "big-endian", "float64"), lines, strict=True)] == [True] * 3


def test_any_byte_but_zero_is_true():
    stored = np.array([0, 1, 2, 255], np.uint8)
    stored.tofile("x.bin")
    np.save("x.npy", stored.view(bool))
    for name in "x.bin", "x.npy":
        assert received("bool[4]", "--input", name).view(np.uint8).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("shape", ["x:2x3x4", "x:2X3X4", "x:2,3,4", "x:2, 3, 4"])
def test_shapes_as_people_type_them(shape):
    assert received(PORT, "--shape", shape).shape == (2, 3, 4)


def test_an_archive_whose_entries_overlap_is_refused():
    np.savez("x.npz", x=normal(100, 3, 4))
    whole = Path("x.npz").read_bytes()
    directory, end = whole.index(b"PK\x01\x02"), whole.index(b"PK\x05\x06")
    twice = whole[:end] + whole[directory:end] + whole[end : end + 10] + b"\x02" + whole[end + 11 :]
    Path("x.npz").write_bytes(twice)
    assert "damaged" in refusal(*identity(PORT), "--input", "x.npz")


def test_empty_arrays():
    np.savez_compressed("x.npz", x=X[:0])
    assert received(PORT, "--input", "x.npz").shape == (0, 3, 4)


def test_a_type_that_numpy_lacks_is_read_and_saved_wider():
    np.save("x.npy", X.astype(ml_dtypes.bfloat16))
    assert_same(received("bfloat16[2, 3, 4]", "--input", "x.npy"), X, 0)


def test_only_the_width_of_a_type_is_converted():
    np.save("x.npy", X.astype(np.float64))
    assert "converting float64 to float32" in call(*identity(PORT), "--input", "x.npy").stderr
    assert "takes int64, not float64" in refusal(*identity("int64[N, 3, 4]"), "--input", "x.npy")
    np.save("x.npy", np.array([1, 2**31]))
    assert "int32 cannot hold" in refusal(*identity("int32[2]"), "--input", "x.npy")
    np.save("x.npy", np.array([1e300]))
    assert "float32 cannot hold" in refusal(*identity("float[1]"), "--input", "x.npy")


def test_raw_files_take_their_shape_from_the_model_or_the_option():
    X.tofile("x.bin")
    assert_same(received(PORT, "--input", "x=x.bin"), X, 0)
    assert_same(received("float[A, B]", "--input", "x.bin", "--shape", "x:4x6"), X.reshape(4, 6), 0)
    assert "--shape" in refusal(*identity("float[A, B]"), "--input", "x.bin")
    assert "24 elements" in refusal(*identity("float[N, 5]"), "--input", "x.bin")


@pytest.mark.parametrize("name", ["x.dat", "x.bin", "x"])
@pytest.mark.parametrize(
    "content",
    [b"1,2,3,4\n", b"1234", b"0.5 0.5 ", b"nan inf\n", "length (µm)\n1.5\n2.5".encode(), "1 2\r\n".encode("utf-16")],
)
def test_text_is_never_taken_for_raw_floats(name, content):
    Path(name).write_bytes(content)
    assert "is text" in refusal(*identity("float[N]"), "--input", name)
    assert "is text" in failure("--onnx=model.onnx", f"--loadInputs=x:{name}")


@pytest.mark.parametrize(
    "x", [np.float32([0.7]), np.float32([0.7, 0.9] * 9), np.float16([0.1] * 8), np.uint8([*b"a cat\n"])]
)
def test_raw_elements_may_be_printable(x):
    x.tofile("x.bin")
    assert_same(received(f"{x.dtype.name.removesuffix('32')}[N]", "--input", "x.bin"), x, 0)


def test_a_raw_file_of_another_type_or_format_is_not_taken_silently():
    X.tofile("x.bin")
    assert "going by its size, it is float32 2x3x4" in call(*identity(PORT), "--input", "x.bin").stderr
    np.linspace(0.1, 0.9, 24).tofile("x.bin")
    assert "seems to hold float64" in refusal(*identity(PORT), "--input", "x.bin")
    with open("x.bin", "wb") as file:
        np.savez(file, x=X)
    assert "zip archive, not raw float32" in refusal(*identity("float[N]"), "--input", "x.bin")
    Path("x.bin").write_bytes(b"")
    assert "empty" in refusal(*identity(PORT), "--input", "x.bin")


@pytest.mark.parametrize("document", [X.tolist(), X.ravel().tolist(), {"x": X.tolist()}])
def test_json_nested_flat_or_by_name(document):
    Path("x.json").write_text(json.dumps(document, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert_same(received(PORT, "--input", "x.json"), X, 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[1, 2], [3]]", "differ in length"),
        ("[[1, 2], [3, 4.5]]", "4.5"),
        ('[[1, 2], [3, "4"]]', "JSON string"),
        ("[[1, 2],\n[3, 4]", "line 2"),
        pytest.param("[" * 100_000 + "]" * 100_000, "nested", id="deep"),
    ],
)
def test_wrong_json(text, cause):
    Path("x.json").write_text(text)
    message = refusal(*identity("int32[2, 2]"), "--input", "x.json")
    assert "x.json" in message
    assert cause in message


def test_several_inputs_by_name(subtract):
    a, b = normal(3), normal(3)
    np.savez("lr=0.1.npz", b=b, a=a)
    np.save("a.npy", a)
    np.save("b=1.npy", b)
    for sources in (["-i", "lr=0.1.npz"], ["-i", "b=b=1.npy", "-i", "a=a.npy"]):
        call(*subtract, *sources)
        assert_same(np.load("out.npy"), a - b, 0)


def test_inputs_must_be_named_once_each(subtract):
    np.save("a.npy", normal(3))
    np.savez("ac.npz", a=normal(3), c=normal(3))
    assert "--input a=a.npy" in refusal(*subtract, "-i", "a.npy", status=2)
    assert "given twice" in refusal(*subtract, "-i", "a=a.npy", "-i", "a=a.npy", status=2)
    assert "input 'b'" in refusal(*subtract, "-i", "a=a.npy")
    assert "no input 'c'" in refusal(*subtract, "-i", "c=a.npy")
    assert "no input 'c'" in refusal(*subtract, "-i", "ac.npz")


def test_a_wrong_layout_gets_a_hint():
    np.save("x.npy", normal(1, 8, 8, 3))
    message = refusal(*identity("float[N, 3, 8, 8]"), "--input", "x.npy")
    assert "x.npy" in message
    assert "NHWC" in message


@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz"), (np.savez_compressed, "x.npz")])
def test_a_file_cut_short_is_refused(save, name):
    save(name, X)
    whole = Path(name).read_bytes()
    for size in (0, 3, 7, 9, 40, len(whole) // 2, len(whole) - 1):
        Path(name).write_bytes(whole[:size])
        assert name in refusal(*identity(PORT), "--input", name)


def test_files_that_are_not_arrays_are_never_read_as_raw():
    np.savez("x.npz", x=X)
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(X[1].tobytes(), X[0].tobytes()))
    assert "damaged" in refusal(*identity(PORT), "--input", "x.npz")
    np.save("x.npy", np.array([{}], object))
    assert "pickled" in refusal(*identity(PORT), "--input", "x.npy")
    Path("x.csv").write_text("1,2,3,4\n")
    assert "x.csv" in refusal(*identity("float[N]"), "--input", "x.csv")


def test_generated_inputs_follow_the_seed_and_the_shape():
    assert "generated" in call(*identity(PORT)).stderr
    first, again, other = (received(PORT, "--shape", "x:5,3,4", "--seed", seed) for seed in (1, 1, 2))
    assert first.shape == (5, 3, 4)
    assert 0 <= first.min() < first.max() < 1
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_generated_indices_and_masks_are_valid():
    graph = """(int64[B, T] ids, int64[B, T] mask) => (int64[B, T] rows, int64[B, T] kept)
        { rows = Gather(table, ids) kept = Identity(mask) }"""
    model = save_model(graph, weights={"table": np.arange(7)})
    call("build", model, "--device", "cpu", "--shape", "ids:4x50", "-o", "m.smelt")
    for options, shape in (([], (4, 50)), (["--shape", "mask:3x60"], (3, 60))):
        call("run", "m.smelt", "--device", "cpu", *options, "-o", "out.npz")
        outputs = np.load("out.npz")
        assert set(outputs["rows"].flat) == set(range(7))
        assert_same(outputs["kept"], np.ones(shape, np.int64))


def test_a_sequence_is_saved_and_read_element_by_element():
    np.savez("x.npz", **{"x.0": X[0, 0], "x.1": X[1, 1, :2]})
    call(*identity("seq(float[N])"), "--input", "x.npz", "-o", "out.npz")
    assert_same(dict(np.load("out.npz")), {"y.0": X[0, 0], "y.1": X[1, 1, :2]}, 0)
