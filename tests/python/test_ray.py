"""`smelt.ray`, on a cluster of two nodes that stays on this machine's loopback interface."""

import json
import os
import secrets
import signal
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from doc_examples import run_examples
from support import assert_same, ints, make_model, normal

import smelt

# Ray reads these as it is imported. The second keeps it on loopback, and from looking for a route to the outside.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
ray = pytest.importorskip("ray")
serve = pytest.importorskip("ray.serve")
smelt_ray = pytest.importorskip("smelt.ray")

TABLE = normal(10, 3)
# "together" tells each row how many rows shared its run.
MODEL = make_model(
    """(int64[N,L] tokens) => (float[N,L,3] vectors, int64[N] together) {
      vectors = Gather(table, tokens)  rows = Shape<end = 1>(tokens)  together = Expand(rows, rows) }""",
    {"table": TABLE},
)


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    with pytest.MonkeyPatch.context() as patch:
        # Even with the dashboard and usage reporting off, this process would ask the clouds' metadata services.
        patch.setattr(ray._private.node.Node, "start_api_server", lambda *arguments, **options: None)
        # Without a token of its own, Ray would leave one in the user's home.
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        # On a busy machine the proxy starts more slowly than Serve expects.
        patch.setenv("RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S", "60")
        patch.setenv("RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S", "60")
        patch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
        node = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
        cluster = Cluster()
        try:
            cluster.add_node(include_dashboard=False, no_monitor=True, **node)
            cluster.add_node(**node)
            ray.init(cluster.address, _node_ip_address="127.0.0.1", logging_level="error", log_to_driver=False)
            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            ray.data.DataContext.get_current().enable_progress_bars = False
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def engine():
    return smelt.build(MODEL, device="cpu")


@pytest.fixture(scope="module")
def port(cluster):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        number = probe.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": number})
    yield number
    serve.shutdown()


def test_no_row_is_lost_when_a_worker_is_killed_midway(cluster, engine, tmp_path, monkeypatch):
    from smelt.ray._data import SmeltInference

    class Mortal(SmeltInference):
        batches = 0

        def __call__(self, batch):
            self.batches += 1
            (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            if self.batches == 4 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().__call__(batch)

    monkeypatch.setattr("smelt.ray._data.SmeltInference", Mortal)
    tokens = np.arange(800, dtype=np.int32).reshape(400, 2) % 10
    dataset = ray.data.from_items([{"id": i, "words": row} for i, row in enumerate(tokens)], override_num_blocks=20)
    result = smelt_ray.map_batches(dataset, engine, batch_size=10, columns={"tokens": "words"})
    rows = sorted(result.take_all(), key=lambda row: row["id"])
    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node-*"))) == 2
    assert [row["id"] for row in rows] == list(range(400)) and list(rows[0]) == ["id", "vectors", "together"]
    assert_same(np.stack([row["vectors"] for row in rows]), TABLE[tokens])


def test_requests_share_runs_and_a_bad_one_fails_alone(port, engine):
    application = smelt_ray.application(engine, max_batch_size=4, max_wait_seconds=0.5, replicas=1)
    handle = serve.run(application)
    requests = [ints(1, 2)[None], ints(3, 4)[None], ints(5, 6, 7, 8).reshape(2, 2), ints(9)[None]] * 4
    answers = [response.result() for response in [handle.run.remote({"tokens": tokens}) for tokens in requests]]
    assert_same([answer["vectors"] for answer in answers], [TABLE[tokens] for tokens in requests])
    assert max(answer["together"][0] for answer in answers) > 2

    good, bad = (handle.run.remote({"tokens": [[token]]}) for token in (1, 99))
    assert_same(good.result()["vectors"], TABLE[[[1]], :])
    with pytest.raises(smelt.InputError, match="Gather"):
        bad.result()

    def post(body):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(f"http://127.0.0.1:{port}/", json.dumps(body).encode(), timeout=60))

    np.testing.assert_allclose(post({"tokens": [[2]]})["vectors"], [[TABLE[2]]])
    with pytest.raises(urllib.error.HTTPError) as refusal:
        post({"words": [[2]]})
    assert refusal.value.code == 400 and "needs 'tokens'" in refusal.value.read().decode()
    serve.delete("default")


def test_there_is_a_worker_for_each_gpu(cluster, engine, monkeypatch):
    from smelt.ray._worker import place

    with pytest.raises(smelt.DeviceError, match="no GPU"):
        smelt_ray.application(engine, device="cuda")
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"GPU": 3.0})
    deployment = smelt_ray.application("saved.smelt")._bound_deployment
    assert (deployment.num_replicas, deployment.ray_actor_options["num_gpus"]) == (3, 1)
    assert place(engine, None, None, 1).resources["num_gpus"] == 0


def test_a_fixed_batch_takes_any_number_of_rows():
    from smelt.ray._worker import Placement, Worker

    engine = smelt.build(make_model("(float[4,2] x) => (float[4,2] y) { y = Neg(x) }"), device="cpu")
    worker = Worker(engine.serialize(), Placement("cpu", 1, 1), [])
    for x in (normal(1, 2), normal(4, 2), normal(9, 2)):
        assert_same(worker.run(worker.read({"x": x.astype(np.float64)})), {"y": -x})


def test_the_docs_examples_run(port, in_tmp_path):
    run_examples(Path("docs/ray.md"))
