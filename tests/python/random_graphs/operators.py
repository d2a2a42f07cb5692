"""The operators of the random graphs, in NumPy: fast enough to run at each step, and again with noise.

Only the forms that the steps make are covered. A test holds them against ONNX Runtime, which also runs the rare ones.
"""

import functools
import itertools
import math

import numpy as np
import onnxruntime
from onnx import helper

from .case import Case


def erf(x):
    """Formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""
    t = 1 / (1 + 0.3275911 * np.abs(x, dtype=np.float64))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    return (np.sign(x) * (1 - series * np.exp(-np.square(x, dtype=np.float64)))).astype(x.dtype)


def gelu(x, approximate="none"):
    inner = erf(x * 0.5**0.5) if approximate == "none" else np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x * x * x))
    return 0.5 * x * (1 + inner)


def divide(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def take_slice(x, starts, ends, axes, steps):
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(*(a.tolist() for a in (starts, ends, axes, steps)), strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(index)]


def pad(x, pads, value=None, mode="constant"):
    begins, ends = pads.reshape(2, -1).tolist()
    x = x[tuple(slice(max(-b, 0), size + min(e, 0)) for b, e, size in zip(begins, ends, x.shape, strict=True))]
    fill = {"constant_values": value} if mode == "constant" and value is not None else {}
    return np.pad(x, np.maximum(pads, 0).reshape(2, -1).T, mode, **fill)


def split(x, sizes=None, *, axis, num_outputs=None):
    if sizes is None:
        return np.split(x, -(-x.shape[axis] // num_outputs) * np.arange(1, num_outputs), axis)
    if sizes.sum() != x.shape[axis]:
        raise ValueError("the parts do not make the whole")
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def depth_to_space(x, blocksize, mode):
    (n, _, h, w), b = x.shape, blocksize
    if mode == "DCR":
        return x.reshape(n, b, b, -1, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, -1, h * b, w * b)
    return x.reshape(n, -1, b, b, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, -1, h * b, w * b)


def space_to_depth(x, blocksize):
    (n, c, h, w), b = x.shape, blocksize
    return x.reshape(n, c, h // b, b, w // b, b).transpose(0, 3, 5, 1, 2, 4).reshape(n, -1, h // b, w // b)


def scatter(x, index, updates, reduction):
    result = x.copy()
    if reduction == "none":
        result[index] = updates
    else:
        {"add": np.add, "max": np.maximum, "min": np.minimum}[reduction].at(result, index, updates)
    return result


def along(places, axis):
    index = list(np.indices(places.shape, sparse=True))
    index[axis] = places
    return tuple(index)


def reducer(function):
    def reduce(x, axes=None, keepdims=1, noop_with_empty_axes=0):
        axes = None if axes is None or not (axes.size or noop_with_empty_axes) else tuple(axes.tolist())
        wide = x.astype(np.float64) if x.dtype.kind == "f" else x
        return function(wide, axis=axes, keepdims=bool(keepdims)).astype(x.dtype)

    return reduce


def squares(x):
    """They underflow in FP32, as ONNX Runtime's do."""
    return np.square(x).astype(np.float32).astype(x.dtype) if x.dtype.kind == "f" else np.square(x)


def log_sum_exp(x, axis, keepdims):
    peak = np.nan_to_num(x.max(axis, keepdims=True), posinf=0, neginf=0)  # an infinity less itself is a NaN
    result = np.log(np.exp(x - peak).sum(axis, keepdims=True)) + peak
    return result if keepdims else result.squeeze(axis)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, np.float64, keepdims=True)).astype(x.dtype)


def softmax(x, axis=-1):
    return np.exp(log_softmax(x, axis))


def arg_extreme(function, x, axis, keepdims=1, select_last_index=0):
    if select_last_index:
        return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return function(x, axis, keepdims=bool(keepdims))


def cumulate(x, axis, reverse=0, exclusive=0):
    axis = int(axis)
    terms = np.flip(x, axis) if reverse else x
    sums = np.cumsum(terms, axis, np.float64 if x.dtype.kind == "f" else x.dtype)
    if exclusive:
        sums = np.insert(sums, 0, 0, axis).take(range(x.shape[axis]), axis)
    return (np.flip(sums, axis) if reverse else sums).astype(x.dtype)


def top_k(x, k, axis, largest=1):
    places = np.take(np.argsort(-x if largest else x, axis, kind="stable"), range(int(k[0])), axis)
    return [np.take_along_axis(x, places, axis), places]


