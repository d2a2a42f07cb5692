"""An engine from `smelt.from_torch` gives PyTorch's result at every size, or refuses the size."""

import pytest

import smelt

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class Foreign(Net):
    """It has an operator that only PyTorch's ONNX exporter translates."""

    def forward(self, x):
        return super().forward(x + x.sign())


@pytest.fixture(params=[Net, Foreign], ids=["own", "exporter"])
def route(request):
    if request.param is Foreign:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    return request.param


def engine_of(net, example, free, device="cpu"):
    axes = free if isinstance(free, dict) else {axis: f"size{axis}" for axis in free}
    return smelt.from_torch(net.eval(), torch.randn(example), dynamic_shapes=[axes], device=device, precision="fp32")


def check(engine, net, *shapes):
    for shape in shapes:
        x = torch.randn(shape)
        with torch.no_grad():
            expected = torch.utils._pytree.tree_leaves(net(x))
        actual = [torch.from_numpy(y) for y in engine.run({"x": x.numpy()}).values()]
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def refuses(engine, text, *shapes):
    for shape in shapes:
        with pytest.raises(smelt.InputError, match=text):
            engine.run({"x": torch.randn(shape)})


def pools(x):
    return (
        *(F.adaptive_avg_pool2d(x, 7), F.adaptive_avg_pool2d(x, (1, None)), F.adaptive_avg_pool1d(x[0], 3)),
        *(F.adaptive_avg_pool3d(x, 3), *F.adaptive_max_pool2d(x.round(), (2, 5), return_indices=True)),
        F.adaptive_max_pool1d(x[0], 4),
    )


def resizes(x):
    return (
        *(F.interpolate(x, (5, 7), mode="area"), F.interpolate(x, scale_factor=0.5, mode="area")),
        *(F.interpolate(x, (26, 9)), F.interpolate(x, scale_factor=1.7), F.interpolate(x, scale_factor=(2, 3))),
        *(F.interpolate(x, (6, 22), mode="nearest-exact"), F.interpolate(x, scale_factor=1.05)),
    )


@pytest.mark.parametrize("function", [pools, resizes])
def test_windows_follow_the_size(function, route, device):
    net = route(function)
    engine = engine_of(net, (1, 2, 14, 14), (2, 3), device)
    check(engine, net, (1, 2, 14, 14), (1, 2, 21, 21), (1, 2, 5, 30), (1, 2, 2, 3))


@pytest.mark.parametrize("batch", [1, 2])
def test_guards_that_decide_no_result_refuse_no_size(batch, route):
    def function(x, convolution, encoder):
        y = F.max_pool2d(convolution(x), 3, 2, 1)
        return encoder(y.flatten(2).transpose(1, 2).contiguous())

    net = route(function, nn.Conv2d(2, 8, 3, 2, 1), nn.TransformerEncoderLayer(8, 2, 8, batch_first=True))
    check(engine_of(net, (batch, 2, 14, 14), (0, 2, 3)), net, (1, 2, 12, 9), (3, 2, 7, 16), (1, 2, 1, 1))


def test_a_branch_is_checked_in_a_saved_engine_too(route, device):
    net = route(lambda x: x * 2 if x.shape[0] > 4 and x.shape[1] % 2 else x + 1)
    engine = smelt.load(engine_of(net, (8, 3), (0, 1), device).serialize())
    refuses(engine, r"captured for x.shape\[0\] >.*, but x.shape\[0\] is 2", (2, 3))
    refuses(engine, r"% 2.* but x.shape\[1\] is 4", (8, 4))
    check(engine, net, (5, 7), (8, 3))


def test_a_guard_of_an_operator_does_not_hide_the_modules():
    net = Net(lambda x: F.max_pool2d(x, 2) * (2 if x.shape[2] % 2 == 0 else 3))
    engine = engine_of(net, (1, 1, 8, 8), (2, 3))
    check(engine, net, (1, 1, 6, 7))
    refuses(engine, "captured for", (1, 1, 7, 6))


@pytest.mark.parametrize("example", [1, 4])
@pytest.mark.parametrize("function", [lambda x: x.squeeze().softmax(0), lambda x: x.squeeze(0).cumsum(0)])
def test_a_squeeze_follows_the_size(function, example, device):
    net = Net(function)
    check(engine_of(net, (example, 3), [0], device), net, (1, 3), (2, 3), (5, 3))


def test_a_branch_for_one_sample_is_taken(device):
    net = Net(lambda x, linear: linear(x) - (x.mean(0) if x.shape[0] > 1 else 1), nn.Linear(3, 3))
    check(engine_of(net, (4, 3), [0], device), net, (1, 3), (2, 3))


def test_other_squeezes_are_checked(route):
    net = route(lambda x: x[1:].squeeze().softmax(0))
    engine = engine_of(net, (4, 3), [0])
    check(engine, net, (3, 3))
    refuses(engine, "captured for", (2, 3))


def test_the_number_of_pieces_is_checked(route):
    net = route(lambda x: [piece * 2 for piece in (*x.chunk(3), *x.split(4, 1))])
    engine = engine_of(net, (9, 9), (0, 1))
    check(engine, net, (3, 10), (7, 12), (20, 9))
    refuses(engine, "captured for", (4, 9), (9, 8), (9, 13))


