"""Streams, and GPU tensors of frameworks that lack DLPack's C functions."""

import contextlib
import ctypes
import glob
import os
import sys
from collections.abc import Iterator
from typing import Any

from . import _dtypes, _native
from ._errors import UsageError

_GPU_DEVICE_TYPES = (2, 13)  # DLPack's numbers for CUDA's own and managed memory
_DEVICE_FILES = ("/dev/nvidia[0-9]*", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg")  # a card's, Jetsons' and WSL's


def seems_present() -> bool:
    """Whether there is a driver, with a GPU that is not hidden. Asking CUDA would start it, and then no fork could."""
    first_visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if not first_visible or first_visible.startswith("-") or not any(map(glob.glob, _DEVICE_FILES)):
        return False
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def framework_of(value: object) -> Any:
    """The torch or cupy module, if `value` is its tensor. Neither is ever imported here."""
    for name, tensor_type in (("torch", "Tensor"), ("cupy", "ndarray")):
        module = sys.modules.get(name)
        if module is not None and isinstance(value, getattr(module, tensor_type)):
            return module
    return None


def is_on_gpu(value: Any) -> bool:
    if hasattr(value, "is_cuda"):  # torch's __dlpack_device__ raises for devices that DLPack lacks
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _GPU_DEVICE_TYPES


def stream_handle(stream: Any) -> int:
    """The `CUstream` of a number, a torch or CuPy stream, or an object with `__cuda_stream__`."""
    if type(stream) is int and 0 <= stream < 2**64:
        return stream
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or not 0 <= handle < 2**64:
        raise UsageError(f"stream must be a CUDA stream or its handle as a number, not {stream!r}")
    return handle


def dlpack_stream(handle: int) -> int:
    """DLPack calls the default stream 1."""
    return handle or 1


@contextlib.contextmanager
def ordered_on(tensor: Any, handle: int | None) -> Iterator[int]:
    """Makes `handle` the current stream of the tensor's framework, and yields it; None yields the current one.

    The framework's copies and allocations for a run must be on the run's stream. That stream first waits for the one
    that was current, where the feeds may still be in the making. A graph's capture can wait for nothing outside it.
    """
    framework = framework_of(tensor)
    if framework is None:
        yield handle or 0
    elif framework.__name__ == "cupy":
        with tensor.device:
            current = framework.cuda.get_current_stream()
            stream = current if handle is None else framework.cuda.ExternalStream(handle)
            if stream.ptr != current.ptr and not stream.is_capturing() and not current.is_capturing():
                stream.wait_event(current.record())
            with stream:
                yield stream.ptr
    else:
        cuda = framework.cuda
        stream = current = cuda.current_stream(tensor.device)
        if handle is not None:
            stream = cuda.ExternalStream(handle, tensor.device) if handle > 1 else cuda.default_stream(tensor.device)
        with cuda.device(tensor.device):
            must_wait = stream != current and not cuda.is_current_stream_capturing()
            with cuda.stream(stream):
                if must_wait and not cuda.is_current_stream_capturing():
                    stream.wait_stream(current)
                yield stream.cuda_stream


class DeviceArray:
    """An output on the GPU, for a framework that Smelt does not know. Pass it to that framework's `from_dlpack`."""

    def __init__(self, memory: _native.Memory, runner: _native.Runner, stream: int, feeds: object) -> None:
        self.shape = tuple(memory.shape())
        self.dtype = _dtypes.named(memory.dtype())
        self._memory = memory
        self._runner = runner
        self._stream = stream
        self._feeds = feeds  # Their owner may not know that queued work still reads them.

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._memory.device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray can only be shared on its own device: import it, then copy it")
        if stream != -1 and dlpack_stream(stream or 0) != dlpack_stream(self._stream):
            self._runner.synchronize()
        return self._memory.capsule(max_version is not None and max_version[0] >= 1)

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device='cuda:{self.__dlpack_device__()[1]}')"
