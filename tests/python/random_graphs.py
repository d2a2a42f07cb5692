"""The steps that random graphs grow by. Each takes the graph and a value, and returns one new value or a list."""

import numpy as np
from node_support import describe_input
from onnx import TensorProto, helper
from random_graph_builder import RUNS, SIZES, RandomGraph, need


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


def keep_some(g, x):
    """The result has a size that depends on data."""
    axis = g.axis(x)
    need(not g.is_ever_empty(x))
    if g.chance(0.3):
        return g.add("GatherND", x, g.add("Transpose", g.add("NonZero", g.add("Greater", x, g.weight()))))
    others = [other for other in range(g.rank(x)) if other != axis % g.rank(x)]
    peaks = g.add("ReduceMax", x, g.integers(*others), keepdims=0, noop_with_empty_axes=1)
    return g.add("Compress", x, g.add("Greater", peaks, g.weight()), axis=axis)


def scatter(g, x):
    axis = g.axis(x)
    need(not g.is_ever_empty(x))
    places = g.add("ArgMax", g.add("Add", g.new_input(g.shapes(x)), g.weight()), axis=axis)
    updates = unary(g, g.add("GatherElements", x, places, axis=axis))
    return g.add("ScatterElements", x, places, updates, axis=axis, reduction=g.pick(("none", "add", "max")))


def in_doubles(g, x):
    wide = g.add("Cast", x, to=TensorProto.DOUBLE)
    return g.add("Cast", g.add(g.pick(("Add", "Mul")), wide, g.add("Abs", wide)), to=TensorProto.FLOAT)


def through_a_sequence(g, x):
    """One node of each kind would leave a sequence in the pool, so the two go into a branch."""
    axis = g.axis(x)
    need(not g.is_ever_empty(x))
    result = f"joined{len(g.arrays)}"
    nodes = [
        helper.make_node("SplitToSequence", [x], [f"{result}_parts"], axis=axis, keepdims=0),
        helper.make_node("ConcatFromSequence", [f"{result}_parts"], [result], axis=g.axis(x), new_axis=1),
    ]
    graph = helper.make_graph(nodes, result, [], [helper.make_empty_tensor_value_info(result)])
    return g.add_all("If", [g.constant(True)], 1, [x], then_branch=graph, else_branch=graph)[0]


def chain(g, x, steps, count):
    for _ in range(count):
        result = g.pick(steps)(g, x)
        x = result[0] if isinstance(result, list) else result
    return g.add("Identity", x)


def branch(g, x):
    """The condition comes from data or from a size, and the branches may differ in their sizes."""
    if g.chance(0.5):
        condition = g.add("Greater", g.add("ReduceSum", g.new_input([(2,)] * RUNS)), g.weight())
    else:
        condition = g.add("Greater", g.add("Size", x), g.constant(np.int64(g.arrays[x][0].size)))
    steps, results = (*MOVEMENT, *ARITHMETIC, *ANCHORS, *CONTROL), []

    def grow():
        results.append(chain(g, x, steps, g.between(0, 2)))
        return results[-1:]

    (first, reads), (second, others) = g.subgraph(grow), g.subgraph(grow)
    need(g.rank(results[0]) == g.rank(results[1]))
    return g.add_all("If", [condition], 1, reads + others, then_branch=first, else_branch=second)[0]


def loop(g, x):
    """It carries `x`, which may grow, and stacks a number from each step."""
    need(not g.is_ever_empty(x))
    names = [g.store([np.array(0)] * RUNS), g.store([np.array(True)] * RUNS), g.store(g.arrays[x])]
    inputs = [describe_input(name, g.arrays[name][0], range(g.rank(name))) for name in names]

    def grow():
        y = g.add("Tanh", g.add("Add", names[2], g.add("Cast", names[0], to=TensorProto.FLOAT)))
        if g.chance(0.3):
            y = g.add("Concat", y, names[2], axis=g.axis(y))
        else:
            y = chain(g, y, (*ARITHMETIC, matmul, convolve, scatter, branch), g.between(1, 2))
            need(g.shapes(y) == g.shapes(x))
        return [g.add("Identity", names[1]), y, g.add("ReduceMax", y, keepdims=0)]

    body, reads = g.subgraph(grow, inputs)
    return g.add_all("Loop", [g.constant(np.int64(g.between(1, 3))), "", x], 2, reads, body=body)


CONTROL = (keep_some, scatter, in_doubles, through_a_sequence, branch, branch, loop)
MOVEMENT = (transpose, transpose, reshape, reshape, regroup, expand, slice_axis, pad, gather, concat, concat, split)
ARITHMETIC = (unary, unary, binary, binary, binary, where, reduce, along_axis, batch_norm, norm)
ANCHORS = (matmul, matmul, convolve, convolve, convolve, pool, resize)


def random_graph(seed):
    """Each seed favours some kinds of step, so that long runs of one kind occur too."""
    graph = RandomGraph(seed)
    steps = MOVEMENT + ARITHMETIC + ANCHORS + 2 * graph.pick((MOVEMENT, ARITHMETIC, ANCHORS, CONTROL, CONTROL, ()))
    return graph.grow(steps, graph.between(4, 16))
