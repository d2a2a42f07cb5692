"""Building engines."""

from __future__ import annotations

import numbers
import operator
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _calibration, _native
from ._engine import Engine, encode_path, load_options
from ._errors import ModelError, UsageError
from ._progress import Reporter

if TYPE_CHECKING:
    import onnx


def build(
    model: str | os.PathLike[str] | bytes | onnx.ModelProto,
    *,
    device: str = "auto",
    precision: str = "tf32",
    fp32_nodes: Iterable[str] = (),
    emulate: bool = False,
    arch: str | Sequence[str] | None = None,
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    calibration: Iterable[Mapping[str, Any]] | None = None,
    calibration_file: str | os.PathLike[str] | None = None,
    save_calibration: str | os.PathLike[str] | None = None,
    calibration_method: str = "minmax",
    calibration_percentile: float = 99.99,
    smoothing: float = 0.5,
    max_error: float | None = None,
    tune: float = 0,
    timing_cache: str | os.PathLike[str] | None = None,
    dump_ir: str | os.PathLike[str] | None = None,
    cache: bool | str | os.PathLike[str] = True,
    plugins: Iterable[str | os.PathLike[str]] = (),
    memory_limit: int | None = None,
    on_notice: Callable[[str], object] | None = None,
) -> Engine:
    """Compiles an ONNX model.

    Args:
        model: A file, the bytes of one, or an `onnx.ModelProto`.
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" takes the GPU, else the CPU with a notice.
        precision: "fp32", "tf32", "fp16", "bf16", "int8" or "fp8". Inputs and outputs keep the model's types.
        fp32_nodes: ONNX nodes that compute in FP32 whatever the precision: names, or patterns with `*` and `?`.
        emulate: The CPU rounds as a GPU does at that precision, to show what it costs. It is no faster for it.
        arch: Such as "sm_87", or a list of such: builds for GPUs that need not be present. With `emulate` and
            no GPU, the CPU rounds as the first of them would.
        threads: CPU threads. None takes all that the process may use.
        shapes: Input shapes to tune for. Other shapes still run.
        calibration: Feeds of real inputs, which give int8 and fp8 their scales. They are read once, one at a time.
        calibration_file: The scales from a saved calibration, or from TensorRT's calibration cache.
        save_calibration: Where to save the scales, and which layers stay in float.
        calibration_method: "minmax", "percentile", "entropy" or "mse".
        calibration_percentile: The share of magnitudes, in percent, that the method "percentile" does not clip.
        smoothing: From 0 to 1, how far the channels' steps favour inputs over weights. 0 gives a tensor one step.
        max_error: Moves layers up in precision until each output's relative error on `calibration` is within this.
        tune: Seconds that may go to timing kernels on the GPU. With 0, earlier timings or a cost model choose them.
        timing_cache: The file that keeps those timings, for any number of models. None means one in the cache folder.
        dump_ir: A folder to write the graph to after each pass, one file each.
        cache: Whether engines and compiled code are kept on disk for later builds, or the folder to keep them in.
        plugins: Libraries of custom operators. No other is ever loaded.
        memory_limit: The most bytes that the weights and all runs may hold on the device. None sets no cap.
        on_notice: Receives one-line notices, of the build and of later runs, in place of standard error.
    """
    with Reporter(on_notice) as reporter:
        options = load_options(device, threads, cache, plugins, memory_limit, reporter)
        options |= {"precision": _text("precision", precision), "arch": _architectures(arch)}
        options |= {"fp32_nodes": _patterns(fp32_nodes), "emulate": bool(emulate)}
        options["shapes"] = _shapes({} if shapes is None else shapes)
        options["tuning_seconds"] = _seconds("tune", tune)
        options["timing_cache"] = b"" if timing_cache is None else encode_path(timing_cache, "timing_cache")
        options["dump_ir"] = b"" if dump_ir is None else encode_path(dump_ir, "dump_ir")
        options["calibration"] = {
            "samples": None if calibration is None else _calibration.reader_of(calibration),
            "file": b"" if calibration_file is None else encode_path(calibration_file, "calibration_file"),
            "save_as": b"" if save_calibration is None else encode_path(save_calibration, "save_calibration"),
            "method": _text("calibration_method", calibration_method),
            "percentile": _number("calibration_percentile", calibration_percentile),
            "smoothing": _number("smoothing", smoothing),
            "max_error": 0.0 if max_error is None else _budget(max_error),
        }
        if isinstance(model, str | os.PathLike):
            return Engine(_native.build_file(encode_path(model, "model"), options), options)
        return Engine(_native.build_bytes(_model_bytes(model), options), options)


def supported_operators() -> list[str]:
    """The operators that need no plugin. One outside the default domain is named as in "com.microsoft.Gelu"."""
    return _native.supported_operators()


def _architectures(arch: object) -> str:
    names = arch if isinstance(arch, list | tuple) else [arch or ""]
    return ",".join(_text("arch", name) for name in names)


def _text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{name} must be a string, not {value!r}")
    return value


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise UsageError(f"{name} must be a number, not {value!r}")
    return float(value)


def _budget(value: object) -> float:
    budget = _number("max_error", value)
    if not budget > 0:
        raise UsageError(f"max_error must be positive, such as 0.01, or None, not {value!r}")
    return budget


def _patterns(patterns: object) -> list[str]:
    if isinstance(patterns, str | bytes) or not isinstance(patterns, Iterable):
        raise UsageError(f"fp32_nodes must be a list of names or patterns, not {patterns!r}")
    return [_text("each of fp32_nodes", pattern) for pattern in patterns]


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e6:
        raise UsageError(f"{name} must be a number of seconds, not {value!r}")
    return float(value)


def _shapes(shapes: Mapping[str, Sequence[int]]) -> dict[str, list[int]]:
    try:
        sizes = {name: [operator.index(size) for size in shape] for name, shape in shapes.items()}
        if all(0 <= size <= sys.maxsize for shape in sizes.values() for size in shape):
            return sizes
    except (AttributeError, TypeError):
        pass
    raise UsageError(f"shapes must give sizes by input, such as {{'x': (8, 3, 224, 224)}}, not {shapes!r}")


def _model_bytes(model: Any) -> bytes:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if type(model).__name__ != "ModelProto":
        raise UsageError(
            f"model must be an ONNX file's path or bytes, or an onnx.ModelProto, not {type(model).__name__}"
        )
    try:
        return bytes(model.SerializeToString())
    except Exception as error:  # protobuf's class depends on its version
        raise ModelError(
            f"cannot serialise the model ({error}): if it is over 2 GB, save it with external data and pass the path"
        ) from error
