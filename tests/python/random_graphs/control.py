"""Steps with control flow, and with sizes that depend on data."""

import numpy as np
from onnx import TensorProto

from .arithmetic import ARITHMETIC
from .builder import need
from .case import Node, Region
from .integers import scatter
from .layers import LAYERS
from .movement import MOVEMENT


def keep_some(g, x):
    """The choice comes from an input of integers, so that no rounding changes the result's size."""
    axis = g.axis(x)
    need(not g.is_ever_empty(x))
    threshold = g.constant(np.int64(g.between(0, 3)))
    if g.chance(0.3):
        chosen = g.add("Greater", g.feed([g.whole(shape, 0, 4) for shape in g.shapes(x)]), threshold)
        return g.add("GatherND", x, g.add("Transpose", g.add("NonZero", chosen)))
    chosen = g.add("Greater", g.feed([g.whole([size], 0, 4) for size in g.extents(x, axis)]), threshold)
    return g.add("Compress", x, chosen, axis=axis)


def through_a_sequence(g, x):
    """The builder holds only tensors, so the two nodes go into a branch."""
    need(not g.is_ever_empty(x))
    parts, joined = f"parts{len(g.arrays)}", f"joined{len(g.arrays)}"
    nodes = [
        Node("SplitToSequence", [x], [parts], {"axis": g.axis(x), "keepdims": 0}),
        Node("ConcatFromSequence", [parts], [joined], {"axis": g.axis(x), "new_axis": 1}),
    ]
    return g.add("If", g.constant(True), then_branch=Region(nodes, [joined]), else_branch=Region(nodes, [joined]))


def result_of(g, x, steps, count):
    return g.add("Identity", g.chain(x, steps, count))


def branch(g, x):
    """The condition comes from data or from a size, and the branches may differ in their sizes."""
    if g.chance(0.6):
        signs = g.feed([np.float32([sign, 0.25]) for sign in g.random.sample((1, -1, g.pick((1, -1))), g.runs)])
        condition = g.add("Greater", g.add("ReduceSum", signs, keepdims=g.between(0, 1)), g.number(0))
    else:
        condition = g.add("Greater", g.add("Size", x), g.constant(np.int64(g.arrays[x][0].size)))
    outputs = len(g.outputs)
    steps = (*MOVEMENT, *ARITHMETIC, *LAYERS, *CONTROL)
    try:
        first, second = (g.region(lambda: [result_of(g, x, steps, g.between(0, 2))]) for _ in range(2))
    finally:
        del g.outputs[outputs:]
    need(g.rank(first.outputs[0]) == g.rank(second.outputs[0]))
    return g.add("If", condition, then_branch=first, else_branch=second)


def loop(g, x):
    """It carries `x`, which may grow, and stacks a number from each step."""
    need(not g.is_ever_empty(x))
    step, goes_on, carried = g.store([np.array(0)] * g.runs), g.store([np.array(True)] * g.runs), g.store(g.arrays[x])
    stops_early = g.chance(0.3)

    def grow():
        y = g.add("Tanh", g.add("Add", carried, g.add("Cast", step, to=TensorProto.FLOAT)))
        if g.chance(0.3):
            y = g.add("Concat", y, carried, axis=g.axis(y))
        else:
            y = result_of(g, y, (*ARITHMETIC, *MOVEMENT, *LAYERS[:-1], scatter), g.between(1, 2))
            need(g.shapes(y) == g.shapes(x))
        again = g.add("LessOrEqual", step, counts(g, 0, 2)) if stops_early else g.add("Identity", goes_on)
        return [again, y, g.add("ReduceMax", y, keepdims=0)]

    body = g.region(grow, [step, goes_on, carried])
    return g.add_all("Loop", [counts(g, 1, 3), g.constant(True) if stops_early else "", x], 2, body=body)


def counts(g, low, high):
    return (
        g.constant(g.whole((), low, high)) if g.chance(0.5) else g.feed([g.whole((), low, high) for _ in range(g.runs)])
    )


CONTROL = (keep_some, through_a_sequence, branch, branch, loop, loop)
