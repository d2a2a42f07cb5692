"""Each graph has a theme: an input of some kind, and the steps that it favours."""

from dataclasses import replace

import numpy as np

from .arithmetic import ARITHMETIC, POINTWISE, REDUCING, group_norm, layer_norm
from .blocks import (
    activated_convolution,
    chained_products,
    chained_windows,
    classifier,
    encoder_layers,
    feed_forward,
    joined_upsampling,
    pooled_convolution,
    residual_layer,
    rotary_attention,
    sibling_convolutions,
    upsampled_convolution,
    weighted_pieces,
)
from .borrowed import BORROWED, WINDOWED, recur
from .builder import EDGES, SMALL, Builder, UnfitError
from .control import CONTROL
from .decoding import cached_attention, packed_linear
from .integers import INDEXING, QUANTIZED
from .layers import CHANNELS, CONVOLUTIONAL, DENSE, HEAD_SIZES, LAYERS, attention, convolve
from .movement import MOVEMENT, REORDERING, pad, transpose
from .operators import evaluate

ANYTHING = (*MOVEMENT, *ARITHMETIC, *LAYERS, *INDEXING[2:], *CONTROL[::2], QUANTIZED[0], *BORROWED)
# With these, runtimes may differ in where a NaN goes or in what overflows.
UNDEFINED_WITH_NAN = {"ArgMax", "ArgMin", "Cast", "If", "Loop", "QuantizeLinear", "ReduceProd", "Resize", "TopK"}
SIDES = (1, 2, 4, 5, 7, 8, 8, 9, 12, 14, 15, 16, 17, 24, 32, 33)
TOKENS = (1, 2, 7, 16, 33, 63, 64, 65, 127, 128, 129, 200, 257)
LONG = (4099, 10_000, 30_011, 46_341, 50_000, 65_536, 65_537)


def small_tensor(g):
    rank = g.pick((1, 2, 2, 3, 3, 4, 4, 4, 5))
    choices = SMALL[: 7 if rank == 5 else None] + (0, 0, 0) * (g.is_dynamic and g.chance(0.2))
    g.most_elements = 10_000
    x = g.new_input(*(g.sizes(choices, 0.4) for _ in range(rank)))
    g.most_elements = 40_000
    return x


def image(g):
    rank = g.pick((1, 2, 2, 2, 2, 2, 2, 3))
    sides = [g.sizes(SIDES[: 8 if rank == 3 else None] + (100, 257) * (rank == 1), 0.6) for _ in range(rank)]
    x = g.new_input(g.sizes((1, 1, 1, 2, 3), 0.5), g.pick(CHANNELS), *sides)
    g.most_elements = 60_000
    return x


def tokens(g, channels):
    batch = [g.sizes((1, 1, 2, 3), 0.5) for _ in range(g.pick((0, 1, 1, 2)) if channels is None else 1)]
    x = g.new_input(*batch, g.sizes(TOKENS, 0.8), channels or g.pick((*CHANNELS, 128, 200, 512, 1025)))
    g.most_elements = 100_000
    return x


def mixed(g):
    return small_tensor(g), ANYTHING + 2 * g.pick((MOVEMENT, ARITHMETIC, LAYERS * 2, ())), 12


def moving(g):
    return small_tensor(g), MOVEMENT * 2 + POINTWISE, 14


def moving_far(g):
    """Composed indices multiply the sizes, which soon passes 32 bits, and then 64."""
    g.most_elements = 250_000
    axes = [g.sizes(LONG, 0.7), *(g.sizes((2, 3, 3, 5, 7), 0.7) for _ in range(g.pick((1, 1, 2))))]
    g.pool.append(g.new_input(*g.random.sample(axes, len(axes))))
    return g.chain(g.pool[0], REORDERING, g.between(3, 8)), REORDERING * 2 + MOVEMENT + POINTWISE, 3


def reducing(g):
    """One axis is long. A tile then holds all or part of the others, which decides how it is walked."""
    others = [g.pick((SMALL[1:], SMALL[1:], SMALL, EDGES[:14])) for _ in range(g.pick((0, 1, 2, 2, 2, 2, 3, 3)))]
    axes = [g.sizes(sizes, 0.6) for sizes in (LONG[:3] if g.chance(0.05) else EDGES[8:], *others)]
    return (
        g.new_input(*g.random.sample(axes, len(axes))),
        (*REDUCING * 3, *POINTWISE, transpose, convolve, weighted_pieces),
        4,
    )


