"""Seeded random graphs agree with ONNX Runtime. SMELT_TEST_SEEDS=START:STOP runs other seeds."""

import os

import numpy as np
import pytest
from random_graphs import random_graph

import smelt


@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("SMELT_TEST_SEEDS", "0:200").split(":"))))
def test_random_graph(seed, device):
    model, feeds, expectations = random_graph(seed)
    engine = smelt.build(model, device=device, precision="fp32", cache=False)
    for feed, expected in zip(feeds, expectations, strict=True):
        for name, actual in engine.run(feed).items():
            size = np.abs(expected[name]).max(initial=1.0)
            np.testing.assert_allclose(actual, expected[name], rtol=0, atol=2e-4 * size, err_msg=name, strict=True)


@pytest.mark.parametrize("seed", range(40))
def test_random_graph_in_fp16(seed, device):
    """Among these seeds, no comparison is close enough for a rounding to turn it."""
    model, feeds, expectations = random_graph(seed)
    engine = smelt.build(model, device=device, precision="fp16", emulate=True, cache=False)
    for name, actual in engine.run(feeds[0]).items():
        size = np.abs(expectations[0][name]).max(initial=1.0)
        np.testing.assert_allclose(actual, expectations[0][name], rtol=0, atol=1e-2 * size, err_msg=name, strict=True)
