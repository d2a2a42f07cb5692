"""`smelt.from_torch`, and the back end of `torch.compile`."""

import contextlib
import ctypes

import numpy as np
import pytest
from support import assert_same, make_model

import smelt
import smelt.ort

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch):
    torch.manual_seed(0)
    torch.compiler.reset()
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with torch.no_grad():
        yield


@pytest.fixture
def runs(monkeypatch):
    """The engine, the feeds and the outputs of each run."""
    seen, run = [], smelt.Engine.run

    def record(engine, feeds):
        seen.append((engine, feeds, run(engine, feeds)))
        return seen[-1][2]

    monkeypatch.setattr(smelt.Engine, "run", record)
    return seen


def engines_in(runs):
    return list(dict.fromkeys(engine for engine, _, _ in runs))


def compiled(function, notices=None, dynamic=None, **options):
    """Without a list of `notices`, all of the function must be Smelt's."""
    tell = pytest.fail if notices is None else notices.append
    return torch.compile(
        function, backend="smelt", dynamic=dynamic, options={"precision": "fp32", "on_notice": tell, **options}
    )


def same(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def small_network(device):
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 4))
    network(torch.randn(4, 3, 8, 8) * 3 + 1)
    return network.eval().to(device)


def elementwise(x, i, w):
    functions = [
        torch.abs, torch.acos, torch.asinh, torch.atan, torch.ceil, torch.cos, torch.erf, torch.exp, torch.floor,
        torch.log, torch.neg, torch.reciprocal, torch.round, torch.rsqrt, torch.sigmoid, torch.sqrt, torch.tanh, F.elu,
        F.gelu, F.hardsigmoid, F.hardswish, F.leaky_relu, F.mish, F.relu6, F.selu, F.silu, F.softplus,
    ]  # fmt: skip
    return [
        *(function(x) for function in functions),
        *(
            F.gelu(x, approximate="tanh"),
            x.clamp(min=-0.5),
            x.clamp(x.sin(), x.sin() + 1),
            x**2,
            2**x,
            1 - x,
            x.maximum(i),
        ),
        *(torch.add(x, i, alpha=3), i / 2, i // -3, i % 3, torch.div(i, -3, rounding_mode="trunc"), i * 0.5, i.sqrt()),
        *(
            i > 0.5,
            x != x.round(),
            i.to(torch.int8) < 100,
            (x > 0) & ~(i == 1),
            (x > 0) * (i > 0),
            i | 4,
            x.logical_and(i),
        ),
        *(
            torch.where(x > 0, i, x),
            x.masked_fill(i > 0, -torch.inf).isinf(),
            x.log().isnan(),
            (x * 3).long(),
            x.bool(),
        ),
        *(x.half() / 100000.0 > 0, i.fmod(3), x.fmod(0.5)),
        *(i.byte() == -1, i.char() < 200, (i.abs() - 128).char() // 3, (127 - i.abs()).char() // -3),
    ]


def movement(x, i, w):
    rows, columns = i[0, 0, 0, :3] % 2, i[0, 0, :2, :1] % 4
    results = [
        *(
            x.permute(3, 0, 2, 1),
            x.flatten(1),
            x[:, -1],
            x[..., 1:-1:2],
            x[:, :1].expand(-1, 5, -1, -1),
            *x.chunk(2, -1),
        ),
        *(torch.cat([x, i], 1), torch.stack([x, x], 2), x.repeat(2, 1, 2, 1, 1), x.flip(1, 3), x.roll(2, 2), x.tril()),
        *(F.pad(x, (1, -1, 2, 0), value=3), F.pad(x, (1, 2, 2, 0), mode="reflect"), F.pixel_shuffle(x, 2)),
        *(x[:, rows], x[rows, columns], x[:, rows, columns], x[rows, :, columns], x.index_select(2, rows)),
        *(x.gather(3, i[:1] % 6), F.embedding(columns, w.flatten(1)), torch.full_like(x, 2) + x),
        x + torch.arange(0.5, 3.5, 0.5, device=x.device),
    ]
    return [result * 2 for result in results]


def layers(x, i, w):
    scale, bias = w[:, 0, 0, 0], w[:, 0, 0, 1]
    mask = i[:, :1, :1] != 1
    attend = F.scaled_dot_product_attention
    heads = torch.cat([x, x[..., :2]], -1)
    return [
        *(F.conv2d(x, w, bias, 2, 1, 2), F.conv2d(x, w[:, :2], groups=2), F.conv_transpose2d(x, w, bias, 2, 1, 1)),
        *(F.conv1d(x[:, :, 0], w[:, :, 0]), F.linear(x[..., :4], w[..., 0, 0], bias), x @ x.mT),
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True)),
        *(F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, (2, 3))),
        *(F.interpolate(x, scale_factor=2), F.interpolate(x, (9, 4), mode="bilinear")),
        F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True),
        *(F.layer_norm(x, (6, 6)), F.group_norm(x, 2, scale, bias), F.batch_norm(x, bias, scale.abs()), x.softmax(1)),
        *(x.log_softmax(-1), x.sum(), i.sum(1), (x > 0).sum((0, 2), True), x.mean(), x.amax((1, 2)), x.var(1), x.std()),
        *(*x.min(2), x.argmax(), (i > 3).any(-1), (i > -4).all(), x.cumsum(2), *x.topk(2), F.normalize(x)),
        *(attend(heads, heads, heads, is_causal=True), attend(heads, heads, heads, mask, scale=0.3)),
        attend(heads[:, :, :2], heads, heads, x[:, :, :2]),
    ]


