"""The fused operators that ONNX Runtime's optimiser writes, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from node_support import Weight, check_node, node_model, random_integers
from support import assert_same, ints, normal, rng, run_onnxruntime

import smelt

MS = "com.microsoft."


def int32(*values):
    return np.array(values, np.int32)


def weight(*shape):
    return Weight(normal(*shape, scale=0.4))


def key_mask(*shape):
    mask = rng.integers(0, 2, shape, np.int32)
    mask[..., 0] = 1
    return mask


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Gelu", [normal(2, 3, 8)], {}),
        ("BiasGelu", [normal(2, 3, 8), weight(8)], {}),
        ("FastGelu", [normal(2, 3, 8), weight(8)], {}),
        ("QuickGelu", [normal(2, 3, 8)], {}),
        ("FusedMatMul", [normal(2, 4, 3), normal(5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(3, 2, 4), normal(5, 2, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ("TransposeMatMul", [normal(2, 4, 3), normal(4, 5)], {"transA": 1}),
        ("Trilu", [normal(2, 4, 3), np.int64(1)], {"upper": 0}),
        ("GridSample", [normal(1, 2, 4, 3), normal(1, 2, 5, 2)], {"mode": "bilinear"}),
        ("MatMulInteger16", [random_integers(np.int16, 3, 4) // 9, random_integers(np.int16, 4, 2) // 9], {}),
        ("FusedGemm", [normal(3, 4), weight(4, 5), weight(5)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
        (
            "FusedConv",
            [normal(1, 2, 5, 5), weight(3, 2, 3, 3), weight(3), normal(1, 3, 3, 3)],
            {"activation": "Clip", "activation_params": [-0.5, 1.0]},
        ),
    ],
)
def test_fused(device, op, inputs, attributes):
    check_node(device, MS + op, inputs, **attributes)


def test_norms(device):
    x, outputs = normal(2, 3, 8), ["y", "", "", "sum"]
    check_node(device, MS + "SkipLayerNormalization", [x, normal(1, 3, 8), weight(8), weight(8), weight(8)], outputs)
    check_node(device, MS + "SkipSimplifiedLayerNormalization", [x, normal(2, 3, 8), weight(8)], outputs, epsilon=0.1)
    check_node(device, "SimplifiedLayerNormalization", [x, weight(8)], axis=-1, epsilon=0.1)


@pytest.mark.parametrize("positions", [None, int32([4, 1, 0])])
def test_embedding_norm(device, positions):
    ids, segments, mask = int32([3, 1, 4], [1, 5, 9]), int32([0, 0, 1], [0, 1, 1]), int32([1, 1, 0], [1, 1, 1])
    inputs = [ids, segments, weight(10, 8), weight(6, 8), weight(2, 8), weight(8), weight(8), mask, positions]
    check_node(device, MS + "EmbedLayerNormalization", inputs, 3)


@pytest.mark.parametrize("mask", [None, int32(2, 3), int32(2, 3, 0, 1), key_mask(2, 3), key_mask(2, 3, 3)])
def test_attention_masks(device, mask):
    inputs = [normal(2, 3, 8), weight(8, 20), weight(20), mask, None, normal(1, 2, 3, 3)]
    check_node(device, MS + "Attention", inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 4])


@pytest.mark.parametrize("length", [1, 3])
def test_attention_with_a_past(device, length):
    inputs = [normal(2, length, 8), weight(8, 24), weight(24), key_mask(2, 4 + length), normal(2, 2, 2, 4, 4)]
    check_node(device, MS + "Attention", inputs, 2, num_heads=2, unidirectional=1, free_axes=(1, 3))


def test_quantized_attention(device):
    factors = [random_integers(np.uint8, 2, 3, 8), Weight(random_integers(np.int8, 8, 24) // 2)]
    inputs = [*factors, weight(24), np.float32(0.01), np.float32(0.02), int32(2, 3), np.uint8(120), np.int8(3)]
    check_node(device, MS + "QAttention", inputs, num_heads=2)


def test_multi_head_attention(device):
    op, q = MS + "MultiHeadAttention", normal(2, 3, 8)
    inputs = [q, normal(2, 5, 8), normal(2, 5, 4), weight(20), key_mask(2, 5), normal(2, 1, 3, 5)]
    check_node(device, op, inputs, num_heads=2, scale=0.3, free_axes=(0, 1))
    check_node(device, op, [q, normal(2, 2, 5, 4), normal(2, 2, 5, 4), weight(24)], num_heads=2)
    inputs = [q, normal(2, 3, 8), normal(2, 3, 8), None, None, None, normal(2, 2, 4, 4), normal(2, 2, 4, 4)]
    check_node(device, op, inputs, 3, num_heads=2, unidirectional=1)


def test_packed_heads_equal_separate_ones(device):
    packed = normal(2, 3, 2, 3, 4)
    q, k, v = (packed[:, :, :, which].reshape(2, 3, 8) for which in range(3))
    results = []
    for inputs in ([q, k, v], [packed], [q, packed[:, :, :, 1:].copy()]):
        model, feed = node_model(MS + "MultiHeadAttention", inputs, num_heads=2)
        results.append(smelt.build(model, device=device, precision="fp32").run(feed)["out0"])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "positions", "attributes"),
    [
        (normal(2, 3, 16), np.array([[0, 5, 2], [8, 1, 1]]), {}),
        (normal(2, 2, 3, 8), np.array([4]), {"interleaved": 1}),
        (normal(2, 3, 24), np.array([1]), {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(device, x, positions, attributes):
    check_node(device, MS + "RotaryEmbedding", [x, positions, weight(9, 4), weight(9, 4)], **attributes)


@pytest.mark.parametrize(
    ("length", "past", "last_places", "attributes"),
    [
        (4, 0, [3, 3], {"do_rotary": 1}),
        (1, 5, [5, 2], {"do_rotary": 1, "rotary_interleaved": 1, "softcap": 2.0}),
        (3, 4, [6], {"local_window_size": 3, "smooth_softmax": 1}),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(device, length, past, last_places, attributes, packed):
    batch = len(last_places)
    qkv = [normal(batch, length, heads * 16) for heads in (4, 2, 2)]
    inputs = [
        *([np.concatenate(qkv, -1), None, None] if packed else qkv),
        *(normal(batch, 2, past, 16) for _ in range(2)),
        int32(*last_places),
        np.int32(past + length),
        *([weight(9, 8), weight(9, 8)] if "do_rotary" in attributes else [None, None]),
        None,
        normal(1, 4, length, past + length) if packed else None,
        weight(4) if packed else None,
    ]
    check_node(device, MS + "GroupQueryAttention", inputs, 3, num_heads=4, kv_num_heads=2, **attributes)


def run_node(device, op, inputs, outputs=1, **attributes):
    model, feed = node_model(op, inputs, outputs, **attributes)
    return list(smelt.build(model, device=device, precision="fp32").run(feed).values())


def run_reference(op, inputs, **attributes):
    """For operators that ONNX Runtime has only on a GPU, which are held against the standard ones that define them."""
    return run_onnxruntime(*node_model(op, inputs, **attributes))["out0"]


def test_rotation_inside_attention(device):
    x, w, bias, past = normal(2, 3, 8), normal(8, 48), normal(48), normal(2, 2, 2, 4, 8)
    (y, _) = run_node(device, MS + "Attention", [x, w, bias, None, past], 2, num_heads=2, do_rotary=1)
    angles = np.outer(np.arange(7), 10000.0 ** (-np.arange(4) / 4)).astype(np.float32)
    q, k, v = np.split(x @ w + bias, 3, -1)
    q, k = (run_reference(MS + "RotaryEmbedding", [t, ints(4), np.cos(angles), np.sin(angles)]) for t in (q, k))
    inputs = [q, k, v, None, None, None, *past]
    assert_same(y, run_reference(MS + "MultiHeadAttention", inputs, outputs=3, num_heads=2))


@pytest.mark.parametrize("epsilons", [{}, {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}, {"q_norm_epsilon": 3.0}])
def test_norms_of_queries_and_keys(device, epsilons):
    q, k, v, q_scale, k_scale = normal(1, 3, 32), normal(1, 3, 16), normal(1, 3, 16), normal(16), normal(16)
    rest, heads = [v, None, None, int32(2), np.int32(3)], {"num_heads": 2, "kv_num_heads": 1}
    (y,) = run_node(
        device, MS + "GroupQueryAttention", [q, k, *rest, *[None] * 7, q_scale, k_scale], **heads, **epsilons
    )

    def normed(x, scale, name):
        epsilon = epsilons.get(name, epsilons.get("qk_norm_epsilon", 1e-6))
        each = x.reshape(-1, 16)
        return (each / np.sqrt(np.mean(each**2, -1, keepdims=True) + epsilon) * scale).reshape(x.shape)

    inputs = [normed(q, q_scale, "q_norm_epsilon"), normed(k, k_scale, "k_norm_epsilon"), *rest]
    assert_same(y, run_reference(MS + "GroupQueryAttention", inputs, outputs=3, **heads))


def test_statistics_of_a_skip_norm(device):
    x, skip = normal(2, 3, 8), normal(2, 3, 8)
    _, mean, inverse = run_node(device, MS + "SkipLayerNormalization", [x, skip, weight(8)], 3)
    assert_same([mean, inverse], [(x + skip).mean(-1, keepdims=True), 1 / (x + skip).std(-1, keepdims=True)])


@pytest.mark.parametrize("skip", [normal(2, 6), normal(2, 3, 4, 6)])
def test_group_norms(device, skip):
    x, scale, shift, bias = normal(2, 3, 4, 6), normal(6), normal(6), normal(6)
    total = x + bias + (skip if skip.ndim == 4 else skip[:, None, None])
    planes = total.transpose(0, 3, 1, 2)
    expected = run_reference("GroupNormalization", [planes, scale, shift], num_groups=2)
    actual = run_node(device, MS + "GroupNorm", [planes, scale, shift], groups=2, activation=0, channels_last=0)
    assert_same(actual, [expected])
    actual = run_node(device, MS + "SkipGroupNorm", [x, scale, shift, skip, bias], 2, groups=2, activation=1)
    assert_same(actual, [(expected / (1 + np.exp(-expected))).transpose(0, 2, 3, 1), total])


def test_channels_last(device):
    x, w, bias = normal(2, 5, 6, 3), normal(4, 3, 2, 3), normal(4)
    expected = run_reference("Conv", [x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2), bias], strides=[2, 1])
    assert_same(run_node(device, MS + "NhwcConv", [x, w, bias], strides=[2, 1]), [expected.transpose(0, 2, 3, 1)])
    check_node(device, MS + "NhwcMaxPool", [random_integers(np.int8, 2, 5, 6, 3)], kernel_shape=[2, 3], pads=[1] * 4)


def test_added_biases(device):
    x, bias, skip = normal(2, 3, 4), normal(4), normal(2, 3, 4)
    assert_same(run_node(device, MS + "BiasAdd", [x, bias, skip]), [x + bias + skip])
    expected = run_reference("Softmax", [x + bias], version=11, axis=1)
    assert_same(run_node(device, MS + "BiasSoftmax", [x, bias], axis=1, is_inner_broadcast=0), [expected])


def test_an_unsupported_feature_is_named():
    inputs = [normal(1, 3, 8), weight(8, 24), weight(24)]
    model, _ = node_model(MS + "Attention", inputs, num_heads=2, past_present_share_buffer=1)
    with pytest.raises(smelt.UnsupportedError, match="a cache shared by past and present"):
        smelt.build(model, device="cpu")


@pytest.mark.parametrize(
    "bounds", [[np.int64(2), np.int64(9)], [np.float32([1]), np.float32([-2]), np.float32([-0.5])]]
)
def test_range(device, bounds):
    check_node(device, MS + "Range", bounds)


@pytest.mark.parametrize("activation", ["Selu", "HardSigmoid"])
def test_each_parameter_of_a_fused_activation(device, activation):
    second = {"activation_gamma" if activation == "Selu" else "activation_beta": 0.7}
    inputs = [normal(3, 4), weight(4, 5)]
    check_node(device, MS + "FusedGemm", inputs, activation=activation, activation_alpha=0.3, **second)


def test_a_bias_for_runs_of_rows(device):
    x, bias = normal(2, 2, 4), normal(2, 4)
    expected = run_reference("Softmax", [x + bias[:, None]])
    assert_same(run_node(device, MS + "BiasSoftmax", [x, bias], axis=2, is_inner_broadcast=1), [expected])


HEADS = {"num_heads": 2, "kv_num_heads": 1}


@pytest.mark.parametrize(("length", "last", "rotary"), [(1, 4, 0), (1, 4, 1), (3, 4, 1), (5, 4, 1)])
@pytest.mark.parametrize("free_axes", [(), (1,)])
def test_attention_over_another_layers_cache(device, length, last, rotary, free_axes):
    inputs = [normal(1, length, 32), normal(1, 0, 16), normal(1, 0, 16), normal(1, 1, 5, 16), normal(1, 1, 5, 16)]
    inputs += [int32(last), np.int32(5), *[weight(9, 8), weight(9, 8)] * rotary]
    check_node(device, MS + "GroupQueryAttention", inputs, 3, do_rotary=rotary, free_axes=free_axes, **HEADS)


@pytest.mark.parametrize(("past", "positions"), [(0, ints([2, 0, 0], [5, 1, 1])), (2, ints([2, 0, 7]))])
def test_a_first_prompt_counts_on_from_its_first_position(device, past, positions):
    batch = len(positions)
    inputs = [normal(batch, 3, 32), *normal(2, batch, 3, 16), *normal(2, batch, 1, past, 16)]
    inputs += [np.full(batch, past + 2, np.int32), np.int32(past + 3), weight(9, 8), weight(9, 8), positions]
    check_node(device, MS + "GroupQueryAttention", inputs, 3, do_rotary=1, **HEADS)


def test_padded_chunks_equal_short_ones(device):
    q, (k, v), (past_k, past_v) = normal(3, 4, 32), normal(2, 3, 4, 16), normal(2, 3, 1, 9, 16)
    counts, starts, tables = int32(4, 2, 0), int32(0, 3, 5), [weight(9, 8), weight(9, 8)]
    options = {"outputs": 3, "do_rotary": 1, "local_window_size": 3, **HEADS}
    inputs = [q, k, v, past_k, past_v, starts + counts - 1, np.int32(9), *tables, *[None] * 7, counts]
    y, keys, _ = run_node(device, MS + "GroupQueryAttention", inputs, **options)
    for i, (start, count) in enumerate(zip(starts[:2], counts, strict=False)):
        chunk = [*(x[i : i + 1, :count] for x in (q, k, v)), *(x[i : i + 1, :, :start] for x in (past_k, past_v))]
        inputs = [*chunk, int32(start + count - 1), start + count, *tables]
        expected = run_onnxruntime(*node_model(MS + "GroupQueryAttention", inputs, **options))
        assert_same([y[i, :count], keys[i, :, : start + count]], [expected["out0"][0], expected["out1"][0]])
    assert_same(keys[2, :, :5], past_k[2, :, :5])


@pytest.mark.parametrize("free_axes", [(), (0,)])
def test_omitted_weights(device, free_axes):
    x, bias, packing = normal(2, 32), normal(3), {"K": 32, "N": 3, "block_size": 16}
    model, feed = node_model(
        MS + "MatMulNBits",
        [x, np.zeros((0, 2, 8), np.uint8), normal(0, 2), None, None, Weight(bias)],
        1,
        free_axes,
        **packing,
    )
    engine = smelt.build(model, device=device, precision="fp32")
    assert_same(engine.run(feed)["out0"], np.stack([bias, bias]))
    if free_axes:
        feed |= {"in1": random_integers(np.uint8, 3, 2, 8), "in2": normal(3, 2)}
        assert_same(engine.run(feed), run_onnxruntime(model, feed))


def test_gather_from_small_floats(device):
    table, scales = normal(4, 32).astype(ml_dtypes.float8_e4m3fn), normal(1, 1)
    (y,) = run_node(device, MS + "GatherBlockQuantized", [Weight(table), ints(-1, 4, 1, -5), scales], block_size=0)
    assert_same(y, table.astype("f")[[3, 0, 1, 0]] * scales * np.float32([[1], [0], [1], [0]]))
