"""The field suite: the kinds of network that people deploy today. `workloads.py` loads and exports them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import torch
import torchvision.models as tv
from torch import Tensor, nn

Network = tuple[nn.Module, tuple[Tensor, ...]]


class Pick(nn.Module):
    """Gives a network positional inputs and plain tensors as outputs."""

    def __init__(self, net: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self.net, self.call = net, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.net, *inputs)


class DenseBlock(nn.Module):
    """A super-resolution block: each convolution reads all the earlier ones."""

    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(64 + 32 * i, 32 if i < 4 else 64, 3, padding=1) for i in range(5))

    def forward(self, x: Tensor) -> Tensor:
        seen = [x]
        for conv in self.convs[:-1]:
            seen.append(nn.functional.leaky_relu(conv(torch.cat(seen, 1)), 0.2))
        return x + 0.2 * self.convs[-1](torch.cat(seen, 1))


class Recogniser(nn.Module):
    """The recurrent half of a text or speech recogniser."""

    def __init__(self, cell: type[nn.RNNBase] = nn.LSTM, width: int = 256) -> None:
        super().__init__()
        self.rnn = cell(width, width, 2, batch_first=True, bidirectional=True)
        self.out = nn.Linear(2 * width, 96)

    def forward(self, x: Tensor) -> Tensor:
        return self.out(self.rnn(x)[0])


def hf(model: str, config: str, **settings: Any) -> nn.Module:
    import transformers

    return getattr(transformers, model)(getattr(transformers, config)(**settings))


def first(net: nn.Module) -> nn.Module:
    return Pick(net, lambda n, x: n(x)[0])


def images(batch: int, side: int) -> tuple[Tensor]:
    return (torch.rand(batch, 3, side, side),)


def yolo(name: str) -> nn.Module:
    os.environ["YOLO_OFFLINE"] = "true"  # without it the import probes the network
    from ultralytics.nn.tasks import DetectionModel

    net = DetectionModel(f"{name}.yaml", verbose=False)
    net.model[-1].export, net.model[-1].format = True, "onnx"
    return net


def upscaler(batch: int) -> Network:
    layers: list[nn.Module] = [nn.Conv2d(3, 64, 3, padding=1), *(DenseBlock() for _ in range(18))]
    for _ in range(2):
        layers += [nn.Upsample(scale_factor=2), nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(64, 3, 3, padding=1)), images(batch, 256)


def unet(batch: int) -> Network:
    from diffusers import UNet2DConditionModel

    net = Pick(UNet2DConditionModel(cross_attention_dim=768), lambda n, x, t, c: n(x, t, c, return_dict=False)[0])
    return net, (torch.randn(batch, 4, 64, 64), torch.full((batch,), 500), torch.randn(batch, 77, 768))


def vocoder(batch: int) -> Network:
    return hf("SpeechT5HifiGan", "SpeechT5HifiGanConfig", initializer_range=0.03), (torch.randn(batch, 400, 80),)


def whisper(batch: int) -> Network:
    sizes = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}
    net = hf("WhisperModel", "WhisperConfig", **sizes, decoder_layers=1, decoder_attention_heads=12)
    return first(net.encoder), (torch.randn(batch, 80, 3000),)


def image_decoder(batch: int) -> Network:
    from diffusers import AutoencoderKL

    sizes = {"block_out_channels": (128, 256, 512), "layers_per_block": 2}
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 3, "up_block_types": ("UpDecoderBlock2D",) * 3}
    return AutoencoderKL(**sizes, **blocks).decoder, (torch.randn(batch, 4, 64, 64),)


def denoiser(batch: int) -> Network:
    """DDPM's for CIFAR-10."""
    from diffusers import UNet2DModel

    down = ("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D")
    up = ("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D")
    sizes = {"block_out_channels": (128, 256, 256, 256), "attention_head_dim": None}
    net = Pick(UNet2DModel(down_block_types=down, up_block_types=up, **sizes), lambda n, x, t: n(x, t, None, False)[0])
    return net, (torch.randn(batch, 3, 32, 32), torch.full((batch,), 500))


def prefill(batch: int) -> Network:
    sizes = {"hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24, "vocab_size": 32000}
    net = hf("Qwen2Model", "Qwen2Config", **sizes, num_attention_heads=14, num_key_value_heads=2)
    return Pick(net, lambda n, x: n(x, use_cache=False)[0]), (torch.randint(0, 32000, (batch, 1024)),)


NETWORKS: dict[str, Callable[[int], Network]] = {
    "yolo11m": lambda b: (yolo("yolo11m"), images(b, 640)),
    "rtdetr": lambda b: (Pick(hf("RTDetrModel", "RTDetrConfig"), lambda n, x: n(x)[0]), images(b, 640)),
    "convnext": lambda b: (tv.convnext_tiny(), images(b, 224)),
    "swin": lambda b: (tv.swin_t(), images(b, 224)),
    "depth": lambda b: (first(hf("DepthAnythingForDepthEstimation", "DepthAnythingConfig")), images(b, 518)),
    "sam": lambda b: (first(hf("SamVisionModel", "SamVisionConfig", initializer_range=0.02)), images(b, 1024)),
    "segformer": lambda b: (first(hf("SegformerForSemanticSegmentation", "SegformerConfig")), images(b, 512)),
    "upscaler": upscaler,
    "unet": unet,
    "video": lambda b: (tv.video.r3d_18(), (torch.rand(b, 3, 16, 112, 112),)),
    "whisper": whisper,
    "wav2vec2": lambda b: (first(hf("Wav2Vec2Model", "Wav2Vec2Config")), (torch.randn(b, 160000),)),
    "vocoder": vocoder,
    "lstm": lambda b: (Recogniser(), (torch.randn(b, 80, 256),)),
    "prefill": prefill,
    "vae": image_decoder,
    "groupnorm": lambda b: (tv.resnet50(norm_layer=lambda channels: nn.GroupNorm(32, channels)), images(b, 224)),
    # Siblings of those, which have no part in tuning.
    "gru": lambda b: (Recogniser(nn.GRU, 384), (torch.randn(b, 120, 384),)),
    "ddpm": denoiser,
    "yolo12s": lambda b: (yolo("yolo12s"), images(b, 640)),
    "resnext": lambda b: (tv.resnext50_32x4d(), images(b, 224)),
}


def load(name: str, batch: int) -> Network:
    model, inputs = NETWORKS[name](batch)
    model.eval()
    for key, vector in model.named_parameters():
        if vector.ndim == 1:
            vector.data += 0.02 * torch.randn_like(vector)  # so that a dropped bias shows
        elif "rel_pos" in key:
            nn.init.normal_(vector, std=0.02)  # they start at zero, and would fold away
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0  # fitted to the data, so that activations neither vanish nor overflow
    if norms:
        with torch.no_grad():
            model(*(torch.cat([x[:1], x[-1:].flip(-1)]) for x in inputs))
    return model.eval(), inputs
