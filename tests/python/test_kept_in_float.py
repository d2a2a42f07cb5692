"""Which layers of an 8-bit engine stay in float: by a pin, by default, and for a budget of error."""

import numpy as np
import onnx
import pytest
from quantize_support import (
    Weights,
    eight_bit_share,
    int8,
    notes_of,
    one_product,
    rows,
    worst_error,
)
from support import assert_same, make_model

import smelt


def fragile_chain(offset=0):
    """Eight layers. The fourth takes differences of large and nearly equal numbers, which 8 bits cannot hold."""
    w = Weights()
    lines = []
    for layer in range(8):
        source, matrix = f"h{layer}" if layer else "x", w.matrix(32, 32)
        if layer == 3:
            w[matrix] -= w[matrix].mean(0)
            lines.append(f"level = ReduceMax(h3, last) common = Mul(level, {w.add(12)}) raised = Add(h3, common)")
            source = "raised"
        lines.append(f"[layer{layer}] h{layer + 1} = MatMul({source}, {matrix})")
    lines.append(f"y = Add(h8, {w.add(offset)})")
    return make_model(f"(float[N, 32] x) => (float[N, 32] y) {{ {' '.join(lines)} }}", w | {"last": np.array([1])})


def test_a_pinned_layer_stays_in_float():
    engine = int8(fragile_chain(), rows(4), fp32_nodes=["layer5"])
    assert {kernel.precision for kernel in engine.inspect().kernels if "MatMul 'layer5'" in kernel.nodes} == {"fp32"}
    assert eight_bit_share(engine)[:2] == (6, 8)


@pytest.mark.parametrize("offset", [0, 50])
def test_a_layer_that_causes_most_of_the_error_stays_in_float_unasked(offset):
    engine = int8(fragile_chain(offset), rows(8))
    assert eight_bit_share(engine)[:2] == (7, 8)
    assert "kept in float for accuracy: MatMul 'layer3'" in notes_of(engine)


@pytest.mark.parametrize(("weight", "in_eight_bits"), [(0.01, 8), (1, 7)])
def test_a_fragile_layer_is_in_8_bits_while_the_whole_error_is_harmless(weight, in_eight_bits):
    model = fragile_chain()
    model.graph.node[-1].output[0] = "chain"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weight), "weight"))
    model.graph.node.append(onnx.helper.make_node("Mul", ["chain", "weight"], ["weighted"]))
    model.graph.node.append(onnx.helper.make_node("Add", ["weighted", "x"], ["y"]))
    assert eight_bit_share(int8(model, rows(8)))[0] == in_eight_bits


@pytest.mark.parametrize(("precision", "budget"), [("int8", 0.035), ("fp8", 0.11)])
def test_a_budget_is_met_on_unseen_data_with_most_work_in_8_bits(device, tmp_path, precision, budget):
    options = {"device": device, "precision": precision}
    engine = smelt.build(
        fragile_chain(), calibration=rows(24), max_error=budget, save_calibration=tmp_path / "mix", **options
    )
    plain_error = float(notes_of(engine).split(f"plain {precision} has ")[1].split()[0])
    assert worst_error(engine, fragile_chain(), rows(16, seed=1)) <= budget < plain_error
    assert eight_bit_share(engine)[2] > 50 and "MatMul 'layer3'" in notes_of(engine)
    again = smelt.build(fragile_chain(), calibration_file=tmp_path / "mix", **options)
    assert_same(again.run(rows(1)[0]), engine.run(rows(1)[0]), 0)


def test_a_budget_alone_chooses_the_precision(device):
    loose, tight = (smelt.build(one_product(), device=device, calibration=rows(4), max_error=e) for e in (0.1, 1e-5))
    assert eight_bit_share(loose) == (1, 1, 100)
    assert "no product is in 8 bits" in notes_of(tight)
    assert worst_error(tight, one_product(), rows(2, seed=1)) <= 1e-5
