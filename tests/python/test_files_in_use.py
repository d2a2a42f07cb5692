"""Files that change while an engine uses them, and saves that are killed."""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import make_model

import smelt

pytestmark = pytest.mark.usefixtures("in_tmp_path")
# Under the size that is always copied, over it, and over the size that is copied to memory.
ROWS = {"small": 16, "large": 4096, "huge": 70_000}


def table(value, rows=ROWS["large"]):
    return make_model("(int64[N] i) => (float[N,256] y) { y = Gather(t, i) }", {"t": np.full((rows, 256), value, "f")})


def holds_ones(engine):
    return all(
        (each.run({"i": np.array([0, -1])})["y"] == 1).all() for each in (engine, smelt.load(engine.serialize()))
    )


def overwrite(path):
    Path(path).write_bytes(bytes(os.path.getsize(path)))


def write_through_a_mapping(path):
    np.memmap(path, mode="r+")[:] = 0


CHANGES = {
    "overwritten": overwrite,
    "cut short": lambda path: os.truncate(path, 100),
    "mapped": write_through_a_mapping,
    "by another process": lambda path: subprocess.run(["cp", "/dev/null", path], check=True),
}


@pytest.mark.parametrize("size", ROWS)
@pytest.mark.parametrize("change", CHANGES)
def test_a_loaded_engine_outlasts_its_file(change, size, device):
    smelt.build(table(1, ROWS[size]), device=device, cache=False).save("live")
    engine = smelt.load("live")
    CHANGES[change]("live")
    assert holds_ones(engine)


def test_each_engine_keeps_the_version_that_it_loaded(device):
    engines = []
    for value in range(3):
        smelt.build(table(value), device=device, cache=False).save("new")
        shutil.copyfile("new", "live")
        engines += [smelt.load("live"), smelt.load("live")]
    assert [engine.run({"i": np.array([4000])})["y"][0, 0] for engine in engines] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize("size", ROWS)
def test_a_file_that_is_open_for_writing_as_it_is_loaded(size):
    smelt.build(table(1, ROWS[size]), device="cpu", cache=False).save("live")
    with open("live", "r+b") as file:
        engine = smelt.load("live")
        file.truncate(0)
    assert holds_ones(engine)


def test_an_entry_of_the_cache(device):
    smelt.build(table(1), device=device, cache="cache")
    engine = smelt.build(table(1), device=device, cache="cache")
    assert engine.inspect().from_cache
    overwrite(next(Path("cache/engines").glob("*.engine")))
    assert holds_ones(engine)


def test_a_model_and_its_external_data(device):
    onnx.save(table(1), "model.onnx", save_as_external_data=True, location="weights")
    engine = smelt.build("model.onnx", device=device, cache=False)
    for name in ("model.onnx", "weights"):
        os.truncate(name, 0)
    assert holds_ones(engine)


@pytest.mark.parametrize("writer", ["parent", "child"])
def test_a_forked_child_keeps_its_weights(writer):
    smelt.build(table(1), device="cpu", cache=False).save("live")
    program = f"""if True:
        import os, smelt
        engine, (wait, signal) = smelt.load("live", threads=1), os.pipe()
        child = os.fork()
        if bool(child) == {writer == "parent"}:
            os.truncate("live", 0)
            os.write(signal, b"!")
        else:
            os.read(wait, 1)
        assert (engine.run(dict(i=[4000]))["y"] == 1).all()
        assert not child or os.waitpid(child, 0)[1] == 0"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=40)


def test_an_engine_that_is_gone_lets_go_of_its_file():
    smelt.build(table(1), device="cpu", cache=False).save("live")
    smelt.load("live")
    os.close(os.open("live", os.O_WRONLY | os.O_NONBLOCK))


def test_a_killed_save_leaves_the_old_file_alone():
    smelt.build(table(1, ROWS["huge"]), device="cpu", cache=False).save("source")
    os.mkdir("out")
    Path("out/engine").write_text("old")
    program = "import smelt; smelt.load('source').save('out/engine')"
    with subprocess.Popen([sys.executable, "-c", program]) as saver:
        while saver.poll() is None:
            with contextlib.suppress(OSError):
                if any("/out/" in os.readlink(link) for link in Path(f"/proc/{saver.pid}/fd").iterdir()):
                    saver.kill()
    assert saver.returncode == -9
    assert os.listdir("out") == ["engine"] and Path("out/engine").read_text() == "old"


def test_what_a_killed_process_left_goes_with_the_next_write():
    Path("cache/engines").mkdir(parents=True)
    left = [Path(".smelt-1-0.tmp"), Path("cache/engines/.smelt-1-0.tmp"), Path(f"cache/engines/{'0' * 32}.lock")]
    for path in left:
        path.touch()
    with open(".smelt-2-0.tmp", "w") as in_use:
        fcntl.flock(in_use, fcntl.LOCK_EX)
        smelt.build(table(1, 2), device="cpu", cache="cache").save("engine")
    assert not any(path.exists() for path in left) and Path(".smelt-2-0.tmp").exists()
