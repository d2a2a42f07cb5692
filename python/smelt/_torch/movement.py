"""Translations of the operators that make, convert and move elements."""

from __future__ import annotations

from typing import Any

import torch

from .registry import translates
from .writer import OWN_DOMAIN, Size, Value, Writer, require

_LAST = 2**63 - 1


@translates("alias clone detach lift_fresh_copy _to_copy")
def _convert(w: Writer, out: Value, x: Value, *_: Any) -> str:
    return w.operand(x, out.dtype)


@translates("expand scalar_tensor")
def _spread(w: Writer, out: Value, source: Any, *_: Any) -> str:
    return w.op("Expand", w.operand(source, out.dtype), w.sizes(out.shape))


@translates("full full_like fill.Scalar copy")
def _fill(w: Writer, out: Value, form: Any, source: Any, *_: Any) -> Any:
    return _spread(w, out, source)


@translates("arange.start_step")
def _arange(w: Writer, out: Value, start: Any, end: Any, step: Any, *_: Any) -> str:
    dtype = torch.float64 if out.dtype.is_floating_point else torch.int64
    counts = w.op("Range", *(w.operand(size, torch.int64) for size in (0, out.shape[0], 1)))
    offsets = w.op("Mul", w.cast(counts, dtype), w.operand(step, dtype))
    return w.cast(w.op("Add", offsets, w.operand(start, dtype)), out.dtype)


@translates("view _unsafe_view squeeze.dim squeeze.dims unsqueeze")
def _reshape(w: Writer, out: Value, x: Value, *_: Any) -> str:
    return w.reshape(x, out.shape)


@translates("permute")
def _permute(w: Writer, out: Value, x: Value, dims: list[int]) -> str:
    return w.op("Transpose", x, perm=[dim % x.rank for dim in dims]) if dims else x.name


def _cut(w: Writer, x: Value, dim: int, start: Size, end: Size, step: Size = 1) -> str:
    return w.op("Slice", x, *(w.sizes([size]) for size in (start, end, dim, step)))


@translates("slice.Tensor")
def _slice(w: Writer, out: Value, x: Value, dim: int, start: Size, end: Size, step: Size) -> str:
    cut = _cut(w, x, dim, 0 if start is None else start, _LAST if end is None else end, step)
    if not w.knows(out.shape[dim]):
        # PyTorch could not tell whether an end is clamped, and made a new symbol.
        w.note_sizes(Value(cut, out.dtype, out.shape))
        return cut
    # PyTorch has proved a simpler size than the clamped ends give.
    return w.reshape(cut, out.shape)


@translates("select.int")
def _select(w: Writer, out: Value, x: Value, dim: int, index: Size) -> str:
    return w.op("Gather", x, w.operand(index, torch.int64), axis=dim)


@translates("split_with_sizes")
def _split(w: Writer, out: list[Value], x: Value, sizes: list[Size], dim: int) -> list[str]:
    return w.ops(len(sizes), "Split", x, w.sizes(sizes), axis=dim)


@translates("cat")
def _concatenate(w: Writer, out: Value, tensors: list[Value], dim: int) -> str:
    # An empty vector may stand among tensors of any rank.
    return w.op("Concat", *(w.operand(x, out.dtype) for x in tensors if x.rank == out.rank), axis=dim)


@translates("repeat")
def _repeat(w: Writer, out: Value, x: Value, counts: list[Size]) -> str:
    return w.op("Tile", w.reshape(x, (1,) * (out.rank - x.rank) + x.shape), w.sizes(counts))


@translates("flip")
def _flip(w: Writer, out: Value, x: Value, dims: list[int]) -> str:
    require(x.rank > 0 and dims, "no axis")
    count = len(dims)
    return w.op("Slice", x, *map(w.sizes, ([-1] * count, [-_LAST] * count, dims, [-1] * count)))


def _pad(w: Writer, x: Value, pads: list[Size], mode: str, value: Any = None) -> str:
    axes = [x.rank - 1 - i for i in range(len(pads) // 2)]
    return w.op("Pad", x, w.sizes(pads[::2] + pads[1::2]), w.operand(value, x.dtype), w.sizes(axes), mode=mode)


@translates("constant_pad_nd")
def _constant_pad(w: Writer, out: Value, x: Value, pads: list[Size], value: Any) -> str:
    return _pad(w, x, pads, "constant", value)


@translates("reflection_pad1d reflection_pad2d")
def _reflection_pad(w: Writer, out: Value, x: Value, pads: list[Size]) -> str:
    require(all(isinstance(pad, int) and pad >= 0 for pad in pads), "pads that may crop")
    return _pad(w, x, pads, "reflect")


def _look_up(w: Writer, op_type: str, x: Value, indices: Value, axis: int) -> str:
    """ONNX would count a negative index from the end, where PyTorch raises an error."""
    # Nothing reads this one, but the engine learns from it which indices are valid, and generates those.
    w.op(op_type, x, indices, axis=axis)
    return w.op(op_type, x, w.op("NonNegative", indices, domain=OWN_DOMAIN), axis=axis)


@translates("embedding")
def _embedding(w: Writer, out: Value, table: Value, indices: Value, *_: Any) -> str:
    return _look_up(w, "Gather", table, indices, 0)


@translates("index_select")
def _index_select(w: Writer, out: Value, x: Value, dim: int, indices: Value) -> str:
    require(x.rank > 0, "a scalar")
    return w.reshape(_look_up(w, "Gather", x, indices, dim), out.shape)


@translates("gather")
def _gather(w: Writer, out: Value, x: Value, dim: int, indices: Value, *_: Any) -> str:
    require(x.rank == indices.rank > 0, "a scalar")
    return _look_up(w, "GatherElements", x, indices, dim)


@translates("index.Tensor")
def _index(w: Writer, out: Value, x: Value, indices: list[Value | None]) -> str:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(all(index.dtype in (torch.int64, torch.int32) for index in given.values()), "a mask")
    axes, others = list(given), [axis for axis in range(x.rank) if axis not in given]
    if len(axes) == 1:
        return w.op("Gather", x, given[axes[0]], axis=axes[0])
    # The indices' common shape takes the place of their axes if those are neighbours, and else comes first.
    first, rank = axes[0] if axes[-1] - axes[0] < len(axes) else 0, out.rank - len(others)
    shape = out.shape[first : first + rank]
    columns = [w.op("Expand", w.operand(index, torch.int64), w.sizes(shape)) for index in given.values()]
    points = w.op("Concat", *(w.reshape(column, (*shape, 1)) for column in columns), axis=-1)
    picked = w.op("GatherND", w.op("Transpose", x, perm=axes + others), points)
    order = [*range(rank, rank + first), *range(rank), *range(rank + first, out.rank)]
    return w.op("Transpose", picked, perm=order) if order else picked
