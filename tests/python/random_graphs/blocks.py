"""Blocks of several products, whose other work a GPU moves into their kernels."""

from .arithmetic import activate, layer_norm
from .builder import need
from .layers import attend, convolution, epilogue, join_heads, linear, same_window, split_heads, window

WIDTHS = (8, 16, 24, 40, 64, 72, 96, 136, 200, 264)


def spelt_norm(g, x):
    """As exporters write a LayerNorm or an RMSNorm with no operator for it."""
    size = g.size(x, -1)
    if g.chance(0.5):
        x = g.add("Sub", x, g.add("ReduceMean", x, g.integers(-1)))
    spread = g.add("Sqrt", g.add("Add", g.add("ReduceMean", g.add("Mul", x, x), g.integers(-1)), g.number(0.01)))
    y = g.add("Mul", g.add("Div", x, spread), g.weight(size))
    return g.add("Add", y, g.weight(size)) if g.chance(0.5) else y


def gate(g, x):
    hidden = g.pick(WIDTHS)
    if g.chance(0.5):
        sides = g.add_all("Split", [linear(g, x, 2 * hidden)], 2, axis=-1, num_outputs=2)
    else:
        sides = [linear(g, x, hidden), linear(g, x, hidden)]
    first, second = g.random.sample(sides, 2)
    return g.add(g.pick(("Mul", "Mul", "Sub")), activate(g, first), second)


def feed_forward(g, x):
    g.products_left += 3
    raw = epilogue(g, linear(g, x, width := g.pick(WIDTHS)))
    normed = g.pick((layer_norm, spelt_norm))(g, raw)
    hidden = gate(g, normed) if g.chance(0.5) else epilogue(g, linear(g, normed, g.pick(WIDTHS)))
    return g.add("Add", linear(g, hidden, width), g.pick((raw, normed))) if g.chance(0.7) else hidden


