"""Engines as bytes, and importing Smelt beside other libraries."""

import copy
import importlib.util
import os
import pickle
import subprocess
import sys

import pytest
from cli_support import COMMAND
from support import assert_same, make_model, normal

import smelt

W, X = normal(32, 16), normal(3, 32)
MODEL = make_model("(float[N,32] x) => (float[N,16] y) { y = MatMul(x, w) }", {"w": W})


def in_new_process(script, content, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], input=content, capture_output=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def test_bytes_are_those_of_the_file_and_are_not_kept(device, tmp_path):
    engine = smelt.build(MODEL, device=device, precision="fp32")
    engine.save(tmp_path / "saved")
    content = bytearray(engine.serialize())
    assert content == (tmp_path / "saved").read_bytes()
    loaded = smelt.load(content)
    content[100] ^= 1
    assert_same(loaded.run({"x": X})["y"], X @ W)
    assert copy.deepcopy(loaded) is loaded
    for damaged, words in (
        (content, "damaged"),
        (content[:80], "cut short"),
        (MODEL.SerializeToString(), "ONNX model"),
        (b"", "empty"),
    ):
        with pytest.raises(smelt.FileError, match=words):
            smelt.load(damaged)


def test_another_process_runs_a_pickled_engine_without_compiling(device, tmp_path):
    engine = smelt.build(MODEL, device=device, precision="fp32")
    script = (
        "import pickle, sys; engine, x = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump((engine.run({'x': x})['y'], engine.device, engine.inspect().kernels_compiled), sys.stdout.buffer)"
    )
    y, *facts = in_new_process(script, pickle.dumps((engine, X)), SMELT_CACHE_DIR=str(tmp_path), SMELT_NVRTC="none")
    assert facts == [engine.device, 0]
    assert_same(y, X @ W)


def test_a_gpu_engine_from_a_machine_without_one_needs_no_compiler(tmp_path):
    stand_ins = os.path.join(os.path.dirname(COMMAND), "tests", "stand_ins")
    if not os.path.exists(os.path.join(stand_ins, "libcuda.so.1")):
        pytest.skip("the stand-ins are not built")
    script = (
        "import pickle, sys; engine = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump((engine.device, engine.inspect().kernels_compiled), sys.stdout.buffer)"
    )
    content = pickle.dumps(smelt.build(MODEL, device="cuda:3", arch="sm_90"))
    environment = {"SMELT_CACHE_DIR": str(tmp_path), "SMELT_NVRTC": "none", "LD_LIBRARY_PATH": stand_ins}
    assert in_new_process(script, content, **environment) == ("cuda:0", 0)


@pytest.mark.parametrize("order", ["smelt, onnxruntime, torch", "torch, onnxruntime, smelt"])
def test_either_order_of_imports_works(device, order):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("PyTorch is not installed")
    script = f"""
import pickle, sys
import {order}
model, x, w = pickle.load(sys.stdin.buffer)
tensors = [torch.from_numpy(array).to("{device}") for array in (x, w)]
results = [
    smelt.build(model, device="{device}", precision="fp32").run({{"x": tensors[0]}})["y"].cpu().numpy(),
    onnxruntime.InferenceSession(model).run(None, {{"x": x}})[0],
    torch.mm(*tensors).cpu().numpy(),
]
pickle.dump(results, sys.stdout.buffer)"""
    assert_same(in_new_process(script, pickle.dumps((MODEL.SerializeToString(), X, W))), [X @ W] * 3)


def test_smelt_imports_no_optional_package():
    script = "import pickle, sys, smelt, smelt.ort; pickle.dump(set(sys.modules), sys.stdout.buffer)"
    assert not in_new_process(script, b"") & {"onnx", "onnxruntime", "ray", "torch"}
