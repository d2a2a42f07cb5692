"""`smelt exec` as a replacement for trtexec: its flags, its lines and its files."""

import os
import re
import signal
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import COMMAND, call, refusal, report, save_model
from exec_support import (
    QUICK,
    SUMMARY,
    bindings,
    failure,
    figure,
    quickly,
    read_json,
    smeltexec,
    statistics,
    warnings_of,
)
from support import make_model, normal

import smelt

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ONNX = "--onnx=m.onnx"


def save_network(batch):
    graph = f"""(float[{batch}, 3, 64, 64] x) => (float[{batch}, 8] y) {{
        [conv] c = Conv(x, w)  [relu] r = Relu(c)  [pool] p = GlobalAveragePool(r)  y = Flatten(p) }}"""
    return save_model(graph, "m.onnx", weights={"w": normal(8, 3, 3, 3)})


@pytest.fixture
def fixed(in_tmp_path):
    return save_network(1)


@pytest.fixture
def dynamic(in_tmp_path):
    return save_network("N")


def test_the_plain_call_prints_the_summary_and_its_defaults(fixed):
    done = smeltexec(ONNX)
    lines = [line.split("] [I] ")[1] for line in done.stdout.split("=== Performance summary ===\n")[1].splitlines()[:8]]
    labels = ["Throughput", *SUMMARY, "Total Host Walltime", "Total GPU Compute Time"]
    assert [line.split(":")[0] for line in lines] == labels
    for label in SUMMARY:
        assert list(statistics(done, label)) == [
            "min",
            "max",
            "mean",
            "median",
            *(f"percentile({p}%)" for p in (90, 95, 99)),
        ]
    runs, seconds = figure(done, "Timing trace has # queries"), figure(done, "Total Host Walltime: # s")
    assert figure(done, "Throughput: # qps") == pytest.approx(runs / seconds, rel=1e-4)
    assert seconds >= 3 and figure(done, r"Warmup completed \d+ queries over # ms") >= 200
    assert statistics(done, "H2D Latency")["max"] == 0
    assert figure(done, "Engine built in # sec.") > 0
    assert all(
        line in done.stdout for line in ("Iterations: 10", "Duration: 3s (+ 200ms warm up)", "Data transfers: Disabled")
    )


def test_an_old_command_line_saves_an_engine_that_profiles(fixed):
    built = quickly(*f"{ONNX} --explicitBatch --saveEngine=m.trt --workspace=2048 --device=0 --fp16".split())
    assert len(warnings_of(built, "--explicitBatch")) == len(warnings_of(built, "--workspace")) == 1
    assert figure(built, "Created engine with size: # MiB") == pytest.approx(os.path.getsize("m.trt") / 2**20, rel=1e-5)

    done = quickly("--loadEngine=m.trt", "--dumpProfile", "--separateProfileRun", "--exportProfile=p.json")
    assert figure(done, "Engine loaded in # sec.") > 0
    count, *layers = read_json("p.json")
    assert count == {"count": 10} and figure(done, r"=== Profile \(# iterations \) ===") == 10
    assert all(list(layer) == ["name", "timeMs", "averageMs", "medianMs", "percentage"] for layer in layers)
    assert all(layer["timeMs"] == pytest.approx(10 * layer["averageMs"]) for layer in layers)
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    names = [layer["name"] for layer in layers]
    assert len(set(names)) == len(names) and any("conv + relu" in name for name in names)
    assert re.findall(r"\[I\](?: +[\d.]+){4}   (.*)", done.stdout) == [*names, "Total"]


def test_without_a_gpu_it_says_that_the_cpu_runs(fixed, no_gpu):
    done = quickly(ONNX, "--device=0")
    assert "runs on the CPU" in done.stdout and warnings_of(done, "using the CPU")
    assert "cuda:1" in failure(ONNX, "--device=1")
    assert "cuda:0" in failure(ONNX, "--device=cuda")


