"""Writes an ONNX graph whose types and sizes are PyTorch's."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import sympy
import torch

from .. import _dtypes
from .._build import build
from .._engine import Engine

Size = Any  # an int, or a sympy expression of the graph's symbols

OWN_DOMAIN = "ai.smelt"
_OPSET = 23
_LARGEST_INLINE_BYTES = 2**30  # protobuf stops at 2 GiB
_TYPE_NAMES = ("float32", "float16", "bfloat16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
TYPE_NUMBERS = {getattr(torch, name): _dtypes.NUMBERS[_dtypes.named(name)] for name in _TYPE_NAMES}
# For each of sympy's and PyTorch's functions, the operators that compute it in turn. The first takes all its arguments.
_SIZE_OPERATORS = {
    **{name: [name] for name in ("Add", "Mul", "Max", "Min", "And", "Or", "Not", "Abs")},
    "FloatTrueDiv": ["Div"], "IntTrueDiv": ["Div"], "FloatPow": ["Pow"], "ToFloat": [],
    "TruncToInt": [], "FloorToInt": ["Floor"], "CeilToInt": ["Ceil"], "RoundToInt": ["Round"], "floor": ["Floor"],
    "ceiling": ["Ceil"], "OpaqueUnaryFn_sqrt": ["Sqrt"], "Equality": ["Equal"], "Unequality": ["Equal", "Not"],
    "StrictLessThan": ["Less"], "LessThan": ["LessOrEqual"], "StrictGreaterThan": ["Greater"],
    "GreaterThan": ["GreaterOrEqual"], "Identity": [],
}  # fmt: skip
_QUOTIENTS, _REMAINDERS = ("FloorDiv", "CleanDiv"), ("Mod", "PythonMod")
_OF_FLOATS = ("IntTrueDiv", "ToFloat")


class Untranslatable(Exception):
    """PyTorch must compute this."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise Untranslatable(what)


def size_of(size: Any) -> Size:
    """A SymInt is unwrapped at once, as comparing one would add a guard to the compiled function."""
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expression) if isinstance(expression, sympy.Integer) else expression


@dataclass(frozen=True)
class Value:
    """A tensor of the graph."""

    name: str
    dtype: torch.dtype
    shape: tuple[Size, ...]

    @staticmethod
    def like(example: torch.Tensor, name: str = "") -> Value:
        require(example.dtype in TYPE_NUMBERS and example.layout == torch.strided, f"a tensor of {example.dtype}")
        return Value(name, example.dtype, tuple(map(size_of, example.shape)))

    @property
    def rank(self) -> int:
        return len(self.shape)