def sweeping(g):
    """Reductions at many small shapes, which cost no more builds."""
    g.is_dynamic, g.runs = True, 12
    sizes = [EDGES[10:18], range(1, 6), range(1, 18), range(1, 4)][: g.pick((2, 3, 3, 3, 4))]
    axes = [g.sizes(choices, 0.9) for choices in sizes]
    x = g.new_input(*(g.random.sample(axes, len(axes)) if g.chance(0.5) else axes))
    for _ in range(3):
        g.outputs += g.attempt(REDUCING[:4], x)
    return x, (*REDUCING, transpose), 1


def convolutional(g):
    return image(g), (*CONVOLUTIONAL * 5, *WINDOWED * 2, *POINTWISE, *MOVEMENT, pad, pad, *[group_norm] * 4), 6


def dense(g):
    return tokens(g, None), (*DENSE * 5, *POINTWISE, *MOVEMENT, *[layer_norm] * 4), 5


def attentive(g):
    return tokens(g, g.pick((1, 2, 2, 3, 4)) * g.pick(HEAD_SIZES)), (*[attention] * 20, *DENSE[:3], layer_norm), 2


def attentive_far(g):
    """Enough tiles of queries and keys for a mask to hide some."""
    g.most_elements = 400_000
    return g.new_input(g.sizes((1, 2), 0.5), g.sizes((190, 257, 300, 385), 0.8), g.pick(HEAD_SIZES)), (attention,), 1


def decoding(g):
    """A few rows, and now and then too many for the kernels that are made for those."""
    g.most_elements, g.products_left = 200_000, g.products_left + 1
    g.is_dynamic, g.runs = True, 4
    sizes = g.sizes((1, 1, 1, 2, 3), 0.5), g.sizes((1, 1, 1, 2, 3, 5, 19), 0.8)
    x = g.new_input(*sizes, g.pick((1, 2, 4, 6)) * g.pick(HEAD_SIZES))
    return x, (*[cached_attention] * 5, *[packed_linear] * 4, *DENSE[:3], layer_norm, layer_norm, *POINTWISE[:2]), 5


def normalising(g):
    """Large enough for a GPU to split a norm."""
    g.most_elements = 200_000
    sides = [g.sizes((7, 16, 24, 31, 40), 0.6) for _ in range(2)]
    x = g.new_input(g.sizes((1, 2, 3, 7), 0.5), g.pick((20, 32, 40, 64)), *sides)
    return x, (group_norm, lambda g, x: group_norm(g, convolve(g, x)), convolve), 3


def transforming(g):
    x = g.new_input(g.sizes((1, 2, 3), 0.3), g.sizes(TOKENS[3:], 0.3), g.pick((8, 20, 64)))
    g.most_elements = 200_000
    return x, (feed_forward, feed_forward, rotary_attention, classifier), 1


def encoding(g):
    """Many short sequences."""
    g.most_elements = 1_000_000
    x = g.new_input(g.sizes((1, 5, 12, 23), 0.3), g.sizes((17, 49, 50, 64, 65, 100, 127, 128, 129), 0.3), 16)
    return x, (encoder_layers,), 1


def streaming(g):
    """Enough pixels for a product to be bound by memory."""
    g.most_elements = 500_000
    sides = [g.sizes((93, 96, 101), 0.2) for _ in range(2)]
    steps = activated_convolution, upsampled_convolution, joined_upsampling
    return g.new_input(g.sizes((1, 2), 0.2), g.pick((3, 8)), *sides), steps, 1


def chaining(g):
    g.most_elements = 200_000
    sizes = [g.sizes((1, 2, 3), 0.3), g.pick((8, 16, 40, 64)), *(g.sizes(SIDES[:14], 0.3) for _ in range(2))]
    steps = *[chained_products] * 3, sibling_convolutions
    return g.new_input(*(sizes if g.chance(0.7) else [g.sizes(TOKENS, 0.3), sizes[1]])), steps, 1


def residual(g):
    return g.pick((chaining, decoding))(g)[0], (residual_layer,), 3


