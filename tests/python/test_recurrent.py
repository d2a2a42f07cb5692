"""What ONNX's own tests of RNN, GRU and LSTM leave out."""

import numpy as np
import pytest
from node_support import Weight, check_node, node_model
from support import check_model, normal

import smelt

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
HIDDEN = 5


def layer_inputs(op, length, directions=1, lengths=None):
    width = GATES[op] * HIDDEN
    weights = [Weight(normal(directions, *shape, scale=0.4)) for shape in ((width, 4), (width, HIDDEN), (2 * width,))]
    inputs = [normal(length, 3, 4), *weights, lengths, normal(directions, 3, HIDDEN)]
    return [*inputs, normal(directions, 3, HIDDEN), normal(directions, 3 * HIDDEN)] if op == "LSTM" else inputs


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    ("length", "direction", "ragged"),
    [(2, "forward", True), (3, "bidirectional", False), (20, "reverse", False), (20, "bidirectional", True)],
)
def test_directions_and_lengths(device, op, length, direction, ragged):
    lengths = np.array([length, 0, length // 2], np.int32) if ragged else None
    inputs = layer_inputs(op, length, 2 if direction == "bidirectional" else 1, lengths)
    check_node(device, op, inputs, 3 if op == "LSTM" else 2, hidden_size=HIDDEN, direction=direction)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1, "clip": 0.7}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {"activations": ["Softsign", "Affine"], "activation_alpha": [0.3], "activation_beta": [0.1]}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.2, 0.9],
                "activation_beta": [0.4, 1.5],
            },
        ),
    ],
)
def test_attributes(device, op, attributes):
    check_node(device, op, layer_inputs(op, 3), 2, hidden_size=HIDDEN, **attributes)


def test_one_engine_takes_any_length_and_batch(device):
    model, _ = node_model(
        "LSTM", layer_inputs("LSTM", 1, 2)[:4], 3, (0, 1), hidden_size=HIDDEN, direction="bidirectional"
    )
    check_model(model, {"in0": normal(1, 2, 4)}, {"in0": normal(33, 5, 4)}, device=device)


def test_a_length_past_the_input_is_an_error(device):
    model, feed = node_model("GRU", layer_inputs("GRU", 2, 1, np.array([2, 3, 1], np.int32)), name="layer")
    engine = smelt.build(model, device=device)
    with pytest.raises(smelt.Error, match=r"GRU 'layer'.*sequence length"):
        engine.run(feed)
