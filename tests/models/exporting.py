"""Exports PyTorch modules to ONNX once, and makes seeded feeds."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Source:
    """Where models come from, and where their exports are kept."""

    folder: Path
    is_trained: bool

    def download(self, repository, file):
        from huggingface_hub import hf_hub_download

        return hf_hub_download(repository, file)

    def transformer(self, name, repository, **config):
        """`config` describes the architecture of `repository`, for when the weights are random."""
        import transformers

        kind = getattr(transformers, name)
        return kind.from_pretrained(repository) if self.is_trained else kind(kind.config_class(**config))

    def export(self, name, make, example, axes, *, has_trained_form=False, dynamo=False):
        """`make` returns a module, and a function of the tensors of `example` or None to have the module scripted.

        `axes` names each input's free axes.
        """
        path = self.folder / f"{name}{'' if self.is_trained and has_trained_form else '-random'}.onnx"
        if not path.exists():
            draft = path.with_suffix(".draft")
            write_onnx(draft, make, example, axes, dynamo)
            draft.replace(path)
        return path


def write_onnx(path, make, example, axes, dynamo):
    import torch

    torch.manual_seed(0)
    net, function = make()

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, *inputs):
            return function(*inputs)

    if dynamo:
        free = tuple(dict(axes.get(name, {})) for name in example)
        options = {"dynamic_shapes": (free,), "external_data": False, "verbose": False}
    else:
        options = {"dynamic_axes": axes, "opset_version": 17}
    arguments = tuple(map(torch.from_numpy, example.values()))
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = torch.jit.script(net.eval()) if function is None else Wrapper().eval()
        torch.onnx.export(module, arguments, path, input_names=list(example), dynamo=dynamo, **options)


def reseed():
    """A model's feeds must not depend on which models came before it."""
    rng.bit_generator.state = np.random.default_rng(0).bit_generator.state


def tokens(batch, length, vocabulary=20000):
    return rng.integers(5, vocabulary, (batch, length))


def padding_mask(batch, length):
    return (np.arange(length) < rng.integers(1, length + 1, (batch, 1))).astype(np.int64)


def pixels(*shape):
    return rng.random(shape, np.float32)