def recurrent(g):
    g.most_elements = 100_000
    return g.new_input(g.sizes(range(1, 10), 0.8), g.sizes((1, 2, 3, 9, 17), 0.7), g.pick(SMALL[1:])), (recur,), 2


def indexing(g):
    return small_tensor(g), INDEXING * 8 + MOVEMENT + ARITHMETIC, 6


def controlling(g):
    return small_tensor(g), CONTROL * 6 + ANYTHING, 6


def patching(g):
    g.most_elements = 400_000
    sides = [g.sizes((1, 5, 14, 23, 32, 37, 56), 0.3) for _ in range(2)]
    return g.new_input(g.sizes((1, 2, 3), 0.3), g.pick((3, 3, 8, 16, 24, 32)), *sides), (chained_windows,), 1


def pooling(g):
    g.most_elements = 400_000
    sides = [g.sizes((1, 1, 2, 7, 11, 13), 0.3) for _ in range(2)]
    return g.new_input(g.sizes((1, 2, 8, 9), 0.3), 16, *sides), (pooled_convolution,), 1


def quantized(g):
    return g.pick((image, lambda g: tokens(g, None)))(g), (*QUANTIZED * 12, *CONVOLUTIONAL, *MOVEMENT), 4


THEMES = (
    *[mixed] * 6,
    *[moving] * 3,
    *[moving_far] * 2,
    *[reducing] * 4,
    *[sweeping] * 2,
    *[convolutional] * 6,
    *[dense] * 3,
    *[attentive, decoding] * 3,
    *[attentive_far, chaining, normalising, patching, recurrent, residual, transforming],
    *[indexing, controlling, quantized] * 2,
)
# Calibration changes nothing but products.
CALIBRATED_THEMES = (convolutional, convolutional, convolutional, dense, dense, attentive)


def marked(g, case, marks):
    """With one more feed, in which an element is NaN or huge. Only what depends on it may change."""
    floats = [name for name, x in case.feeds[0].items() if x.dtype == np.float32 and x.size]
    if not floats or any(node.op in UNDEFINED_WITH_NAN or node.op.startswith("ort.") for node in case.nodes):
        return case
    # Unlike ONNX's reference, Smelt hides a future key's NaN, and shows one in the scores of a query with no key.
    for node in case.nodes:
        if node.op == "Attention" and (node.attributes["is_causal"] or not g.arrays[node.outputs[0]][0].any(-1).all()):
            return case
    name = g.pick(floats)
    x = case.feeds[0][name].copy()
    x.flat[g.between(0, x.size - 1)] = g.pick(marks)
    # A norm squares its input in FP32, as ONNX defines it, but the oracle's would not overflow.
    if norms := [node for node in case.nodes if "Normalization" in node.op or node.op == "ReduceL2"]:
        with np.errstate(all="ignore"):
            values = evaluate(case.nodes, case.weights | case.feeds[0] | {name: x})
        if any((np.abs(values[node.inputs[0]]) > 1e17).any() for node in norms):
            return case
    return replace(case, feeds=[*case.feeds, case.feeds[0] | {name: x}])


def random_case(seed, target):
    """For a GPU the graphs are shorter and more often of fixed sizes, as each kernel takes long to compile."""
    is_for_gpu = target.device != "cpu"
    g = Builder(seed, 0.4 if is_for_gpu else 0.6, 2 if is_for_gpu else 5)
    themes = CALIBRATED_THEMES if target.precision in ("int8", "fp8") else THEMES
    if target.precision in ("fp16", "bf16") and is_for_gpu:
        themes += (*[transforming] * 6, *[streaming, pooling] * 3, *[normalising, chaining, encoding, patching] * 4)
    theme = g.pick(themes + (convolutional, convolutional, dense, attentive) * is_for_gpu)
    while True:
        try:
            with np.errstate(all="ignore"):
                x, steps, most = theme(g)
                g.pool.append(x)
                g.grow(steps, g.between(1 + most // 4, most - most // 3 * is_for_gpu))
            case = g.finish()
            marks = (np.nan, np.nan, -9999, 1e6) if target.precision == "fp32" else (np.nan,)
            return marked(g, case, marks) if themes is not CALIBRATED_THEMES and g.chance(0.3) else case
        except UnfitError:
            g = Builder(g.random.getrandbits(64), float(g.is_dynamic), g.products_left or 2)
