"""A fixed share of the random graphs, and tests of what judges them. `python -m random_graphs` runs fresh ones."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from random_graphs.check import Target
from random_graphs.oracle import Oracle, scale_of
from random_graphs.shrink import shrink
from random_graphs.themes import random_case
from random_graphs.worker import Worker


def test_random_graphs(device, tmp_path):
    count = {"cpu": 1500, "cuda": 200}[device]
    options = ["--seed=0", f"--count={count}", f"--devices={device}", f"--out={tmp_path}", "--shown=3"]
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    command = [sys.executable, "-m", "random_graphs", *options]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[-2].split() == ["all", str(count), "0", "0", "0", "0"]


def test_the_oracle_agrees_with_onnxruntime():
    """ONNX Runtime saturates sums of bytes, takes fewer masks, lacks some types, and norms with less care."""
    left_out = {"MatMulInteger", "ConvInteger", "Attention", "Trilu", "GroupNormalization", "InstanceNormalization"}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    for seed in range(300):
        case = random_case(seed, Target())
        if not any(f"= {op} " in case.text() for op in left_out):
            session = onnxruntime.InferenceSession(case.to_onnx().SerializeToString(), options)
            results = dict(zip(case.outputs, session.run(None, case.feeds[0]), strict=True))
            assert Oracle(case, "fp32").complaint(0, results) is None, case.text()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16", "int8", "fp8"])
def test_the_oracle_sees_one_wrong_channel(precision):
    verdicts = []
    for seed in range(30):
        case = random_case(seed, Target("cuda", precision))
        oracle = Oracle(case, precision)
        results = {name: oracle.values[0][name].copy() for name in case.outputs}
        y = results[case.outputs[0]]
        if y.dtype == np.float32 and y.ndim > 1 and y.size and scale_of(y[:, -1]) > scale_of(y) / 4:
            y[:, -1] = 0
            verdicts.append(oracle.complaint(0, results) is not None)
    assert len(verdicts) > 15
    assert np.mean(verdicts) >= (0.7 if precision in ("int8", "fp8") else 0.9)


def test_a_failure_shrinks_to_the_node_that_causes_it():
    def has_a_convolution(case):
        return any(node.op == "Conv" for node in case.nodes)

    cases = (random_case(seed, Target()) for seed in range(1000))
    small = shrink(next(case for case in cases if has_a_convolution(case) and len(case.nodes) > 10), has_a_convolution)
    assert [node.op_type for node in onnx.parser.parse_graph(small.text()).node] == ["Conv"]
    assert len(small.feeds) == 1


class Doomed:
    """Stands in for a case. The worker that unpickles it gets the signal."""

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return signal.raise_signal, (self.number,)


@pytest.mark.parametrize(("number", "kind"), [(signal.SIGKILL, "crash"), (signal.SIGSTOP, "hang")])
def test_a_worker_outlives_its_process(number, kind):
    worker = Worker(patience=60)
    assert worker.check(0, Target()) is None
    worker.patience = 2
    assert worker.check(0, Target(), Doomed(number)).kind == kind
    worker.patience = 60
    assert worker.check(0, Target()) is None
    worker.stop()
