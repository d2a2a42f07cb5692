"""Calls the `smelt` command as a user does, in the current folder."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
from support import make_model

COMMAND = os.environ.get("SMELT_COMMAND") or str(Path(__file__).resolve().parents[2] / "build" / "smelt")


def call(*arguments, status=0):
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", timeout=120)
    assert done.returncode == status, done.stderr
    return done


def report(*arguments):
    return json.loads(call(*arguments, "--json").stdout)


def refusal(*arguments, status=1):
    """The message of a call that must fail and print no result."""
    done = call(*arguments, status=status)
    assert done.stdout == ""
    assert "smelt: error: " in done.stderr
    return done.stderr


def save_model(graph, path="model.onnx", **options):
    onnx.save(make_model(graph, **options), path)
    return path


def identity(port, **options):
    """The start of a `run` whose output is its input `x`, declared such as "float[N, 3]"."""
    return "run", save_model(f"({port} x) => ({port} y) {{ y = Identity(x) }}", **options), "--device", "cpu"


def received(port, *arguments, **options):
    """The tensor that such an input gets from these arguments."""
    call(*identity(port, **options), *arguments, "-o", "out.npz")
    return np.load("out.npz")["y"]
