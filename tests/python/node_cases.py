"""ONNX's own tests of its operators, the small exported models that ship with it, and the exceptions among them."""

import os
import pickle
import re
import warnings
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests

CACHE = Path(__file__).parents[2] / "build" / f"onnx-{onnx.__version__}-node-cases.pickle"

# Smelt must refuse these as unsupported.
REFUSED = {
    "(adagrad|adam|(nesterov_)?momentum|model_gradient).*": "Refused: it is for training",
    "ai_onnx_ml_tree_.*": "Refused: Smelt has no decision trees",
    "image_decoder_decode_jpeg2k_rgb": "Refused: Smelt does not decode JPEG 2000",
}
RANDOM = {
    "bernoulli.*|training_dropout(_default)?(_mask)?": (
        "It runs, but its random numbers are not NumPy's. Types and shapes are checked"
    )
}
INEXACT = {
    "dft_inverse(_opset19)?": (
        "ONNX expects its own FP32 rounding errors, of 2e-7 where the result is 0, to within 1e-7. "
        "Smelt gives the exact transform, and is checked against that at ONNX's tolerance"
    )
}
AS_ONNX_RUNTIME = {
    "resize_downsample_scales_(linear|cubic)_align_corners": (
        "Smelt [follows ONNX Runtime](#where-onnx-runtime-differs-from-onnx), and is checked against that"
    )
}
EXCEPTIONS = REFUSED | RANDOM | INEXACT | AS_ONNX_RUNTIME


def read_tensors(folder, prefix):
    return [onnx.load_tensor(path) for path in sorted(folder.glob(f"{prefix}_*.pb"))]


def collect_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = {
            case.name: (case.model, case.data_sets, case.rtol, case.atol) for case in load_model_tests(kind="node")
        }
    for kind in ("pytorch-converted", "pytorch-operator", "simple"):
        for case in load_model_tests(kind=kind):
            folders = sorted(Path(case.model_dir).glob("test_data_set_*"))
            data_sets = [(read_tensors(folder, "input"), read_tensors(folder, "output")) for folder in folders]
            model = onnx.load(Path(case.model_dir) / "model.onnx")
            cases[f"model_{case.name.removeprefix('test_')}"] = (model, data_sets, case.rtol, case.atol)
    return {name.removeprefix("test_"): pickle.dumps(case) for name, case in cases.items()}


def cached_cases():
    """ONNX computes its cases on import, which is slow."""
    if not CACHE.exists():
        CACHE.parent.mkdir(exist_ok=True)
        draft = CACHE.with_suffix(f".{os.getpid()}.draft")  # tests may run in several processes
        draft.write_bytes(pickle.dumps(collect_cases()))
        draft.replace(CACHE)
    return pickle.loads(CACHE.read_bytes())


CASES = cached_cases()


def is_among(name, patterns):
    return any(re.fullmatch(pattern, name) for pattern in patterns)
