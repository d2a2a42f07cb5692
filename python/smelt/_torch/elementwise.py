"""Translations of the operators that work element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .registry import Translation, translates, wide
from .writer import Value, Writer, require

_OF_FLOATS = "acos acosh asin asinh atan atanh ceil cos cosh erf exp floor log mish reciprocal round sigmoid sin sinh sqrt tan tanh"  # noqa: E501


def _arithmetic(compute: Callable[..., str], floats_only: bool = False) -> Translation:
    """`compute` takes the writer and the arguments, as tensors of the result's type."""

    def translation(w: Writer, out: Value, *arguments: Any) -> str:
        require(out.dtype.is_floating_point if floats_only else out.dtype != torch.bool, f"arithmetic on {out.dtype}")
        dtype = wide(out.dtype)
        result = compute(w, *(w.operand(argument, dtype) for argument in arguments))
        return result if dtype == out.dtype else w.cast(result, out.dtype)

    return translation


def _single(op_type: str, floats_only: bool = False, **attributes: Any) -> Translation:
    return _arithmetic(lambda w, *operands: w.op(op_type, *operands, **attributes), floats_only)


def _stand_in(operand: Any) -> Any:
    """What `torch.result_type` needs to know of an operand."""
    if isinstance(operand, Value):
        return torch.empty([0] * min(operand.rank, 1), dtype=operand.dtype, device="meta")
    return operand if isinstance(operand, int | float) else 1


def _comparison(op_type: str, negated: bool = False) -> Translation:
    def translation(w: Writer, out: Value, a: Value, b: Any) -> str:
        dtype = torch.result_type(_stand_in(a), _stand_in(b))
        if dtype == torch.bool:
            dtype = torch.int64  # ONNX does not order booleans.
        result = w.op(op_type, w.operand(a, dtype), w.operand(b, dtype))
        return w.op("Not", result) if negated else result

    return translation


def _logical(op_type: str) -> Translation:
    def translation(w: Writer, out: Value, *operands: Any) -> str:
        name = op_type if out.dtype == torch.bool else f"Bitwise{op_type}"
        return w.op(name, *(w.operand(operand, out.dtype) for operand in operands))

    return translation


def _sum(op_type: str) -> Translation:
    def translation(w: Writer, out: Value, a: Any, b: Any, alpha: Any) -> Any:
        if alpha == 1:
            return _single(op_type)(w, out, a, b)
        return _arithmetic(lambda w, a, b, alpha: w.op(op_type, a, w.op("Mul", b, alpha)))(w, out, a, b, alpha)

    return translation


for _name in _OF_FLOATS.split():
    translates(_name)(_single(_name.capitalize(), floats_only=True))
for _names, _type in [
    ("abs", "Abs"), ("neg", "Neg"), ("relu", "Relu"), ("minimum", "Min"), ("maximum", "Max"),
    ("div.Tensor div.Scalar", "Div"),
]:  # fmt: skip
    translates(_names)(_single(_type))
translates("fmod.Tensor fmod.Scalar")(_single("Mod", fmod=1))
for _name, _type in [
    ("eq", "Equal"),
    ("lt", "Less"),
    ("le", "LessOrEqual"),
    ("gt", "Greater"),
    ("ge", "GreaterOrEqual"),
]:
    translates(f"{_name}.Tensor {_name}.Scalar")(_comparison(_type))
for _name in ("and", "or", "xor"):
    translates(f"logical_{_name} bitwise_{_name}.Tensor bitwise_{_name}.Scalar")(_logical(_name.capitalize()))
translates("logical_not bitwise_not")(_logical("Not"))
translates("ne.Tensor ne.Scalar")(_comparison("Equal", negated=True))
translates("add.Tensor add.Scalar")(_sum("Add"))
translates("sub.Tensor sub.Scalar")(_sum("Sub"))
translates("rsqrt")(_arithmetic(lambda w, x: w.op("Reciprocal", w.op("Sqrt", x))))
translates("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")(_single("Pow", floats_only=True))


@translates("mul.Tensor mul.Scalar")
def _product(w: Writer, out: Value, a: Any, b: Any) -> Any:
    return (_logical("And") if out.dtype == torch.bool else _single("Mul"))(w, out, a, b)


@translates("clamp clamp.Tensor hardtanh")
def _clamp(w: Writer, out: Value, *arguments: Any) -> Any:
    def compute(w: Writer, x: str, low: str, high: str) -> str:
        x = w.op("Max", x, low) if low else x
        return w.op("Min", x, high) if high else x

    return _arithmetic(compute)(w, out, *arguments)


@translates("gelu")
def _gelu(w: Writer, out: Value, x: Value, approximate: str) -> str:
    return w.op("Gelu", x, approximate=approximate)


@translates("leaky_relu")
def _leaky_relu(w: Writer, out: Value, x: Value, slope: Any) -> str:
    return w.op("LeakyRelu", x, alpha=float(slope))


@translates("elu")
def _elu(w: Writer, out: Value, x: Value, alpha: Any, scale: Any, input_scale: Any) -> str:
    require(input_scale == 1, "a scaled input")
    return w.op("Selu", x, alpha=float(alpha), gamma=float(scale))


@translates("softplus")
def _softplus(w: Writer, out: Value, *arguments: Any) -> Any:
    def compute(w: Writer, x: str, beta: str, threshold: str) -> str:
        scaled = w.op("Mul", x, beta)
        return w.op("Where", w.op("Greater", scaled, threshold), x, w.op("Div", w.op("Softplus", scaled), beta))

    return _arithmetic(compute)(w, out, *arguments)


@translates("remainder.Tensor remainder.Scalar")
def _remainder(w: Writer, out: Value, a: Any, b: Any) -> Any:
    require(not out.dtype.is_floating_point, "floats")
    return _single("Mod")(w, out, a, b)


@translates("div.Tensor_mode div.Scalar_mode")
def _rounded_division(w: Writer, out: Value, a: Any, b: Any, mode: str | None) -> Any:
    require(mode is None or not out.dtype.is_floating_point, "floats")
    if mode != "floor":
        return _single("Div")(w, out, a, b)

    def compute(w: Writer, a: str, b: str) -> str:
        # Truncation rounds up where the two remainders differ. Taking the remainder off first could overflow.
        rounds_up = w.op("Not", w.op("Equal", w.op("Mod", a, b), w.op("Mod", a, b, fmod=1)))
        return w.op("Sub", w.op("Div", a, b), w.cast(rounds_up, out.dtype))

    return _arithmetic(compute)(w, out, a, b)


@translates("where.self")
def _where(w: Writer, out: Value, condition: Value, a: Any, b: Any) -> str:
    return w.op("Where", w.operand(condition, torch.bool), w.operand(a, out.dtype), w.operand(b, out.dtype))


@translates("isnan")
def _is_nan(w: Writer, out: Value, x: Value) -> str:
    require(x.dtype.is_floating_point, "integers")
    return w.op("IsNaN", x)


@translates("isinf")
def _is_infinite(w: Writer, out: Value, x: Value) -> str:
    require(x.dtype.is_floating_point, "integers")
    return w.op("IsInf", x)
