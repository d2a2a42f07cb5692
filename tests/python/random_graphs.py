"""Grows a seeded random ONNX graph. ONNX Runtime runs each new node alone, at every size that the graph will be given:
that rejects invalid nodes, and yields the expected values."""

import numpy as np
import onnxruntime
from node_support import describe_input, model_of
from onnx import TensorProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors
from support import ints

RUNS = 3
SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 33)
MOST_ELEMENTS = 40_000
LARGEST_VALUE = 100


class UnfitError(Exception):
    """The step does not suit the values that it was given."""


class RandomGraph:
    """A value is a name. `arrays` has its contents in each run; a size that differs between runs is dynamic."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights, self.arrays = [], [], {}, {}
        self.pool = [self.new_input(self.random_shapes())]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high, count=None):
        return self.rng.integers(low, high + 1, count).tolist()

    def chance(self, probability):
        return self.rng.random() < probability

    def normal(self, shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def random_shapes(self):
        rank, is_dynamic, may_be_empty = self.pick((1, 2, 2, 3, 3, 4, 4, 4, 5)), self.chance(0.6), self.chance(0.15)
        choices = SIZES[: 7 if rank == 5 else None] + (0, 0, 0) * may_be_empty
        axes = []
        for _ in range(rank):
            sizes = [self.pick(choices) for _ in range(RUNS)]
            axes.append(sizes if is_dynamic and self.chance(0.4) else sizes[:1] * RUNS)
        shapes = list(zip(*axes, strict=True))
        return shapes if np.prod(shapes, axis=1).max() <= MOST_ELEMENTS // 4 else self.random_shapes()

    def store(self, arrays):
        name = f"v{len(self.arrays)}"
        self.arrays[name] = arrays
        return name

    def new_input(self, shapes):
        name = self.store([self.normal(shape) for shape in shapes])
        free_axes = [axis for axis in range(self.rank(name)) if self.size(name, axis) is None]
        self.inputs.append(describe_input(name, self.arrays[name][0], free_axes))
        return name

    def constant(self, array):
        name = self.store([np.asarray(array)] * RUNS)
        self.weights[name] = np.asarray(array)
        return name

    def integers(self, *values):
        return self.constant(ints(*values))

    def weight(self, *shape, scale=1.0):
        return self.constant(self.normal(shape, scale))

    def shapes(self, x):
        return [array.shape for array in self.arrays[x]]

    def rank(self, x):
        return self.arrays[x][0].ndim

    def size(self, x, axis):
        sizes = {shape[axis] for shape in self.shapes(x)}
        return sizes.pop() if len(sizes) == 1 else None

    def least(self, x, axis):
        return min(shape[axis] for shape in self.shapes(x))

    def is_ever_empty(self, x):
        return any(array.size == 0 for array in self.arrays[x])

    def axis(self, x):
        need(self.rank(x) > 0)
        return self.between(-self.rank(x), self.rank(x) - 1)

    def add_all(self, op, inputs, count, **attributes):
        outputs = [f"v{len(self.arrays) + position}" for position in range(count)]
        node = helper.make_node(op, inputs, outputs, name=f"{op}_{outputs[0]}", **attributes)
        arrays = {name: self.arrays[name] for name in inputs if name}
        described = [describe_input(name, runs[0], range(runs[0].ndim)) for name, runs in arrays.items()]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            source = model_of([node], described, outputs, {}).SerializeToString()
            session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
            results = [session.run(None, {name: runs[i] for name, runs in arrays.items()}) for i in range(RUNS)]
        except (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.RuntimeException) as error:
            raise UnfitError from error
        for array in (array for result in results for array in result):
            need(array.size <= MOST_ELEMENTS and array.ndim <= 6)
            need(array.dtype.kind != "f" or np.abs(array).max(initial=0) <= LARGEST_VALUE)
        self.nodes.append(node)
        return [self.store(list(runs)) for runs in zip(*results, strict=True)]

    def add(self, op, *inputs, **attributes):
        return self.add_all(op, list(inputs), 1, **attributes)[0]

    def partner(self, x):
        """A value that broadcasts with `x`."""
        shapes = self.shapes(x)
        if self.chance(0.5):
            fitting = [y for y in self.pool if all(map(broadcasts, shapes, self.shapes(y)))]
            return self.pick(fitting) if fitting else x
        kept = [self.chance(0.6) for _ in range(self.between(0, self.rank(x)))]
        axes = range(-len(kept), 0)
        if self.chance(0.3):
            return self.new_input([[shape[axis] if kept[axis] else 1 for axis in axes] for shape in shapes])
        return self.weight(*(self.size(x, axis) or 1 if kept[axis] else 1 for axis in axes))

    def grow(self, steps, count):
        """Returns the model, and the feed and the expected outputs of each run."""
        while len(self.pool) < count:
            x = self.pool[-1] if self.chance(0.7) else self.pick(self.pool)
            try:
                result = self.pick(steps)(self, x)
            except UnfitError:
                continue
            self.pool += result if isinstance(result, list) else [result]
        read = {name for node in self.nodes for name in node.input}
        outputs = [x for x in self.pool[1:] if x not in read or self.chance(0.1)]
        feeds = [{value.name: self.arrays[value.name][i] for value in self.inputs} for i in range(RUNS)]
        expected = [{name: self.arrays[name][i] for name in outputs} for i in range(RUNS)]
        return model_of(self.nodes, self.inputs, outputs, self.weights), feeds, expected


def need(condition):
    if not condition:
        raise UnfitError


def broadcasts(a, b):
    return all(x == y or 1 in (x, y) for x, y in zip(reversed(a), reversed(b), strict=False))


def unary(g, x):
    return g.add(g.pick(("Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "HardSwish", "LeakyRelu", "Gelu", "Sin")), x)


def binary(g, x):
    operands = [x, g.partner(x)]
    return g.add(g.pick(("Add", "Add", "Sub", "Mul", "Max", "Min")), *operands[:: g.pick((1, -1))])


def where(g, x):
    condition = g.add("Greater", g.partner(x), g.weight())
    if g.chance(0.3):
        return g.add("Mul", x, g.add("Cast", condition, to=TensorProto.FLOAT))
    return g.add("Where", condition, x, g.partner(x))


def transpose(g, x):
    need(g.rank(x) > 1)
    return g.add("Transpose", x, perm=g.rng.permutation(g.rank(x)).tolist())


def reshape(g, x):
    """Replaces a run of axes by a factor and the rest, with the other sizes taken from the tensor's shape."""
    start = g.between(0, g.rank(x))
    end = g.between(start, g.rank(x))
    middle = g.integers(*g.pick(([-1], [-1], [2, -1], [-1, 2], [3, -1], [-1, 4], [1, -1])))
    shape = g.add("Concat", g.add("Shape", x, end=start), middle, g.add("Shape", x, start=end), axis=0)
    need(not g.is_ever_empty(x))
    return g.add("Reshape", x, shape)


