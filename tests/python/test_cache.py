"""The engine cache: what hits, what must not, and what it survives."""

import json
import os
import random
import resource
import signal
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import COMMAND, call, report
from support import assert_same, make_model, normal

import smelt

X = {"x": normal(2, 64)}
W = normal(64, 64)


def dense(weights=W):
    return make_model("(float[N, 64] x) => (float[N, M] y) { y = MatMul(x, w) }", {"w": weights})


@pytest.fixture(autouse=True)
def cache(in_tmp_path, monkeypatch):
    folder = Path.cwd() / "cache"
    monkeypatch.setenv("SMELT_CACHE_DIR", str(folder))
    onnx.save(dense(), "model.onnx")
    return folder


@pytest.fixture
def commands_see_no_gpu(monkeypatch):
    """So that `--arch` alone decides the target."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def entries(cache):
    return sorted(cache.glob("engines/*.engine"))


def build(model="model.onnx", weights=W, device="cpu", **options):
    """Checks the engine's result, and returns whether it was a hit, and its notices."""
    notices = []
    engine = smelt.build(model, device=device, precision="fp32", on_notice=notices.append, **options)
    assert_same(engine.run(X), {"y": X["x"] @ weights})
    return engine.inspect().from_cache, notices


def test_a_second_build_hits_and_compiles_nothing(device, cache):
    first = smelt.build("model.onnx", device=device)
    for kernel in cache.glob("kernels/*"):
        kernel.unlink()
    second = smelt.build("model.onnx", device=device)
    assert (first.inspect().from_cache, second.inspect().from_cache) == (False, True)
    assert (second.inspect().kernels, second.inspect().kernels_compiled) == (first.inspect().kernels, 0)
    np.testing.assert_array_equal(second.run(X)["y"], first.run(X)["y"])


def test_content_decides_and_not_the_name_or_the_front():
    call("inspect", "model.onnx", "--device", "cpu", "--precision", "fp32")
    os.rename("model.onnx", "é 2.onnx")
    assert build("é 2.onnx") == build(dense(), threads=1) == (True, [])
    assert build(dense(), cache=False) == build(dense(), cache="other") == (False, [])


@pytest.mark.parametrize("place", ["inline", "external", "attribute", "branch"])
def test_a_weight_changed_under_the_same_name_size_and_date(place, device):
    def save(weights):
        model = dense(weights)
        constant = onnx.helper.make_node("Constant", [], ["w"], value=model.graph.initializer[0])
        if place == "branch":
            model = make_model(
                """(float[N, 64] x) => (float[N, M] y) <bool c = {1}> { y = If(c) <
                    then_branch = a() => (float[] t) { t = MatMul(x, w) },
                    else_branch = b() => (float[] e) { e = Neg(x) }> }"""
            )
            model.graph.node[0].attribute[0].g.initializer.append(constant.attribute[0].t)
        if place == "attribute":
            model.graph.node.insert(0, constant)
            del model.graph.initializer[:]
        Path("w.bin").unlink(missing_ok=True)
        outside = {"save_as_external_data": True, "location": "w.bin", "convert_attribute": True}
        onnx.save(model, "model.onnx", **({} if place == "inline" else outside))
        for path in Path().glob("*.*"):
            os.utime(path, (1e9, 1e9))
        return Path("model.onnx").read_bytes()

    changed = W.copy()
    changed[63, 63] += 100
    graph = save(W)
    assert build(device=device) == (False, [])
    assert (save(changed) == graph) == (place != "inline")
    assert build(weights=changed, device=device) == (False, [])
    save(W)
    assert build(device=device) == (True, [])


def test_a_model_replaced_during_its_build_is_not_kept(cache):
    def replace(notice):
        notices.append(notice)
        onnx.save(dense(W + 1), "new.onnx")
        os.replace("new.onnx", "model.onnx")

    notices = []
    # A damaged entry gives a notice after the key is made, and before the model is read.
    build()
    entries(cache)[0].write_bytes(b"")
    smelt.build("model.onnx", device="cpu", precision="fp32", on_notice=replace)
    assert len(notices) == 1
    onnx.save(dense(), "model.onnx")
    assert build()[0] is False


