"""Notices changes to the weights that an engine holds as constants."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .. import _native
from .writer import TYPE_NUMBERS

_watches: weakref.WeakSet[RecordWatch] = weakref.WeakSet()
_watches_lock = threading.Lock()


class Watch(Protocol):
    def __init__(self, arguments: Sequence[Any], positions: list[int], has_batch_norm: bool) -> None: ...

    @staticmethod
    def can_see(weight: torch.Tensor) -> bool: ...

    def changed(self, arguments: Sequence[Any]) -> set[int]:
        """The positions of the weights that were written to or replaced."""


class ContentWatch:
    """Sees every write to a weight on the host, through whatever array or address, by reading it."""

    def __init__(self, arguments: Sequence[Any], positions: list[int], has_batch_norm: bool) -> None:
        self._addresses = {i: arguments[i].data_ptr() for i in positions}
        self._blocks = {i: _memory_of(arguments[i]) for i in positions}
        self._sums = dict(zip(positions, _native.checksums(list(self._blocks.values())), strict=True))

    @staticmethod
    def can_see(weight: torch.Tensor) -> bool:
        return bool(weight.is_cpu)

    def changed(self, arguments: Sequence[Any]) -> set[int]:
        # The memory of one that has moved may be gone.
        in_place = [i for i, address in self._addresses.items() if arguments[i].data_ptr() == address]
        sums = zip(in_place, _native.checksums([self._blocks[i] for i in in_place]), strict=True)
        return self._sums.keys() - {i for i, now in sums if now == self._sums[i]}


def _memory_of(weight: torch.Tensor) -> _native.Memory:
    """From its first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(weight.shape, weight.stride(), strict=True))
    count = (last + 1) * weight.element_size() if weight.numel() else 0
    return _native.borrow(weight.data_ptr(), TYPE_NUMBERS[torch.uint8], [count], None)


class RecordWatch:
    """Goes by PyTorch's count of the writes to a tensor. It adds those of fused optimisers and of batch norms."""

    def __init__(self, arguments: Sequence[Any], positions: list[int], has_batch_norm: bool) -> None:
        # Held, so that no other tensor gets their addresses.
        self._weights = [arguments[position].detach() for position in positions]
        self._marks = [(i, arguments[i]._version, arguments[i].data_ptr()) for i in positions]
        counters = _batch_counters() if has_batch_norm else {}
        found = ((i, counters.get(id(arguments[i]))) for i in positions)
        self._counters = [(i, counter, counter._version) for i, counter in found if counter is not None]
        self._stepped: set[int] = set()
        with _watches_lock:
            _watches.add(self)

    @staticmethod
    def can_see(weight: torch.Tensor) -> bool:
        return not weight.is_inference()  # Those keep no count.

    def changed(self, arguments: Sequence[Any]) -> set[int]:
        return self._stepped.union(
            [i for i, count, at in self._marks if arguments[i]._version != count or arguments[i].data_ptr() != at],
            [i for i, counter, count in self._counters if counter._version != count],
        )

    def note_step(self, addresses: set[int]) -> None:
        self._stepped = self._stepped | {i for i, _, address in self._marks if address in addresses}


def _batch_counters() -> dict[int, torch.Tensor]:
    """Each batch norm's count of batches, by the ids of its statistics. Nothing leads from a tensor to its module."""
    counters = {}
    for candidate in gc.get_objects():
        if issubclass(type(candidate), torch.nn.modules.batchnorm._BatchNorm):
            buffers = vars(candidate).get("_buffers", {})
            if (counter := buffers.get("num_batches_tracked")) is not None and not counter.is_inference():
                counters.update({id(buffers.get(name)): counter for name in ("running_mean", "running_var")})
    return counters


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    stepped = (weight for group in optimizer.param_groups if group.get("fused") for weight in group["params"])
    if _watches and (addresses := {weight.data_ptr() for weight in stepped if weight.grad is not None}):
        with _watches_lock:
            for watch in _watches:
                watch.note_step(addresses)


register_optimizer_step_post_hook(_after_step)
