"""Translations of products, convolutions, pools, norms, attention and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from .registry import Translation, translates, wide
from .writer import Size, Value, Writer, require


def _each(sizes: Sequence[Size], count: int) -> list[int]:
    """One number may stand for every spatial axis."""
    require(all(isinstance(size, int) for size in sizes), "a window of a free size")
    return list(sizes) * (count if len(sizes) == 1 else 1)


@translates("mm bmm")
def _product(w: Writer, out: Value, a: Value, b: Value) -> str:
    return w.op("MatMul", a, b)


@translates("addmm")
def _affine(w: Writer, out: Value, bias: Value, a: Value, b: Value, beta: Any, alpha: Any) -> str:
    require(out.dtype.is_floating_point, "integers")
    return w.op("Gemm", a, b, bias if beta != 0 else "", alpha=float(alpha), beta=float(beta))


@translates("convolution")
def _convolution(w: Writer, out: Value, x: Value, weight: Value, bias: Value | None, *window: Any) -> str:
    strides, pads, dilations, is_transposed, output_padding, groups = window
    count = weight.rank - 2
    require(x.rank == weight.rank and out.dtype.is_floating_point, "no batch axis, or integers")
    attributes = {
        "strides": _each(strides, count),
        "pads": _each(pads, count) * 2,
        "dilations": _each(dilations, count),
    }
    if is_transposed:
        attributes["output_padding"] = _each(output_padding, count)
    operands = (x, weight, w.operand(bias, out.dtype))
    return w.op("ConvTranspose" if is_transposed else "Conv", *operands, group=_each([groups], 1)[0], **attributes)


def _pool(w: Writer, op_type: str, x: Value, kernel: Any, strides: Any, pads: Any, **attributes: Any) -> str:
    require(x.rank == 4 and x.dtype.is_floating_point, "no batch axis, or integers")
    window = {"kernel_shape": _each(kernel, 2), "strides": _each(strides or kernel, 2), "pads": _each(pads, 2) * 2}
    return w.op(op_type, x, **window, **attributes)


@translates("max_pool2d_with_indices")
def _max_pool(w: Writer, out: list[Value], x: Value, *window: Any) -> list[str]:
    *window, dilations, ceil_mode = window  # type: ignore[assignment]
    return [_pool(w, "MaxPool", x, *window, dilations=_each(dilations, 2), ceil_mode=int(ceil_mode))]


@translates("avg_pool2d")
def _average_pool(w: Writer, out: Value, x: Value, *window: Any) -> str:
    kernel, strides, pads, ceil_mode, counts_pads, divisor = window
    require(divisor is None, "a given divisor")
    return _pool(
        w, "AveragePool", x, kernel, strides, pads, ceil_mode=int(ceil_mode), count_include_pad=int(counts_pads)
    )


@translates("upsample_nearest2d.vec")
def _nearest(w: Writer, out: Value, x: Value, *_: Any) -> str:
    """Only whole factors come here: the others have a general form."""
    require(x.dtype.is_floating_point, "integers")
    return w.op(
        "Resize", x, "", "", w.sizes(out.shape), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )


@translates("upsample_bilinear2d.vec")
def _bilinear(w: Writer, out: Value, x: Value, sizes: Any, align_corners: bool, scales: Any) -> str:
    # A scale that is not whole places the samples otherwise than the ratio of the sizes does.
    require(x.dtype.is_floating_point and all(float(scale).is_integer() for scale in scales or ()), "such a scale")
    placement = "align_corners" if align_corners else "half_pixel"
    return w.op("Resize", x, "", "", w.sizes(out.shape), mode="linear", coordinate_transformation_mode=placement)


def _or_filled(w: Writer, vector: Value | None, value: int, shape: Sequence[Size], dtype: torch.dtype) -> str:
    return w.operand(vector, dtype) or w.op("Expand", w.operand(value, dtype), w.sizes(shape))


@translates("_native_batch_norm_legit_no_training")
def _batch_norm(w: Writer, out: list[Value], x: Value, scale: Any, bias: Any, *statistics: Any) -> list[str]:
    mean, variance, _, epsilon = statistics
    affine = (_or_filled(w, scale, 1, mean.shape, mean.dtype), _or_filled(w, bias, 0, mean.shape, mean.dtype))
    return [w.op("BatchNormalization", x, *affine, mean, variance, epsilon=float(epsilon))]


@translates("native_layer_norm")
def _layer_norm(w: Writer, out: list[Value], x: Value, shape: Any, scale: Any, bias: Any, epsilon: float) -> list[str]:
    require(x.dtype != torch.float64, "float64")
    operands = (x, _or_filled(w, scale, 1, shape, x.dtype), w.operand(bias, x.dtype))
    y, *statistics = w.ops(3, "LayerNormalization", *operands, axis=-len(shape), epsilon=float(epsilon))
    return [y, *(w.cast(name, form.dtype) for name, form in zip(statistics, out[1:], strict=True))]


@translates("native_group_norm")
def _group_norm(w: Writer, out: list[Value], x: Value, scale: Any, bias: Any, *sizes: Any) -> list[str]:
    _, channels, _, groups, epsilon = sizes
    require(x.dtype != torch.float64, "float64")
    affine = (_or_filled(w, scale, 1, [channels], x.dtype), _or_filled(w, bias, 0, [channels], x.dtype))
    return [w.op("GroupNormalization", x, *affine, num_groups=groups, epsilon=float(epsilon))]


def _softmax(op_type: str) -> Translation:
    def translation(w: Writer, out: Value, x: Value, dim: int, *_: Any) -> str:
        require(x.rank > 0, "a scalar")
        return w.op(op_type, w.operand(x, out.dtype), axis=dim)

    return translation


translates("_softmax")(_softmax("Softmax"))
translates("_log_softmax")(_softmax("LogSoftmax"))


@translates("scaled_dot_product_attention")
def _attention(w: Writer, out: Value, query: Value, key: Value, value: Value, *settings: Any) -> str:
    mask, dropout, is_causal, scale, *_ = settings
    require(dropout == 0, "dropout")
    require(query.rank == key.rank == value.rank == 4, "a rank other than 4")
    require(query.shape[0] == key.shape[0] and key.shape[:2] == value.shape[:2], "a broadcast batch")
    require(out.shape[1] == query.shape[1], "broadcast queries")
    if mask is not None:
        # ONNX would pad a short last axis, where PyTorch broadcasts it.
        kept = w.operand(mask, torch.bool if mask.dtype == torch.bool else query.dtype)
        mask = w.op("Expand", kept, w.sizes([1, 1, query.shape[2], key.shape[2]]))
    scaling = {} if scale is None else {"scale": float(scale)}
    require(scaling.get("scale", 1) > 0, "a scale that is not positive")
    return w.op("Attention", query, key, value, mask or "", is_causal=int(is_causal), **scaling)


# What PyTorch turns its attention into before a compiler sees it. They differ in the order of their arguments.
@translates("_scaled_dot_product_flash_attention_for_cpu")
def _cpu_attention(w: Writer, out: list[Value], *arguments: Any) -> list[str]:
    query, key, value, dropout, is_causal, mask, scale = arguments
    return [_attention(w, out[0], query, key, value, mask, dropout, is_causal, scale)]


@translates("_scaled_dot_product_flash_attention")
def _flash_attention(w: Writer, out: list[Value], *arguments: Any) -> list[str]:
    query, key, value, dropout, is_causal, _, scale = arguments
    require(not is_causal or query.shape[2] == key.shape[2], "a causal mask that is not square")
    return [_attention(w, out[0], query, key, value, None, dropout, is_causal, scale)]


@translates("_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention")
def _biased_attention(w: Writer, out: list[Value], *arguments: Any) -> list[str]:
    query, key, value, mask, _, dropout, is_causal, *_, scale = arguments
    return [_attention(w, out[0], query, key, value, mask, dropout, is_causal, scale)]


def _reduce(w: Writer, op_type: str, x: str, rank: int, dims: Any, keeps: bool) -> str:
    if rank == 0:
        return x
    axes = [dims] if isinstance(dims, int) else dims or range(rank)
    return w.op(op_type, x, w.sizes(axes), keepdims=int(keeps))


def _reduction(op_type: str) -> Translation:
    def translation(w: Writer, out: Value, x: Value, dims: Any = None, keeps: bool = False, *_: Any) -> str:
        dtype = torch.int32 if out.dtype == torch.bool else wide(out.dtype)
        source = w.cast(w.operand(x, out.dtype), dtype)
        return w.cast(_reduce(w, op_type, source, x.rank, dims, keeps), out.dtype)

    return translation


translates("sum.dim_IntList")(_reduction("ReduceSum"))
translates("mean.dim")(_reduction("ReduceMean"))
translates("amax max")(_reduction("ReduceMax"))
translates("amin min")(_reduction("ReduceMin"))


@translates("mean")
def _mean(w: Writer, out: Value, x: Value, dtype: Any) -> Any:
    return _reduction("ReduceMean")(w, out, x)


@translates("any any.dim any.dims")
def _any(w: Writer, out: Value, x: Value, dims: Any = None, keeps: bool = False) -> str:
    require(dims != [] and out.dtype == torch.bool, "no axis, or bytes")
    flags = w.cast(w.operand(x, torch.bool), torch.int32)
    return w.op("Greater", _reduce(w, "ReduceMax", flags, x.rank, dims, keeps), w.operand(0, torch.int32))


@translates("linalg_vector_norm")
def _vector_norm(w: Writer, out: Value, x: Value, order: Any, dims: Any, keeps: bool, dtype: Any) -> str:
    require(x.rank > 0 and order in (1, 2), "a scalar, or an order other than 1 and 2")
    return w.cast(_reduce(w, f"ReduceL{int(order)}", w.operand(x, wide(out.dtype)), x.rank, dims, keeps), out.dtype)


@translates("var.correction")
def _variance(w: Writer, out: Value, x: Value, dims: Any, correction: Any, keeps: bool) -> str:
    require(x.rank > 0, "a scalar")
    dtype = wide(out.dtype)
    source = w.operand(x, dtype)
    centred = w.op("Sub", source, _reduce(w, "ReduceMean", source, x.rank, dims, True))
    count = w.operand(math.prod(x.shape[dim] for dim in dims or range(x.rank)), dtype)
    freedom = w.op("Sub", count, w.operand(1 if correction is None else correction, dtype))
    total = _reduce(w, "ReduceSumSquare", centred, x.rank, dims, keeps)
    return w.cast(w.op("Div", total, w.op("Max", freedom, w.operand(0, dtype))), out.dtype)


def _position(op_type: str) -> Translation:
    def translation(w: Writer, out: Value, x: Value, dim: int | None, keeps: bool) -> str:
        require(x.rank > 0 and x.dtype != torch.bool, "a scalar, or booleans")
        source = w.reshape(x, [math.prod(x.shape)]) if dim is None else x
        return w.reshape(w.op(op_type, source, axis=dim or 0), out.shape)

    return translation


def _extreme(kind: str) -> Translation:
    def translation(w: Writer, out: list[Value], *arguments: Any) -> list[str]:
        return [_reduction(f"Reduce{kind}")(w, out[0], *arguments), _position(f"Arg{kind}")(w, out[1], *arguments)]

    return translation


for _kind in ("Max", "Min"):
    translates(f"arg{_kind.lower()}")(_position(f"Arg{_kind}"))
    translates(f"{_kind.lower()}.dim")(_extreme(_kind))


@translates("cumsum")
def _running_sum(w: Writer, out: Value, x: Value, dim: int, dtype: Any) -> str:
    require(x.rank > 0 and out.dtype != torch.bool, "a scalar, or booleans")
    return w.cast(w.op("CumSum", w.operand(x, wide(out.dtype)), w.operand(dim, torch.int64)), out.dtype)


@translates("topk")
def _top(w: Writer, out: list[Value], x: Value, count: Size, dim: int, largest: bool, is_sorted: bool) -> list[str]:
    require(x.rank > 0, "a scalar")
    return w.ops(2, "TopK", x, w.sizes([count]), axis=dim, largest=int(largest))
