"""Tensors past 2^31 elements, and models past 2 GB."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from support import ints, make_model

import smelt

ROWS, COLUMNS = 2**16 + 3, 2**15


def available_gigabytes():
    lines = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return int(lines["MemAvailable"].split()[0]) / 2**20


pytestmark = pytest.mark.skipif(available_gigabytes() < 10, reason="needs 10 GB of free memory")


def test_a_tensor_past_two_billion_elements(device):
    model = make_model(
        """(uint8[N,M] x, int64[K] at) => (uint8[N,M] y, uint8[K] picked, uint8[N,1] peaks) <uint8 one = {1}> {
            y = Add(x, one)  line = Reshape(x, flat)  picked = Gather(line, at)  peaks = ReduceMax(x, last) }""",
        {"flat": ints(-1), "last": ints(1)},
    )
    x = np.zeros((ROWS, COLUMNS), np.uint8)
    x[0, 1], x[-2, 5], x[-1, -1] = 3, 7, 9
    outputs = smelt.build(model, device=device).run(
        {"x": x, "at": ints(1, x.size - 2 * COLUMNS + 5, x.size - 1, 2**31)}
    )
    assert outputs["picked"].tolist() == [3, 7, 9, 0]
    assert np.flatnonzero(outputs["peaks"]).tolist() == [0, ROWS - 2, ROWS - 1]
    for rows in np.s_[:2], np.s_[-5:], np.s_[::997]:
        np.testing.assert_array_equal(outputs["y"][rows], x[rows] + 1)


def test_a_model_past_two_gigabytes(device, tmp_path):
    width = COLUMNS // 4
    last_row = np.arange(width, dtype=np.float32)
    with (tmp_path / "weights").open("wb") as file:
        file.seek((ROWS - 1) * last_row.nbytes)
        file.write(last_row.tobytes())
    model = make_model(f"(int64[K] at) => (float[K,{width}] y) {{ y = Gather(table, at) }}")
    table = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.FLOAT, dims=[ROWS, width])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    engine = smelt.build(tmp_path / "model.onnx", device=device)
    try:
        engine.save(tmp_path / "model.smelt")
        for each in engine, smelt.load(tmp_path / "model.smelt"):
            np.testing.assert_array_equal(each.run({"at": ints(ROWS - 1, 0)})["y"], [last_row, last_row * 0])
    finally:
        (tmp_path / "model.smelt").unlink(missing_ok=True)