class Writer:
    def __init__(self, prefix: str = "") -> None:
        self.graph = onnx.GraphProto(name="torch")
        self._prefix = prefix  # of all names, in a branch
        self.label = ""  # names the nodes that follow
        self._axes: dict[Size, tuple[str, int]] = {}  # where each free size can be read
        self._sizes: dict[Size, str] = {}
        self._definitions: dict[Size, Size] = {}

    def add_input(self, value: Value, labels: Mapping[int, str] | None = None) -> None:
        shape = [
            size if isinstance(size, int) else (labels or {}).get(i, str(size)) for i, size in enumerate(value.shape)
        ]
        self.graph.input.append(onnx.helper.make_tensor_value_info(value.name, TYPE_NUMBERS[value.dtype], shape))
        self.note_sizes(value)

    def note_sizes(self, value: Value) -> None:
        for axis, size in enumerate(value.shape):
            self._axes.setdefault(size, (value.name, axis))

    def define_sizes(self, axes: Mapping[Size, tuple[str, int]], formulas: Mapping[Size, Size]) -> None:
        self._axes.update(axes)
        self._definitions.update(formulas)

    def knows(self, size: Size) -> bool:
        return isinstance(size, int) or size.free_symbols <= self._axes.keys() | self._definitions.keys()

    def require(self, condition: Size, message: str, shown: Sequence[Size] = ()) -> None:
        """Fails a run in which `condition` is false. Each `{}` in `message` stands for the next of `shown`."""
        self.ops(0, "Require", self._size(condition), "", *map(self._size, shown), domain=OWN_DOMAIN, message=message)

    def add_output(self, source: str, name: str) -> None:
        self.graph.node.append(onnx.helper.make_node("Identity", [source], [name]))
        self.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))

    def ops(self, count: int, op_type: str, *inputs: str | Value, **attributes: Any) -> list[str]:
        name = f"{self._prefix}{self.label}/{len(self.graph.node)}"
        outputs = [f"{name}:{i}" for i in range(count)]
        sources = [source.name if isinstance(source, Value) else source for source in inputs]
        self.graph.node.append(onnx.helper.make_node(op_type, sources, outputs, name, **attributes))
        return outputs

    def op(self, op_type: str, *inputs: str | Value, **attributes: Any) -> str:
        return self.ops(1, op_type, *inputs, **attributes)[0]

    def cast(self, source: str | Value, dtype: torch.dtype) -> str:
        return self.op("Cast", source, to=TYPE_NUMBERS[dtype])

    def operand(self, source: Any, dtype: torch.dtype) -> str:
        """A tensor, a size or a number, as a tensor of `dtype`. None is an input that is left out."""
        if source is None:
            return ""
        if isinstance(source, Value):
            return source.name if source.dtype == dtype else self.cast(source, dtype)
        if isinstance(source, sympy.Expr):
            return self.cast(self.op("Reshape", self._size(source), self.sizes([])), dtype)
        require(isinstance(source, float) or (isinstance(source, int) and -(2**63) <= source < 2**63), repr(source))
        return self.cast(self._constant(np.array(source)), dtype)

    def sizes(self, sizes: Iterable[Size]) -> str:
        """A list of int64."""
        sizes = list(sizes)
        if all(isinstance(size, int) for size in sizes):
            return self._constant(np.array(sizes, np.int64))
        return self.op("Concat", *map(self._size, sizes), axis=0)

    def reshape(self, source: str | Value, shape: Sequence[Size]) -> str:
        return self.op("Reshape", source, self.sizes(shape), allowzero=1)

    def _constant(self, array: np.ndarray[Any, Any]) -> str:
        return self.op("Constant", value=onnx.numpy_helper.from_array(array))

    def _size(self, size: Size) -> str:
        if size not in self._sizes:
            self._sizes[size] = self._compute_size(size_of(size))
        return self._sizes[size]

    def _compute_size(self, size: Size) -> str:
        """A list of one element, which is an int64, a double or a bool."""
        if isinstance(size, int) or size.is_Number or size in (sympy.true, sympy.false):
            number = size if isinstance(size, int) else float(size) if size.is_Number else bool(size)
            return self._constant(np.array([number]))
        # Where its symbols are at hand, a compound size is computed, which shows Smelt how it relates to the others.
        if size in self._axes and (size.is_Symbol or not self.knows(size)):
            name, axis = self._axes[size]
            return self.op("Shape", name, start=axis, end=axis + 1)
        if size in self._definitions:
            return self._size(self._definitions[size])
        kind, arguments = type(size).__name__, list(size.args)
        if kind in ("Pow", "PowByNatural") and size.args[1].is_Integer and size.args[1] > 0:
            kind, arguments = "Mul", [size.args[0]] * int(size.args[1])
        require(kind in (*_SIZE_OPERATORS, *_QUOTIENTS, *_REMAINDERS), f"the size {size}")
        operands = [self._size(argument) for argument in arguments]
        if kind not in _SIZE_OPERATORS:
            require(not any(map(_is_float, arguments)), f"the size {size}")
            quotient = self.op("FloorDiv", *operands, domain=OWN_DOMAIN)
            return (
                quotient if kind in _QUOTIENTS else self.op("Sub", operands[0], self.op("Mul", quotient, operands[1]))
            )
        on_floats = kind in _OF_FLOATS or any(map(_is_float, arguments))
        if on_floats:
            operands = [self.cast(operand, torch.float64) for operand in operands]
        for op_type in _SIZE_OPERATORS[kind]:
            operands = [
                functools.reduce(functools.partial(self.op, op_type), operands)
                if operands[1:]
                else self.op(op_type, *operands)
            ]
        is_whole = on_floats and isinstance(size, sympy.Expr) and not _is_float(size)
        return self.cast(operands[0], torch.int64) if is_whole else operands[0]


def _is_float(size: Size) -> bool:
    return isinstance(size, sympy.Expr) and not size.is_integer


def build_graph(graph: onnx.GraphProto, weights: Mapping[str, torch.Tensor], **options: Any) -> Engine:
    """Builds `graph`, with `weights` as constants in place of the inputs of those names."""
    opsets = [onnx.helper.make_opsetid("", _OPSET), onnx.helper.make_opsetid(OWN_DOMAIN, 1)]
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets, producer_name="smelt")
    del model.graph.input[:]
    model.graph.input.extend(port for port in graph.input if port.name not in weights)
    for name, tensor in weights.items():
        content = tensor.detach().cpu().resolve_neg().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        model.graph.initializer.add(
            name=name, data_type=TYPE_NUMBERS[tensor.dtype], dims=tensor.shape, raw_data=content
        )
    if sum(tensor.nbytes for tensor in weights.values()) <= _LARGEST_INLINE_BYTES:
        return build(model, **options)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        onnx.save(model, path, save_as_external_data=True, location="weights")
        return build(path, **options)
