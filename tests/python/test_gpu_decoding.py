"""The kernels for a few rows or queries, at ragged sizes, against ONNX Runtime."""

import re

import numpy as np
import pytest
from support import ints, make_model, normal, rng, run_onnxruntime
from test_gpu_kernels import LIMITS

import smelt

RMS_NORM = "s = Mul(x, x)  m = ReduceMean(s, last)  e = Add(m, tiny)  r = Sqrt(e)  d = Div(x, r)  a = Mul(d, gain)"
LEFT_FACTORS = {
    "plain": "a = Identity(x)",
    "rms norm": RMS_NORM,
    "layer norm": "a = LayerNormalization(x, gain, gain)",
    "gate": "g = Sigmoid(x)  h = Mul(g, x)  a = Mul(h, gain)",
}


def assert_close(engine, model, feeds, precision):
    actual, expected = engine.run(feeds)["y"], run_onnxruntime(model, feeds)["y"]
    assert actual.shape == expected.shape
    errors = np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < 2 * LIMITS[precision]


def product(left, depth, columns, multiply, weights):
    body = f"{LEFT_FACTORS[left]}  p = {multiply}  b = Add(p, bias)  t = Tanh(b)  y = Add(t, residual)"
    weights |= {"bias": normal(columns, scale=0.3)}
    constants = {"gain": 1 + normal(depth, scale=0.1), "last": ints(-1), "tiny": np.float32(1e-5)}
    weights |= {name: value for name, value in constants.items() if name in body}
    ports = f"(float[1, N, {depth}] x, float[1, N, {columns}] residual) => (float[1, N, {columns}] y)"
    return make_model(f"{ports} {{ {body} }}", weights, domains={"com.microsoft": 1})


def float_product(left, depth, columns):
    return product(left, depth, columns, "MatMul(a, w)", {"w": normal(depth, columns, scale=depth**-0.5)})


