"""Custom operators."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import call
from support import assert_same, make_model, normal

import smelt

ROOT = Path(__file__).parents[2]
ROLL = make_model(
    "(float[N,3] x) => (float[N,3] y) { a = Abs(x)  r = com.example.Roll<shift = -1>(a)  y = Add(r, x) }",
    domains={"com.example": 1},
)
# It has no CUDA entry, an optional input, and an output whose size it works out.
TWICE = """
#include "smelt/plugin.h"
static const char* describe(const SmeltCall* call) {
  const int64_t size = call->inputs[1].shape[0];
  call->outputs[0] = (SmeltTensor){1, 1, {SIZE}, 0};
  return call->inputs[0].dtype == 0 ? 0 : "the first input must be left out";
}
static const char* run(const SmeltCall* call) {
  const float* x = call->inputs[1].data;
  float* y = call->outputs[0].data;
  for (int64_t i = 0; i < call->outputs[0].shape[0]; ++i) y[i] = x[i / 2] * call->attributes[0].floats[0];
  return x[0] < 0 ? "a negative start" : 0;
}
const SmeltPlugin* smelt_plugin(void) {
  static const SmeltOperator twice = {DOMAIN, describe, run, 0};
  static const SmeltOperator* const operators[] = {&twice};
  static const SmeltPlugin plugin = {VERSION, 1, operators};
  return &plugin;
}
"""
USES_TWICE = make_model(
    '(float[N] x) => (float[?] y) { a = Neg(x)  t = com.example.Twice<gain = 3.0>("", a)  y = Neg(t) }',
    domains={"com.example": 1},
)


def compile_plugin(folder, source, **macros):
    library = folder / "plugin.so"
    defines = [f"-D{name}={value}" for name, value in macros.items()]
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-I", ROOT / "include", *defines, "-o", library, "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    return library


def compile_twice(folder, **macros):
    usual = {"SIZE": "size < 0 ? -1 : 2 * size", "DOMAIN": '"com.example", "Twice"', "VERSION": 1}
    return compile_plugin(folder, TWICE, **usual | macros)


@pytest.fixture(scope="module")
def roll(tmp_path_factory):
    return compile_plugin(tmp_path_factory.mktemp("roll"), (ROOT / "examples/plugin/roll.c").read_text())


def check_roll(engine):
    for x in (normal(4, 3), normal(1, 3), normal(0, 3)):
        assert_same(engine.run({"x": x})["y"], np.roll(np.abs(x), -1, axis=0) + x)


def test_the_example_runs_on_the_engines_device(roll, device):
    engine = smelt.build(ROLL, device=device, plugins=[roll])
    check_roll(engine)
    (kernel,) = (kernel for kernel in engine.inspect().kernels if kernel.nodes == ("Roll 'r'",))
    assert kernel.place == {"cpu": "host", "cuda": "cuda"}[device]


def test_a_plugin_serves_only_those_who_name_it(roll, tmp_path):
    smelt.build(ROLL, device="cpu", plugins=[roll]).save(tmp_path / "e.smelt")
    with pytest.raises(smelt.UnsupportedError, match="(?s)plugin.*com.example.Roll"):
        smelt.build(ROLL, device="cpu")
    with pytest.raises(smelt.UsageError, match="com.example.Roll: name the plugin"):
        smelt.load(tmp_path / "e.smelt")
    assert bytes(roll) not in (tmp_path / "e.smelt").read_bytes()
    check_roll(smelt.load(tmp_path / "e.smelt", plugins=[roll]))


def test_the_command_takes_plugins(roll, in_tmp_path):
    onnx.save(ROLL, "roll.onnx")
    Path("here.so").symlink_to(roll)
    x = normal(4, 3)
    np.save("x.npy", x)
    call("build", "roll.onnx", "--device", "cpu", "--plugin", "here.so", "-o", "roll.smelt")
    call("run", "--plugin", roll, "roll.smelt", "--input", "x=x.npy", "-o", "y.npz")
    assert_same(np.load("y.npz")["y"], np.roll(np.abs(x), -1, axis=0) + x)


def test_a_cpu_entry_serves_any_device_and_reports_failures(tmp_path, device):
    engine = smelt.build(USES_TWICE, device=device, plugins=[compile_twice(tmp_path)])
    with pytest.raises(smelt.InputError, match="Twice 't': its plugin says: a negative start"):
        engine.run({"x": [1.0]})
    assert engine.run({"x": [-1.0, 2.0]})["y"].tolist() == [-3, -3, 6, 6]


@pytest.mark.parametrize(
    ("macros", "text"),
    [
        ({"VERSION": 2}, "version 2 of the interface"),
        ({"smelt_plugin": "other"}, "is not a Smelt plugin"),
        ({"DOMAIN": '0, "Twice"'}, "lacks its domain"),
        ({"DOMAIN": '"", "Relu"'}, "Relu, which Smelt has already"),
        ({"SIZE": "-1"}, "left a size of output 0 unknown"),
        ({"SIZE": "size < 0 ? 5 : 2 * size"}, "expects a float32 tensor of 5"),
    ],
)
def test_faulty_plugins(tmp_path, macros, text):
    library = compile_twice(tmp_path, **macros)
    with pytest.raises(smelt.Error, match=text):
        smelt.build(USES_TWICE, device="cpu", plugins=[library]).run({"x": [-1.0]})


def test_a_missing_library_and_a_node_that_the_plugin_refuses(roll, tmp_path):
    with pytest.raises(smelt.FileError, match="cannot load the plugin .*absent.so"):
        smelt.build(ROLL, device="cpu", plugins=[tmp_path / "absent.so"])
    model = make_model("(float[2] x) => (float[2] y) { y = com.example.Roll(x) }", domains={"com.example": 1})
    with pytest.raises(smelt.ModelError, match="Roll 'y': its plugin says: Roll needs the integer attribute"):
        smelt.build(model, device="cpu", plugins=[roll])