def test_the_summary_is_that_of_the_exported_times(fixed, device):
    flags = (
        "--iterations=40",
        "--infStreams=3",
        "--threads",
        "--includeDataTransfers",
        "--percentile=0,50,99.9",
        "--avgRuns=7",
    )
    done = quickly(ONNX, f"--device={device}", "--exportTimes=t.json", *flags)
    runs = read_json("t.json")
    spans = [f"{end}{part}Ms" for part in ("Enq", "H2d", "Compute", "D2h") for end in ("start", "end")]
    assert len(runs) == 120 and list(runs[0]) == [*spans, "h2dMs", "computeMs", "d2hMs", "latencyMs"]
    for run in runs:
        assert run["latencyMs"] == pytest.approx(run["h2dMs"] + run["computeMs"] + run["d2hMs"], abs=1e-5)
        assert [run[key] for key in spans[2:]] == sorted(run[key] for key in spans[2:])
    for label, key in (("Latency", "latencyMs"), ("H2D Latency", "h2dMs"), ("GPU Compute Time", "computeMs")):
        times = sorted(run[key] for run in runs)
        expected = [times[0], times[-1], np.mean(times), np.median(times), times[0], times[59], times[-1]]
        assert list(statistics(done, label).values()) == pytest.approx(expected, rel=1e-4, abs=2e-6)
        assert times[0] > 0
    assert (
        len(
            re.findall(
                r"Average on 7 runs - GPU latency: \S+ ms - Host latency: \S+ ms \(enqueue \S+ ms\)", done.stdout
            )
        )
        == 17
    )


def test_sleep_and_idle_times_keep_runs_apart(fixed):
    quickly(ONNX, "--iterations=3", "--sleepTime=40", "--idleTime=20", "--exportTimes=t.json")
    runs = read_json("t.json")
    assert runs[0]["startEnqMs"] >= 40
    assert all(later["startEnqMs"] - earlier["endEnqMs"] >= 20 for earlier, later in pairwise(runs))


def test_an_endless_run_ends_in_a_summary_when_interrupted(fixed):
    command = [COMMAND, "exec", ONNX, "--duration=-1", "--warmUp=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        assert any("Starting inference" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        assert re.search("Throughput.*&&&& PASSED", process.stdout.read(), re.DOTALL)
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ("--minShapes=x:1x3x64x64 --optShapes=x:4x3x64x64 --maxShapes=x:8x3x64x64", "4x3x64x64"),
        ("--minShapes=x:1x3x64x64 --optShapes=x:4x3x64x64 --maxShapes=x:8x3x64x64 --shapes=x:5x3x64x64", "5x3x64x64"),
        ("--minShapes=x:1x3x64x64 --maxShapes=x:8x3x64x64", "8x3x64x64"),
        ("--profile=0 --optShapes=x:2x3x64x64 --profile=1 --optShapes=x:3x3x64x64 --useProfile=1", "3x3x64x64"),
        ("--shapes=6x3x64x64", "6x3x64x64"),
        ("--shapes='x':2x3x64x64", "2x3x64x64"),
        ("--shapes=x:2x3x64x64,*:3x3x64x64", "2x3x64x64"),
        ("--shapes=*:2x3x64x64,x*:3x3x64x64", "3x3x64x64"),
        ("--batch=64 --maxBatch=64", "64x3x64x64"),
        ("--optShapes=x:4x3x64x64 --batch=2", "2x3x64x64"),
    ],
)
def test_shapes_decide_the_run(dynamic, flags, shape):
    done = quickly(ONNX, *flags.split())
    assert bindings(done) == {"x": shape, "y": shape.split("x")[0] + "x8"}
    assert not warnings_of(done, "overriding")


def test_a_saved_engine_keeps_its_opt_shapes_and_takes_others(dynamic):
    assert len(warnings_of(quickly(ONNX), "Automatically overriding shape to: 1x3x64x64")) == 1
    built = smeltexec(ONNX, "--optShapes=x:4x3x64x64", "--saveEngine=m.trt", "--buildOnly")
    assert "Throughput" not in built.stdout
    done = quickly("--loadEngine=m.trt", "--fp16", "--fp16", "--optShapes=x:9x3x64x64", "--dumpOptimizationProfile")
    assert bindings(done)["x"] == "4x3x64x64" and "tuned for 4x3x64x64" in done.stdout
    assert [line.split()[0] for line in warnings_of(done, "no effect with --loadEngine")] == ["--fp16", "--optShapes"]
    assert bindings(quickly("--loadEngine=m.trt", "--batch=7"))["y"] == "7x8"
    timed = smeltexec("--loadEngine=m.trt", "--timeDeserialize")
    assert "Engine loaded in" in timed.stdout and "Throughput" not in timed.stdout


