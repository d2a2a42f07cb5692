"""`smelt compare` as a function."""

import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import _native
from ._description import Port
from ._engine import Engine
from ._errors import Error, UsageError
from ._progress import Reporter


def compare(model: Any, against: Any = None, inputs: Any = None, **options: Any) -> dict[str, Any]:
    """Holds an engine against a reference, and returns the report of `smelt compare --json`. See its key "passed".

    `model` and `against` are paths, engines, ONNX models or their bytes; `against` may also be the expected outputs by
    name, "onnxruntime" or "evaluator". `inputs` is a file or folder, NumPy arrays by name, or an iterable of those.
    `options` are the command's, such as `precision="fp16"`, `min_top1=0.99` or `locate=True`; a list repeats one.
    `shapes` may be the dict that `build` takes.
    """
    if isinstance(shapes := options.get("shapes"), Mapping):
        options["shapes"] = [f"{name}:{'x'.join(map(str, shape))}" for name, shape in shapes.items()]
    if isinstance(model, Engine):
        options.setdefault("device", model.device)
    # A file does not say whether its engine was emulated, and one flag serves both sides.
    on_cpu = [side for side in (model, against) if isinstance(side, Engine) and side.device == "cpu"]
    emulating = ["emulate" in engine._load_options for engine in on_cpu]
    if any(emulating):
        if not all(emulating):
            raise UsageError("only one of the two CPU engines emulates; give the other's outputs, or its ONNX model")
        options["emulate"] = True
    inputs_of_model, outputs_of_model = (model.inputs, model.outputs) if isinstance(model, Engine) else ([], [])
    with tempfile.TemporaryDirectory() as scratch:
        if against is not None:
            options["against"] = _as_file(against, Path(scratch, "<against>"), outputs_of_model)
        if inputs is not None:
            options["input"] = _as_samples(inputs, Path(scratch, "<inputs>"), inputs_of_model)
        file = os.fsencode(_as_file(model, Path(scratch, "<model>")))
        # The files do not last, so messages call them after the arguments that they stand for.
        prefix = os.path.join(scratch, "")
        try:
            with Reporter(lambda line: print("smelt:", line.replace(prefix, ""), file=sys.stderr)) as reporter:
                text = _native.compare(
                    file, _texts(options), [os.fsencode(path) for path in sys.path if path], reporter
                )
        except Error as error:
            raise type(error)(str(error).replace(prefix, "")) from None
    report: dict[str, Any] = json.loads(text.replace(json.dumps(prefix)[1:-1], ""))
    return report


def _texts(options: Mapping[str, Any]) -> dict[str, list[bytes]]:
    """The values as they would stand on the command line."""

    def text(value: Any) -> bytes:
        return os.fsencode(",".join(map(str, value)) if isinstance(value, tuple) else str(value))

    lists = {name: given if isinstance(given, list) else [given] for name, given in options.items()}
    return {name: list(map(text, values)) for name, values in lists.items() if values not in ([], [None])}


def _as_file(source: Any, path: Path, ports: Sequence[Port] = ()) -> str:
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    if isinstance(source, Engine):
        source.save(path)
    elif isinstance(source, Mapping):
        _save_arrays(source, path, ports)
    elif isinstance(source, bytes) or hasattr(source, "SerializeToString"):
        path.write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
    else:
        raise UsageError(f"cannot compare {source!r:.80}; give a path, an engine or an ONNX model")
    return str(path)


def _as_samples(inputs: Any, folder: Path, ports: Sequence[Port]) -> str:
    if isinstance(inputs, str | os.PathLike):
        return os.fsdecode(inputs)
    folder.mkdir()
    is_single = isinstance(inputs, Mapping) or not isinstance(inputs, Iterable)
    for position, feeds in enumerate([inputs] if is_single else inputs):
        if not isinstance(feeds, Mapping):
            raise UsageError(f"inputs must be a path, arrays by name, or an iterable of those, not {feeds!r:.80}")
        _save_arrays(feeds, folder / f"{position:09}.npz", ports)
    if not any(folder.iterdir()):
        raise UsageError("inputs holds no sample; give at least one, or leave it out to generate one")
    return str(folder)


def _is_sequence(name: str, value: Any, ports: Sequence[Port]) -> bool:
    """Where the ports are unknown, a list of arrays is a sequence, and nested lists are a tensor."""
    if not isinstance(value, list | tuple):
        return False
    for port in ports:
        if port.name == name:
            return port.is_sequence
    return all(hasattr(part, "shape") and not isinstance(part, np.generic) for part in value)


def _save_arrays(values: Mapping[str, Any], path: Path, ports: Sequence[Port]) -> None:
    """numpy.savez would take an input called "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in values.items():
            is_sequence = _is_sequence(name, value, ports)
            parts = {f"{name}.{i}": part for i, part in enumerate(value)} if is_sequence else {name: value}
            for key, part in parts.items():
                if part is None:
                    continue
                try:
                    array = np.asarray(part)
                except ValueError as error:
                    raise UsageError(f"'{name}' is neither a tensor nor a list of arrays: {error}") from error
                with archive.open(f"{key}.npy", "w", force_zip64=True) as entry:
                    np.save(entry, array.astype(str) if array.dtype == object else array)
