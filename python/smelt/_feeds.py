"""Brings feeds into the forms that the native module reads without help."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import _dtypes, _gpu, _native
from ._description import Port
from ._errors import InputError, UsageError


def tensors_in(feeds: Mapping[str, Any]) -> Iterator[Any]:
    for value in feeds.values():
        yield from value if isinstance(value, list | tuple) else [value]


def check_mapping(feeds: object, ports: Sequence[Port]) -> None:
    if not isinstance(feeds, Mapping):
        example = ", ".join(f"{port.name!r}: ..." for port in ports)
        raise UsageError(f"feeds must be a dict such as {{{example}}}, not {type(feeds).__name__}")


def prepare(feeds: Mapping[str, Any], ports: Sequence[Port], stream: int) -> dict[str, Any]:
    """GPU tensors are made ready for work on `stream`."""
    by_name = {port.name: port for port in ports}
    prepared: dict[str, Any] = {}
    for name, value in feeds.items():
        if name not in by_name:
            raise InputError(f"the model has no input {name!r}; its inputs are {', '.join(map(repr, by_name))}")
        port = by_name[name]
        try:
            if port.is_sequence and isinstance(value, list | tuple):
                prepared[name] = [_prepare_tensor(element, port, stream) for element in value]
            else:
                prepared[name] = None if value is None else _prepare_tensor(value, port, stream)
        except (ArithmeticError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"input '{name}' cannot be read as {_type_name(port)}: {error}") from error
    return prepared


def _type_name(port: Port) -> str:
    return "strings" if port.dtype == object else str(port.dtype)


def _prepare_tensor(value: Any, port: Port, stream: int) -> Any:
    if isinstance(value, _native.Memory):
        return value
    if isinstance(value, np.ndarray | np.generic) and not isinstance(value, np.str_ | np.bytes_):
        return _prepare_array(np.asarray(value))
    if isinstance(value, bool | int | float | str | bytes | list | tuple):
        return _prepare_array(from_literal(value, port))
    framework = _gpu.framework_of(value)
    is_torch = framework is not None and framework.__name__ == "torch"
    if is_torch:
        value = value.detach().resolve_neg().contiguous()
        if value._is_zerotensor():
            value = framework.zeros(value.shape, dtype=value.dtype, device=value.device)
    elif framework is not None:
        value = framework.asarray(value, order="C")
    if _gpu.is_on_gpu(value):
        capsule = value.__dlpack__(stream=_gpu.dlpack_stream(stream))
    elif is_torch:
        capsule = value.__dlpack__()
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return _prepare_array(np.from_dlpack(value))
    else:
        return _prepare_array(np.asarray(value))
    if not _native.can_read(capsule):
        raise ValueError("a tensor must be contiguous in memory of its own, and of an element type that ONNX has")
    return value if _native.has_exchange(value) else capsule


def from_literal(value: object, port: Port) -> np.ndarray[Any, Any]:
    """Python's numbers have no width, so they take the input's type, if they fit it."""
    if port.dtype == object:
        return np.array(value, dtype=object)
    given = np.asarray(value)
    if given.dtype.kind in "OSU":
        raise TypeError("it holds something other than numbers")
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(port.dtype)
    is_float = "float" in port.dtype.name
    if not (np.array_equal(np.isfinite(array), np.isfinite(given)) if is_float else np.array_equal(array, given)):
        raise ValueError("its values do not fit that type")
    return array


def _prepare_array(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    if array.dtype.kind in "SUT":
        array = array.astype(object)
    elif not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    try:
        _dtypes.NUMBERS[array.dtype]
    except KeyError:
        raise TypeError(f"it is {array.dtype}") from None
    if array.dtype == object:
        for element in array.flat:
            if not isinstance(element, str | bytes):
                raise TypeError(f"it holds a {type(element).__name__}")
            if isinstance(element, str):
                element.encode(errors="surrogateescape")
    return np.asarray(array, order="C")
