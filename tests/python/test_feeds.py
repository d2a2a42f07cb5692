"""What `run` takes, what it refuses, and who owns what it returns."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import assert_same, check_model, ints, make_model, normal

import smelt

IMAGE = normal(2, 3, 4, 5)
GAIN = normal(2, 1, 1, 1)


@pytest.fixture(scope="module")
def engine(device):
    model = make_model("(float[N,3,4,5] image, float[N,1,1,1] gain) => (float[N,3,4,5] y) { y = Mul(image, gain) }")
    return smelt.build(model, device=device)


def identity(dtype, device="cpu"):
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, number, ["N"]) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "identity", [x], [y])
    return smelt.build(onnx.helper.make_model(graph), device=device)


@pytest.mark.parametrize(
    ("feeds", "text"),
    [
        ({"image": IMAGE}, "input 'gain' is missing"),
        ({"image": IMAGE, "gian": GAIN}, "no input 'gian'; its inputs are 'image', 'gain'"),
        ({"image": IMAGE, "gain": GAIN, "extra": GAIN}, "no input 'extra'"),
        ({"image": IMAGE, "gain": GAIN, 3: GAIN}, "no input 3"),
        ({"image": IMAGE.astype(np.float64), "gain": GAIN}, "'image' must be float32, but was given float64"),
        ({"image": IMAGE.astype(np.complex64), "gain": GAIN}, "'image' cannot be read as float32: it is complex64"),
        ({"image": IMAGE[0], "gain": GAIN}, r"'image' must have rank 4 and the shape \[N, 3, 4, 5\].*batch axis"),
        ({"image": IMAGE[:, :2], "gain": GAIN}, "'image' must have the shape .* but was given 2x2x4x5$"),
        ({"image": IMAGE.transpose(0, 2, 3, 1), "gain": GAIN}, "looks like NHWC"),
        ({"image": IMAGE[0].transpose(1, 2, 0), "gain": GAIN}, "looks like an HWC image"),
        ({"image": IMAGE, "gain": normal(3, 1, 1, 1)}, "Mul 'y'.* 2 and 3 cannot be broadcast together"),
        ({"image": None, "gain": GAIN}, "'image' is not optional"),
        ({"image": [IMAGE], "gain": GAIN}, "'image' is a tensor, but was given a sequence"),
        ({"image": "cat.jpg", "gain": GAIN}, "'image' cannot be read as float32"),
        ({"image": object(), "gain": GAIN}, "'image' cannot be read as float32"),
        ({"image": [[1], [1, 2]], "gain": GAIN}, "'image' cannot be read as float32"),
    ],
)
def test_a_wrong_feed_is_named_and_the_engine_stays_usable(engine, feeds, text):
    with pytest.raises(smelt.InputError, match=text):
        engine.run(feeds)
    assert_same(engine.run({"image": IMAGE, "gain": GAIN}), {"y": IMAGE * GAIN})


def test_feeds_must_be_a_mapping(engine):
    with pytest.raises(smelt.UsageError, match="a dict such as {'image': ..., 'gain': ...}, not ndarray"):
        engine.run(IMAGE)


def unaligned(array, offset):
    memory = np.zeros(array.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 16 + offset
    view = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


@pytest.mark.parametrize(
    "image",
    [
        np.asfortranarray(IMAGE),
        IMAGE[::-1],
        np.broadcast_to(IMAGE[:1], IMAGE.shape),
        IMAGE.astype(">f4"),
        np.frombuffer(IMAGE.tobytes(), np.float32).reshape(IMAGE.shape),
        unaligned(IMAGE, 4),
        unaligned(IMAGE, 1),
        IMAGE.tolist(),
    ],
    ids=["fortran", "reversed", "broadcast", "big-endian", "read-only", "offset", "unaligned", "list"],
)
def test_arrays_in_any_layout(engine, image):
    assert_same(engine.run({"image": image, "gain": GAIN}), {"y": np.asarray(image, np.float32) * GAIN})


def test_empty_tensors(engine):
    assert engine.run({"image": IMAGE[:0], "gain": GAIN[:0]})["y"].shape == (0, 3, 4, 5)


def test_scalars(device):
    engine = smelt.build(make_model("(int64 k) => (int64 y) { y = Neg(k) }"), device=device)
    for k in (7, np.int64(7), np.array(7), 7.0):
        assert_same(engine.run({"k": k})["y"], np.array(-7))
    for k in (7.5, 2**70):
        with pytest.raises(smelt.InputError, match="'k' cannot be read as int64"):
            engine.run({"k": k})


@pytest.mark.parametrize(
    "dtype",
    [bool, np.uint8, np.int16, np.uint64, np.longlong, np.float16, np.float64]
    + [getattr(ml_dtypes, name) for name in ("bfloat16", "float8_e4m3fn", "float4_e2m1fn", "int4")],
)
def test_element_types(dtype, device):
    x = np.array([1, 0, 3]).astype(dtype)
    assert_same(identity(dtype, device).run({"x": x})["y"], x, tolerance=0)


def test_strings():
    engine = identity(object)
    words = ["naïve", "", "a\0b"]
    for x in (words, np.array(words), np.array(words, object), [word.encode() for word in words]):
        assert_same(engine.run({"x": x})["y"], np.array(words, object))
    with pytest.raises(smelt.InputError, match="'x' cannot be read as strings: it holds a int"):
        engine.run({"x": np.array(["a", 1], object)})


def test_an_initializer_stands_in_for_an_input(device):
    model = make_model("(float[3] x, float[3] b) => (float[3] y) { y = Add(x, b) }", {"b": normal(3)})
    x = normal(3)
    engine = check_model(model, {"x": x}, {"x": x, "b": normal(3)}, {"x": x}, device=device)
    assert [port.has_default for port in engine.inputs] == [False, True]


def test_outputs_share_no_memory(device):
    model = make_model(
        """(float[3] x) => (float[3] same, float[3] fixed, float[3] one, float[3] other) {
            same = Identity(x)  fixed = Identity(w)  one = Neg(x)  other = Identity(one) }""",
        {"w": np.ones(3, np.float32)},
    )
    engine = smelt.build(model, device=device)
    x = normal(3)
    expected = {"same": x.copy(), "fixed": np.ones(3, np.float32), "one": -x, "other": -x}
    first = engine.run({"x": x})
    assert_same(first, expected)
    for number, array in enumerate(first.values()):
        array[:] = number
    assert_same(engine.run({"x": x}), expected)
    assert [array[0] for array in first.values()] == [0, 1, 2, 3]


def test_an_index_out_of_range_names_its_node(device):
    engine = smelt.build(make_model("(float[4] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }"), device=device)
    x = normal(4)
    with pytest.raises(smelt.InputError, match="Gather 'y'"):
        engine.run({"x": x, "i": ints(1, 4)})
    assert_same(engine.run({"x": x, "i": ints(3, -4)})["y"], x[[3, 0]])


def test_sizes_that_an_operator_cannot_take(device):
    model = make_model("(float[A] a, float[B] b) => (float[C] y) { y = Add(a, b) }")
    with pytest.raises(smelt.InputError, match="Add 'y'"):
        smelt.build(model, device=device).run({"a": normal(2), "b": normal(3)})
    with pytest.raises(smelt.UsageError, match="cannot tune .* Add 'y'"):
        smelt.build(model, device=device, shapes={"a": (2,), "b": (3,)})


def test_threads_share_an_engine(device):
    weight = normal(64, 64)
    model = make_model("(float[N,64] x) => (float[N,64] y) { h = MatMul(x, w)  y = Softmax(h) }", {"w": weight})
    engine = smelt.build(model, device=device, precision="fp32")
    inputs = [normal(1 + number % 7, 64) for number in range(120)]
    expected = [engine.run({"x": x}) for x in inputs]

    def work(number):
        if number % 40 == 0:
            smelt.build(model, device=device)
            engine.synchronize()
        return engine.run({"x": inputs[number]})

    with ThreadPoolExecutor(6) as pool:
        assert_same(list(pool.map(work, range(len(inputs)))), expected, tolerance=1e-6)


def test_shapes_beyond_the_store_of_plans_stay_right(device):
    """The first shapes return after their plans have been dropped."""
    weight = normal(8, 8)
    model = make_model("(float[N,8] x) => (float[N,8] y) { h = MatMul(x, w)  y = Add(h, x) }", {"w": weight})
    engine = smelt.build(model, device=device, precision="fp32")
    for rows in (*range(1, 300), *range(1, 5)):
        x = normal(rows, 8)
        assert_same(engine.run({"x": x})["y"], x @ weight + x)


def test_a_list_that_overflows_its_float_input_is_refused():
    engine = smelt.build(make_model("(float16[N] x) => (float16[N] y) { y = Identity(x) }"), device="cpu")
    assert engine.run({"x": [0.5, -np.inf]})["y"].tolist() == [0.5, -np.inf]
    with pytest.raises(smelt.InputError, match="do not fit"):
        engine.run({"x": [1e6]})
