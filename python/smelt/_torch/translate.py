"""Translates the nodes of a functional ATen graph, which carry example values, into ONNX."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

from . import elementwise, layers, movement  # noqa: F401 (they fill the table)
from .registry import TRANSLATIONS
from .writer import Untranslatable, Value, Writer, require, size_of


def example_of(node: Node) -> Any:
    return node.meta.get("val")


def is_size(node: Node) -> bool:
    return isinstance(example_of(node), torch.SymInt) or type(example_of(node)) is int


def arguments_of(node: Node) -> dict[str, Any]:
    """Of an ATen operator, by name and with their defaults."""
    slots = node.target._schema.arguments
    given = zip((slot.name for slot in slots), node.args, strict=False)
    return {**{slot.name: slot.default_value for slot in slots}, **dict(given), **node.kwargs}


def nodes_in(module: GraphModule) -> Iterator[Node]:
    """Those of its branches and loops too."""
    for each in module.modules():
        yield from list(each.graph.nodes) if isinstance(each, GraphModule) else ()


def user_inputs(program: ExportedProgram) -> list[Node]:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [
        node for node, spec in pairs if spec.kind == InputKind.USER_INPUT and isinstance(example_of(node), torch.Tensor)
    ]


def form_of(example: Any) -> Any:
    """A result's type and shape, or a list of them. An entry that is no tensor of ours is None."""
    if isinstance(example, list | tuple):
        return [_form_or_none(element) for element in example]
    require(isinstance(example, torch.Tensor), f"a value of {type(example).__name__}")
    return Value.like(example)


def _form_or_none(example: Any) -> Value | None:
    try:
        return Value.like(example) if isinstance(example, torch.Tensor) else None
    except Untranslatable:
        return None


def _named(form: Value | None, name: str) -> Value | None:
    return form and Value(name, form.dtype, form.shape)


def _layout(example: torch.Tensor) -> tuple[Any, ...]:
    """What decides where each element is."""
    sizes = [size_of(size) for size in example.shape]
    strides = [size_of(stride) for size, stride in zip(sizes, example.stride(), strict=True) if size != 1]
    return sizes, strides, size_of(example.storage_offset())


class Translator:
    def __init__(self, prefix: str = "") -> None:
        self.writer = Writer(prefix)
        self.values: dict[Node, Any] = {}

    def add_input(self, node: Node, name: str, labels: dict[int, str] | None = None) -> None:
        self.values[node] = _named(form_of(example_of(node)), name)
        self.writer.add_input(self.values[node], labels)

    def translate(self, nodes: Iterable[Node]) -> None:
        """`nodes` come after what they read."""
        for node in nodes:
            self.writer.label = node.name
            try:
                self.values[node] = self._translate(node)
            except Untranslatable as obstacle:
                raise Untranslatable(f"{node.target}{f' with {obstacle}' if str(obstacle) else ''}") from None

    def _argument(self, node: Node) -> Any:
        if is_size(node):
            return size_of(example_of(node))
        require(node in self.values, f"a value of {type(example_of(node)).__name__}")
        return self.values[node]

    def _translate(self, node: Node) -> Any:
        if node.target is operator.getitem:
            return self._argument(node.args[0])[node.args[1]]
        if node.target is torch.ops.aten.as_strided.default:
            # Pools end in one that only gives axes of size 1 the strides of channels-last.
            require(_layout(example_of(node)) == _layout(example_of(node.args[0])), "strides that move elements")
            return self._argument(node.args[0])
        require(str(node.target) in TRANSLATIONS, "")
        given, named = torch.fx.node.map_arg((node.args, node.kwargs), self._argument)
        arguments = [
            *given,
            *(named.get(slot.name, slot.default_value) for slot in node.target._schema.arguments[len(given) :]),
        ]
        form = form_of(example_of(node))
        try:
            result = TRANSLATIONS[str(node.target)](self.writer, form, *arguments)
        except TypeError as error:  # such as a free size where only a number can stand
            raise Untranslatable(f"these arguments ({error})") from None
        if not isinstance(form, list):
            return _named(form, result)
        used = [user.args[1] for user in node.users if user.target is operator.getitem and user.users]
        require(all(position < len(result) for position in used), "a use of its later results")
        return [_named(element, name) for element, name in zip(form, result, strict=False)]


def ancestry(results: Iterable[Node], is_source: Any) -> tuple[list[Node], list[Node]]:
    """The sources that `results` come from and the nodes between, in the graph's order. Sizes are left out."""
    sources, inner, pending = set(), set(), list(results)
    while pending:
        node = pending.pop()
        if node in sources or node in inner or is_size(node):
            continue
        if is_source(node):
            sources.add(node)
        else:
            inner.add(node)
            pending += node.all_input_nodes
    return sorted(sources), sorted(inner)
