"""Small networks of the kinds that get quantised, their samples, and what a build says of its 8 bits."""

import re

import numpy as np
from support import make_model

import smelt

# Rounding costs each factor about 0.8% in INT8, and 2.7% in FP8. These allow for a few layers of that.
LIMITS = {"int8": 0.03, "fp8": 0.1}


class Weights(dict):
    """Makes named weights that keep the signal's size, from its own seed."""

    def __init__(self):
        super().__init__()
        self.random = np.random.default_rng(1)

    def add(self, value):
        name = f"w{len(self)}"
        self[name] = np.asarray(value, np.float32)
        return name

    def filters(self, outputs, inputs, side):
        """The names of a convolution's weights and its bias."""
        weights = self.random.standard_normal((outputs, inputs, side, side)) / np.sqrt(inputs * side * side / 2)
        return f"{self.add(weights)}, {self.add(self.random.standard_normal(outputs) / 8)}"

    def matrix(self, inputs, outputs, scale=1.0):
        return self.add(self.random.standard_normal((inputs, outputs)) / np.sqrt(inputs) * scale)


def residual_net():
    """A stem and a pool, two residual blocks, a concatenation and a classifier: eight products."""
    w = Weights()
    graph = f"""(float[N, 3, H, W] x) => (float[N, 16] y) {{
        stem = Conv<pads=[1,1,1,1]>(x, {w.filters(32, 3, 3)})
        stem_on = Relu(stem)
        pooled = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(stem_on)
        a = Conv<pads=[1,1,1,1]>(pooled, {w.filters(32, 32, 3)})
        a_on = Relu(a)
        b = Conv<pads=[1,1,1,1]>(a_on, {w.filters(32, 32, 3)})
        first_sum = Add(b, pooled)
        first = Relu(first_sum)
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(first, {w.filters(48, 32, 3)})
        c_on = Relu(c)
        d = Conv(c_on, {w.filters(48, 48, 1)})
        shortcut = Conv<strides=[2,2]>(first, {w.filters(48, 32, 1)})
        second_sum = Add(d, shortcut)
        second = Relu(second_sum)
        joined = Concat<axis=1>(second, c_on)
        e = Conv(joined, {w.filters(32, 96, 1)})
        mean = GlobalAveragePool(e)
        flat = Flatten(mean)
        y = MatMul(flat, {w.matrix(32, 16)})
    }}"""
    return make_model(graph, w)


def images(count, seed=0, side=12):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal((1, 3, side, side), np.float32)} for _ in range(count)]


def encoder_layer(outlier=1.0):
    """Attention and a feed-forward block: six products with weights, and two without. Two channels of each norm are
    `outlier` times the others, and the weights that read them that much smaller, as in trained transformers."""
    w = Weights()
    gain = np.ones(64)
    gain[[5, 40]] = outlier
    norm = f"{w.add(gain)}, {w.add(np.zeros(64))}"

    def after_norm(outputs):
        return w.matrix(64, outputs, 1 / gain[:, None])

    graph = f"""(float[N, T, 64] x) => (float[N, T, 64] y) {{
        heads = Constant<value_ints=[0, 0, 2, 32]>()
        whole = Constant<value_ints=[0, 0, 64]>()
        n = LayerNormalization(x, {norm})
        q = MatMul(n, {after_norm(64)})
        k = MatMul(n, {after_norm(64)})
        v = MatMul(n, {after_norm(64)})
        q4 = Reshape(q, heads)
        k4 = Reshape(k, heads)
        v4 = Reshape(v, heads)
        qt = Transpose<perm=[0,2,1,3]>(q4)
        kt = Transpose<perm=[0,2,3,1]>(k4)
        vt = Transpose<perm=[0,2,1,3]>(v4)
        scores = MatMul(qt, kt)
        scaled = Mul(scores, {w.add(32**-0.5)})
        weights = Softmax(scaled)
        mixed = MatMul(weights, vt)
        back = Transpose<perm=[0,2,1,3]>(mixed)
        merged = Reshape(back, whole)
        attended = MatMul(merged, {w.matrix(64, 64)})
        middle = Add(x, attended)
        m = LayerNormalization(middle, {norm})
        up = MatMul(m, {after_norm(128)})
        biased = Add(up, {w.add(w.random.standard_normal(128) / 4)})
        gate = Sigmoid(biased)
        active = Mul(biased, gate)
        down = MatMul(active, {w.matrix(128, 64)})
        y = Add(middle, down)
    }}"""
    return make_model(graph, w)


def sequences(count, seed=0):
    random = np.random.default_rng(seed)
    return [{"x": random.standard_normal((1, 9 + sample % 5, 64), np.float32)} for sample in range(count)]


def int8(model, samples, device="cpu", **options):
    return smelt.build(model, device=device, precision="int8", calibration=samples, **options)


def one_product(width=32, scale=1.0):
    w = Weights()
    return make_model(f"(float[N, {width}] x) => (float[N, 16] y) {{ y = MatMul(x, {w.matrix(width, 16, scale)}) }}", w)


def rows(count, seed=0):
    return [{"x": x} for x in np.random.default_rng(seed).standard_normal((count, 256, 32), np.float32)]


def relative_error(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


def worst_error(engine, model, samples, output="y"):
    """Beside the model in FP32."""
    exact = smelt.build(model, device="cpu", precision="fp32")
    return max(relative_error(engine.run(sample)[output], exact.run(sample)[output]) for sample in samples)


def notes_of(engine):
    return "\n".join(engine.inspect().notes)


def eight_bit_share(engine):
    """The products in 8 bits, all products, and the percentage of their arithmetic that is in 8 bits."""
    found = re.match(r"(\d+) of (\d+) products, with (\d+)%", notes_of(engine))
    assert found, notes_of(engine)
    return tuple(map(int, found.groups()))
