"""Steps with products and windows, and the blocks that networks make of them."""

import math

import numpy as np

from .arithmetic import activate, batch_norm
from .builder import need
from .movement import slice_axis, split

# Half of them leave a row of channels short of a multiple of 16 bytes.
CHANNELS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 13, 16, 16, 20, 24, 31, 32, 32, 36, 48, 64, 65, 72, 96, 130, 264)
HEAD_SIZES = (4, 8, 12, 16, 20, 32, 40, 64, 64, 80, 128)
FILLS = (-np.inf, -1e4, -1e9, np.finfo(np.float32).min)


def width(g, x, axis):
    """A number of channels that leaves the result small enough."""
    others = max(array.size // array.shape[axis] for array in g.arrays[x])
    return g.pick([count for count in CHANNELS if count * others <= g.most_elements // 2])


def epilogue(g, y):
    if g.chance(0.2):
        y = g.add(g.pick(("Mul", "Add", "Sub")), y, g.partner(y))
    if g.chance(0.5):
        y = activate(g, y)
    if g.chance(0.3) and (shortcuts := [x for x in g.pool if g.shapes(x) == g.shapes(y)]):
        y = g.add("Add", y, g.pick(shortcuts))
    return y


def linear(g, x, columns=None):
    need(not g.is_ever_empty(x) and (depth := g.size(x, -1)))
    columns, scale = columns or width(g, x, -1), depth**-0.5
    if g.rank(x) == 2 and g.chance(0.4):
        weights, bias = g.weight(columns, depth, scale=scale), g.weight(columns)
        return g.add("Gemm", x, weights, bias, transB=1, alpha=g.pick((1.0, 0.5)), beta=g.pick((1.0, 2.0)))
    y = g.add("MatMul", x, g.weight(depth, columns, scale=scale))
    return g.add("Add", y, g.weight(columns)) if g.chance(0.6) else y


def dense(g, x):
    return epilogue(g, linear(g, x))


def swap_last_axes(g, x):
    return g.add("Transpose", x, perm=[*range(g.rank(x) - 2), g.rank(x) - 1, g.rank(x) - 2])


def other_product(g, x):
    """Of two tensors, or with the weights on the left."""
    need(g.rank(x) > 1 and not g.is_ever_empty(x))
    match g.between(0, 4):
        case 0:
            y = g.add("MatMul", x, swap_last_axes(g, g.pick([x, *(y for y in g.pool if g.shapes(y) == g.shapes(x))])))
        case 1:
            need(depth := g.size(x, -2))
            y = g.add("MatMul", g.weight(width(g, x, -2), depth), x)
        case 2:
            y = g.add("MatMul", x, g.new_input(g.extents(x, -1)))
        case 3:
            y = g.add(
                "Einsum", x, g.input_like(g.shapes(x)), equation=g.pick(("...ki,...kj->...ji", "...ik,...ik->...i"))
            )
        case _:
            batch = [g.extents(x, axis) if g.chance(0.6) else 1 for axis in range(g.rank(x) - 2)]
            y = g.add("MatMul", x, g.new_input(*batch, g.extents(x, -1), width(g, x, -1)))
    return epilogue(g, g.add("Mul", y, g.number(0.2)))


def window(g, x):
    """The attributes of a window that fits `x` in every feed."""
    need(3 <= g.rank(x) <= 5 and not g.is_ever_empty(x))
    rank = g.rank(x) - 2
    if g.chance(0.6):
        side = g.pick((1, 1, 3, 3, 3, 3, 5, 7) if rank < 3 else (1, 3))
        return {"kernel_shape": [side] * rank, "pads": [side // 2] * 2 * rank, "strides": [g.pick((1, 1, 1, 2))] * rank}
    if rank == 1 and g.chance(0.3):
        side = g.between(5, 33)
        return {"kernel_shape": [side], "pads": [side - 1, g.between(0, side - 1)], "strides": [g.pick((1, 1, 2, 8))]}
    kernel = [g.between(1, min(4, g.least(x, axis))) for axis in range(2, g.rank(x))]
    pads = [g.between(0, size - 1) for size in kernel * 2]
    return {"kernel_shape": kernel, "pads": pads, "strides": [g.pick((1, 1, 2, 3)) for _ in kernel]}


def same_window(g, x):
    need(3 <= g.rank(x) <= 5 and not g.is_ever_empty(x))
    rank, side = g.rank(x) - 2, g.pick((1, 3))
    return {"kernel_shape": [side] * rank, "pads": [side // 2] * 2 * rank, "strides": [1] * rank}


def convolution(g, x, attributes=None, outputs=None):
    is_plain = attributes is not None
    attributes = attributes or window(g, x)
    need(channels := g.size(x, 1))
    groups = (
        1
        if is_plain
        else g.pick([1, 1, 1, *(n for n in (2, 4, channels // 4, channels, channels) if n and channels % n == 0)])
    )
    each = outputs or (g.pick((1, 1, 1, 2)) if groups == channels > 1 else max(width(g, x, 1) // groups, 1))
    kernel, op = attributes["kernel_shape"], "Conv" if is_plain or g.chance(0.85) else "ConvTranspose"
    if not is_plain and g.chance(0.15):
        attributes["dilations"] = [g.between(1, 2) for _ in kernel]
    shape = (groups * each, channels // groups) if op == "Conv" else (channels, each)
    scale = (channels // groups * math.prod(kernel)) ** -0.5
    weights = g.weight(*shape, *kernel, scale=scale)
    if g.chance(0.08):
        weights = g.feed([g.normal((*shape, *kernel), scale) for _ in range(g.runs)])
    y = g.add(op, x, weights, *[g.weight(groups * each)] * g.between(0, 1), group=groups, **attributes)
    return batch_norm(g, y) if g.chance(0.25) else y


def convolve(g, x):
    return epilogue(g, convolution(g, x))


def pool(g, x):
    attributes, op = window(g, x), g.pick(("MaxPool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"))
    if op.startswith("Global"):
        return g.add(op, x) if g.chance(0.5) else g.add("Mul", x, g.add("Sigmoid", g.add(op, x)))
    if g.rank(x) == 4 and g.chance(0.2):  # Large windows are pooled axis by axis.
        kernel = [g.pick((5, 7, 9)) for _ in range(2)]
        attributes = {"kernel_shape": kernel, "pads": [side // 2 for side in kernel] * 2, "strides": [1, 1]}
    if op == "AveragePool":
        attributes["count_include_pad"] = g.between(0, 1)
    return g.add(op, x, **attributes)


def resize(g, x):
    need(g.rank(x) == 4 and not g.is_ever_empty(x))
    return g.add("Resize", x, "", g.number([1, 1, 2, g.pick((1, 2, 2))]), mode=g.pick(("nearest", "linear")))


def product_along(g, x, axis, outputs=None):
    """It keeps all the other sizes."""
    return linear(g, x, outputs) if axis == -1 else convolution(g, x, same_window(g, x), outputs)


def branches(g, x, axis):
    """Kernels that may run side by side write the parts of one tensor, as in an Inception block."""
    need(g.rank(x) > 1 and not g.is_ever_empty(x))
    own = g.pick(CHANNELS[:15])
    parts = [epilogue(g, product_along(g, x, axis, own))]
    # A total that fills its rows lets the next product read the parts where they were written.
    for channels in [g.pick(CHANNELS[:12]) for _ in range(g.between(0, 1))] + [None]:
        channels = channels or -sum(g.size(part, axis) for part in parts) % g.pick((4, 8, 8, 16)) or g.between(1, 8)
        if g.products_left > 1 and g.chance(0.3):
            parts.append(product_along(g, x, axis, channels))
        else:
            axes = [channels if i == axis % g.rank(x) else g.extents(x, i) for i in range(g.rank(x))]
            parts.append(activate(g, g.new_input(*axes)))
    if g.chance(0.2):
        parts.append(x)
    y = g.add("Concat", *g.random.sample(parts, len(parts)), axis=axis)
    return product_along(g, y, axis) if g.products_left and g.chance(0.7) else y


def parts_of_channels(g, x, axis):
    """Products read parts that start at any channel."""
    need(g.rank(x) > 1)
    if g.chance(0.4):
        return product_along(g, slice_axis(g, x, axis), axis)
    parts = split(g, x, axis)
    chosen = g.between(0, len(parts) - 1)
    parts[chosen] = product_along(g, parts[chosen], axis)
    return g.add("Concat", *parts, axis=axis) if g.chance(0.7) else parts


def summed_products(g, x, axis):
    need(g.rank(x) > 1)
    first = product_along(g, x, axis)
    return g.add(g.pick(("Add", "Add", "Mul")), first, product_along(g, x, axis, g.size(first, axis)))


def mask(g, batches, queries, keys):
    """True where a key is seen. Some rows see none."""
    style, has_rows, has_batches = g.pick(("random", "left", "right", "band", "causal")), g.chance(0.6), g.chance(0.6)
    blinds, arrays = g.chance(0.3), []
    for batch, height, length in zip(batches, queries, keys, strict=True):
        shape = (batch if has_batches else 1, 1, height if has_rows else 1, length)
        row, key, edge = np.arange(shape[2])[:, None], np.arange(length), g.whole((shape[0], 1, 1, 1), 0, length - 1)
        seen = {
            "random": g.normal(shape) > 0,
            "left": key >= edge,
            "right": key <= edge,
            "band": abs(key - row) <= edge,
            "causal": key <= row + 0 * edge,
        }
        arrays.append(np.broadcast_to(seen[style], shape) & ((g.normal((*shape[:3], 1)) > -1) | (not blinds)))
    return g.constant(arrays[0]) if len({a.shape for a in arrays}) == 1 and g.chance(0.2) else g.feed(arrays)


def attend(g, q, k, v):
    """As one operator, or spelt out as exporters do."""
    seen = mask(g, g.extents(q, 0), g.extents(q, 2), g.extents(k, 2)) if g.chance(0.75) else ""
    fill = g.number(g.pick(FILLS))
    bias = seen and g.add("Where", seen, g.number(0), fill, is_masked=True)
    if bias and seen not in g.weights and g.chance(0.3):
        bias = g.feed(g.arrays[bias])
    if g.size(q, 1) != g.size(k, 1) or g.chance(0.4):
        softcap = {"softcap": 2.0} if not seen and g.chance(0.3) else {}
        return g.add("Attention", q, k, v, g.pick((seen, bias)), is_causal=g.between(0, 1), **softcap)
    scale = g.number(g.size(q, 3) ** -0.5)
    if g.chance(0.5):
        scores = g.add("Mul", g.add("MatMul", q, swap_last_axes(g, k)), scale)
    else:
        scores = g.add("MatMul", g.add("Mul", q, scale), swap_last_axes(g, k))
    g.products_left += 1  # the two share a kernel
    if seen and g.chance(0.3):
        scores = g.add("Where", seen, scores, fill, is_masked=True)
    elif seen:
        scores = g.add("Add", scores, bias, is_masked=True)
    weights = g.add("Softmax", scores, is_masked=True)
    if g.chance(0.2):
        y = swap_last_axes(g, g.add("MatMul", swap_last_axes(g, v), swap_last_axes(g, weights)))
    else:
        y = g.add("MatMul", weights, v, is_masked=True)
    if all(np.isfinite(array).all() for array in g.arrays[y]):
        return y
    # A row of nothing but -inf gives NaN, which later steps would not all treat alike.
    g.outputs.append(y)
    return []


def split_heads(g, x, rows, heads, size):
    """`rows` holds the first two sizes of `x`."""
    y = g.add("Reshape", x, g.add("Concat", rows, g.integers(heads, size), axis=0))
    return g.add("Transpose", y, perm=[0, 2, 1, 3])


def join_heads(g, x, rows):
    return g.add("Reshape", g.add("Transpose", x, perm=[0, 2, 1, 3]), g.add("Concat", rows, g.integers(-1), axis=0))


def attention(g, x):
    need(g.rank(x) == 3 and not g.is_ever_empty(x) and (channels := g.size(x, 2)))
    size = g.pick([size for size in HEAD_SIZES if channels % size == 0])
    heads, rows = channels // size, g.add("Shape", x, end=2)

    def in_heads(y):
        return split_heads(g, y, rows, heads, size)

    if g.products_left > 1 and g.chance(0.4):
        q, k, v = map(in_heads, g.add_all("Split", [linear(g, x, 3 * channels)], 3, axis=-1, num_outputs=3))
    elif g.products_left > 3 and g.chance(0.4):
        q, k, v = (in_heads(linear(g, x, channels)) for _ in range(3))
    else:
        axes = g.extents(x, 0), g.pick((heads, heads, 1)), g.sizes((1, 5, 17, 63, 64, 65, 130, 200, 300, 385), 0.6)
        q, k, v = (
            in_heads(x),
            g.new_input(*axes, size),
            g.new_input(*axes, size if g.chance(0.8) else g.pick(HEAD_SIZES)),
        )
    if not (y := attend(g, q, k, v)):
        return []
    return join_heads(g, y, rows)


def blocks(axis):
    return tuple(
        lambda g, x, step=step: step(g, x, axis) for step in (branches, branches, parts_of_channels, summed_products)
    )


CONVOLUTIONAL = (convolve, convolve, convolve, convolve, pool, pool, resize, *blocks(1))
DENSE = (dense, dense, dense, other_product, other_product, *blocks(-1))
LAYERS = (dense, other_product, convolve, convolve, pool, resize, attention)