def regroup(g, x):
    if g.chance(0.4):
        return g.add("Flatten", x, axis=g.axis(x))
    return g.add(g.pick(("Squeeze", "Unsqueeze")), x, g.integers(g.axis(x)))


def expand(g, x):
    if g.chance(0.5):
        return g.add("Tile", x, g.integers(*g.between(1, 2, g.rank(x))))
    return g.add("Expand", x, g.add("Shape", g.partner(x)) if g.chance(0.5) else g.integers(3, *[1] * g.rank(x)))


def slice_axis(g, x):
    step = g.pick((1, 1, 1, 2, 3, -1, -2))
    start, end = g.pick((0, 0, 1, 2, -3)), g.pick((2**62, 2**62, -1, 4))
    bounds = (start, end) if step > 0 else (end, start if start else -(2**62))
    return g.add("Slice", x, *(g.integers(value) for value in (*bounds, g.axis(x), step)))


def pad(g, x):
    need(g.rank(x) > 0 and not g.is_ever_empty(x))
    mode = g.pick(("constant", "constant", "edge", "reflect"))
    most = [0 if axis < g.rank(x) - 2 else min(2, g.least(x, axis) - 1) for axis in range(g.rank(x))]
    pads = g.integers(*(g.between(0, limit) for limit in most * 2))
    return g.add("Pad", x, pads, g.weight() if g.chance(0.3) else "", mode=mode)


def gather(g, x):
    axis = g.axis(x)
    size = g.least(x, axis)
    need(size > 0)
    return g.add("Gather", x, g.constant(g.rng.integers(-size, size, g.pick(((), (3,), (2, 2))))), axis=axis)


def concat(g, x):
    axis = g.axis(x)

    def others(y):
        return [np.delete(shape, axis).tolist() for shape in g.shapes(y)]

    fitting = [y for y in g.pool if g.rank(y) == g.rank(x) and others(y) == others(x)]
    pieces = [x, *(g.pick(fitting) for _ in range(g.between(1, 2)))]
    return g.add("Concat", *(unary(g, piece) if g.chance(0.3) else piece for piece in pieces), axis=axis)


def split(g, x):
    axis = g.axis(x)
    if (size := g.size(x, axis)) is None:
        need(g.least(x, axis) > 1)
        return g.add_all("Split", [x], 2, axis=axis, num_outputs=2)
    first = g.between(0, size)
    return g.add_all("Split", [x, g.integers(first, size - first)], 2, axis=axis)


def reduce(g, x):
    axes = sorted({g.axis(x) % g.rank(x) for _ in range(g.between(1, 2))})
    op = "Sum" if g.is_ever_empty(x) else g.pick(("Sum", "Mean", "Mean", "Max", "Min", "L2", "LogSumExp"))
    return g.add(f"Reduce{op}", x, g.integers(*axes), keepdims=g.between(0, 1))