@pytest.mark.parametrize("function", [elementwise, movement, layers])
def test_operators_match_pytorch(function, device, runs):
    shape = (2, 4, 6, 6)
    inputs = [x.to(device) for x in (torch.randn(shape), torch.randint(-5, 6, shape), torch.randn(4, 4, 3, 3))]
    same(compiled(function)(*inputs), function(*inputs))
    assert len(runs) == 1


@pytest.mark.parametrize("name", ["flash", "efficient", "cudnn"])
def test_the_gpus_forms_of_attention_translate(name):
    from torch.fx.experimental.proxy_tensor import make_fx

    from smelt._torch.backend import divide

    def attention(q, bias):
        operator = getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention").default
        middle = (0.0, True) if name == "flash" else (bias, False, 0.0, False)
        return [operator(q, q, q, *middle, scale=0.5)[0]]

    # Only shapes are traced, so the graph needs no GPU although these operators do.
    q, bias = torch.randn(2, 2, 8, 8), torch.randn(2, 2, 8, 8)
    graph = make_fx(attention, tracing_mode="fake")(q, bias)
    expected = F.scaled_dot_product_attention(
        q, q, q, None if name == "flash" else bias, is_causal=name == "flash", scale=0.5
    )
    same(divide(graph, set(), {}, pytest.fail)([q, bias])[0], expected)


def test_one_engine_takes_every_shape_and_copies_no_tensor(device, runs):
    network = small_network(device)
    function = compiled(network, dynamic=True, freeze=True)
    for shape in [(2, 3, 8, 10), (5, 3, 12, 6)]:
        x = torch.randn(shape, device=device).contiguous(memory_format=torch.channels_last)
        y = function(x)
        same(y, network(x))
        _, feeds, outputs = runs[-1]
        assert [feed.data_ptr() for feed in feeds.values()] == [x.data_ptr()]
        assert [output.data_ptr() for output in outputs.values()] == [y.data_ptr()]
    assert len(engines_in(runs)) == 1