def test_each_option_has_its_own_entry(cache, commands_see_no_gpu):
    Path("timings").write_text("smelt timings 1\n")
    variants = [
        "--device cpu",
        "--device cpu --precision fp32",
        "--device cpu --shape x:3x64",
        "--device cpu --batch 4",
        "--device cpu --rebatch",
        "--device cuda --arch sm_86",
        "--device cuda --arch sm_86 --timing-cache timings",
        "--device cuda --arch sm_75",
    ]
    for hits in False, True:
        facts = [report("inspect", "model.onnx", *options.split()) for options in variants]
        assert [fact["from_cache"] for fact in facts] == [hits] * len(variants)
        assert [fact["target"] for fact in facts[-3:]] == ["sm_86", "sm_86", "sm_75"]
        assert [fact["tuned_shapes"] for fact in facts[2:4]] == [{"x": [3, 64]}, {"x": [4, 64]}]
    assert len(entries(cache)) == len(variants)


def test_calibration_samples_count_by_their_content():
    def hits(scale):
        samples = iter([{"x": X["x"] * scale}])
        return smelt.build("model.onnx", device="cpu", precision="int8", calibration=samples).inspect().from_cache

    assert [hits(scale) for scale in (1, 2, 1, 2)] == [False, False, True, True]


def test_a_hit_repeats_what_the_build_said():
    said = [call("inspect", "model.onnx", "--device", "cpu", "--rebatch").stderr for _ in range(2)]
    assert said == ["smelt: the model's batch is free already\n"] * 2


def test_processes_and_threads_that_start_together_build_once():
    onnx.save(dense(normal(64, 50_000)), "wide.onnx")
    with ThreadPoolExecutor(6) as pool:
        processes = pool.map(lambda _: report("inspect", "wide.onnx", "--device", "cpu")["from_cache"], range(3))
        threads = pool.map(lambda _: smelt.build("wide.onnx", device="cpu").inspect().from_cache, range(3))
        assert sorted([*processes, *threads]) == [False] + [True] * 5


def test_a_hundred_kills_at_random_moments(cache):
    weights = normal(64, 8192)
    onnx.save(dense(weights), "model.onnx")
    command = [COMMAND, "inspect", "model.onnx", "--device", "cpu", "--precision", "fp32", "--threads", "1"]
    start = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    duration = time.monotonic() - start
    moments = random.Random(0)
    for _ in range(100):
        entries(cache)[0].unlink()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        time.sleep(moments.uniform(0, duration))
        process.kill()
        process.wait()
        hit, notices = build(weights=weights, threads=1)
        assert notices == []
        assert hit or not list(cache.glob("engines/*.draft"))
    assert len(entries(cache)) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:30],
        lambda content: content[: len(content) // 2],
        lambda content: bytes(len(content)),
        lambda content: content[:70] + b"?" + content[71:],
        lambda content: content[:-100] + bytes([content[-100] ^ 1]) + content[-99:],
    ],
)
def test_a_damaged_entry_costs_a_rebuild_and_one_warning(damage, cache):
    build()
    (entry,) = entries(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    hit, (warning,) = build()
    assert not hit and warning.startswith("cache: an entry is built again") and entry.name in warning
    assert build() == (True, [])


def test_an_entry_under_another_models_name_is_not_run(cache):
    build()
    (mine,) = entries(cache)
    build(dense(W + 1), W + 1)
    (other,) = set(entries(cache)) - {mine}
    other.replace(mine)
    hit, (warning,) = build()
    assert not hit and "another model's" in warning


def test_an_entry_that_anyone_could_write_is_not_run(cache):
    build()
    entries(cache)[0].chmod(0o666)
    hit, (warning,) = build()
    assert not hit and "another user" in warning


def test_damaged_kernels_and_timings_cost_one_warning(cache):
    options = ("inspect", "model.onnx", "--device", "cuda", "--arch", "sm_86", "--json")
    compiled = json.loads(call(*options).stdout)["kernels_compiled"]
    for path in [*cache.glob("*/*"), cache / "kernels" / "timings.tsv"]:
        path.write_bytes(b"damaged\n")
    done = call(*options)
    assert json.loads(done.stdout)["kernels_compiled"] == compiled > 0
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("target", ["--device cpu", "--device cuda --arch sm_86"])
def test_a_folder_that_cannot_be_made(target, monkeypatch):
    monkeypatch.setenv("SMELT_CACHE_DIR", "model.onnx/cache")
    (warning,) = call("inspect", "model.onnx", *target.split()).stderr.splitlines()
    assert "nothing is kept" in warning and "model.onnx/cache" in warning


def test_a_read_only_folder_still_hits(cache):
    # Root writes anywhere, unless it gives that power up.
    plain_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if plain_user and subprocess.run(" ".join([*plain_user, "true"]), shell=True).returncode != 0:
        pytest.skip("root cannot give up its powers here")

    def inspect(model):
        command = [*plain_user, COMMAND, "inspect", model, "--device", "cpu", "--precision", "fp32", "--json"]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return json.loads(done.stdout)["from_cache"], done.stderr.splitlines()

    build()
    onnx.save(dense(W + 1), "other.onnx")
    for path in cache.rglob("*"):
        path.chmod(0o500)
    assert inspect("model.onnx") == (True, [])
    hit, (warning,) = inspect("other.onnx")
    assert not hit and "Permission denied" in warning


@pytest.mark.parametrize(("target", "room"), [("cpu", 0), ("cpu", 9000), ("cuda --arch sm_86", 100)])
def test_a_full_disk_costs_one_warning_and_leaves_nothing(target, room, cache, monkeypatch):
    inspect = ("inspect", "model.onnx", "--device", *target.split())
    with monkeypatch.context() as full:
        full.setenv("LD_PRELOAD", str(Path(COMMAND).parent / "tests" / "stand_ins" / "libfull_disk.so"))
        full.setenv("DISK_ROOM", str(room))
        (warning,) = call(*inspect).stderr.splitlines()
    assert "not kept" in warning and "No space left" in warning
    assert [path.name for path in cache.glob("*/*")] == ["tally"]
    assert call(*inspect).stderr == ""
    assert report(*inspect)["from_cache"]


def test_a_limit_on_the_size_of_files(cache):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)

    command = [COMMAND, "run", "model.onnx", "--device", "cpu", "--input", "x.npz"]
    np.savez("x.npz", **X)
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit_files, check=True)
    (warning,) = done.stderr.splitlines()
    assert "this engine is not kept" in warning
    assert [path.name for path in cache.glob("engines/*") if path.name != "tally"] == []


