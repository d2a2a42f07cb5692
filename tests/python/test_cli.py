"""The verbs of the command, their statuses, and what they print where."""

import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import COMMAND, call, identity, refusal, report, save_model
from support import assert_same, make_model, normal, run_onnxruntime

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CPU = ("--device", "cpu")


@pytest.fixture
def model(in_tmp_path):
    graph = "(float[N, 4] x) => (float[N, 3] y, float[N, 3] z) { [product] y = MatMul(x, w) z = Softmax(y) }"
    return save_model(graph, "a modèl.onnx", weights={"w": normal(4, 3)})


def test_a_saved_engine_runs_without_its_model(model, device):
    feeds = {"x": normal(5, 4)}
    expected = run_onnxruntime(model, feeds)
    np.savez("in.npz", **feeds)
    call("build", model, "-o", "engine.onnx", "--device", device, "--precision", "fp32", "--shape", "x:2x4")
    os.remove(model)
    done = call("run", "--input", "in.npz", "engine.onnx", "--device", device, "-o", "out.npz")
    assert_same(dict(np.load("out.npz")), expected)
    assert "5x3" in done.stdout
    assert done.stderr == ""


def test_run_summarises_each_output():
    np.save("x.npy", np.array([1, 2, 3, 4, 5, 6, 7, np.nan, np.inf, np.nan], np.float32))
    assert "min 1, mean 4, max 7, 2 NaN, 1 infinite" in call(*identity("float[N]"), "-i", "x.npy").stdout
    np.save("x.npy", np.array([2**63 - 1, -(2**63)]))
    assert f"[{2**63 - 1}, {-(2**63)}]" in call(*identity("int64[N]"), "-i", "x.npy").stdout


def test_inspect_describes_ports_target_and_kernels(model, device):
    call("build", model, "-o", "m.smelt", "--device", device, "--shape", "x:7,4")
    facts = report("inspect", "m.smelt", "--device", device)
    assert [(port["name"], port["dtype"], port["shape"]) for port in facts["inputs"]] == [("x", "float32", ["N", 4])]
    assert [port["name"] for port in facts["outputs"]] == ["y", "z"]
    assert (facts["tuned_shapes"], facts["kernels_compiled"]) == ({"x": [7, 4]}, 0)
    assert facts["device"].startswith(device)
    assert 18 in facts["metadata"]["opsets"].values()
    assert any("product" in node for kernel in facts["kernels"] for node in kernel["nodes"])
    text = call("inspect", "m.smelt", "--device", device).stdout
    assert all(word in text for word in ("tuned for 7x4", facts["target"], "product"))


def test_bench_reports_consistent_figures(model, device):
    facts = report("bench", model, "--device", device, "--shape", "x:6X4", "--runs", 300, "--warmup", 0)
    assert (facts["runs"], facts["batch"], facts["shapes"]) == (300, 6, {"x": [6, 4]})
    ordered = [facts["latency_ms"][key] for key in ("min", "median", "p90", "p99", "max")]
    assert ordered == sorted(ordered)
    assert facts["samples_per_second"] == pytest.approx(6 * facts["runs_per_second"])
    assert "samples/s at batch 1" in call("bench", model, "--device", device, "--duration", 0.01, "--warmup", 0).stdout


def test_profile_times_the_kernels_that_inspect_lists(model, device):
    facts = report("profile", model, "--device", device)
    listed = report("inspect", model, "--device", device)["kernels"]
    assert [kernel["nodes"] for kernel in facts["kernels"]] == [kernel["nodes"] for kernel in listed]
    assert facts["total_ms"] == pytest.approx(sum(kernel["milliseconds"] for kernel in facts["kernels"]))
    assert "product" in call("profile", model, "--device", device).stdout


def test_doctor_finds_a_usable_device():
    findings = report("doctor")["findings"]
    assert any(finding["usable"] for finding in findings)
    assert all(finding["subject"] in call("doctor").stdout for finding in findings)


def test_auto_falls_back_with_a_reason_and_cuda_does_not(model, no_gpu):
    assert "CPU" in call("build", model, "-o", "m.smelt").stderr
    refusal("run", model, "--device", "cuda")


def test_a_build_option_on_a_saved_engine_is_not_silently_dropped(model):
    call("build", model, "-o", "m.smelt", *CPU)
    assert "no effect" in call("run", "m.smelt", *CPU, "--precision", "fp16").stderr
    assert "already built" in refusal("run", "m.smelt", "--arch", "sm_87", status=2)
    assert "[N, 4]" in refusal("run", "m.smelt", *CPU, "--shape", "x:1x5", status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a verb"),
        ("melt", "melt"),
        ("run", "MODEL"),
        ("build m.onnx", "--output"),
        ("build m.onnx -o ./m.onnx", "the model itself"),
        ("run m.onnx --fast", "--fast"),
        ("run m.onnx --precision fp17", "fp16"),
        ("run m.onnx --device tpu", "tpu"),
        ("run m.onnx --shape 1x4", "names no input"),
        ("run m.onnx --shape x:1x-4", "not a size"),
        ("run m.onnx --shape x:1xx4", "not a size"),
        ("run m.onnx --shape x:99999999999999999999x4", "not a size"),
        ("run m.onnx --shape x:1x4 --shape x:2x4", "two shapes"),
        ("run m.onnx --std 0", "--std"),
        ("run m.onnx --resize fit", "stretch or crop"),
        ("bench m.onnx --runs 0", "--runs"),
        ("bench m.onnx --duration nan", "--duration"),
    ],
)
def test_a_wrong_call_has_status_2(model, arguments, cause):
    os.rename(model, "m.onnx")
    assert cause in refusal(*arguments.split(), status=2)


