"""`smelt bench`: memory, and the search for the best and the largest batch."""

import json
import math
import resource
import subprocess

import numpy as np
import pytest
from cli_support import COMMAND, call, refusal, report, save_model
from support import normal

pytestmark = pytest.mark.usefixtures("in_tmp_path")
QUICK = ("--runs", 2, "--warmup", 0)


def save_network(batch="N"):
    graph = f"""(float[{batch}, 3, 128, 128] x) => (float[{batch}, 2, 128, 128] y) {{
        c = Conv(x, widen)  r = Relu(c)  y = Conv(r, narrow) }}"""
    return save_model(graph, weights={"widen": normal(32, 3, 1, 1), "narrow": normal(2, 32, 1, 1)})


def test_the_sweep_reports_each_batch_and_the_best(device):
    options = ("bench", save_network(1), "--device", device, "--rebatch", "--sweep-batch", "--max-batch", 6, *QUICK)
    facts = report(*options)
    assert [row["batch"] for row in facts["batches"]] == [1, 2, 4, 6]
    assert facts["best_batch"] == max(facts["batches"], key=lambda row: row["samples_per_second"])["batch"]
    for row in facts["batches"]:
        memory = row["memory_bytes"]
        assert (memory["inputs"], memory["outputs"]) == (row["batch"] * 3 * 2**16, row["batch"] * 2 * 2**16)
        assert memory["total"] == sum(memory[part] for part in ("weights", "activations", "inputs", "outputs"))
    assert all(words in call(*options).stdout for words in ("Best batch: ", "Largest batch that fits: "))

    none = report(*options, "--latency-limit", 0)
    assert (none["best_batch"], len(none["batches"])) == (None, 1)


def test_the_largest_batch_within_a_memory_limit_is_exact(device):
    options = ("bench", save_network(), "--device", device, "--memory-limit", "40MiB", *QUICK)
    largest = report(*options, "--sweep-batch", "--max-batch", 1)["largest_batch"]
    assert report(*options, "--batch", largest)["memory_bytes"]["total"] <= 40 * 2**20
    assert "do not fit" in refusal(*options, "--batch", largest + 1)


def test_under_a_real_cap_the_largest_batch_runs_and_a_tenth_more_cannot():
    def capped(verb, *options):
        command = [COMMAND, verb, save_network(), "--device", "cpu", "--threads", "2", *map(str, options)]
        cap = (900 * 2**20,) * 2
        return subprocess.run(
            command, capture_output=True, text=True, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, cap)
        )

    facts = json.loads(capped("bench", "--sweep-batch", "--max-batch", 2, "--json", *QUICK).stdout)
    assert facts["budget_source"] == "the process's limit"
    largest = facts["largest_batch"]
    assert capped("bench", "--batch", largest, *QUICK).returncode == 0
    assert capped("run", "--batch", largest).returncode == 0
    # `run` asks the allocator and not the plan, so this shows that the plan is not too cautious.
    assert "memory" in capped("run", "--batch", math.ceil(1.1 * largest)).stderr.split("error:")[1]


def test_a_sweep_repeats_the_given_samples():
    model = save_model(
        "(int64[N] i, float[N] g) => (float[N] y) { t = Gather(w, i)  y = Mul(t, g) }", weights={"w": normal(4)}
    )
    np.savez("in.npz", i=[0, 1, 9], g=normal(3))
    options = ("bench", model, "--device", "cpu", "--sweep-batch", "--input", "in.npz", *QUICK)
    assert len(report(*options, "--max-batch", 2)["batches"]) == 2
    assert "Gather" in refusal(*options, "--max-batch", 3)


@pytest.mark.parametrize(
    ("batch", "options", "cause"),
    [
        (1, "--sweep-batch", "--rebatch"),
        (1, "--batch 8", "fixed at 1"),
        ("N", "--batch 8 --shape x:4x3x128x128", "contradicts"),
        ("N", "--latency-limit 5", "--sweep-batch"),
        ("N", "--memory-limit 512", "unit"),
        ("N", "--memory-limit -1G", "--memory-limit"),
    ],
)
def test_a_wrong_call(batch, options, cause):
    assert cause in refusal("bench", save_network(batch), "--device", "cpu", *options.split(), status=2)
