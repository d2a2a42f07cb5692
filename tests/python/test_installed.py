"""C and C++ programs, built outside the checkout against what `cmake --install` gives."""

import os
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from cli_support import COMMAND
from doc_examples import blocks_of
from support import make_model, normal

BUILD, ROOT = Path(COMMAND).parent, Path(__file__).parents[2]
MODEL = make_model("(float[N,8] x) => (float[N,4] y) { y = MatMul(x, w) }", {"w": normal(8, 4)})

pytestmark = pytest.mark.skipif(not (BUILD / "CMakeCache.txt").exists(), reason="there is no build folder to install")


def shell(command, **environment):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it is installed, so that no path of its first place can hide in it."""
    folder = tmp_path_factory.mktemp("installed")
    shell(f"cmake --install '{BUILD}' --prefix '{folder}/first'")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def with_pkg_config(prefix, in_tmp_path, monkeypatch):
    """Gives a function that builds ./a.out from a source file."""
    (description,) = prefix.rglob("smelt.pc")
    monkeypatch.setenv("PKG_CONFIG_PATH", str(description.parent))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(description.parents[1]), prepend=os.pathsep)
    return lambda compiler, source: shell(f"{compiler} -Wall -Werror '{source}' $(pkg-config --cflags --libs smelt)")


@pytest.mark.parametrize("language", ["c", "cpp"])
def test_a_cmake_project_finds_the_package(prefix, in_tmp_path, language):
    shutil.copytree(ROOT / "examples" / language, "project")
    onnx.save(MODEL, "model.onnx")
    shell(f"cmake -G Ninja -S project -B build -DCMAKE_PREFIX_PATH='{prefix}' && cmake --build build")
    assert shell("build/run_model model.onnx") == "y: 1x4\n"
    assert "missing.onnx" in shell("! build/run_model missing.onnx 2>&1")


@pytest.mark.parametrize(("language", "compiler"), [("c", "cc -std=c99 -pedantic"), ("cpp", "c++ -std=c++20")])
def test_the_docs_examples_run(with_pkg_config, language, compiler):
    """They are put one after the other in a `main`, after the names that they take for given."""
    blocks = [block for page in ("docs/cpp.md", "docs/limits.md") for block in blocks_of(page, language)]
    lines = "".join(blocks).splitlines()
    includes = [line for line in lines if line.startswith("#include")] + ["#include <chrono>"] * (language == "cpp")
    given = "static float pixels[3 * 224 * 224], device_x[3 * 224 * 224], device_y[1000]; void* stream = 0;"
    body = "\n".join(line for line in lines if line not in includes)
    Path(f"main.{language}").write_text("\n".join([*includes, given, f"int main(void) {{\n{body}\n}}\n"]))
    graph = "(float[N,3,224,224] x) => (float[N,1000] y) { p = GlobalAveragePool(x)  f = Flatten(p)  y = MatMul(f, w) }"
    onnx.save(make_model(graph, {"w": normal(3, 1000)}), "model.onnx")
    with_pkg_config(f"{compiler} -Wno-unused-variable", f"main.{language}")
    # The examples' GPU pointers are the host's here, so they must not meet a real GPU.
    shell("./a.out", CUDA_VISIBLE_DEVICES="")