def test_help_and_version_go_to_standard_output():
    assert "--precision" in call("run", "--help").stdout
    assert call("--version").stdout.startswith("smelt ")


def test_a_failure_names_the_file(model):
    Path("text.onnx").write_text("not a model")
    assert "absent.onnx" in refusal("run", "absent.onnx", *CPU)
    assert "text.onnx" in refusal("inspect", "text.onnx", *CPU, "--json")
    assert "nowhere/m.smelt" in refusal("build", model, *CPU, "-o", "nowhere/m.smelt")


@pytest.mark.parametrize("verb", ["run", "bench", "profile"])
def test_a_failed_run_prints_no_timing(verb, device):
    model = save_model("(int64[N] i) => (float[N] y) { y = Gather(table, i) }", weights={"table": normal(10)})
    np.save("i.npy", np.array([3, 10]))
    assert " ms" not in refusal(verb, model, "--device", device, "--input", "i.npy")


def test_a_full_disk_on_standard_output_is_a_failure():
    with open("/dev/full", "w") as full:
        assert subprocess.run([COMMAND, "doctor"], stdout=full, stderr=subprocess.DEVNULL).returncode == 1


def test_names_never_become_terminal_control():
    name = "a\x1b[2J\x07\r\x9b\u202eé"
    model = make_model("(float[2] x) => (float[2] y) { y = Relu(x) }")
    graph = model.graph
    graph.name = graph.node[0].name = graph.input[0].name = graph.node[0].input[0] = model.producer_name = name
    graph.output[0].name = graph.node[0].output[0] = name + "2"
    onnx.save(model, "m.onnx")
    calls = [call(verb, "m.onnx", *CPU) for verb in ("inspect", "run", "profile")]
    calls.append(call("run", "m.onnx", *CPU, "--input", "other=x.npy", status=1))
    for done in calls:
        text = done.stdout + done.stderr
        assert r"a\x1b[2J\x07\x0d\x9b\u202eé" in text
        assert text.replace("\n", "").isprintable()
    assert report("inspect", "m.onnx", *CPU)["inputs"][0]["name"] == name


def test_progress_shows_only_on_a_terminal(model):
    assert call("build", model, "-o", "m.smelt", *CPU).stderr == ""
    screen, terminal = pty.openpty()
    command = [COMMAND, "build", model, "-o", "m.smelt", *CPU]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # how a closed terminal ends
        while True:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert b"saving" in shown
    assert shown.endswith(b"\r\x1b[K")


def ranking(scores, *arguments):
    np.save("x.npy", np.array(scores, np.float32))
    lines = call(*identity("float[N, 3]"), "--input", "x.npy", *arguments).stdout.splitlines()
    return [line.split(maxsplit=2) for line in lines if "%" in line]


def test_top_classes_apply_softmax_only_to_logits():
    logits, probabilities = np.log([1, 6, 3]) + 500, [0.2, 0.1, 0.7]
    expected = [["60.00%", "1"], ["30.00%", "2"], ["70.00%", "2"], ["20.00%", "0"]]
    assert ranking([logits, probabilities], "--top", 2) == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "cat\ndog, hound\némeu\n".encode()),
        ("labels.txt", "cat\r\n\r\ndog, hound \r\némeu".encode("utf-8-sig")),
        ("labels.txt", "cat\rdog, hound\rémeu".encode()),
        ("LABELS.JSON", '["cat", "dog, hound", "émeu"]'.encode("utf-8-sig")),
        ("labels.json", '{"id2label": {"2": "émeu", "0": "cat", "1": "dog, hound"}}'.encode()),
        ("labels.json", '{"0": ["n1", "cat"], "1": ["n2", "dog, hound"], "2": ["n3", "émeu"]}'.encode()),
    ],
)
def test_labels_as_people_save_them(name, content):
    Path(name).write_bytes(content)
    assert [row[2] for row in ranking([[0.2, 0.1, 0.7]], "--labels", name)] == ["émeu", "cat", "dog, hound"]


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("utf-16-le", 1), ("latin-1", 3)])
def test_labels_in_another_encoding_are_refused(encoding, line):
    Path("labels.txt").write_text("cat\ndog\némeu\n", encoding)
    assert f"'labels.txt': line {line} is not UTF-8" in refusal(*identity("float[1, 3]"), "--labels", "labels.txt")


def test_labels_must_fit_the_scores():
    Path("labels.txt").write_text("background\ncat\ndog\nemu\n")
    assert "4 labels, but output 'y' has 3 classes" in refusal(*identity("float[1, 3]"), "--labels", "labels.txt")
    assert "classifier" in refusal(*identity("float[1, 3, 4]"), "--top", 1, status=2)
