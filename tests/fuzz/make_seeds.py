"""Writes files for the fuzzers to start from, beyond the few in seeds/.

    python make_seeds.py FOLDER

They are ONNX's own small test models, engines built from those, and NumPy's files of many kinds.
"""

import contextlib
import pickle
import sys
from pathlib import Path

import numpy as np
import onnx.parser

sys.path.append(str(Path(__file__).parents[1] / "python"))

from engines.make_engine import MODEL
from node_cases import CASES

import smelt

LARGEST_SEED = 4096
CASES_FOR_EACH_OPERATOR = 3


def with_constant_operands(model, inputs):
    """Sizes and axes take other paths through the importer when they are known."""
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    for port, value in list(zip(model.graph.input, inputs, strict=False))[1:]:
        if isinstance(value, np.ndarray) and value.size <= 16:
            changed.graph.input.remove(port)
            changed.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    return changed


def with_free_sizes(model):
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    for port in changed.graph.input:
        for axis, size in enumerate(port.type.tensor_type.shape.dim):
            size.dim_param = f"d{axis}"
    return changed


def models():
    yield "every_primitive", onnx.parser.parse_model(MODEL)
    taken = {}
    for name, case in CASES.items():
        model, data_sets, *_ = pickle.loads(case)
        operators = frozenset(node.op_type for node in model.graph.node)
        taken[operators] = taken.get(operators, 0) + 1
        if taken[operators] <= CASES_FOR_EACH_OPERATOR and model.ByteSize() <= LARGEST_SEED:
            constant = with_constant_operands(model, data_sets[0][0])
            yield name, [constant, with_free_sizes(constant), model][taken[operators] - 1]


def write_arrays(folder):
    for dtype in "<f4", ">f8", "<f2", "?", "u1", ">i8", "<U3", "S2", "V2":
        array = np.ones((2, 3), dtype)
        np.save(folder / f"{array.dtype.str[1:]}.npy", array)
        np.save(folder / f"{array.dtype.str[1:]}-fortran.npy", array.T)
    np.savez(folder / "stored.npz", x=np.float32(1), y=np.zeros((0, 2)))
    np.savez_compressed(folder / "deflated.npz", x=np.arange(40), y=np.array(["é"]))


def main(root):
    for target in "onnx", "engine", "npy":
        (root / target).mkdir(parents=True, exist_ok=True)
    write_arrays(root / "npy")
    for name, model in models():
        (root / "onnx" / name).write_bytes(model.SerializeToString())
        with contextlib.suppress(smelt.UnsupportedError, smelt.ModelError):
            smelt.build(model, device="cpu", threads=1, cache=False).save(root / "engine" / name)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
