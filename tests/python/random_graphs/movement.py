"""Steps that move elements of any type. A step takes the builder and a value, and returns one new value or a list."""

import math

import numpy as np

from .builder import need


def transpose(g, x):
    need(g.rank(x) > 1)
    order = g.random.sample(range(g.rank(x)), g.rank(x))
    return g.add("Transpose", x, perm=order[::-1] if order == sorted(order) else order)


def reshape(g, x):
    """Replaces a run of axes by a factor and the rest, with the other sizes taken from the tensor's shape."""
    need(not g.is_ever_empty(x))
    start = g.between(0, g.rank(x))
    end = g.between(start, g.rank(x))
    middle = g.integers(*g.pick(([-1], [-1], [2, -1], [-1, 2], [3, -1], [-1, 4], [1, -1], [-1, 5], [8, -1])))
    return g.add(
        "Reshape", x, g.add("Concat", g.add("Shape", x, end=start), middle, g.add("Shape", x, start=end), axis=0)
    )


def reshape_as_another(g, x):
    """To the shape of an earlier value, so that no axis stays whole and the indices cannot be simplified."""
    need(not g.is_ever_empty(x))
    counts = [array.size for array in g.arrays[x]]
    fitting = [y for y in g.pool if list(map(math.prod, g.shapes(y))) == counts and g.shapes(y) != g.shapes(x)]
    return g.add("Reshape", x, g.add("Shape", g.pick(fitting)))


def shuffle(g, x):
    need(not g.is_ever_empty(x))
    return g.add("Reshape", transpose(g, x), g.add("Shape", x))


def regroup(g, x):
    if g.chance(0.4):
        return g.add("Flatten", x, axis=g.axis(x))
    return g.add(g.pick(("Squeeze", "Unsqueeze")), x, g.integers(g.axis(x)))


def expand(g, x):
    need(g.rank(x) > 0)
    if g.chance(0.5):
        return g.add("Tile", x, g.integers(*(g.pick((1, 1, 2, 3)) for _ in range(g.rank(x)))))
    return g.add("Expand", x, g.add("Shape", g.pick(g.pool)) if g.chance(0.5) else g.integers(3, *[1] * g.rank(x)))


def slice_axis(g, x, axis=None):
    axis = g.axis(x) if axis is None else axis
    step, size = g.pick((1, 1, 1, 1, 2, 3, -1, -2)), g.least(x, axis)
    start = g.pick((0, 0, 1, 2, -3, g.between(0, size // 2)))
    end = g.pick((2**62, 2**62, -1, 4, g.between(size // 2, size)))
    need(step > 0 or size > 0)
    bounds = (start, end) if step > 0 else (end, start if start else -(2**62))
    return g.add("Slice", x, *(g.integers(value) for value in (*bounds, axis, step)))


def pad(g, x):
    need(g.rank(x) > 0 and not g.is_ever_empty(x))
    mode = g.pick(("constant", "constant", "constant", "edge", "reflect", "wrap"))
    first = g.rank(x) - 2 if g.chance(0.7) else 0
    most = [0 if axis < first else min(2, g.least(x, axis) - 1) for axis in range(g.rank(x))]
    crops = mode == "constant" and g.chance(0.2)
    pads = g.integers(*(g.between(-(limit // 2) * crops, limit) for limit in most * 2))
    value = g.constant(g.normal((), 3).astype(g.dtype(x))) if mode == "constant" and g.chance(0.3) else ""
    return g.add("Pad", x, pads, value, mode=mode)


def gather(g, x):
    axis = g.axis(x)
    size, shape = g.least(x, axis), g.pick(((), (3,), (2, 2), (17,)))
    need(size > 0)
    if g.chance(0.6):
        return g.add("Gather", x, g.constant(g.whole(shape, -size, size - 1)), axis=axis)
    dtype = g.pick((np.int32, np.int64))
    return g.add("Gather", x, g.feed([g.whole(shape, -n, n - 1, dtype) for n in g.extents(x, axis)]), axis=axis)


def concat(g, x):
    axis = g.axis(x) % g.rank(x)

    def others(y):
        return g.dtype(y), [(len(shape), shape[:axis], shape[axis + 1 :]) for shape in g.shapes(y)]

    fitting = [x, *(y for y in g.pool if others(y) == others(x))]
    pieces = [x, *(g.pick(fitting) for _ in range(g.between(1, 3)))]
    pieces = [slice_axis(g, y, axis) if g.chance(0.2) else y for y in pieces]
    if g.dtype(x) == np.float32:
        pieces = [g.add(g.pick(("Relu", "Tanh", "Neg")), y) if g.chance(0.3) else y for y in pieces]
    return g.add("Concat", *g.random.sample(pieces, len(pieces)), axis=axis)


def split(g, x, axis=None):
    axis = g.axis(x) if axis is None else axis
    if (size := g.size(x, axis)) is None:
        need(g.least(x, axis) > 1)
        return g.add_all("Split", [x], 2, axis=axis, num_outputs=2)
    cuts = sorted(g.between(0, size) for _ in range(g.between(1, 2)))
    return g.add_all("Split", [x, g.integers(*np.diff([0, *cuts, size]))], len(cuts) + 1, axis=axis)


def roll(g, x):
    axis = g.axis(x)
    return g.add("Concat", *split(g, x, axis)[::-1], axis=axis)


def trade_depth(g, x):
    need(g.rank(x) == 4 and not g.is_ever_empty(x))
    if g.chance(0.5):
        return g.add("SpaceToDepth", x, blocksize=2)
    return g.add("DepthToSpace", x, blocksize=2, mode=g.pick(("DCR", "CRD")))


def triangle(g, x):
    need(g.rank(x) > 1)
    return g.add("Trilu", x, g.constant(np.int64(g.between(-2, 2))), upper=g.between(0, 1))


REORDERING = (transpose, transpose, reshape, reshape_as_another, *[shuffle] * 8, roll)
MOVEMENT = (
    *(transpose, transpose, reshape, reshape, reshape_as_another, shuffle, regroup, expand, slice_axis, slice_axis),
    *(pad, gather, concat, concat, split, roll, trade_depth, triangle),
)
