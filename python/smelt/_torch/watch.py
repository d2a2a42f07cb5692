"""Notices changes to the weights that an engine holds as constants."""

from __future__ import annotations

import gc
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

_watches: weakref.WeakSet[Watch] = weakref.WeakSet()
_watches_lock = threading.Lock()


class Watch:
    """PyTorch counts the writes to a tensor, but for those of fused optimisers and of batch norms in training."""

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

    def changed(self, arguments: Sequence[Any]) -> set[int]:
        """The positions of the weights that were written to or replaced."""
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
