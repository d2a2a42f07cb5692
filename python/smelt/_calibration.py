"""Brings calibration samples into the form that the native module reads."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from . import _feeds, _gpu
from ._engine import ports_of
from ._errors import InputError, UsageError


def reader_of(samples: Iterable[Mapping[str, Any]]) -> Callable[[list[dict[str, Any]]], Iterator[dict[str, Any]]]:
    """A function of the model's inputs that yields each sample, ready and on the host."""
    if isinstance(samples, str | bytes | os.PathLike):
        raise UsageError("calibration takes feeds, not a path: for a saved calibration, give calibration_file=")
    if isinstance(samples, Mapping):
        raise UsageError("calibration takes several feeds, such as [{'x': first}, {'x': second}], not one dict")
    # A data set may have no __iter__, only __getitem__.
    if not hasattr(samples, "__iter__") and not hasattr(samples, "__getitem__"):
        raise UsageError(f"calibration must be an iterable of feeds, not {type(samples).__name__}")

    def read(inputs: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        ports = ports_of(inputs)
        for number, sample in enumerate(samples, 1):
            try:
                _feeds.check_mapping(sample, ports)
                feeds = _feeds.prepare({name: _on_host(value) for name, value in sample.items()}, ports, 0)
            except (InputError, UsageError) as error:
                raise type(error)(f"calibration sample {number}: {error}") from None
            yield feeds

    return read


def _on_host(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_on_host(element) for element in value]
    if not _gpu.is_on_gpu(value):
        return value
    framework = _gpu.framework_of(value)
    if framework is None:
        raise InputError("a tensor is on a GPU: copy it to the host")
    return value.get() if framework.__name__ == "cupy" else value.cpu()