def test_names_with_colons_scalars_and_shape_tensors():
    model = make_model(
        "(float[N] a, float s, int64[2] size) => (float[?, ?] y) { t = Mul(a, s)  y = Reshape(t, size) }"
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "input:0"
    onnx.save(model, "m.onnx")
    for shapes in ("input:0:6,s:scalar,size:2x3", "'input:0':6,s:,size:2x3"):
        assert bindings(quickly(ONNX, f"--shapes={shapes}")) == {"input:0": "6", "s": "scalar", "size": "2", "y": "2x3"}
    assert "needs a name" in failure(ONNX, "--shapes=6")


def test_a_range_that_a_node_cannot_take_fails_the_build():
    save_model(
        "(float[N, 4] x) => (float[] y) { [pin] y = Reshape(x, size) }", "m.onnx", weights={"size": np.array([1, 4])}
    )
    error = failure(ONNX, "--minShapes=x:1x4", "--optShapes=x:1x4", "--maxShapes=x:8x4", "--saveEngine=m.trt")
    assert "--maxShapes: Reshape 'pin'" in error and not Path("m.trt").exists()
    assert "Reshape 'pin'" in refusal("bench", "m.onnx", "--sweep-batch")


def test_batch_tunes_the_engine_even_where_other_sizes_are_free():
    save_model("(float[N, S] x) => (float[] y) { y = Relu(x) }", "m.onnx")
    assert len(warnings_of(quickly(ONNX, "--batch=3", "--saveEngine=m.trt"), "overriding shape to: 3x128")) == 1
    for options in (["m.trt"], ["m.onnx", "--batch", 3]):
        assert report("inspect", *options)["tuned_shapes"] == {"x": [3, 128]}


def test_a_fixed_batch_is_not_timed_at_another_size(fixed):
    smeltexec(ONNX, "--saveEngine=m.trt", "--skipInference")
    for model in (ONNX, "--loadEngine=m.trt"):
        assert "fixed at 1" in failure(model, "--batch=64")
        assert "[1, 3, 64, 64]" in failure(model, "--shapes=x:8x3x64x64")
        assert bindings(quickly(model, "--batch=1", "--shapes=x:1x3x64x64"))["y"] == "1x8"
    assert bindings(quickly(ONNX, "--rebatch", "--batch=64"))["y"] == "64x8"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fast", "Unknown option: --fast"),
        ("--FP16", "did you mean --fp16"),
        ("--duration 3", "--duration=SECONDS"),
        ("m.onnx", "--name=value"),
        ("--fp16=false", "leave it out"),
        ("--iterations=1 --iterations=2", "twice"),
        ("--iterations=ten", "whole number"),
        ("--streams=0", "from 1"),
        ("--percentile=90,101", "101"),
        ("--profilingVerbosity=all", "detailed"),
        ("--useDLACore=0", "GPU"),
        ("--deploy=a.prototxt", "ONNX"),
        ("--uff=a.uff", "ONNX"),
        ("--plugins=a.so", "standard ONNX operators"),
        ("--int8 --calib=cache", "--save-calibration"),
        ("--sparsity=force", "dense"),
        ("--stronglyTyped --fp16", "leave one"),
        ("--fp16 --precisionConstraints=obey --layerPrecisions=*:int8", "prefer"),
        ("--fp16 --precisionConstraints=obey --layerPrecisions=absent:fp32", "no node is named"),
        ("--fp16 --layerPrecisions=*:float", "layer:type"),
        ("--noDataTransfers --includeDataTransfers", "contradicts"),
        ("--shapes=z:1x3x64x64", "'x'"),
        ("--shapes=x:1x3x32x32", "[N, 3, 64, 64]"),
        ("--shapes=x:1,3,64,64", "names no input"),
        ("--shapes=x:-1x3x64x64", "not a size"),
        ("--shapes='x:1x3x64x64", "'name':value"),
        ("--shapes=x:2x3x64x64 --batch=3", "contradicts"),
        ("--shapes=x:2000000000x3x64x64 --device=cpu", "do not fit"),
        ("--minShapes=x:4x3x64x64 --maxShapes=x:2x3x64x64", "exceeds"),
        ("--useProfile=1", "--profile=1"),
        ("--inputIOFormats=fp16:hwc8", "chw"),
        ("--inputIOFormats=int8:chw", "no scale"),
        ("--saveEngine=m.onnx", "the model itself"),
        ("--exportTimes=nowhere/t.json", "nowhere"),
        ("--exportTimes=/dev/full --duration=0", "/dev/full"),
        ("--loadInputs=x:absent.bin", "absent.bin"),
        ("--loadRefOutputs=y:y.bin", "--loadInputs"),
    ],
)
def test_a_wrong_call_fails_once_with_its_cause(dynamic, flags, cause):
    assert cause in failure(ONNX, *flags.split())


