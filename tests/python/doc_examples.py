"""Runs the examples of the manual's pages, in the current folder."""

import re
from pathlib import Path

import numpy as np
import onnx
from support import make_model, normal

ROOT = Path(__file__).parents[2]


def blocks_of(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def classifier(name="x"):
    """What the pages call model.onnx."""
    return make_model(
        f"""(float[N,3,224,224] {name}) => (float[N,10] y) {{
          [stem] c = Conv<strides = [8,8]>({name}, k)  r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)
          [head] y = MatMul(f, w) }}""",
        {"k": normal(16, 3, 3, 3), "w": normal(16, 10)},
    )


def run_examples(page, **given):
    """A page's Python blocks share their names. `given` adds to those that every page may take for granted."""
    if not Path("model.onnx").exists():
        onnx.save(classifier(), "model.onnx")
    images = normal(4, 3, 224, 224)
    names = {"np": np, "x": images[:1], "images": images, "smelt": __import__("smelt"), **given}
    for block in blocks_of(page, "python"):
        exec(compile(block, str(page), "exec"), names)
    return names
