"""`smelt compare` as a function. The command does the work, so the reference's libraries stay out of this process."""

import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._description import Port
from ._engine import Engine
from ._errors import Error, InternalError, UsageError

_ERROR_MARK = "smelt: error: "


def compare(model: Any, against: Any = None, inputs: Any = None, **options: Any) -> dict[str, Any]:
    """Holds an engine against a reference, and returns the report of `smelt compare --json`. See its key "passed".

    `model` and `against` are paths, engines, ONNX models or their bytes; `against` may also be the expected outputs by
    name, "onnxruntime" or "evaluator". `inputs` is a file or folder, NumPy arrays by name, or an iterable of those.
    `options` are the command's, such as `precision="fp16"`, `min_top1=0.99` or `locate=True`; a list repeats one.
    """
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
        done = subprocess.run(
            [_command(), "compare", "--json", *_flags(options), "--", _as_file(model, Path(scratch, "<model>"))],
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},  # where it looks for ONNX Runtime
        )
    # The files are gone, so messages call them after the arguments that they stood for.
    stdout, stderr = (text.replace(os.path.join(scratch, ""), "") for text in (done.stdout, done.stderr))
    notices, _, error = stderr.partition(_ERROR_MARK)
    sys.stderr.write(notices)
    if stdout:
        report: dict[str, Any] = json.loads(stdout)
        return report
    raise (UsageError if done.returncode == 2 else Error)(error.strip() or f"smelt ended with status {done.returncode}")


def _command() -> Path:
    """In an installed package, or else in the build folder that holds this one."""
    package = Path(__file__).parent
    for path in (package / "bin" / "smelt", package.parent.parent / "smelt"):
        if path.is_file():
            return path
    raise InternalError("the smelt command is missing from this installation")


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, given in options.items():
        flag = "--fp32-node" if name == "fp32_nodes" else "--" + name.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield f"{flag}={','.join(map(str, value)) if isinstance(value, tuple) else value}"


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