def standardize(x, axis, epsilon, centres=True, mean_error=0):
    """Over the axes from `axis` on."""
    axes, wide = tuple(range(axis % x.ndim, x.ndim)), x.astype(np.float64)
    wide = wide - wide.mean(axes, keepdims=True) * (1 + mean_error) if centres else wide
    return (wide / np.sqrt(np.square(wide).mean(axes, keepdims=True) + epsilon)).astype(x.dtype)


def by_channel(vector, x, axis=1):
    return vector if vector.ndim == 0 else vector.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis % x.ndim))


def group_norm(x, scale, bias, num_groups, epsilon, **noise):
    y = standardize(x.reshape(len(x), num_groups, -1), 2, epsilon, **noise).reshape(x.shape)
    return y * by_channel(scale, x) + by_channel(bias, x)


def batch_norm(x, scale, bias, mean, variance):
    return (x - by_channel(mean, x)) * by_channel(scale / np.sqrt(variance + 1e-5), x) + by_channel(bias, x)


def taps(x, kernel_shape, pads, strides, dilations=None, fill=0):
    """A view of the padded input for each place in the window."""
    rank = len(kernel_shape)
    dilations = dilations or [1] * rank
    sides = list(zip(x.shape[2:], pads[:rank], pads[rank:], strict=True))
    padded = np.full((*x.shape[:2], *map(sum, sides)), fill, x.dtype)
    padded[(..., *(slice(begin, begin + size) for size, begin, _ in sides))] = x
    ranges = []
    for size, length, stride, dilation in zip(padded.shape[2:], kernel_shape, strides, dilations, strict=True):
        if (starts := size - (length - 1) * dilation) < 1:
            raise ValueError("the window does not fit")
        ranges.append([slice(i * dilation, i * dilation + starts, stride) for i in range(length)])
    return [padded[(..., *index)] for index in itertools.product(*ranges)]


