"""A group of a compiled function's nodes, run by an engine."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from .._engine import Engine
from .._errors import ModelError, UnsupportedError
from .partition import Group, as_module
from .translate import Translator, example_of
from .watch import Watch
from .writer import Value, build_graph

_Slot = tuple[int, str, list[int] | None]  # an argument's position, name and order in memory


def _memory_order(example: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost, or None if that is their own order. Those of size 1 stay where they are."""

    def hint(size: Any) -> int:
        return int(size.node.hint if isinstance(size, torch.SymInt) else size)

    moving = [axis for axis in range(example.ndim) if hint(example.shape[axis]) > 1]
    ordered = iter(sorted(moving, key=lambda axis: -hint(example.stride(axis))))
    order = [next(ordered) if axis in moving else axis for axis in range(example.ndim)]
    return None if order == sorted(order) else order


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _in_memory_order(slots: list[_Slot], arguments: Sequence[Any]) -> dict[str, Any]:
    return {name: arguments[i].permute(order) if order else arguments[i] for i, name, order in slots}


@dataclass(frozen=True)
class _Build:
    engine: Engine
    watch: Watch  # of the arguments that it holds as constants
    fed: list[_Slot]


class Part(torch.nn.Module):
    """Builds at its first call, and again if a weight has changed. One that changes again is fed from then on.

    Tensors pass in the order that PyTorch has them in memory, so that none is copied and each has the strides that the
    rest of the graph expects.
    """

    def __init__(
        self,
        group: Group,
        weights: set[Node],
        device: torch.device,
        options: dict[str, Any],
        tell: Callable[[str], Any],
        watch: type[Watch],
    ) -> None:
        super().__init__()
        self._device = device
        self._watch = watch
        self._options = {"device": str(device), "on_notice": tell, **options}
        self._eager = as_module(group).forward
        self._lock = threading.Lock()
        self._build: _Build | None = None
        self._build_count = 0
        self._is_refused = False
        self._constants = [position for position, node in enumerate(group.inputs) if node in weights]
        self._has_batch_norm = any("batch_norm" in str(node.target) for node in group.nodes)
        self._names = [node.name for node in group.inputs]
        self._input_orders = [_memory_order(example_of(node)) for node in group.inputs]
        orders = [_memory_order(example_of(node)) for node in group.outputs]
        self._restoring_orders = [order and _inverse(order) for order in orders]
        # A size that no input shows comes as the shape of an empty tensor, so it is still known before the run.
        shown = {size for node in group.inputs for size in Value.like(example_of(node)).shape}
        positions = enumerate(group.symbols, len(group.inputs))
        self._hidden = {position: symbol for position, symbol in positions if symbol not in shown}
        self._graph = self._translate(group, orders)

    def forward(self, *arguments: Any) -> list[torch.Tensor]:
        build = self._build
        if build is None or build.watch.changed(arguments):
            with self._lock:
                build = self._rebuild(arguments)
            if build is None:
                return list(self._eager(*arguments))
        outputs = build.engine.run(self._feeds(build.fed, arguments)).values()
        # With every feed on the host, the outputs are there too.
        placed = (x if x.device == self._device else x.to(self._device) for x in outputs)
        return [x.permute(order) if order else x for x, order in zip(placed, self._restoring_orders, strict=True)]

    def _feeds(self, fed: list[_Slot], arguments: Sequence[Any]) -> dict[str, Any]:
        feeds = _in_memory_order(fed, arguments)
        for position, symbol in self._hidden.items():
            feeds[str(symbol)] = np.empty((arguments[position], 0), np.uint8)
        return feeds

    def _translate(self, group: Group, output_orders: list[list[int] | None]) -> Any:
        translator = Translator()
        writer = translator.writer
        for symbol in self._hidden.values():
            writer.add_input(Value(str(symbol), torch.uint8, (symbol, 0)))
        forms = [Value.like(example_of(node), node.name) for node in group.inputs]
        for form, order in zip(forms, self._input_orders, strict=True):
            writer.add_input(
                Value(form.name, form.dtype, tuple(form.shape[axis] for axis in order or range(form.rank)))
            )
        for node, form, order in zip(group.inputs, forms, self._input_orders, strict=True):
            name = writer.op("Transpose", form, perm=_inverse(order)) if order else form.name
            if not all(isinstance(size, int) or size.is_Symbol for size in form.shape):
                name = writer.reshape(name, form.shape)
            translator.values[node] = Value(name, form.dtype, form.shape)
        translator.translate(group.nodes)
        for node, order in zip(group.outputs, output_orders, strict=True):
            result = translator.values[node]
            writer.add_output(writer.op("Transpose", result, perm=order) if order else result.name, node.name)
        return writer.graph

    def _rebuild(self, arguments: Sequence[Any]) -> _Build | None:
        if self._is_refused:
            return None
        frozen = [position for position in self._constants if self._watch.can_see(arguments[position])]
        if old := self._build:
            if not (changed := old.watch.changed(arguments)):
                return old  # Another thread was first.
            if self._build_count > 1:
                frozen = self._constants = [position for position in frozen if position not in changed]
        everything = list(zip(range(len(self._names)), self._names, self._input_orders, strict=True))
        weights = _in_memory_order([entry for entry in everything if entry[0] in frozen], arguments)
        fed = [entry for entry in everything if entry[0] not in frozen]
        shapes = {name: feed.shape for name, feed in self._feeds(fed, arguments).items()}
        watch = self._watch(arguments, frozen, self._has_batch_norm)
        try:
            engine = build_graph(self._graph, weights, shapes=shapes, **self._options)
        except (ModelError, UnsupportedError) as error:
            self._options["on_notice"](f"PyTorch runs a part of the graph that Smelt cannot build: {error}")
            self._is_refused, self._build = True, None
            return None
        self._build_count += 1
        self._build = _Build(engine, watch, fed)
        return self._build
