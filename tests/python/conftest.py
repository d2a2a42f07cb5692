"""Fixtures for all the Python tests. `support.py` has the helpers."""

import functools
import os
import tempfile

import pytest
from support import make_model

import smelt

DEVICES = os.environ.get("SMELT_TEST_DEVICES", "cpu,cuda").split(",")


@functools.cache
def gpu_obstacle():
    try:
        smelt.build(make_model("(float[1] x) => (float[1] y) { y = Relu(x) }"), device="cuda")
    except smelt.DeviceError as error:
        return str(error)
    return None


def require_gpu():
    if "cuda" not in DEVICES:
        pytest.skip("SMELT_TEST_DEVICES leaves the GPU out")
    if obstacle := gpu_obstacle():
        # Someone who names the GPU must not get a pass without one.
        (pytest.fail if "SMELT_TEST_DEVICES" in os.environ else pytest.skip)(f"no GPU: {obstacle}")


def pytest_configure(config):
    """Keeps the tests out of the user's cache, also while they are collected."""
    folder = tempfile.TemporaryDirectory(prefix="smelt-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["SMELT_CACHE_DIR"] = folder.name
    os.environ.pop("SMELT_CACHE_LIMIT", None)
    # A kernel from NVRTC's own cache has no log to check. This must be set before the driver starts.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    os.environ["SMELT_VERIFY_PASSES"] = "1"


@pytest.fixture(scope="session", params=DEVICES)
def device(request):
    """Each device in turn. SMELT_TEST_DEVICES=cuda restricts them."""
    if request.param == "cuda":
        require_gpu()
    return request.param


@pytest.fixture(scope="session")
def gpu():
    """For tests that only make sense on a GPU."""
    require_gpu()
    return "cuda"


@pytest.fixture
def no_gpu():
    """For tests of what happens without a GPU."""
    if gpu_obstacle() is None:
        pytest.skip("this machine has a GPU")


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Runs the test in an empty folder of its own."""
    monkeypatch.chdir(tmp_path)