def test_a_missing_model_and_a_foreign_plan():
    assert "--onnx=FILE" in failure()
    assert "absent.trt" in failure("--loadEngine=absent.trt")
    Path("m.plan").write_bytes(b"ftrt" + bytes(100))
    assert "--onnx=MODEL --saveEngine" in failure("--loadEngine=m.plan")


def test_int8_without_scales_is_for_timing_only(fixed):
    assert warnings_of(quickly(ONNX, "--int8", "--saveEngine=m.trt"), "timing only")
    assert warnings_of(quickly("--loadEngine=m.trt"), "timing only")
    assert report("inspect", "m.trt")["timing_only"] and report("bench", "m.trt", "--runs", 1)["timing_only"]
    assert all("timing only" in refusal(verb, "m.trt") for verb in ("run", "profile"))
    with pytest.raises(smelt.Error, match="timing only"):
        smelt.load("m.trt")


def test_layer_information_has_each_level_of_detail(fixed):
    flags = (ONNX, "--device=cpu", "--skipInference", "--exportLayerInfo=l.json")
    assert "conv + relu" in smeltexec(*flags, "--dumpLayerInfo").stdout
    names = read_json("l.json")
    assert names["Bindings"] == ["x", "y"]
    smeltexec(*flags, "--profilingVerbosity=detailed")
    layers = read_json("l.json")["Layers"]
    assert [layer["Name"] for layer in layers] == names["Layers"]
    (conv,) = (layer for layer in layers if layer["LayerType"] == "conv")
    shapes = [conv[key][0]["Dimensions"] for key in ("Inputs", "Constants", "Outputs")]
    assert shapes == [[1, 3, 64, 64], [8, 3, 3, 3], [1, 8, 62, 62]]


def test_every_flag_without_effect_gets_one_line(fixed):
    table = call("exec", "--help=markdown").stdout.split("### Accepted, with no effect")[1].split("###")[0]
    flags = re.findall(r"`(--\S+)`", table)
    done = quickly(ONNX, *flags, *flags, "--useDLACore=-1")
    assert [line.split()[0] for line in warnings_of(done, "no effect")] == [f.split("=")[0] for f in flags] + [
        "--useDLACore=-1"
    ]


def test_the_manual_has_the_parsers_flags():
    manual = (Path(__file__).parents[2] / "docs" / "trtexec.md").read_text(encoding="utf-8")
    assert manual.endswith(call("exec", "--help=markdown").stdout), "end the page with `smeltexec --help=markdown`"
    assert "--loadEngine=FILE" in call("exec", "-h").stdout


def test_a_link_named_trtexec_is_smeltexec(fixed):
    os.symlink(COMMAND, "trtexec")
    assert (
        "&&&& PASSED" in subprocess.run(["./trtexec", ONNX, *QUICK], capture_output=True, text=True, check=True).stdout
    )
