"""What `torch.export` took for granted about free sizes, which the engine then checks in every run."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Container, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.experimental.sym_node import SymNode
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

from .translate import example_of, nodes_in
from .writer import Writer, size_of

_PYTORCH = os.path.dirname(torch.__file__) + os.sep
_RELAYS = ("bool_", "__bool__", "guard_bool")
# PyTorch's functions whose result is the same whatever they find: a floor division, and a search for overlaps.
_INDIFFERENT = ("div_rtn", "meta_copy_")
_SQUEEZES = (torch.ops.aten.squeeze, torch.ops.aten.squeeze_, torch.ops.aten.squeeze_copy)
_capture_lock = threading.RLock()


@contextlib.contextmanager
def capturing_for_all_sizes(denies_ones: bool = False) -> Iterator[None]:
    """Keeps PyTorch from making guards that decide no result.

    They cannot be sorted out afterwards, as a guard also answers the module's later questions about its sizes.
    With `denies_ones`, an operator is told that a free size is not 1 even where the example's is.
    """
    make_guard, thread = SymNode.guard_bool, threading.get_ident()

    def guard_bool(node: SymNode, file: str, line: int) -> Any:
        asker: Any = sys._getframe(1)
        while asker.f_code.co_name in _RELAYS:
            asker = asker.f_back
        if threading.get_ident() == thread and asker.f_code.co_name != "expect_true" and node.hint is not None:
            if asker.f_code.co_name in _INDIFFERENT and asker.f_code.co_filename.startswith(_PYTORCH):
                return bool(node.hint)
            # Only C++ gives a file. It asks this to save a copy or a loop, and its other way suits every size.
            if file and _asks_if_trivial(node.expr) and (denies_ones or node.hint == isinstance(node.expr, sympy.Ne)):
                return isinstance(node.expr, sympy.Ne)
        return make_guard(node, file, line)

    # The setting does the same for most questions about a size of 1.
    with _capture_lock, torch.fx.experimental._config.patch(backed_size_oblivious=True):
        SymNode.guard_bool = guard_bool
        try:
            yield
        finally:
            SymNode.guard_bool = make_guard


def _asks_if_trivial(question: Any) -> bool:
    """Whether a size is 0 or 1. Of strides it comes as `a * size == a`."""
    if not isinstance(question, sympy.Eq | sympy.Ne):
        return isinstance(question, sympy.Lt) and question.rhs == 2
    a, b = (set(sympy.Mul.make_args(side)) - {sympy.S.One} for side in question.args)
    return a < b or b < a or (sympy.S.Zero in question.args and not (question.lhs - question.rhs).has(Mod, PythonMod))


class Conditions:
    """In terms of the inputs' axes, so that each can be read in a run and named in an error."""

    def __init__(self, program: ExportedProgram, inputs: Mapping[str, Node], free: Container[Any] = ()) -> None:
        """`free` has axes that the engine leaves free, whether or not this program does."""
        self.axes: dict[sympy.Symbol, tuple[str, int]] = {}
        self.solved: dict[sympy.Symbol, Any] = {}  # each of PyTorch's symbols
        self._found: list[Any] = []  # by tracing, and not declared
        self.all: list[Any] = []
        sizes = {}
        for name, node in inputs.items():
            for axis, size in enumerate(example_of(node).shape):
                symbol = sympy.Symbol(f"{name}.shape[{axis}]", integer=True)
                if isinstance(size, torch.SymInt) or symbol in free:
                    self.axes[symbol], sizes[symbol] = (name, axis), size_of(size)
        if not sizes:
            return
        environment = example_of(next(iter(inputs.values()))).fake_mode.shape_env
        for axis, size in sorted(sizes.items(), key=lambda entry: not isinstance(entry[1], sympy.Symbol)):
            self._solve(axis, size)
        self.all = [sympy.Eq(axis, self._in_axes(size)) for axis, size in sizes.items()]
        for symbol, size in self.solved.items():
            bounds = environment.var_to_range[symbol]
            self.all += [size >= bounds.lower] if bounds.lower > 0 or not size.is_Symbol else []
            self.all += (
                [size <= bounds.upper] if isinstance(bounds.upper, sympy.Integer) and bounds.upper < 2**48 else []
            )
        found = [guard.expr for guard in environment.guards]
        found += [each.expr for some in environment.deferred_runtime_asserts.values() for each in some]
        found += [sympy.Ne(size_of(size), 1) for _, _, size in unsqueezed_sizes(program.graph_module)]
        # The others are about sizes that depend on data.
        self._found = [
            self._in_axes(each) for each in map(environment.replace, found) if each.free_symbols <= self.solved.keys()
        ]
        self.all = [condition for condition in dict.fromkeys(self.all + self._found) if condition is not sympy.true]

    def singled_out(self) -> list[sympy.Symbol]:
        """The axes of the first free size for which 1 takes another way than larger ones, as at a squeeze."""
        for axis in self.axes:
            if {sympy.Ne(axis, 1), axis > 1, axis >= 2} & set(self._found):
                return [other for other in self.axes if other == axis or sympy.Eq(other, axis) in self.all]
        return []

    def write(self, writer: Writer) -> None:
        """Adds the checks. They come first, so that theirs is the error of a run at other sizes."""
        writer.label = "guard"
        writer.define_sizes(self.axes, self.solved)
        for condition in self.all:
            shown = sorted(condition.free_symbols, key=str)
            actual = " and ".join(f"{axis} is {{}}" for axis in shown)
            writer.require(condition, f"the module was captured for {describe(condition)}, but {actual}", shown)

    def _in_axes(self, expression: Any) -> Any:
        return sympy.sympify(expression).xreplace(self.solved)

    def _solve(self, axis: sympy.Symbol, size: Any) -> None:
        """An axis may be declared as a multiple of a size plus a number."""
        unknown = sympy.sympify(size).free_symbols - self.solved.keys()
        if len(unknown) == 1 and size.is_polynomial() and sympy.degree(size, symbol := unknown.pop()) == 1:
            self.solved[symbol] = FloorDiv(
                axis - self._in_axes(size.coeff(symbol, 0)), self._in_axes(size.coeff(symbol))
            )


def unsqueezed_sizes(module: GraphModule) -> Iterator[tuple[Node, int, torch.SymInt]]:
    """The free axes that a squeeze kept. PyTorch takes it that they are not 1, and makes no guard of that."""
    for node in nodes_in(module):
        if getattr(node.target, "overloadpacket", None) in _SQUEEZES:
            shape = example_of(node.args[0]).shape
            dims = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim", range(len(shape)))
            for dim in [dims] if isinstance(dims, int) else dims:
                if shape and not isinstance(size_of(shape[dim]), int):
                    yield node, dim, shape[dim]


class _Printer(sympy.StrPrinter):  # type: ignore[misc]
    def _print_Relational(self, condition: Any) -> str:
        return f"{self._print(condition.lhs)} {condition.rel_op} {self._print(condition.rhs)}"

    def _print_Mod(self, size: Any) -> str:
        return f"({self.stringify(size.args, ' % ', sympy.printing.precedence.PRECEDENCE['Mul'])})"

    _print_PythonMod = _print_Mod


def describe(condition: Any) -> str:
    """As Python would spell it."""
    return str(_Printer().doprint(condition))
