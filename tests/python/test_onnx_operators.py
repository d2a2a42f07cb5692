"""Seeded draws of each operator's attributes and sizes, against ONNX Runtime.

Each is run with fixed sizes, with free sizes, and with its small operands as data instead of constants.
"""

import os

import numpy as np
import pytest
from node_support import Weight, node_model
from support import assert_same, ints, run_onnxruntime

import smelt

DRAWS = int(os.environ.get("SMELT_TEST_DRAWS", "6"))
OPERATORS = {}


def operator(function):
    OPERATORS[function.__name__] = function
    return function


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def one(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def tensor(self, low=1, rank=None):
        return self.floats(*self.ints(rank or self.int(1, 4), low, 5))

    def axis(self, x):
        return self.int(-x.ndim, x.ndim - 1)

    def axes(self, rank):
        return [int(axis) - self.one(0, rank) for axis in self.rng.permutation(rank)[: self.int(1, min(rank, 3))]]

    def stretchable(self, shape):
        return [self.one(1, size, size) for size in shape[self.int(0, len(shape)) :]]

    def window(self, rank, kernel):
        attributes = {"strides": self.ints(rank, 1, 3)}
        if self.one(True, False, False):
            return attributes | {"auto_pad": self.one("SAME_UPPER", "SAME_LOWER", "VALID")}
        return attributes | {"pads": [self.int(0, k - 1) for k in kernel * 2], "dilations": self.ints(rank, 1, 2)}


@operator
def slice_(d):
    x = d.tensor(low=0)
    axes = d.axes(x.ndim)
    bounds = [[d.one(d.int(-7, 7), d.int(-7, 7), 2**63 - 1, -(2**63)) for _ in axes] for _ in "se"]
    return "Slice", [x, *map(Weight, bounds), Weight(axes), Weight([d.one(1, 1, 2, -1, -3) for _ in axes])], {}


@operator
def pad(d):
    x, mode = d.tensor(low=3), d.one("constant", "edge", "reflect", "wrap")
    pads = d.ints(2 * x.ndim, -1 if mode in ("constant", "edge") else 0, 2)
    return "Pad", [x, Weight(pads), Weight(1.5, np.float32)], {"mode": mode}


@operator
def reshape(d):
    x = d.tensor(rank=4)
    a, b, c, e = x.shape
    shape = d.one([0, -1], [0, 0, -1], [-1, e], [a * b, 1, -1, e], [0, e, c, b], [-1])
    return "Reshape", [x, Weight(shape)], {}


@operator
def squeeze(d):
    x = d.floats(*d.ints(3, 1, 2), 1)
    return "Squeeze", d.one([x], [x, Weight([-1])]), {}


@operator
def unsqueeze(d):
    return "Unsqueeze", [d.tensor(low=0, rank=3), Weight([*d.axes(4)[:1], 4])], {}


@operator
def expand(d):
    shape = d.ints(3, 0, 3)
    return "Expand", [d.floats(*d.stretchable(shape)), Weight(d.stretchable(shape), np.int64)], {}


@operator
def tile(d):
    x = d.tensor()
    return "Tile", [x, Weight(d.ints(x.ndim, 0, 2))], {}


@operator
def where(d):
    shape = d.ints(3, 1, 3)
    condition, x, y = (d.floats(*d.stretchable(shape)) for _ in range(3))
    return "Where", [condition > 0, x, y], {}


@operator
def split(d):
    x = d.tensor(low=2)
    axis = d.axis(x)
    first = d.int(0, x.shape[axis])
    sizes = d.one({"num_outputs": 2}, {})
    inputs = [x] if sizes else [x, Weight([first, x.shape[axis] - first])]
    return "Split", inputs, {"axis": axis, "outputs": 2} | sizes


@operator
def gather(d):
    x = d.tensor()
    axis = d.axis(x)
    indices = d.rng.integers(-x.shape[axis], x.shape[axis], d.ints(d.int(0, 2), 0, 3))
    return "Gather", [x, Weight(indices)], {"axis": axis}


@operator
def scatter_elements(d):
    x = d.tensor()
    axis = d.axis(x)
    indices = d.rng.integers(-x.shape[axis], x.shape[axis], [d.int(1, size) for size in x.shape])
    reduction = d.one("add", "mul", "max", "min")
    return "ScatterElements", [x, indices, d.floats(*indices.shape)], {"axis": axis, "reduction": reduction}


@operator
def reduce(d):
    x, kind = d.tensor(), d.one("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSumExp", "SumSquare")
    if kind in ("Sum", "Max", "Min", "L1") and d.one(True, False):
        x = (x * 9).astype(np.int32)
    return f"Reduce{kind}", [x, Weight(d.axes(x.ndim))], {"keepdims": d.int(0, 1)}


@operator
def old_softmax(d):
    x = d.tensor(rank=3)
    return d.one("Softmax", "LogSoftmax", "Hardmax"), [x], {"axis": d.axis(x), "version": d.one(11, 13)}


@operator
def cumsum(d):
    x = d.tensor()
    return "CumSum", [x, Weight(d.axis(x))], {"exclusive": d.int(0, 1), "reverse": d.int(0, 1)}


@operator
def matmul(d):
    batch, (m, k, n) = d.ints(2, 1, 3), d.ints(3, 1, 5)
    a = d.one([k], [*d.stretchable(batch), m, k], [*batch, m, k])
    b = d.one([k], [*d.stretchable(batch), k, n], [*d.stretchable(batch), k, n])
    return "MatMul", [d.floats(*a), d.floats(*b)], {}


@operator
def einsum(d):
    equation = d.one("bij,bjk,kl->bli", "ij,kj", "bhqd,bhkd->bhqk", "iij,jk->ik", "ab,cd->dba", "abc,cb->", "ab,ab->ab")
    sizes = {letter: d.int(2, 4) for letter in equation}
    terms = equation.partition("->")[0].split(",")
    return "Einsum", [d.floats(*map(sizes.get, term)) for term in terms], {"equation": equation}


@operator
def conv(d):
    rank, groups = d.int(1, 3), d.int(1, 2)
    kernel = d.ints(rank, 1, 3)
    x, weights = d.floats(2, 2 * groups, *d.ints(rank, 5, 8)), d.floats(3 * groups, 2, *kernel)
    return "Conv", [x, Weight(weights), Weight(d.floats(3 * groups))], {"group": groups} | d.window(rank, kernel)


@operator
def conv_transpose(d):
    rank, groups = d.int(1, 2), d.int(1, 2)
    kernel = d.ints(rank, 3, 4)
    x, weights = d.floats(2, 2 * groups, *d.ints(rank, 5, 6)), d.floats(2 * groups, 3, *kernel)
    attributes = {"group": groups} | d.window(rank, kernel)
    attributes["output_padding"] = [d.int(0, stride - 1) for stride in attributes["strides"]]
    return "ConvTranspose", [x, Weight(weights)], attributes


@operator
def pool(d):
    rank = d.int(1, 3)
    kernel = d.ints(rank, 3, 3)
    op, extra = d.one(
        ("MaxPool", {"outputs": 2, "storage_order": d.int(0, 1)}),
        ("AveragePool", {"count_include_pad": d.int(0, 1)}),
        ("LpPool", {"p": d.int(1, 3)}),
    )
    window = d.window(rank, kernel)
    extra["ceil_mode"] = 0 if "auto_pad" in window else d.int(0, 1)
    return op, [d.floats(2, 2, *d.ints(rank, 5, 9))], {"kernel_shape": kernel} | window | extra


@operator
def resize(d):
    x, mode = d.floats(2, 2, *d.ints(2, 4, 7)), d.one("nearest", "nearest", "linear", "cubic")
    scales = Weight([1, 1, *(d.one(0.5, 1.5, 2, 3, 0.7) for _ in "hw")], np.float32)
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": d.one("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"),
        "nearest_mode": d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "version": 18,
    }
    return "Resize", d.one([x, None, scales], [x, None, None, Weight([2, 2, *d.ints(2, 2, 11)])]), attributes