def test_the_entries_used_longest_ago_are_evicted(cache, monkeypatch):
    monkeypatch.setenv("SMELT_CACHE_LIMIT", "80K")
    for step in range(1, 9):
        for entry in entries(cache):
            os.utime(entry, (entry.stat().st_mtime - 10,) * 2)
        assert build()[0] == (step > 1)
        build(dense(W + step), W + step)
        assert report("cache", "list")["total_bytes"] <= 80 * 1024
    assert build(dense(W + 8), W + 8)[0] and not build(dense(W + 1), W + 1)[0]
    wide = normal(64, 256)
    hit, (warning,) = build(dense(wide), wide)
    assert not hit and "SMELT_CACHE_LIMIT" in warning


def test_the_folder_is_private(cache):
    mask = os.umask(0)
    try:
        smelt.build("model.onnx", device="cuda", arch="sm_86")
    finally:
        os.umask(mask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in [cache, *cache.rglob("*")]} == {0o700, 0o600}


def test_list_and_clear_touch_only_smelts_files(cache, commands_see_no_gpu):
    assert "0 engines" in call("cache", "list").stdout and not cache.exists()
    call("inspect", "model.onnx", "--device", "cuda", "--arch", "sm_86", "--precision", "fp16")
    (cache / "kernels" / "timings.tsv").write_text("smelt timings 1\n")
    others = [cache / "notes.txt", cache / "engines" / "mine.engine", cache / "kernels" / ("0" * 32 + ".txt")]
    for path in others:
        path.write_text("keep")
    link = cache / "engines" / ("0" * 32 + ".engine")
    link.symlink_to(Path.cwd() / "model.onnx")

    listed = report("cache", "list")
    (engine,) = listed["engines"]
    assert (engine["model"], engine["target"], engine["precision"]) == (os.path.abspath("model.onnx"), "sm_86", "fp16")
    assert listed["total_bytes"] == engine["bytes"] + listed["kernel_bytes"] + listed["timing_bytes"]
    assert listed["kernel_count"] > 0 and "model.onnx" in call("cache", "list").stdout

    assert "Removed 1 engine" in call("cache", "clear").stdout
    assert {path for path in cache.rglob("*") if not path.is_dir()} == {*others, link}
    assert Path("model.onnx").exists()


def test_an_engine_outlives_its_entry():
    build()
    engine = smelt.build("model.onnx", device="cpu", precision="fp32")
    call("cache", "clear")
    assert engine.inspect().from_cache
    assert_same(engine.run(X), {"y": X["x"] @ W})


@pytest.mark.parametrize("words", [[], ["empty"]])
def test_the_verb_needs_list_or_clear(words):
    assert "smelt cache --help" in call("cache", *words, status=2).stderr