def test_pytorch_keeps_what_smelt_lacks_and_sizes_cross_over(device, runs):
    def function(x, count):
        a = (x * 2).flatten()
        b = torch.lgamma(a.abs() + 1)
        return (a + b).view(x.shape[1], -1)[: count // 2] * x.shape[0], torch.lgamma(b + 1).view(x.shape[0], -1)

    notices = []
    fast = compiled(function, notices, dynamic=True)
    for rows, columns, count in [(3, 8, 6), (4, 9, 9)]:
        x = torch.randn(rows, columns, device=device)
        same(fast(x, count), function(x, count))
    assert notices == ["PyTorch runs aten.lgamma.default"] and len(engines_in(runs)) == 2


def test_aliases_mutations_strides_and_random_numbers_are_pytorchs(device):
    def function(x, total):
        total += x.sum()
        y = x.t().sin()
        return x[1:, 1], y, y[2:], torch.rand_like(y) + torch.lgamma(y) * 0 + torch.rand(y.shape, device=x.device)

    x = torch.rand(3, 4, device=device) + 0.1
    results = []
    for each in (compiled(function, []), function):
        torch.manual_seed(1)
        total = torch.ones((), device=device)
        results.append([*each(x, total), total])
    same(*results)
    view, y, tail, *_ = results[0]
    assert (view.data_ptr(), tail.data_ptr(), y.stride()) == (
        x[1:, 1].data_ptr(),
        y[2:].data_ptr(),
        results[1][1].stride(),
    )


@pytest.mark.parametrize("road", ["data", "dlpack", "batch norm", "address"])
def test_every_write_to_a_weight_is_seen_by_default(device, road):
    network, x = small_network(device), torch.randn(2, 3, 8, 8, device=device)
    weight, norm, function = network[-1].weight, network[1], compiled(network)
    # Both are taken before the first call.
    alias, address = torch.from_dlpack(weight.detach()), weight.data_ptr()
    if road == "address" and device != "cpu":
        pytest.skip("the host cannot write to a GPU's address")
    for step in range(4):
        same(function(x), network(x))
        if road == "data":
            weight.data += 1
        elif road == "dlpack":
            alias[-1, -1] += 1
        elif road == "batch norm":
            F.batch_norm(network[0](x), norm.running_mean, norm.running_var, training=True, momentum=0.5)
        else:
            ctypes.c_float.from_address(address).value = step


def test_tensors_that_a_flag_negates(device):
    x = torch.randn(3, 4, device=device)
    negated, model = torch._neg_view(x), make_model("(float[A,B] x) => (float[A,B] y) { y = Relu(x) }")
    assert negated.is_neg() and negated.is_contiguous()
    engine = smelt.build(model, device=device)
    for feed in (negated, torch.complex(x, x).conj().imag):
        same(engine.run({"x": feed})["y"], (-x).relu())
    session = smelt.ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for feed in (negated.cpu(), smelt.ort.OrtValue.from_dlpack(negated.cpu())):
        assert_same(session.run(None, {"x": feed})[0], (-x).relu().cpu().numpy())
    same(engine.run({"x": torch._efficientzerotensor((3, 4), device=device)})["y"], x * 0)

    linear = nn.Linear(4, 4, device=device).eval()
    linear.weight = nn.Parameter(torch._neg_view(linear.weight.detach()))
    same(
        smelt.from_torch(linear, negated, device=device, precision="fp32").run({"input": negated})["output"], linear(-x)
    )
    for freeze in (None, True, False):
        torch.compiler.reset()
        fast = compiled(linear, [], freeze=freeze)
        for feed in (negated, x):
            same(fast(feed), linear(feed))
    same(compiled(lambda x: torch._neg_view(x.sin()).exp(), [])(x), (-x.sin()).exp())


def test_changed_weights_are_seen_and_builds_are_bounded(device, runs):
    network, x = small_network(device), torch.randn(2, 3, 8, 8, device=device)
    function = compiled(network, freeze=True)
    for step in range(6):
        same(function(x), network(x))
        if step % 2:
            network[-1].weight.mul_(2)
        else:
            network[-1].weight.data = network[-1].weight + 1
    assert [len(engine.inputs) for engine in engines_in(runs)] == [1, 1, 2]


@pytest.mark.parametrize("writer", ["batch norm", "fused optimiser"])
def test_writes_that_pytorch_does_not_count_are_seen(device, runs, writer):
    network, x = small_network(device), torch.randn(2, 3, 8, 8, device=device)
    function, optimiser = compiled(network, freeze=True), torch.optim.SGD(network.parameters(), lr=0.1, fused=True)
    for _ in range(5):
        same(function(x), network(x))
        if writer == "batch norm":
            network.train()(x * 3 + 1)
            network.eval()
        else:
            with torch.enable_grad():
                network(x).sum().backward()
            optimiser.step()
    assert len(engines_in(runs)) == 3


def test_gradients_are_pytorchs(device, runs):
    network, x, notices = small_network(device), torch.randn(2, 3, 8, 8, device=device), []
    with torch.enable_grad():
        ours, theirs = (
            torch.autograd.grad(each(x).square().sum(), list(network.parameters()))
            for each in (compiled(network, notices), network)
        )
    same(ours, theirs, 1e-3)
    assert runs and "torch.no_grad()" in notices[0]


def test_a_part_that_does_not_build_is_left_to_pytorch(monkeypatch):
    def refuse(*arguments, **options):
        raise smelt.UnsupportedError("a limit")

    monkeypatch.setattr("smelt._torch.writer.build", refuse)
    x, notices = torch.randn(3, 4), []
    same(compiled(lambda x: x.sin().view(x.shape[0] * 2, -1) + 1, notices, dynamic=True)(x), x.sin().view(6, -1) + 1)
    assert notices == ["PyTorch runs a part of the graph that Smelt cannot build: a limit"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_models_keep_their_types(device, dtype, autocast):
    network, x = small_network(device), torch.randn(2, 3, 8, 8, device=device)
    if not autocast:
        network, x = network.to(dtype), x.to(dtype)
    with torch.autocast(device, dtype) if autocast else contextlib.nullcontext():
        same(compiled(network)(x), network(x), 5e-2)


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, mask, gain=1.0):
        y = self.linear(x) * mask * gain + torch.tensor([1.0, 2.0, 3.0])
        return {"scores": y.softmax(-1), "nothing": None, "x": y.flatten()}


def test_from_torch_names_ports_and_frees_axes(device):
    module, batch = TwoHeads().eval(), {0: "batch"}
    examples = {"x": torch.randn(1, 4), "mask": torch.ones(1, 1), "gain": 2.0}
    engine = smelt.from_torch(
        module, examples, dynamic_shapes={"x": batch, "mask": batch}, device=device, precision="fp32"
    )
    assert [(port.name, port.shape) for port in engine.inputs] == [("x", ("batch", 4)), ("mask", ("batch", 1))]
    x, mask = torch.randn(5, 4), torch.rand(5, 1)
    expected = module(x, mask, 2.0)
    outputs = engine.run({"x": x.numpy(), "mask": mask.numpy()})
    assert_same(outputs, {"scores": expected["scores"].numpy(), "x_out": expected["x"].numpy()})


def test_from_torch_keeps_inputs_apart_that_share_an_example():
    class Difference(nn.Module):
        def forward(self, A, B):
            return A - 2 * B

    x, free = torch.randn(2, 3), {"A": {-1: "width"}, "B": {1: "width"}}
    engine = smelt.from_torch(Difference(), (x, x), dynamic_shapes=free, device="cpu", on_notice=pytest.fail)
    assert [(port.name, port.shape) for port in engine.inputs] == [("A", (2, "width")), ("B", (2, "width"))]
    a, b = torch.randn(2, 2, 5)
    same(engine.run({"A": a, "B": b})["output"], a - 2 * b)


def test_from_torch_takes_a_module_on_any_device(device):
    network, x = small_network(device), torch.randn(2, 3, 8, 8, device=device)
    engine = smelt.from_torch(network, x, input_names=["image"], device=device, precision="fp32")
    same(engine.run({"image": x})["output"], network(x))


def test_from_torch_turns_to_the_onnx_exporter_for_the_rest():
    pytest.importorskip("onnxscript")

    class Gate(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    engine, x = smelt.from_torch(Gate(), torch.ones(3), device="cpu"), np.ones(3, np.float32)
    assert_same([engine.run({"x": sign * x})["output"] for sign in (1, -1)], [np.sin(x), np.cos(x)])


def test_mistakes_are_named():
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    x = torch.randn(2, 3, 8, 8)
    with pytest.raises(smelt.UsageError, match="call .eval()"):
        smelt.from_torch(small_network("cpu").train(), x)
    with pytest.raises(smelt.UsageError, match="output_names must be 1"):
        smelt.from_torch(nn.ReLU(), x, output_names=["a", "b"])
    with pytest.raises(smelt.UsageError, match="do not fit forward.input."):
        smelt.from_torch(nn.ReLU(), (x, x))
    with pytest.raises(smelt.UsageError, match="are for ..input"):
        smelt.from_torch(nn.ReLU(), x, dynamic_shapes={"x": {0: "batch"}})
    with pytest.raises(smelt.UsageError, match="axis 4 of 'input'"):
        smelt.from_torch(nn.ReLU(), x, dynamic_shapes={"input": {4: "batch"}})
    with pytest.raises(smelt.UnsupportedError, match="torch.compile"):
        smelt.from_torch(Branching(), x)
    with pytest.raises(Exception, match="no option precison"):
        torch.compile(nn.ReLU(), backend="smelt", options={"precison": "fp16"})(x)
