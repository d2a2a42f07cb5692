"""Values on the host or on a GPU."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _dtypes, _native
from ._errors import InvalidArgument, WrongState

_DLPACK_CPU = 1
_ONNX_NAMES = {
    "float32": "float", "float64": "double", "object": "string", "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}  # fmt: skip


def type_name(dtype: np.dtype[Any], is_sequence: bool = False) -> str:
    """Such as "tensor(float)"."""
    name = f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"
    return f"seq({name})" if is_sequence else name


def type_number(element_type: Any) -> int:
    """Takes ONNX's number or whatever names a NumPy type."""
    try:
        dtype = _dtypes.BY_NUMBER[element_type] if isinstance(element_type, int) else np.dtype(element_type)
        return _dtypes.NUMBERS[dtype]
    except (KeyError, TypeError):
        raise InvalidArgument(f"{element_type!r} is neither a NumPy type nor ONNX's number for one") from None


def gpu_named(device_type: str, device_id: int) -> int | None:
    """The GPU's index, or None for the host."""
    if str(device_type).lower() not in ("cpu", "cuda", "gpu"):
        raise InvalidArgument(f"the device type must be 'cpu' or 'cuda', not {device_type!r}")
    return None if device_type.lower() == "cpu" else device_id or 0


def sizes_of(shape: Sequence[int]) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]
        if all(0 <= size < 2**63 for size in sizes):
            return sizes
    except TypeError:
        pass
    raise InvalidArgument(f"a shape must be a list of sizes, not {shape!r}")


def memory_of(array: NDArray[Any]) -> _native.Memory:
    """Shares the memory of a dense array."""
    memory = _native.view(array)
    if memory is None:
        raise InvalidArgument(
            f"an array must be contiguous and of a type that ONNX has, which {array.dtype} may not be"
        )
    return memory


def _gpu_of(memory: _native.Memory) -> int | None:
    kind, index = memory.device()
    return None if kind == _DLPACK_CPU else index


class OrtValue:
    """A tensor, a sequence of them, or an empty optional."""

    def __init__(self, content: Any) -> None:
        # As the engine takes and gives it: an array, `Memory`, a list of those, or None.
        self._content = content
        self._gpu = _gpu_of(content) if isinstance(content, _native.Memory) else None

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """Shares the array's memory on the CPU, if it is contiguous. Else it copies."""
        array = np.asarray(numpy_obj, order="C")
        if array.dtype.kind in "SUT":
            array = array.astype(object)
        memory_of(array)
        return cls(array)._on(gpu_named(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> OrtValue:
        dtype = _dtypes.BY_NUMBER[type_number(onnx_element_type)]
        if dtype.itemsize != data.dtype.itemsize or dtype.name in ("int4", "uint4", "int2", "uint2", "float4_e2m1fn"):
            raise InvalidArgument(f"an array of {data.dtype} cannot be read as {dtype}: pass one of ml_dtypes")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        gpu, number = gpu_named(device_type, device_id), type_number(element_type)
        if gpu is None:
            return cls(np.empty(sizes_of(shape), _dtypes.BY_NUMBER[number]))
        return cls(_native.allocate(number, sizes_of(shape), gpu))

    @classmethod
    def from_dlpack(cls, data: Any) -> OrtValue:
        """Shares the memory of a contiguous tensor, or of a DLPack capsule."""
        if hasattr(data, "resolve_neg"):  # DLPack does not carry PyTorch's flag for a negated view.
            data = data.resolve_neg()
        capsule = data.__dlpack__() if hasattr(data, "__dlpack__") else data
        memory = _native.view(capsule)
        if memory is None:
            raise InvalidArgument("from_dlpack takes a contiguous tensor, of an element type that ONNX has")
        return cls(memory)

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray | _native.Memory)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._content, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def shape(self) -> list[int]:
        return self._memory().shape()

    def element_type(self) -> int:
        return _dtypes.NUMBERS[self._dtype()]

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._content:
            return type_name(OrtValue(self._content[0])._dtype(), is_sequence=True)
        return type_name(self._dtype())

    def device_name(self) -> str:
        return "cpu" if self._gpu is None else "cuda"

    def data_ptr(self) -> int:
        return self._memory().address()

    def tensor_size_in_bytes(self) -> int:
        return math.prod(self.shape()) * self._dtype().itemsize

    def numpy(self) -> Any:
        """A copy, unless the value is an array on the host already."""
        if self.is_tensor_sequence():
            return [OrtValue(element).numpy() for element in self._content]
        if not isinstance(self._content, _native.Memory):
            return self._content
        array = np.empty(self.shape(), self._dtype())
        self._copy(memory_of(array), self._content)
        return array

    def update_inplace(self, data: NDArray[Any] | OrtValue) -> None:
        source = data if isinstance(data, OrtValue) else OrtValue.ortvalue_from_numpy(data)
        if (source.shape(), source._dtype()) != (self.shape(), self._dtype()):
            raise WrongState(f"cannot put {source._dtype()} {source.shape()} in {self._dtype()} {self.shape()}")
        if self._dtype().hasobject:
            self._content[...] = source._content
        else:
            self._copy(self._memory(), source._memory())

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory().device()

    def __dlpack__(self, *, stream: int | None = None, max_version: Any = None, **options: Any) -> object:
        if isinstance(self._content, np.ndarray):
            return self._content.__dlpack__(max_version=max_version) if max_version else self._content.__dlpack__()
        if options.get("copy") or options.get("dl_device") not in (None, self.__dlpack_device__()):
            raise BufferError("an OrtValue can only be shared on its own device: import it, then copy it")
        return self._memory().capsule(max_version is not None and max_version[0] >= 1)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    @staticmethod
    def _copy(to: _native.Memory, source: _native.Memory) -> None:
        # A run that was told not to wait may still be using either, on a stream that is not known here.
        for gpu in {_gpu_of(to), _gpu_of(source)}:
            if gpu is not None:
                _native.synchronize(gpu)
        _native.copy(to, source)

    def _memory(self) -> _native.Memory:
        if not self.is_tensor():
            raise WrongState("this OrtValue holds no tensor")
        return self._content if isinstance(self._content, _native.Memory) else memory_of(self._content)

    def _dtype(self) -> np.dtype[Any]:
        return _dtypes.named(self._memory().dtype())

    def _on(self, gpu: int | None) -> OrtValue:
        """The value itself, if it is on that device or can only be on the host."""
        if self.is_tensor_sequence():
            return OrtValue([OrtValue(element)._on(gpu)._content for element in self._content])
        if not self.is_tensor() or self._gpu == gpu or self._dtype().hasobject:
            return self
        if gpu is None:
            return OrtValue(self.numpy())
        copy = OrtValue(_native.allocate(self.element_type(), self.shape(), gpu))
        _native.copy(copy._content, self._memory())
        return copy