@operator
def old_resize(d):
    op, version = d.one(("Upsample", 9), ("Resize", 10))
    scales = [1, 1, *(d.one(1.5, 2, 0.5 if op == "Resize" else 3) for _ in "hw")]
    inputs = [d.floats(1, 2, *d.ints(2, 4, 7)), Weight(scales, np.float32)]
    return op, inputs, {"mode": d.one("nearest", "linear"), "version": version}


@operator
def grid_sample(d):
    mode = d.one("linear", "nearest", "cubic")
    padding = d.one("zeros", "reflection", "zeros" if mode == "cubic" else "border")
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": d.int(0, 1), "version": 20}
    return "GridSample", [d.floats(2, 2, *d.ints(2, 2, 5)), d.floats(2, 3, 4, 2) * 1.5], attributes


def boxes(d, count, extent):
    corners = np.sort(d.rng.random((count, 2, 2), np.float32) * (extent + 4) - 2, axis=1)
    return corners.reshape(count, 4)


@operator
def roi_align(d):
    count = d.int(0, 4)
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": d.int(0, 2)}
    attributes["mode"] = d.one("avg", "max")
    attributes["coordinate_transformation_mode"] = d.one("half_pixel", "output_half_pixel")
    return "RoiAlign", [d.floats(2, 2, 8, 9), boxes(d, count, 16), d.rng.integers(0, 2, count)], attributes