def along_axis(g, x):
    axis, op = g.axis(x), g.pick(("Softmax", "Softmax", "LogSoftmax", "CumSum", "TopK"))
    if op == "CumSum":
        return g.add(op, x, g.constant(np.int64(axis)), reverse=g.between(0, 1), exclusive=g.between(0, 1))
    if op == "TopK":
        need(not g.is_ever_empty(x))
        return g.add_all(op, [x, g.integers(g.between(1, g.least(x, axis)))], 2, axis=axis)[0]
    return g.add(op, x, axis=axis)


def matmul(g, x):
    need(g.rank(x) > 0 and not g.is_ever_empty(x))
    if (depth := g.size(x, -1)) and g.chance(0.7):
        width = g.pick((*SIZES, 64))
        weights = g.weight(depth, width, scale=depth**-0.5)
        if g.rank(x) == 2 and g.chance(0.5):
            return g.add("Gemm", x, g.add("Transpose", weights), g.weight(width), transB=1, alpha=0.5, beta=2.0)
        y = g.add("MatMul", x, weights)
        return g.add("Add", y, g.weight(width)) if g.chance(0.6) else y
    need(g.rank(x) > 1)
    key = g.pick([y for y in g.pool if g.shapes(y) == g.shapes(x)])
    scores = g.add("MatMul", x, g.add("Transpose", key, perm=[*range(g.rank(x) - 2), g.rank(x) - 1, g.rank(x) - 2]))
    scores = g.add("Mul", scores, g.constant(np.float32(0.2)))
    return g.add("MatMul", g.add("Softmax", scores), key) if g.chance(0.5) else scores


def window(g, x):
    """The attributes of a window that fits `x` in every run."""
    need(3 <= g.rank(x) <= 5 and not g.is_ever_empty(x))
    kernel = [g.between(1, min(3, g.least(x, axis))) for axis in range(2, g.rank(x))]
    pads = [g.between(0, size - 1) for size in kernel * 2]
    return {"kernel_shape": kernel, "pads": pads, "strides": [g.pick((1, 1, 2)) for _ in kernel]}


def convolve(g, x):
    attributes, channels = window(g, x), g.size(x, 1) if g.rank(x) > 1 else None
    need(channels)
    groups = g.pick([1, 1, *(count for count in (2, channels) if channels % count == 0)])
    width, kernel = g.pick((1, 2, 3, 8, 16) if groups < 3 else (1, 1, 2)), attributes["kernel_shape"]
    if g.chance(0.2):
        attributes["dilations"] = [2 if 2 * size <= g.least(x, 2 + i) else 1 for i, size in enumerate(kernel)]
    op = g.pick(("Conv", "Conv", "Conv", "ConvTranspose"))
    shape = (groups * width, channels // groups) if op == "Conv" else (channels, width)
    weights = g.weight(*shape, *kernel, scale=(channels // groups * np.prod(kernel)) ** -0.5)
    y = g.add(op, x, weights, *[g.weight(groups * width)] * g.between(0, 1), group=groups, **attributes)
    return batch_norm(g, y) if g.chance(0.4) else y


def pool(g, x):
    attributes, op = window(g, x), g.pick(("MaxPool", "AveragePool", "GlobalAveragePool"))
    if op == "AveragePool":
        attributes["count_include_pad"] = g.between(0, 1)
    return g.add(op, x, **({} if op == "GlobalAveragePool" else attributes))


def resize(g, x):
    need(g.rank(x) == 4 and not g.is_ever_empty(x))
    return g.add("Resize", x, "", g.constant(np.float32([1, 1, 2, g.pick((1, 2))])), mode=g.pick(("nearest", "linear")))


def batch_norm(g, x):
    need(g.rank(x) > 1 and g.size(x, 1) and not g.is_ever_empty(x))
    variance = g.constant(np.float32(g.rng.uniform(0.5, 2, g.size(x, 1))))
    return g.add("BatchNormalization", x, *(g.weight(g.size(x, 1)) for _ in range(3)), variance)


def norm(g, x):
    """A large epsilon keeps a nearly constant row from magnifying rounding errors."""
    need(g.rank(x) > 0 and not g.is_ever_empty(x))
    op, axis = ("InstanceNormalization", 1) if g.rank(x) > 2 and g.chance(0.3) else ("LayerNormalization", -1)
    need(size := g.size(x, axis))
    return g.add(op, x, g.weight(size), g.weight(size), epsilon=0.1)


MOVEMENT = (transpose, transpose, reshape, reshape, regroup, expand, slice_axis, pad, gather, concat, concat, split)
ARITHMETIC = (unary, unary, binary, binary, binary, where, reduce, along_axis, batch_norm, norm)
ANCHORS = (matmul, matmul, convolve, convolve, convolve, pool, resize)


def random_graph(seed):
    """Each seed favours some kinds of step, so that long runs of one kind occur too."""
    graph = RandomGraph(seed)
    steps = MOVEMENT + ARITHMETIC + ANCHORS + 2 * graph.pick((MOVEMENT, ARITHMETIC, ANCHORS, ()))
    return graph.grow(steps, graph.between(4, 16))