def test_declared_ranges_and_multiples_are_checked(route):
    size = torch.export.Dim("size", min=3, max=6)
    net = route(lambda x: x * 2 if x.shape[0] > 2 else x)
    engine = engine_of(net, (4, 8), {0: size, 1: 2 * torch.export.Dim("half")})
    check(engine, net, (3, 4), (6, 10))
    refuses(engine, "captured for", (2, 8), (7, 8), (4, 7))


def test_a_dim_with_no_range_takes_every_size():
    net = Net(lambda x: x * 2)
    check(engine_of(net, (4, 3), {0: torch.export.Dim("batch")}), net, (0, 3), (1, 3))


def test_sizes_that_were_found_equal_are_checked(route):
    net = route(lambda x: x.sum() * (2 if x.shape[0] == x.shape[1] else 3))
    engine = engine_of(net, (4, 4), (0, 1))
    check(engine, net, (5, 5))
    refuses(engine, "captured for|differ|size", (4, 5))


def test_an_assertion_on_data_is_checked():
    pytest.importorskip("onnxscript")

    def function(x):
        count = (x > 0).sum().item()
        torch._check(count > 1)
        return x * 2 if count > 1 else x

    engine = smelt.from_torch(Net(function).eval(), torch.ones(3), device="cpu")
    assert engine.run({"x": torch.ones(3)})["output"].tolist() == [2, 2, 2]
    with pytest.raises(smelt.InputError, match="assertion"):
        engine.run({"x": -torch.ones(3)})


@pytest.mark.parametrize("look_up", [F.embedding, lambda i, w: w.index_select(0, i), lambda i, w: w[:, 0].gather(0, i)])
def test_a_negative_index_is_an_error(look_up, route, device):
    net = route(lambda x, table: look_up(x.long(), table.weight), nn.Embedding(5, 2)).eval()
    engine = smelt.from_torch(net, torch.ones(2), device=device)
    torch.testing.assert_close(engine.run({"x": torch.tensor([0.0, 3])})["output"], net(torch.tensor([0.0, 3])))
    with pytest.raises(smelt.InputError, match="an index is negative"):
        engine.run({"x": torch.tensor([0.0, -1])})


def test_arguments_that_the_exporter_passes_over_are_honoured_or_refused():
    pytest.importorskip("onnxscript")
    with pytest.raises(smelt.UnsupportedError, match="divisor_override"):
        engine_of(Net(lambda x: F.avg_pool2d(x, 2, divisor_override=3)), (1, 1, 4, 4), [0])
    with pytest.raises(smelt.UnsupportedError, match="with this reduce"):
        engine_of(Net(lambda x: x.scatter_reduce(1, (x > 0).long(), x, "mean")), (2, 4), [0])
    net = Foreign(lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1] > 0))
    check(smelt.from_torch(net.eval(), torch.randn(1, 2, 9, 4), device="cpu"), net, (1, 2, 9, 4))
    net = Foreign(lambda x: F.cross_entropy(x, x.argmin(1), label_smoothing=0.3))
    check(smelt.from_torch(net.eval(), torch.randn(4, 5), device="cpu"), net, (4, 5))
    net = Net(lambda x: F.interpolate(x, scale_factor=0.5, mode="bilinear", antialias=True))
    engine = engine_of(net, (1, 1, 8, 8), (2, 3))
    check(engine, net, (1, 1, 6, 12))
    refuses(engine, "captured for", (1, 1, 7, 12))


IN_TRAINING = {
    "dropout": Net(lambda x: F.dropout(x, 0.5)),
    "channels": Net(lambda x: F.dropout1d(x)),
    "alpha": Net(lambda x: F.alpha_dropout(x, training=True)),
    "feature": Net(lambda x: F.feature_alpha_dropout(x, training=True)),
    "in place": Net(lambda x: torch.dropout_(x + 1, 0.1, True)),
    "native": Net(lambda x: torch.native_dropout(x, 0.1, None)[0]),
    "attention": Net(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1)),
    "heads": Net(lambda x, layer: layer(x, x, x)[0], nn.MultiheadAttention(4, 2, dropout=0.1)),
    "recurrent": Net(lambda x, layer: layer(x)[0], nn.GRU(4, 4, 2, dropout=0.1)),
    "rrelu": Net(lambda x, layer: layer(x), nn.RReLU()),
    "by hand": Net(lambda x, layer: x * 2 if layer.training else x, nn.Identity()),
    "a number by hand": Net(lambda x, layer: x * torch.tensor(0.5 if layer.training else 1.0), nn.Identity()),
}


@pytest.mark.parametrize("name", IN_TRAINING)
def test_training_mode_is_refused(name):
    with pytest.raises(smelt.UsageError, match="training mode.*call .eval"):
        smelt.from_torch(IN_TRAINING[name], torch.randn(2, 3, 4), device="cpu")
    assert all(layer.training for layer in IN_TRAINING[name].modules())


def test_a_dropout_that_eval_does_not_reach_is_refused():
    with pytest.raises(smelt.UsageError, match="training=self.training"):
        smelt.from_torch(Net(F.dropout).eval(), torch.randn(2, 3), device="cpu")


def test_training_mode_is_fine_where_it_changes_nothing():
    net = Net(lambda x, rnn: F.dropout(rnn(x)[0], 0.0, rnn.training), nn.GRU(4, 4))
    check(smelt.from_torch(net, torch.randn(2, 3, 4), device="cpu"), net, (2, 3, 4))