@operator
def max_roi_pool(d):
    regions = np.column_stack([d.rng.integers(0, 2, 4), boxes(d, 4, 16)]).astype(np.float32)
    return "MaxRoiPool", [d.floats(2, 2, 8, 9), regions], {"pooled_shape": [2, 3], "spatial_scale": 0.5}


@operator
def non_max_suppression(d):
    count = d.int(0, 30)
    settings = [Weight([d.int(0, 9)]), Weight([0.3], np.float32), d.one(None, Weight([0.1], np.float32))]
    return "NonMaxSuppression", [boxes(d, 2 * count, 9).reshape(2, count, 4), d.floats(2, 3, count), *settings], {}


@operator
def top_k(d):
    x = d.tensor().round()
    axis = d.axis(x)
    return "TopK", [x, Weight([d.int(0, x.shape[axis])])], {"axis": axis, "largest": d.int(0, 1), "outputs": 2}


@operator
def unique(d):
    x = (d.tensor(rank=2) > 0).astype(np.int64) * 3
    return "Unique", [x], {"sorted": d.int(0, 1), "outputs": 4} | d.one({}, {"axis": d.axis(x)})


@operator
def non_zero(d):
    return "NonZero", [d.tensor(low=0).round()], {}


@operator
def compress(d):
    x = d.tensor()
    axis = d.axis(x)
    return "Compress", [x, Weight(d.floats(d.int(1, x.shape[axis])) > 0)], {"axis": axis}


@operator
def range_(d):
    dtype = d.one(np.int64, np.int32, np.float32)
    return "Range", [Weight(value, dtype) for value in (d.int(-9, 9), d.int(-9, 9), d.one(1, 2, -1, -4))], {}


@operator
def determinant(d):
    size = d.int(1, 6)
    return "Det", [d.floats(*d.ints(d.int(0, 2), 1, 3), size, size)], {}


@operator
def dft(d):
    parts = d.int(1, 2)
    attributes = {"onesided": d.int(0, 1)} if parts == 1 else {"inverse": d.int(0, 1)}
    return "DFT", [d.floats(2, 5, 8, parts), d.one(None, Weight(d.int(6, 9))), Weight(d.int(1, 2))], attributes


@operator
def norm(d):
    x = d.floats(2, 4, 3, 5) + 30
    vectors = [Weight(d.floats(4) ** 2) for _ in range(4)]
    return d.one(
        ("BatchNormalization", [x, *vectors], {"version": d.one(7, 15)}),
        ("InstanceNormalization", [x, *vectors[:2]], {}),
        ("LayerNormalization", [x, Weight(d.floats(3, 5))], {"axis": 2, "outputs": 3}),
        ("LRN", [x], {"size": 3}),
        ("GlobalLpPool", [x], {"p": 3}),
    )