def convolve(x, w, bias=None, *, group, **window):
    patches = np.stack(taps(x, **window), 2)
    y = w.reshape(group, len(w) // group, -1) @ patches.reshape(len(x), group, -1, math.prod(patches.shape[3:]))
    y = y.reshape(len(x), len(w), *patches.shape[3:])
    return y if bias is None else y + by_channel(bias, y)


def convolve_transposed(x, w, bias=None, *, group, kernel_shape, pads, strides, dilations=None):
    rank = len(kernel_shape)
    dilations = dilations or [1] * rank
    products = w.reshape(group, len(w) // group, -1).swapaxes(1, 2) @ x.reshape(len(x), group, len(w) // group, -1)
    products = products.reshape(len(x), -1, *kernel_shape, *x.shape[2:])
    spans = (np.array(x.shape[2:]) - 1) * strides + 1
    y = np.zeros((*products.shape[:2], *(spans + (np.array(kernel_shape) - 1) * dilations)), x.dtype)
    for tap in np.ndindex(*kernel_shape):
        starts = np.multiply(tap, dilations)
        y[(..., *map(slice, starts, starts + spans, strides))] += products[(slice(None), slice(None), *tap)]
    y = y[(..., *map(slice, pads[:rank], np.subtract(y.shape[2:], pads[rank:])))]
    if y.size == 0 or np.any(np.less(pads[rank:], 0)):
        raise ValueError("the padding leaves nothing")
    return y if bias is None else y + by_channel(bias, y)


def average_pool(x, count_include_pad, **window):
    return sum(taps(x, **window)) / sum(taps(np.ones_like(x[:1, :1]), fill=count_include_pad, **window))


def resize(x, _, scales, mode):
    """By whole factors, with the centres of pixels kept."""
    for axis, factor in enumerate(scales.astype(int).tolist()):
        size = x.shape[axis]
        if mode == "nearest" or factor == 1:
            x = x.repeat(factor, axis)
            continue
        places = np.clip((np.arange(size * factor) + 0.5) / factor - 0.5, 0, size - 1)
        low = places.astype(int)
        share = (places - low).astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = x.take(low, axis) * (1 - share) + x.take(np.minimum(low + 1, size - 1), axis) * share
    return x


def gemm(a, b, c=None, alpha=1.0, beta=1.0, **transposed):
    y = alpha * ((a.T if transposed.get("transA") else a) @ (b.T if transposed.get("transB") else b))
    return y if c is None else y + beta * c


def attend(q, k, v, mask=None, is_causal=0, softcap=0.0):
    k, v = (a.repeat(q.shape[1] // a.shape[1], 1) for a in (k, v))
    scores = q @ k.swapaxes(2, 3) * q.shape[3] ** -0.5
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    bias = np.where(np.tri(*scores.shape[2:], dtype=bool) | (not is_causal), 0, -np.inf).astype(q.dtype)
    if mask is not None:
        bias = np.where(mask, bias, -np.inf) if mask.dtype == bool else bias + mask
    return np.where(np.isneginf(bias).all(-1, keepdims=True), 0, softmax(scores + bias)) @ v


def quantize(x, scale, zero, axis=1):
    steps = np.rint(x / by_channel(scale, x, axis)) + by_channel(zero, x, axis)
    return np.clip(steps, np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max).astype(zero.dtype)


def tensor_scatter(past, rows, starts, mode):
    present = past.copy()
    for sequence, start in enumerate(starts):
        present[sequence][:, (start + np.arange(rows.shape[2])) % past.shape[2]] = rows[sequence]
    return present


def dequantize(x, scale, zero, axis=1, block_size=0):
    if block_size:
        scale, zero = (np.take(table, np.arange(x.shape[axis]) // block_size, axis) for table in (scale, zero))
        return (x.astype(np.float32) - zero) * scale
    return (x.astype(np.float32) - by_channel(zero, x, axis)) * by_channel(scale, x, axis)


def centred(x, zero):
    return x.astype(np.float64) - zero


def flatten(x, axis):
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


# These do no arithmetic on their elements.
MOVEMENT = {
    "TensorScatter": tensor_scatter,
    "Compress": lambda x, condition, axis: np.compress(condition, x, axis),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConcatFromSequence": lambda parts, axis, new_axis: (np.stack if new_axis else np.concatenate)(parts, axis),
    "DepthToSpace": depth_to_space,
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Flatten": flatten,
    "Gather": lambda x, places, axis=0: np.take(x, places, axis),
    "GatherElements": lambda x, places, axis: x[along(places, axis)],
    "GatherND": lambda x, places: x[tuple(np.moveaxis(places, -1, 0))],
    "Identity": lambda x: x,
    "Pad": pad,
    "Range": lambda start, end, step: np.arange(start, end, step, start.dtype),
    "Reshape": lambda x, shape: x.reshape(shape),
    "Shape": lambda x, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Size": lambda x: np.int64(x.size),
    "Slice": take_slice,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "SplitToSequence": lambda x, axis, keepdims: tuple(np.moveaxis(x, axis, 0)),
    "Squeeze": lambda x, axes: x.squeeze(tuple(axes)),
    "Tile": np.tile,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Trilu": lambda x, k, upper: (np.triu if upper else np.tril)(x, int(k)),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Where": np.where,
}

# Every runtime gets the same result from the same inputs.
EXACT = {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "ArgMax": functools.partial(arg_extreme, np.argmax),
    "ArgMin": functools.partial(arg_extreme, np.argmin),
    "BitwiseAnd": np.bitwise_and,
    "BitwiseXor": np.bitwise_xor,
    "Cast": lambda x, to: x.astype(helper.tensor_dtype_to_np_dtype(to)),
    "Ceil": np.ceil,
    "Clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "ConvInteger": lambda x, w, a, b, **rest: convolve(centred(x, a), centred(w, b), **rest).astype(np.int32),
    "DequantizeLinear": dequantize,
    "Div": divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "GlobalMaxPool": lambda x: x.max(tuple(range(2, x.ndim)), keepdims=True),
    "Greater": np.greater,
    "LeakyRelu": lambda x: np.where(x < 0, 0.01 * x, x),
    "LessOrEqual": np.less_equal,
    "MatMulInteger": lambda x, w, a, b: (centred(x, a) @ centred(w, b)).astype(np.int32),
    "Max": np.maximum,
    "MaxPool": lambda x, **window: functools.reduce(np.maximum, taps(x, fill=-np.inf, **window)),
    "Min": np.minimum,
    "Mod": lambda a, b, fmod: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "NonZero": lambda x: np.array(np.nonzero(x), np.int64),
    "Not": np.logical_not,
    "OneHot": lambda x, depth, values: values[(x[..., None] % depth == np.arange(depth)).astype(int)],
    "Or": np.logical_or,
    "PRelu": lambda x, slope: np.where(x < 0, np.broadcast_to(slope, x.shape) * x, x),
    "QuantizeLinear": quantize,
    "ReduceMax": reducer(np.max),
    "ReduceMin": reducer(np.min),
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "ScatterElements": lambda x, places, updates, axis, reduction: scatter(x, along(places, axis), updates, reduction),
    "ScatterND": lambda x, places, updates, reduction: scatter(x, tuple(places.T), updates, reduction),
    "Sign": np.sign,
    "Sub": np.subtract,
    "TopK": top_k,
    "Xor": np.logical_xor,
}

# Runtimes approximate these, to within an absolute error.
FUNCTIONS = {
    "Cos": np.cos,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Erf": erf,
    "Exp": np.exp,
    "Gelu": gelu,
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Log": np.log,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sqrt": np.sqrt,
    "Tanh": np.tanh,
}

# Their rounding depends on the order of the terms.
SUMS = {
    "Attention": attend,
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Conv": convolve,
    "ConvTranspose": convolve_transposed,
    "CumSum": cumulate,
    "Einsum": lambda *factors, equation: np.einsum(equation, *factors),
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: reducer(np.mean)(x, np.arange(2, x.ndim)),
    "GroupNormalization": group_norm,
    "InstanceNormalization": lambda x, scale, bias, **options: group_norm(x, scale, bias, x.shape[1], **options),
    "LayerNormalization": lambda x, scale, bias, **options: standardize(x, **options) * scale + bias,
    "LogSoftmax": log_softmax,
    "MatMul": np.matmul,
    "RMSNormalization": lambda x, scale, axis, epsilon: standardize(x, axis, epsilon, centres=False) * scale,
    "ReduceL1": reducer(lambda x, **where: np.abs(x).sum(**where)),
    "ReduceL2": reducer(lambda x, **where: np.sqrt(squares(x).sum(**where))),
    "ReduceLogSumExp": reducer(log_sum_exp),
    "ReduceMean": reducer(np.mean),
    "ReduceProd": reducer(np.prod),
    "ReduceSum": reducer(np.sum),
    "ReduceSumSquare": reducer(lambda x, **where: np.square(x).sum(**where)),
    "Resize": resize,
    "Softmax": softmax,
}

OPERATORS = MOVEMENT | EXACT | FUNCTIONS | SUMS


@functools.lru_cache(64)
def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def borrow(node, arguments):
    feed = {name: np.asarray(x, order="C") for name, x in zip(node.inputs, arguments, strict=True) if name}
    alone = Case([node], node.outputs, {}, {name: [None] * x.ndim for name, x in feed.items()}, [feed])
    try:
        return session_of(alone.to_onnx().SerializeToString()).run(None, feed)
    except Exception as error:  # its errors have no common class
        raise ValueError(error) from error


def evaluate(nodes, values, noise=None):
    """Adds the nodes' results to `values`, and returns it."""
    for node in nodes:
        arguments = [values[name] if name else None for name in node.inputs]
        if node.op == "If":
            results = run_region(node.attributes["then_branch" if arguments[0] else "else_branch"], values, [], noise)
        elif node.op == "Loop":
            results = run_loop(node.attributes["body"], values, *arguments, noise)
        else:
            if noise and node.op not in MOVEMENT:
                arguments = noise.before(node, arguments)
            is_borrowed, attributes = (
                node.op.startswith("ort."),
                node.attributes | (noise.inside(node) if noise else {}),
            )
            results = borrow(node, arguments) if is_borrowed else OPERATORS[node.op](*arguments, **attributes)
            results = results if isinstance(results, list) else [results]
            if noise and node.op not in MOVEMENT:
                results = [noise.after(node, result) for result in results]
        for name, result in zip(node.outputs, results, strict=True):
            values[name] = result if isinstance(result, tuple) else np.asarray(result)
    return values


def run_region(region, outer, arguments, noise):
    values = evaluate(region.nodes, outer | dict(zip(region.inputs, arguments, strict=True)), noise)
    return [values[name] for name in region.outputs]


def run_loop(body, outer, count, goes_on, carried, noise):
    """With one carried value and one that is stacked."""
    stacked, goes_on = [], np.array(True) if goes_on is None else goes_on
    while len(stacked) < count and goes_on:
        goes_on, carried, row = run_region(body, outer, [np.array(len(stacked)), goes_on, carried], noise)
        stacked.append(row)
    return [carried, np.stack(stacked)]
