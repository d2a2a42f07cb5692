"""Seeded random graphs, held against NumPy. `python -m random_graphs --help`, from tests/python, says how."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers
