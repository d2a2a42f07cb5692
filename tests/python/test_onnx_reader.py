"""Every way that an ONNX file can hold a tensor, and files that are not what they should be."""

import contextlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import make_model, normal

import smelt

LACKING = ("UNDEFINED", "COMPLEX64", "COMPLEX128", "FLOAT6E2M3", "FLOAT6E3M2", "STRING")
TYPES = [name for name, _ in TensorProto.DataType.items() if name not in LACKING]


def holding(*tensors, sparse=()):
    """A model whose outputs are its initializers."""
    names = [tensor.name for tensor in (*tensors, *(one.values for one in sparse))]
    outputs = [helper.make_empty_tensor_value_info(name) for name in names]
    graph = helper.make_graph([], "weights", [], outputs, tensors, sparse_initializer=sparse)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def contents(model):
    return smelt.build(model, device="cpu", cache=False).run({})


@pytest.mark.parametrize("name", TYPES)
def test_raw_and_listed_elements_at_every_alignment(name, tmp_path):
    number = TensorProto.DataType.Value(name)
    is_signed = not name.startswith(("U", "B", "FLOAT8E8"))
    values = np.array([1, -2 if is_signed else 2, 1, 1, -1 if is_signed else 1]).astype(
        helper.tensor_dtype_to_np_dtype(number)
    )
    raw = [numpy_helper.from_array(values, "r" * length) for length in range(1, 9)]
    onnx.save(holding(helper.make_tensor("listed", number, [5], values), *raw), tmp_path / "m.onnx")
    for actual in contents(tmp_path / "m.onnx").values():
        assert (actual.dtype, actual.tolist()) == (values.dtype, values.tolist())


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    values = numpy_helper.from_array(np.array([7, 8], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    assert contents(holding(sparse=[sparse]))["w"].tolist() == [[0, 7, 0], [0, 0, 8]]
    sparse.dims[1] = 2
    with pytest.raises(smelt.ModelError, match=r"tensor 'w'.*outside 2x2"):
        contents(holding(sparse=[sparse]))


@pytest.mark.parametrize(
    ("dims", "message"), [([4], "holds 12 bytes"), ([-3], "negative"), ([2**40, 2**40], "too large")]
)
def test_tensor_that_does_not_fit_its_shape(dims, message):
    tensor = numpy_helper.from_array(normal(3), "w")
    tensor.dims[:] = dims
    with pytest.raises(smelt.ModelError, match=f"tensor 'w'.*{message}"):
        contents(holding(tensor))


WEIGHTS = np.arange(6, dtype=np.float32)


def save_external(path, **entries):
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[6], data_location=TensorProto.EXTERNAL)
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(holding(tensor).SerializeToString())
    return path


def test_external_data_at_an_odd_offset(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "w.bin").write_bytes(b"abc" + WEIGHTS.tobytes() + b"rest")
    assert np.array_equal(contents(save_external(tmp_path / "m.onnx", location="sub/w.bin", offset=3))["w"], WEIGHTS)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    save_external(tmp_path / "blobs" / "1", location="m.onnx_data")
    (tmp_path / "blobs" / "2").write_bytes(WEIGHTS.tobytes())
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "m.onnx").symlink_to("../../blobs/1")
    (snapshot / "m.onnx_data").symlink_to("../../blobs/2")
    assert np.array_equal(contents(snapshot / "m.onnx")["w"], WEIGHTS)


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "{root}/w.bin", "link"])
def test_external_data_cannot_leave_the_folder(location, tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    path = save_external(tmp_path / "model" / "m.onnx", location=location.format(root=tmp_path))
    (tmp_path / "model" / "link").symlink_to("../w.bin")
    with pytest.raises(smelt.ModelError, match="outside the model's folder"):
        contents(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.bin"}, "gone.bin.*Keep that file beside the model"),
        ({"location": "w.bin", "offset": 4}, "cut short"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "cut short"),
        ({"location": "w.bin", "offset": -1}, "not a byte count"),
        ({"location": "w.bin", "length": 8}, "holds 8 bytes"),
        ({}, "no location"),
    ],
)
def test_wrong_external_data(entries, message, tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(smelt.Error, match=message):
        contents(save_external(tmp_path / "m.onnx", **entries))


def test_bytes_cannot_reach_external_data(tmp_path):
    with pytest.raises(smelt.Error, match="give its path"):
        contents(save_external(tmp_path / "m.onnx", location="w.bin").read_bytes())


SOUND = make_model(
    """(float[N,2,4,4] x) => (float[] y) <int64[2] s = {0, -1}, int64[1] a = {1}> {
        c = Conv<pads = [1,1,1,1], strides = [2,2], group = 1>(x, w)  p = MaxPool<kernel_shape = [2,2]>(c)
        t = Transpose<perm = [0,2,3,1]>(p)  r = Reshape(t, s)  g = Gather<axis = 1>(r, a)  y = ReduceSum(g, a) }""",
    {"w": normal(2, 2, 2, 2)},
).SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (SOUND[: len(SOUND) // 2], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (b"PK\x03\x04" + bytes(40), "PyTorch checkpoint"),
        (b"\x80\x02\x8a\nl\xfc\x9cF", "PyTorch checkpoint"),
        (b"just some words", "not an ONNX model"),
    ],
    ids=range(7),
)
def test_other_files_are_named_for_what_they_are(content, message, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(smelt.Error, match=rf"m\.onnx.*{message}"):
        contents(tmp_path / "m.onnx")


def test_no_prefix_of_a_model_loads():
    for length in range(len(SOUND)):
        with pytest.raises(smelt.Error):
            smelt.build(SOUND[:length], device="cpu", cache=False)


def test_a_damaged_byte_gives_an_engine_or_a_user_error():
    for position in range(len(SOUND)):
        for flip in 0x01, 0x86:
            damaged = bytearray(SOUND)
            damaged[position] ^= flip
            with contextlib.suppress(smelt.FileError, smelt.ModelError, smelt.UnsupportedError):
                smelt.build(bytes(damaged), device="cpu", cache=False)
