"""Divides a functional ATen graph between Smelt and PyTorch."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._pytree import tree_leaves

from .translate import Translator, ancestry, example_of, is_size
from .writer import Untranslatable, Value, require, size_of


@dataclass
class Group:
    """Nodes that become one engine."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]
    symbols: list[sympy.Symbol]


def symbols_in(nodes: list[Node]) -> set[sympy.Symbol]:
    symbols: set[sympy.Symbol] = set()
    for example in tree_leaves([example_of(node) for node in nodes]):
        for size in map(size_of, example.shape if isinstance(example, torch.Tensor) else [example]):
            symbols |= size.free_symbols if isinstance(size, sympy.Expr) else set()
    return symbols


def _is_view(node: Node) -> bool:
    return _is_view(node.args[0]) if node.target is operator.getitem else getattr(node.target, "is_view", False)


class Partition:
    """Smelt and PyTorch take turns, and each node joins the first turn of its side in which its inputs are ready.

    Some nodes have no turn, and are computed again by each side that needs them. Views are, so that what PyTorch takes
    for an alias is one. So are sizes, and what comes from weights alone, which Smelt then folds.
    """

    def __init__(self, module: GraphModule, weights: set[Node], device: torch.device) -> None:
        self._module = module
        self._device = device
        self._origins: dict[sympy.Symbol, tuple[Node, int | None]] = {}  # an input, and the axis if it is a tensor
        self._turns: dict[Node, int] = {}  # Smelt has the odd ones
        self.left: dict[Node, str] = {}  # why PyTorch keeps each of its nodes
        for node in module.graph.find_nodes(op="placeholder"):
            example = example_of(node)
            for axis, size in enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]:
                if isinstance(size, torch.SymInt) and isinstance(size_of(size), sympy.Symbol):
                    self._origins.setdefault(size_of(size), (node, axis))
        self._assign_turns(weights)

    def rewrite(self, make_part: Callable[[Group], torch.nn.Module]) -> GraphModule:
        """The graph with a module in place of each group. It takes the group's inputs and symbols, and gives a list."""
        old, graph = self._module.graph, Graph()
        root = {node.target: operator.attrgetter(node.target)(self._module) for node in old.find_nodes(op="get_attr")}
        copies = {node: graph.node_copy(node) for node in old.nodes if node.op in ("placeholder", "get_attr")}
        symbols = {
            symbol: copies[node] if axis is None else graph.call_method("size", (copies[node], axis))
            for symbol, (node, axis) in self._origins.items()
        }

        def copy_of(node: Node) -> Node:
            if node not in copies:
                is_free = is_size(node) and node not in self._turns
                copies[node] = call_size(graph, node, symbols) if is_free else graph.node_copy(node, copy_of)
            return copies[node]

        for turn, members in self._members_by_turn():
            if turn % 2 == 0:
                for node in members:
                    copy_of(node)
            elif (group := self._group(turn, members)).outputs:
                root[f"part{turn}"] = make_part(group)
                arguments = (*map(copy_of, group.inputs), *(symbols[symbol] for symbol in group.symbols))
                results = graph.call_module(f"part{turn}", arguments)
                for position, node in enumerate(group.outputs):
                    copies[node] = graph.call_function(operator.getitem, (results, position))
        graph.output(torch.fx.node.map_arg(old.output_node().args[0], copy_of))
        return GraphModule(root, graph)

    def _assign_turns(self, weights: set[Node]) -> None:
        constants, ready = set(weights), defaultdict[Node, int](int)
        latest_of_pytorch = 0
        for node in self._module.graph.nodes:
            if node.op in ("placeholder", "get_attr", "output"):
                continue
            if is_size(node) and symbols_in([node]) <= self._origins.keys():
                constants.add(node)
                continue
            ready[node] = max((ready[source] for source in node.all_input_nodes), default=0)
            obstacle = self._obstacle(node)
            if obstacle is None and constants.issuperset(node.all_input_nodes):
                constants.add(node)
            elif obstacle is None and not _is_view(node):
                self._turns[node] = ready[node] = ready[node] | 1
            elif obstacle is not None:
                # PyTorch's nodes keep their order, which decides the random numbers that each draws.
                latest_of_pytorch = max(latest_of_pytorch, ready[node] + ready[node] % 2)
                self._turns[node] = ready[node] = latest_of_pytorch
                self.left[node] = obstacle

    def _obstacle(self, node: Node) -> str | None:
        """Tries the translation on its own."""
        if node.target is operator.getitem:
            return self.left.get(node.args[0])
        try:
            require(symbols_in([node, *node.all_input_nodes]) <= self._origins.keys(), f"{node.target} of a free size")
            trial = Translator()
            for symbol in self._origins:
                trial.writer.add_input(Value(str(symbol), torch.uint8, (symbol, 0)))
            for source in node.all_input_nodes:
                if isinstance(example := example_of(source), torch.Tensor):
                    require(example.device in (self._device, torch.device("cpu")), f"{node.target} on {example.device}")
                    trial.add_input(source, source.name)
            trial.translate([node])
            result = tree_leaves(example_of(node))[0]
            require(result.device == self._device, f"{node.target} on {result.device}")
        except Untranslatable as obstacle:
            return str(obstacle)
        return None

    def _members_by_turn(self) -> Iterator[tuple[int, list[Node]]]:
        members = defaultdict(list)
        for node, turn in self._turns.items():
            members[turn].append(node)
        yield from sorted(members.items())

    def _group(self, turn: int, members: list[Node]) -> Group:
        def is_needed_outside(node: Node) -> bool:
            return any(
                user.op == "output"
                or (self._turns[user] != turn if user in self._turns else not is_size(user) and is_needed_outside(user))
                for user in node.users
            )

        def is_source(node: Node) -> bool:
            return node.op in ("placeholder", "get_attr") or self._turns.get(node, turn) != turn

        outputs = [node for node in members if is_needed_outside(node)]
        inputs, nodes = ancestry(outputs, is_source)
        used = symbols_in([*nodes, *(source for node in nodes for source in node.all_input_nodes)])
        return Group(inputs, nodes, outputs, sorted(used, key=str))


def call_size(graph: Graph, size: Node, symbols: dict[sympy.Symbol, Node]) -> Any:
    """Computes a size from the symbols, so that it needs no tensor which an engine keeps to itself."""
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    expression = size_of(example_of(size))
    if isinstance(expression, int):
        return expression
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)
    proxies = {symbol: torch.fx.Proxy(node, tracer) for symbol, node in symbols.items()}
    return sympy_interp(PythonReferenceAnalysis, proxies, expression).node


def as_module(group: Group) -> GraphModule:
    """The group for PyTorch to run, with the arguments and results of the module that stands for it."""
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in group.inputs}
    symbols = {symbol: graph.placeholder(str(symbol)) for symbol in group.symbols}
    for node in group.nodes:
        copies[node] = graph.node_copy(
            node, lambda old: copies[old] if old in copies else call_size(graph, old, symbols)
        )
    graph.output([copies[node] for node in group.outputs])
    return GraphModule({}, graph)
