"""Writes a calibration of a model whose weights depend on which scales and shifts a build folds.

    python make_calibration.py calibration-N.json

Run it once for each new format version. The files of earlier versions stay as they are, and must keep opening.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx.numpy_helper
import onnx.parser

import smelt

GRAPH = """
<ir_version: 10, opset_import: ["" : 20]>
test (float[N,32] x) => (float[N,32] y) <float third = {0.3}, float far = {2000}, float faint = {1e-5}>
{
    a = MatMul(x, whole)  scaled = Mul(a, third)  r = Relu(scaled)
    b = MatMul(r, second)  shifted = Add(b, far)  s = Sin(shifted)
    c = MatMul(s, last)  y = Mul(c, faint)
}
"""


def make_model():
    model = onnx.parser.parse_model(GRAPH)
    whole = (np.arange(1024, dtype=np.float32).reshape(32, 32) * 7 % 11) - 5
    for name, weights in ("whole", whole), ("second", whole.T / 301), ("last", whole[::-1] / 17):
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model


def make_sample():
    return {"x": np.random.default_rng(0).standard_normal((64, 32), np.float32)}


if __name__ == "__main__":
    file = Path(sys.argv[1])
    smelt.build(make_model(), device="cpu", precision="int8", calibration=[make_sample()], save_calibration=file)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"kept_in_float": ["shifted"]}) + "\n")