def classifier(g, x):
    """Only one token of the last layer is read."""
    y = feed_forward(g, x)
    need(not g.is_ever_empty(y))
    axis = g.pick((1, 1, 1, 0, -1))
    place = g.pick((0, 0, -1, g.least(y, axis) // 2))
    return linear(g, g.add("Gather", layer_norm(g, y) if g.chance(0.5) else y, g.constant(place, "int64"), axis=axis))


def rotary_attention(g, x):
    need(g.rank(x) == 3)
    g.products_left += 3
    size, heads, rows = g.pick((8, 16, 40, 64)), g.pick((1, 2, 4)), g.add("Shape", x, end=2)
    x = layer_norm(g, linear(g, x, g.pick(WIDTHS))) if g.chance(0.4) else x
    tables = [g.new_input(1, 1, g.extents(x, 1), size) for _ in range(2)]

    def in_heads():
        return split_heads(g, linear(g, x, heads * size), rows, heads, size)

    def rotated(y):
        low, high = g.add_all("Split", [y], 2, axis=-1, num_outputs=2)
        turned = g.add("Concat", g.add("Neg", high), low, axis=-1)
        return g.add("Mul", g.add("Add", g.add("Mul", y, tables[0]), g.add("Mul", turned, tables[1])), g.number(0.5))

    q, k, v = in_heads(), in_heads(), in_heads()
    q, k = rotated(q), rotated(k)
    g.outputs += [k] * g.chance(0.3)
    return attend(g, q, k, v)


def short_attention(g, x):
    """One product makes the queries, the keys and the values, and may have other readers."""
    size, heads, rows = g.pick((16, 16, 32, 48, 64)), g.pick((1, 2, 3)), g.add("Shape", x, end=2)

    def in_heads(y, width=size):
        return split_heads(g, y, rows, heads, width)

    if g.chance(0.3):
        parts = [in_heads(linear(g, x, heads * size)) for _ in range(3)]
    else:
        whole = linear(g, x, 3 * heads * size)
        whole = epilogue(g, whole) if g.chance(0.3) else whole
        by_head = g.chance(0.4)
        parts = g.add_all("Split", [in_heads(whole, 3 * size) if by_head else whole], 3, axis=-1, num_outputs=3)
        parts = parts if by_head else [in_heads(part) for part in parts]
    g.outputs += [g.pick(parts)] * g.chance(0.1)
    need(y := attend(g, *(g.random.sample(parts, 3) if g.chance(0.9) else g.random.choices(parts, k=3))))
    return join_heads(g, y, rows)


def encoder_layers(g, x):
    """As in BERT, each norm is the residual of the layer that reads it."""
    g.products_left += 12
    x = linear(g, x, width := g.pick(WIDTHS[1:7]))
    for _ in range(g.between(1, 2)):
        x = g.pick((layer_norm, spelt_norm))(g, x)
        hidden = short_attention(g, x) if g.chance(0.7) else activate(g, linear(g, x, g.pick(WIDTHS[:6])))
        x = g.add(g.pick(("Add", "Add", "Add", "Sub")), *g.random.sample([linear(g, hidden, width), x], 2))
        x = epilogue(g, x) if g.chance(0.2) else x
    return x


def activated_convolution(g, x):
    """Elementwise work between two products, of which the first has another reader."""
    g.products_left += 1
    first = convolution(g, x, same_window(g, x), g.pick((8, 16, 24)))
    g.outputs.append(g.add("GlobalMaxPool", first))
    y = activate(g, g.add(g.pick(("Mul", "Add")), first, g.partner(first)))
    side, rank = g.pick((1, 1, 2)), g.rank(x) - 2
    attributes = {"kernel_shape": [side] * rank, "strides": [side] * rank, "pads": [g.between(0, side - 1)] * 2 * rank}
    return epilogue(g, convolution(g, y, attributes, g.pick((3, 8, 20))))


def chained_products(g, x):
    """Each takes the last one's result, which may have other readers too."""
    is_image = g.rank(x) == 4
    g.products_left += 4
    for link in range(g.between(2, 4)):
        columns = g.pick((*WIDTHS[:7], 3, 21))
        sides = [g.pick((1, 1, 1, 3) if link else (1, 2, 3, 3, 5)) for _ in range(2)]
        near = [g.between(0, side - 1) for side in sides]
        far = [side - 1 - pad for side, pad in zip(sides, near, strict=True)]
        attributes = {"kernel_shape": sides, "pads": near + far, "strides": [1, 1]}
        x = epilogue(g, convolution(g, x, attributes, columns) if is_image else linear(g, x, columns))
        g.outputs += [x] * g.chance(0.15)
    return x


def residual_layer(g, x):
    """One tensor is both a factor and an operand of the epilogue."""
    g.products_left += 1
    x = g.pick((lambda _, x: x, activate, layer_norm))(g, x)
    need(width := g.size(x, 1 if g.rank(x) == 4 else -1))
    side = g.pick((1, 3))
    attributes = {"kernel_shape": [side] * 2, "pads": [side // 2] * 4, "strides": [1, 1]}
    y = convolution(g, x, attributes, width) if g.rank(x) == 4 else linear(g, x, width)
    return g.add(g.pick(("Add", "Sub", "Mul")), activate(g, y) if g.chance(0.3) else y, x)


def chained_windows(g, x):
    """Narrow convolutions, depthwise ones and pools, which a GPU hands on by patches."""
    need(g.rank(x) == 4)
    g.products_left += 4
    for _ in range(g.between(2, 4)):
        attributes, kind = window(g, x), g.pick(("dense", "dense", "depthwise", "pool"))
        if kind == "pool":
            averaging = {"count_include_pad": g.between(0, 1)} if g.chance(0.5) else {}
            x = g.add("AveragePool" if averaging else "MaxPool", x, **attributes, **averaging)
            continue
        if g.chance(0.15):
            attributes["dilations"] = [g.between(1, 2) for _ in range(2)]
        if kind == "dense":
            x = convolution(g, x, attributes, g.pick((8, 16, 16, 24, 40, 104, 6, 21)))
        else:
            need(channels := g.size(x, 1))
            weights = g.weight(channels, 1, *attributes["kernel_shape"], scale=0.3)
            x = g.add("Conv", x, weights, *[g.weight(channels)] * g.between(0, 1), group=channels, **attributes)
        x = epilogue(g, x)
        g.outputs += [x] * g.chance(0.1)
    if g.chance(0.35) and not g.is_ever_empty(x):
        means = g.add("GlobalAveragePool", x)
        return g.add("Mul", x, activate(g, means)) if g.chance(0.5) else means
    return x


def pooled_convolution(g, x):
    """Whole images are averaged, as a squeeze or a classifier does, and the means are used in various ways."""
    attributes = {"kernel_shape": [3, 3], "pads": [1] * 4, "strides": [1, 1]}
    x = activate(g, convolution(g, x, attributes, g.pick((21, 32, 100, 248))))
    means = g.add("GlobalAveragePool", x)
    g.outputs += [means] * g.chance(0.2)
    if g.chance(0.3):
        return g.add("QuantizeLinear", means, g.number(0.02), g.constant(0, "int8"))
    return g.add(g.pick(("Mul", "Sub")), x, epilogue(g, means)) if g.chance(0.6) else epilogue(g, means)


def sibling_convolutions(g, x):
    """Heads that start alike."""
    need(g.rank(x) == 4)
    g.products_left += 6
    attributes, activation = window(g, x), g.pick(("Relu", "Tanh"))
    for _ in range(g.between(2, 3)):
        head = g.add(activation, convolution(g, x, attributes, g.pick((16, 32, 48))))
        g.outputs.append(epilogue(g, convolution(g, head, same_window(g, head), g.pick((3, 8, 16)))))
    return g.outputs.pop()


def joined_upsampling(g, x):
    """A detector's neck."""
    g.most_elements, g.products_left = 1_500_000, g.products_left + 2
    attributes = {"kernel_shape": [1, 1], "pads": [0] * 4, "strides": [1, 1]}
    pieces = [g.add("Resize", convolution(g, x, attributes, 16), "", g.number([1, 1, 2, 2]), mode="nearest")]
    if g.chance(0.7):
        pieces.insert(g.between(0, 1), g.input_like([(n, 8, h, w) for n, _, h, w in g.shapes(pieces[0])]))
    return epilogue(g, convolution(g, g.add("Concat", *pieces, axis=1), attributes, g.pick((3, 8, 16))))


def upsampled_convolution(g, x):
    scales = g.number([1, 1, 2, g.pick((1, 2))])
    y = g.add("Resize", x, "", scales, mode="nearest")
    kernel = [g.between(3, 5) for _ in range(2)]
    attributes = {"kernel_shape": kernel, "pads": [g.between(0, size - 1) for size in kernel * 2], "strides": [1, 1]}
    return epilogue(g, convolution(g, y, attributes, g.pick((3, 8, 10))))


def weighted_pieces(g, x):
    need(g.rank(x) > 1)
    axis = g.axis(x)
    pieces = [g.add("Tanh", g.add("Mul", g.input_like(g.shapes(x)), x)) for _ in range(g.between(2, 4))]
    joined = g.add("Concat", *pieces, axis=axis)
    return g.add("ReduceSum", g.add("Mul", joined, g.partner(joined)), g.integers(axis), keepdims=g.between(0, 1))
