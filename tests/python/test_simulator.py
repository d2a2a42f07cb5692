"""A share of the GPU's tests, on the simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import COMMAND

SIMULATOR = Path(COMMAND).parent / "tests" / "simulator"
KERNELS = "test_gpu_kernels.py::test_matches_onnxruntime"
FUSIONS = ("SwiGLU", "a residual's norm", "rotary", "activation first", "three axes, strided")
SHARE = [
    *(f"{KERNELS}[{case}-fp16]" for case in ("3x3, odd channels", "linear, deep", "fed weights", "depthwise")),
    *(f"{KERNELS}[attention, {case}-fp16]" for case in ("causal", "transposed", "ragged decomposed bias")),
    *(f"test_gpu_fusions.py::test_matches_onnxruntime[{case}-native-fp16]" for case in FUSIONS),
    "test_gpu_recurrence.py::test_matches_onnxruntime[LSTM-256-bidirectional-fp16]",
    "test_long_norms.py::test_matches_onnxruntime[cuda-as exported-N, 16, H, W-fp16-0.01]",
    "test_transforms_and_top_k.py::test_top_k_keeps_ties_in_order[cuda-float-300-1]",
    "test_new_shapes.py",
    "test_narrow_weights.py::test_a_built_and_a_loaded_engine_give_the_same_results",
    "test_cache_updates.py::test_a_shared_buffer_is_touched_only_where_the_tokens_are",
    "test_gpu_decoding.py::test_a_product_of_few_rows[('plain', 160, 37, 4, 32, True)-fp16]",
]
HOPPERS_SHARE = ["test_gpu_head_tiles.py::test_matches_onnxruntime[odd sizes-fp16]"]


@pytest.mark.skipif(not SIMULATOR.exists(), reason="the simulator is not built")
@pytest.mark.parametrize("capability", ["90", "87"])
def test_kernels_give_the_right_results(capability):
    environment = os.environ | {"LD_LIBRARY_PATH": str(SIMULATOR), "SMELT_NVRTC": str(SIMULATOR / "libcuda.so.1")}
    environment |= {"SIMULATED_CAPABILITY": capability, "SMELT_TEST_DEVICES": "cuda"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *SHARE]
    command += HOPPERS_SHARE if capability == "90" else []
    done = subprocess.run(command, cwd=Path(__file__).parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
