"""Operators in terms of simpler ones, in forms that hold at every size.

PyTorch's own rules and its ONNX exporter choose a form by the example's sizes, or round otherwise than its kernels do.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

aten = torch.ops.aten


def _are_fixed(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _windows(x: torch.Tensor, axis: int, count: Any) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """`x` with `axis` split into adaptive windows and their elements, those elements' positions, and the windows' ends.

    A window that is shorter than the longest repeats its last element.
    """
    size = x.shape[axis]
    numbers = torch.arange(count, device=x.device)[:, None]
    starts, ends = numbers * size // count, ((numbers + 1) * size + count - 1) // count
    longest = (size + 2 * count - 2) // count
    positions = starts + torch.arange(longest, device=x.device)
    return aten.index(x, [None] * (x.ndim + axis) + [torch.minimum(positions, ends - 1)]), positions, ends


def _adaptive_average(x: torch.Tensor, sizes: Sequence[Any]) -> torch.Tensor:
    axes = range(-len(sizes), 0)
    if _are_fixed(*sizes) and all(count == 1 for count in sizes):
        return x.mean(list(axes), keepdim=True)
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if (
        len(sizes) == 2
        and _are_fixed(*sizes, *x.shape[-2:])
        and all(count and size % count == 0 for size, count in pairs)
    ):
        return aten.avg_pool2d(x, [size // count for size, count in pairs])
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for axis, count in zip(axes, sizes, strict=True):
        windows, positions, ends = _windows(y, axis, count)
        after = (..., *[None] * (-1 - axis))
        y = torch.where((positions < ends)[after], windows, 0).sum(axis) / (ends - positions[:, :1])[:, 0][after]
    return y.to(x.dtype)


def _adaptive_maximum(x: torch.Tensor, sizes: Sequence[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """From the last axis on, so that of equal elements the first is found."""
    y, found, step = x, torch.zeros_like(x, dtype=torch.int64), 1
    for axis in range(-1, -1 - len(sizes), -1):
        windows, positions, _ = _windows(y, axis, sizes[axis])
        candidates = _windows(found, axis, sizes[axis])[0] + (positions * step)[(..., *[None] * (-1 - axis))]
        y, found = windows.amax(axis), candidates.gather(axis, windows.argmax(axis, keepdim=True)).squeeze(axis)
        step *= x.shape[axis]
    return y, found


def _nearest(x: torch.Tensor, sizes: Sequence[Any] | None, scales: Sequence[float] | None, *, offset: float) -> Any:
    """The kernels find a neighbour with a ratio in FP32, whose rounding decides between two."""
    factors = scales or [
        new // old if _are_fixed(old, new) and new % old == 0 else 0
        for old, new in zip(x.shape[2:], sizes or (), strict=True)
    ]
    if x.ndim == 4 and not offset and all(factor in (1, 2, 4, 8, 16, 32) for factor in factors):
        return NotImplemented  # Those are exact, so ONNX's Resize will do.
    for i, axis in enumerate(range(2, x.ndim)):
        size, factor = x.shape[axis], factors[i]
        count = sizes[i] if sizes else size * int(factor) if factor == int(factor) else torch.sym_int(size * factor)
        # In FP64 a quotient or product of such numbers is exact enough to round as it does in FP32.
        as_double = functools.partial(torch.scalar_tensor, dtype=torch.float64, device=x.device)
        ratio = (as_double(1 / scales[i]) if scales else as_double(size) / as_double(count)).float().double()
        places = torch.arange(count, device=x.device)
        sources = ((places.double() + offset) * ratio).float().long()
        if x.ndim == 4 and not offset and factor != int(factor):
            # That kernel passes over a scale which leaves the size as it is, or just doubles it.
            ratio = as_double(count) / as_double(size)
            sources = torch.where(ratio == 1, places, torch.where(ratio == 2, places // 2, sources))
        x = aten.index(x, [None] * axis + [sources.clamp(max=size - 1)])
    return x


def _in_memory_format_of_input(rule: Any) -> Any:
    """The kernels keep channels-last, and later views count on that."""

    def decomposition(x: torch.Tensor, *arguments: Any) -> Any:
        form = torch._prims_common.suggest_memory_format(x) if x.ndim > 3 else torch.contiguous_format
        return torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda y: y.contiguous(memory_format=form), rule(x, *arguments)
        )

    return decomposition


_RULES = {
    **dict.fromkeys([aten.adaptive_avg_pool2d.default, aten._adaptive_avg_pool2d.default], _adaptive_average),
    **dict.fromkeys([aten.adaptive_avg_pool3d.default, aten._adaptive_avg_pool3d.default], _adaptive_average),
    **dict.fromkeys([aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default], _adaptive_maximum),
    aten.adaptive_avg_pool1d.default: _adaptive_average,
    aten.adaptive_max_pool1d.default: _adaptive_maximum,
    **{getattr(aten, f"upsample_nearest{rank}d").vec: functools.partial(_nearest, offset=0.0) for rank in (1, 2, 3)},
    **{
        getattr(aten, f"_upsample_nearest_exact{rank}d").vec: functools.partial(_nearest, offset=0.5)
        for rank in (1, 2, 3)
    },
}
GENERAL_FORMS = {op: _in_memory_format_of_input(rule) for op, rule in _RULES.items()}
