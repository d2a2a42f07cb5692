"""Models and calls for the tests of `smelt compare`."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from cli_support import call
from support import make_model

LIBRARY = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so*"), None)


@pytest.fixture
def with_onnxruntime(in_tmp_path, monkeypatch):
    """The command finds the ONNX Runtime that the tests use, whatever the PATH."""
    if LIBRARY is None:
        pytest.skip("this onnxruntime package has no shared library")
    monkeypatch.setenv("PYTHONPATH", str(LIBRARY.parents[2]), prepend=os.pathsep)


def compared(*arguments, status=0):
    return json.loads(call("compare", *arguments, "--runs", 1, "--threads", 1, "--json", status=status).stdout)


def save_named(path, graph, weights):
    """Each node is called after its output."""
    model = make_model(graph, weights)
    for node in model.graph.node:
        node.name = f"/{node.output[0]}/{node.op_type}"
    onnx.save(model, path)
    return path


def save_residual_network(path, factors=None, blocks=12):
    """Convolutions, batch norms and shortcuts. `factors` multiplies some weights, by name."""
    rng = np.random.default_rng(1)
    weights, lines = {"stem": rng.normal(0, 0.3, (32, 3, 3, 3))}, ["h0 = Conv <pads = [1, 1, 1, 1]> (x, stem)"]
    for i in range(blocks):
        weights |= {f"{name}{i}": rng.normal(0, 0.06, (32, 32, 3, 3)) for name in "uv"}
        weights |= {f"gain{i}": rng.uniform(0.5, 1, 32), f"shift{i}": rng.normal(0, 0.1, 32)}
        lines += [
            f"a{i} = Conv <pads = [1, 1, 1, 1]> (h{i}, u{i})",
            f"n{i} = BatchNormalization(a{i}, gain{i}, shift{i}, mean, variance)",
            f"r{i} = Relu(n{i})",
            f"b{i} = Conv <pads = [1, 1, 1, 1]> (r{i}, v{i})",
            f"s{i} = Add(b{i}, h{i})",
            f"h{i + 1} = Relu(s{i})",
        ]
    weights |= {"mean": np.zeros(32), "variance": np.ones(32), "head": rng.normal(0, 0.2, (32, 16))}
    lines += [f"pooled = GlobalAveragePool(h{blocks})", "flat = Flatten(pooled)", "y = Gemm(flat, head)"]
    weights = {name: np.float32(value * (factors or {}).get(name, 1)) for name, value in weights.items()}
    return save_named(path, f"(float[N, 3, 12, 12] x) => (float[N, 16] y) {{ {' '.join(lines)} }}", weights)


def save_transformer(path, factors=None, layers=6):
    """Its projections merge into one kernel, and its attention fuses on a GPU."""
    rng = np.random.default_rng(2)
    weights, lines = {}, ["h0 = Identity(x)"]
    for i in range(layers):
        weights |= {f"w{name}{i}": rng.normal(0, 0.125, (64, 64)) for name in "qkvo"}
        lines.append(f"n{i} = LayerNormalization(h{i}, ones)")
        for name, order in [("q", "0, 2, 1, 3"), ("k", "0, 2, 3, 1"), ("v", "0, 2, 1, 3")]:
            lines += [
                f"{name}{i} = MatMul(n{i}, w{name}{i})",
                f"{name}s{i} = Reshape({name}{i}, heads)",
                f"{name}t{i} = Transpose <perm = [{order}]> ({name}s{i})",
            ]
        lines += [
            f"scores{i} = MatMul(qt{i}, kt{i})",
            f"scaled{i} = Mul(scores{i}, scale)",
            f"p{i} = Softmax(scaled{i})",
            f"mixed{i} = MatMul(p{i}, vt{i})",
            f"back{i} = Transpose <perm = [0, 2, 1, 3]> (mixed{i})",
            f"joined{i} = Reshape(back{i}, whole)",
            f"o{i} = MatMul(joined{i}, wo{i})",
            f"h{i + 1} = Add(o{i}, h{i})",
        ]
    lines.append(f"y = LayerNormalization(h{layers}, ones)")
    weights |= {"ones": np.ones(64), "scale": np.array(32**-0.5)}
    weights = {name: np.float32(value * (factors or {}).get(name, 1)) for name, value in weights.items()}
    weights |= {"heads": np.array([0, 0, 2, 32]), "whole": np.array([0, 0, 64])}
    return save_named(path, f"(float[N, 24, 64] x) => (float[N, 24, 64] y) {{ {' '.join(lines)} }}", weights)


def save_arrays(folder, arrays):
    """`arrays` go by their paths within the folder."""
    for name, array in arrays.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, array)
    return folder