@operator
def old_attributes(d):
    x = d.floats(3, 1, 4)
    op, attributes = d.one(
        ("Slice", {"starts": [1, -3], "ends": [9, -1], "axes": [0, 2]}),
        ("Pad", {"pads": [0, 1, 2, 1, 0, -1], "value": 2.0}),
        ("Clip", {"min": -0.5}),
        ("TopK", {"k": 2, "outputs": 2}),
        ("Split", {"split": [1, 2], "outputs": 2}),
        ("ReduceSum", {"axes": [0, 2]}),
        ("Squeeze", {"axes": [1]}),
        ("Upsample", {"scales": [1.0, 2.0, 3.0]}),
    )
    return op, [x], attributes | {"version": 7}


@operator
def strings(d):
    x = np.array([["a", "bb", ""], ["é", "a", "z"]], object)
    return d.one(
        ("Transpose", [x], {}),
        ("Concat", [x, x[::-1].copy()], {"axis": 1}),
        ("Gather", [x, Weight(ints(2, -3))], {"axis": 1}),
        ("Where", [d.floats(2, 3) > 0, x, x[:1]], {}),
        ("Tile", [x, Weight([2, 1])], {}),
    )


@pytest.mark.parametrize("form", ["fixed", "free", "data"])
@pytest.mark.parametrize("name", OPERATORS)
def test_operator(name, form, device):
    for seed in range(DRAWS):
        op, inputs, attributes = OPERATORS[name](Draw(seed))
        if form == "data":
            inputs = [value.value if isinstance(value, Weight) else value for value in inputs]
        model, feed = node_model(op, inputs, free_axes=range(8) if form == "free" else (), **attributes)
        try:
            assert_same(smelt.build(model, device=device, precision="fp32").run(feed), run_onnxruntime(model, feed))
        except Exception as error:
            error.add_note(f"seed {seed}: {op} {attributes} on {[x.shape for x in feed.values()]}")
            raise


def test_random_operators_have_their_distributions(device):
    def sample(op, inputs=(), **attributes):
        model, feed = node_model(op, inputs, seed=3.0, **attributes)
        return smelt.build(model, device=device).run(feed)["out0"]

    uniform = sample("RandomUniform", shape=[200, 100], low=2.0, high=4.0)
    assert uniform.min() >= 2
    assert uniform.max() <= 4
    assert (uniform.mean(), uniform.var()) == pytest.approx((3, 1 / 3), abs=0.02)
    assert abs(np.corrcoef(uniform.flat[1:], uniform.flat[:-1])[0, 1]) < 0.03
    normal = sample("RandomNormalLike", [uniform], mean=1.0, scale=2.0)
    assert (normal.mean(), normal.std(), np.mean(normal > 3)) == pytest.approx((1, 2, 0.159), abs=0.04)
    assert sample("Bernoulli", [np.full(20000, 0.3, np.float32)]).mean() == pytest.approx(0.3, abs=0.02)
    classes = sample("Multinomial", [np.log(np.array([[1, 2, 7]], np.float32))], sample_size=20000)
    assert np.bincount(classes[0]) / 20000 == pytest.approx([0.1, 0.2, 0.7], abs=0.02)


@pytest.mark.parametrize(("attributes", "repeats"), [({}, False), ({"seed": 1.0}, True)])
def test_only_a_seed_repeats_random_numbers(attributes, repeats, device):
    engine = smelt.build(node_model("RandomNormal", [], shape=[9], **attributes)[0], device=device)
    assert np.array_equal(engine.run({})["out0"], engine.run({})["out0"]) == repeats


def test_dropout_in_training_scales_what_it_keeps(device):
    x = np.arange(1, 10001, dtype=np.float32)
    model, feed = node_model("Dropout", [x, np.float32(0.75), np.True_], outputs=2, seed=1)
    y, mask = smelt.build(model, device=device).run(feed).values()
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    assert_same(y, x * mask * 4)


@pytest.mark.parametrize(("source", "target"), [(np.uint16, np.float16), (np.float16, np.int16)])
def test_bit_cast_of_every_half_float(source, target, device):
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = halves[~np.isnan(halves)].view(source)
    model, feed = node_model("BitCast", [x], to=10 if target == np.float16 else 5, version=26)
    assert smelt.build(model, device=device).run(feed)["out0"].tobytes() == x.tobytes()