def packed_product(left, depth, columns, bits, block, has_zero_points):
    blocks = -(-depth // block)
    weights = {
        "w": rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8),
        "scales": (1 + normal(columns * blocks, scale=0.3)) * np.float32(2 ** (1 - bits) * depth**-0.5),
    }
    if has_zero_points:
        weights["zeros"] = rng.integers(0, 256, columns * -(-blocks * bits // 8), np.uint8)
    sizes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = {block}"
    return product(left, depth, columns, f"com.microsoft.MatMulNBits<{sizes}>(a, {', '.join(weights)})", weights)


def rows_for(model, rows):
    return {port.name: normal(1, rows, port.type.tensor_type.shape.dim[2].dim_value) for port in model.graph.input}


FLOAT_CASES = [("plain", 72, 37), ("rms norm", 576, 200), ("layer norm", 2048, 1100), ("gate", 4104, 50)]
PACKED_CASES = [
    ("rms norm", 576, 200, 4, 32, False),
    ("plain", 160, 37, 4, 32, True),
    ("gate", 2080, 1100, 4, 128, True),
    ("plain", 208, 75, 8, 16, True),
    ("layer norm", 512, 300, 8, 64, False),
]


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("case", FLOAT_CASES + PACKED_CASES, ids=str)
def test_a_product_of_few_rows(gpu, case, precision):
    model = (float_product if case in FLOAT_CASES else packed_product)(*case)
    engine = smelt.build(model, device=gpu, precision=precision, shapes={"x": (1, 1, case[1])})
    for rows in (1, 2, 3, 70, 13, 1, 40, 8):
        assert_close(engine, model, rows_for(model, rows), precision)
    assert ["gemv" in kernel.detail for kernel in engine.inspect().kernels] == [True]


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("arch", ["sm_80", None])
@pytest.mark.parametrize("planned", [60, 900])
@pytest.mark.parametrize("case", PACKED_CASES, ids=str)
def test_a_prompt_unpacks_weights_in_registers(gpu, case, planned, arch, precision):
    model, shapes = packed_product(*case), {"x": (1, planned, case[1])}
    engine = smelt.build(model, device=gpu, arch=arch, multiprocessors=8, precision=precision, shapes=shapes)
    for rows in (49, 131, 333):
        assert_close(engine, model, rows_for(model, rows), precision)
    assert f"from {case[3]} bits" in engine.inspect().kernels[-1].detail


@pytest.mark.parametrize("bits", [4, 8])
def test_a_prompt_unpacks_the_weights_of_a_half_model_exactly(gpu, bits):
    depth, columns = 416, 200
    codes = rng.integers(0, 2**bits, (columns, depth), np.uint8)
    scales = normal(columns, depth // 32).astype(np.float16)
    packed = codes if bits == 8 else codes[:, ::2] | codes[:, 1::2] << 4
    body = f"y = com.microsoft.MatMulNBits<K = {depth}, N = {columns}, bits = {bits}, block_size = 32>(x, w, scales)"
    model = make_model(
        f"(float16[N, {depth}] x) => (float16[N, {columns}] y) {{ {body} }}",
        {"w": packed.reshape(columns, depth // 32, -1), "scales": scales.ravel()},
        domains={"com.microsoft": 1},
    )
    weights = (codes.astype(np.float16) - 2 ** (bits - 1)) * scales.repeat(32, axis=1)
    engine = smelt.build(model, device=gpu)
    for rows in (depth, 100):
        np.testing.assert_array_equal(engine.run({"x": np.eye(rows, depth, dtype=np.float16)})["y"], weights.T[:rows])


def test_a_load_hook_that_overflows_is_widened(gpu):
    model, notices = float_product("gate", 64, 32), []
    engine = smelt.build(model, device=gpu, precision="fp16", shapes={"x": (1, 1, 64)}, on_notice=notices.append)
    feeds = rows_for(model, 1)
    feeds["x"][0, 0, 5] = 1e6
    assert_close(engine, model, feeds, "fp16")
    assert len(notices) == 1 and "overflowed" in notices[0]


@pytest.mark.parametrize("arch", ["sm_87", "sm_90"])
@pytest.mark.parametrize("rows", [1, 2000])
def test_packed_weights_take_no_room(rows, arch):
    model = packed_product("plain", 2048, 1024, 4, 32, False)
    engine = smelt.build(model, device="cuda", arch=arch, precision="fp16", shapes={"x": (1, rows, 2048)})
    assert engine.inspect().arena_bytes < 2048 * 1024 // 8 + rows * 2048 * 2


def attention(heads, shared, size, value_size):
    ports = f"float[B, {heads}, S, {size}] q, float[B, {shared}, T, {size}] k, float[B, {shared}, T, {value_size}] v"
    body = "y = Attention(q, k, v, mask)"
    return make_model(
        f"({ports}, bool[B, 1, S, T] mask) => (float[B, {heads}, S, {value_size}] y) {{ {body} }}", opset=23
    )


ATTENTION_CASES = [(8, 2, 64, 64), (7, 1, 64, 64), (3, 3, 40, 24), (4, 2, 128, 128)]


@pytest.mark.parametrize("precision", LIMITS)
@pytest.mark.parametrize("case", ATTENTION_CASES, ids=str)
def test_an_attention_of_few_queries(gpu, case, precision):
    heads, shared, size, value_size = case
    model = attention(*case)
    engine = smelt.build(model, device=gpu, precision=precision, shapes={"q": (1, heads, 1, size)})
    for batch, queries, keys in [(1, 1, 1), (2, 1, 67), (1, 9, 30), (1, 3, 1100), (3, 1, 512)]:
        feeds = {
            "q": normal(batch, heads, queries, size),
            "k": normal(batch, shared, keys, size),
            "v": normal(batch, shared, keys, value_size),
            "mask": (rng.random((batch, 1, queries, keys)) < 0.7) | (np.arange(keys) == keys // 2),
        }
        assert_close(engine, model, feeds, precision)
    assert any("keys split" in kernel.detail for kernel in engine.inspect().kernels)


def test_a_step_reads_a_float32_cache_as_it_is(gpu):
    model, notices = attention(4, 2, 32, 32), []
    engine = smelt.build(model, device=gpu, precision="fp16", shapes={"q": (1, 4, 1, 32)}, on_notice=notices.append)
    feeds = {"q": normal(1, 4, 1, 32), "k": normal(1, 2, 70, 32), "v": normal(1, 2, 70, 32)}
    feeds["mask"] = np.ones((1, 1, 1, 70), bool)
    assert not any(re.match(r"float16\[\w+, 2,", kernel.detail) for kernel in engine.profile(feeds))
    feeds["v"][..., 3] = 1e6
    assert_close(engine, model, feeds, "fp16")
    assert len(notices) == 1 and "overflowed" in notices[0]


@pytest.mark.parametrize("arch", ["sm_87", "sm_90"])
@pytest.mark.parametrize(
    ("make", "case"),
    [(float_product, FLOAT_CASES[2]), (packed_product, PACKED_CASES[2]), (attention, ATTENTION_CASES[1])],
)
def test_compiles_and_stays_in_registers(make, case, arch, tmp_path, monkeypatch):
    monkeypatch.setenv("SMELT_DUMP_KERNELS", str(tmp_path))
    shapes = {"q": (1, case[0], 1, case[2])} if make is attention else {"x": (1, 1, case[1])}
    smelt.build(make(*case), device="cuda", arch=arch, precision="fp16", shapes=shapes, cache=False)
    sources = [
        source
        for source in tmp_path.glob("*.cu")
        if re.search("gemv.cuh|_gemm.cuh|split_attention.cuh", source.read_text())
    ]
    assert sources
    for source in sources:
        assert re.search(r"\b0 bytes stack frame", source.with_suffix(".log").read_text())
