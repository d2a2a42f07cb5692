"""Many architectures, small and with random weights, as both of PyTorch's exporters write them."""

import functools

import numpy as np
from exporting import padding_mask, pixels, tokens

WORDS = 100
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = SMALL | {"vocab_size": WORDS, "pad_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 1, "use_cache": False}


def small_transformer(name, config):
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**config))


def text(name, config):
    def make():
        net = small_transformer(name, config)
        extra = ["decoder_input_ids"] if net.config.is_encoder_decoder else []
        return net, lambda ids, mask: net(input_ids=ids, attention_mask=mask, **dict.fromkeys(extra, ids))[0]

    feeds = [{"ids": tokens(n, s, WORDS), "mask": padding_mask(n, s)} for n, s in ((2, 11), (1, 5), (3, 24))]
    return make, feeds, {name: {0: "N", 1: "S"} for name in feeds[0]}


def images(make, sizes):
    feeds = [{"image": pixels(n, 3, *size)} for n, size in zip((2, 1), sizes, strict=True)]
    return make, feeds, {"image": {0: "N"} if sizes[0] == sizes[1] else {0: "N", 2: "H", 3: "W"}}


def vision(name, config, sizes=((64, 96), (96, 64))):
    def make():
        net = small_transformer(name, config)
        return net, lambda image: net(image)[0]

    return images(make, sizes)


def torchvision_net(name, **options):
    def make():
        import torch
        import torchvision

        net = torchvision.models.get_model(name, **options)
        # Fitted norms keep the activations from vanishing.
        for norm in net.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0
        with torch.no_grad():
            net.train()(torch.rand(4, 3, 64, 64))
        return net, lambda image: y["out"] if isinstance(y := net(image), dict) else y

    return images(make, ((64, 96), (75, 64)))


def speech():
    def make():
        layers = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 16}
        net = small_transformer("Wav2Vec2ForCTC", SMALL | layers)
        return net, lambda audio: net(audio).logits

    return make, [{"audio": pixels(2, 800)}, {"audio": pixels(1, 333)}], {"audio": {0: "N", 1: "T"}}


def packed_recurrence():
    def make():
        import torch
        from torch.nn.utils import rnn

        net = torch.nn.ModuleList([torch.nn.LSTM(8, 12, 2, bidirectional=True), torch.nn.GRU(24, 6)])

        def run(x, lengths):
            packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
            return net[1](rnn.pad_packed_sequence(net[0](packed)[0])[0])

        return net, run

    feeds = [{"x": pixels(max(lengths), len(lengths), 8), "lengths": np.array(lengths)} for lengths in ([4, 9], [20])]
    return make, feeds, {"x": {0: "T", 1: "N"}, "lengths": {0: "N"}}


def scripted_decoder():
    """A loop with an early stop, a branch, a list and a tensor that starts as an empty vector."""

    def make():
        import torch

        class Decoder(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.cell = torch.nn.Linear(8, 8)

            def forward(self, x):
                states, history = [x], torch.zeros(0)
                while len(states) < 9 and bool(x.abs().sum() < 1000):
                    x = self.cell(x) * 3
                    x = torch.relu(x) if bool(x.sum() > 0) else -x
                    states.append(x)
                    history = torch.cat([history, x.mean().reshape(1)])
                return torch.stack(states), history

        return Decoder(), None

    return make, [{"x": pixels(2, 8)}, {"x": pixels(5, 8) * 20}], {"x": {0: "N"}}


def spectrogram():
    def make():
        import torch

        window = torch.hann_window(400)

        def power(audio):
            return torch.stft(audio, 400, 160, window=window, return_complex=False).square().sum(-1)

        return torch.nn.Identity(), power

    return make, [{"audio": pixels(2, 4000)}, {"audio": pixels(1, 16000)}], {"audio": {0: "N", 1: "T"}}


STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [8, 16, 16, 32]}
SEQUENCE_TO_SEQUENCE = {"vocab_size": WORDS, "d_model": 32, "use_cache": False}
TRACED = {
    "bart": text("BartModel", SEQUENCE_TO_SEQUENCE | {"encoder_layers": 1, "decoder_layers": 1}),
    "convnext": vision("ConvNextV2Model", STAGES),
    "deberta": text("DebertaV2Model", TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}),
    "dinov2": vision("Dinov2Model", SMALL | {"patch_size": 8, "image_size": 32}),
    "llama": text("LlamaForCausalLM", DECODER),
    "lraspp": torchvision_net("lraspp_mobilenet_v3_large", weights_backbone=None),
    "mpnet": text("MPNetModel", TEXT),
    "packed_recurrence": packed_recurrence(),
    "scripted_decoder": scripted_decoder(),
    "segformer": vision("SegformerForSemanticSegmentation", STAGES | {"num_attention_heads": [1, 1, 2, 2]}),
    "shufflenet": torchvision_net("shufflenet_v2_x0_5"),
    "spectrogram": spectrogram(),
    "swin": vision("SwinModel", {"embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}),
    "t5": text("T5Model", SEQUENCE_TO_SEQUENCE | {"num_layers": 1, "d_ff": 48, "d_kv": 8}),
    "wav2vec2": speech(),
}
CAPTURED = {
    "gemma": text("Gemma2ForCausalLM", DECODER | {"head_dim": 16, "sliding_window": 8}),
    "modernbert": text("ModernBertModel", TEXT | {"local_attention": 8}),
    "qwen": text("Qwen3ForCausalLM", DECODER | {"head_dim": 16}),
    **{f"{name}_dynamo": TRACED[name] for name in ("convnext", "dinov2", "t5", "wav2vec2")},
}


def exported(name, recipe, dynamo, source):
    make, feeds, axes = recipe
    return source.export(name, make, feeds[0], axes, dynamo=dynamo), feeds


MODELS = {name: functools.partial(exported, name, recipe, False) for name, recipe in TRACED.items()}
MODELS |= {name: functools.partial(exported, name, recipe, True) for name, recipe in CAPTURED.items()}
