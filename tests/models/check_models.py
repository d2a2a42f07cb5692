"""Holds Smelt against ONNX Runtime on published models, each at several input sizes through one engine.

    python tests/models/check_models.py [NAME ...] [--device cuda] [--folder DIR]

It downloads from Hugging Face and exports with PyTorch, so it is not part of the default tests. Exports are kept in the
folder. The R-CNNs have seeded random weights.
"""

import argparse
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime

import smelt

TOLERANCE = 1e-3  # On each output's relative L2 error. Shapes and integers must be equal.
rng = np.random.default_rng(0)


def download(repository, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(repository, file)


def exported(path, make, **options):
    """`make` returns the module and its example inputs by name."""
    if not path.exists():
        import torch

        torch.manual_seed(0)
        module, inputs = make(torch)
        draft = path.with_suffix(".draft")
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            arguments = tuple(inputs.values())
            torch.onnx.export(
                module.eval(), arguments, draft, input_names=list(inputs), opset_version=17, dynamo=False, **options
            )
        draft.replace(path)
    return path


def wrapped(torch, net, forward):
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, *inputs):
            return forward(*inputs)

    return Wrapper()


def tokens(batch, length):
    return rng.integers(1000, 20000, (batch, length))


def pixels(*shape):
    return rng.random(shape, np.float32)


def minilm(folder):
    def feed(batch, length):
        mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
        ids = tokens(batch, length)
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}

    return download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), [feed(1, 9), feed(3, 70), feed(2, 1)]


def piper(folder):
    def feed(length):
        no_noise = np.array([0, 1, 0], np.float32)
        return {"input": rng.integers(1, 130, (1, length)), "input_lengths": np.array([length]), "scales": no_noise}

    voice = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    return voice, [feed(3), feed(12), feed(41)]


def detr(folder):
    def make(torch):
        from transformers import DetrForObjectDetection

        net = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
        module = wrapped(torch, net, lambda image: net(image, return_dict=False)[:2])
        return module, {"image": torch.rand(1, 3, 160, 192)}

    path = exported(folder / "detr.onnx", make, dynamic_axes={"image": {0: "N", 2: "H", 3: "W"}})
    return path, [{"image": pixels(1, 3, 160, 192)}, {"image": pixels(2, 3, 131, 250)}]


def gpt2(folder):
    names = [f"past{i}" for i in range(24)]

    def make(torch):
        from transformers import DynamicCache, GPT2LMHeadModel

        net = GPT2LMHeadModel.from_pretrained("openai-community/gpt2")

        def step(ids, mask, positions, *past):
            cache = DynamicCache()
            for layer in range(12):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            bias = (1 - mask) * torch.finfo(torch.float32).min
            logits = net(ids, past_key_values=cache, attention_mask=bias, position_ids=positions).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

        return wrapped(torch, net, step), {name: torch.from_numpy(x) for name, x in feed(2, 3, 5).items()}

    def feed(batch, length, past):
        mask = np.tri(length, past + length, past, np.float32)[None, None]
        positions = np.tile(np.arange(past, past + length), (batch, 1))
        cache = {name: pixels(batch, 12, past, 64) for name in names}
        return {"ids": tokens(batch, length), "mask": mask, "positions": positions, **cache}

    axes = {"ids": {0: "N", 1: "S"}, "mask": {2: "S", 3: "T"}, "positions": {0: "N", 1: "S"}}
    path = exported(folder / "gpt2.onnx", make, dynamic_axes=axes | {name: {0: "N", 2: "P"} for name in names})
    return path, [feed(1, 7, 0), feed(1, 1, 7), feed(2, 3, 20)]


def whisper(folder):
    def make(torch):
        from transformers import WhisperForConditionalGeneration

        net = WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
        module = wrapped(torch, net, lambda audio, ids: net(audio, decoder_input_ids=ids, use_cache=False).logits)
        return module, {"audio": torch.rand(1, 80, 3000), "ids": torch.from_numpy(tokens(1, 4))}

    path = exported(folder / "whisper.onnx", make, dynamic_axes={"audio": {0: "N"}, "ids": {0: "N", 1: "S"}})
    return path, [{"audio": pixels(n, 80, 3000), "ids": tokens(n, s)} for n, s in ((1, 4), (2, 9))]


def rcnn(folder, name, least_score):
    def make(torch):
        import torchvision

        net = getattr(torchvision.models.detection, f"{name}_resnet50_fpn")(
            weights_backbone=None,
            num_classes=5,
            min_size=128,
            max_size=192,
            box_score_thresh=0,
            rpn_post_nms_top_n_test=50,
            box_detections_per_img=10,
        )
        image = torch.rand(3, 120, 160)
        # Fitted norms keep the activations in range, and a stronger classifier keeps the scores apart.
        for norm in net.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0
        with torch.no_grad():
            net.backbone.train()(net.transform.normalize(image)[None])
            net.roi_heads.box_predictor.cls_score.weight *= 4
        net.roi_heads.score_thresh = least_score
        return wrapped(torch, net, lambda image: tuple(net([image])[0].values())), {"image": image}

    path = exported(folder / f"{name}_{least_score}.onnx", make, dynamic_axes={"image": {1: "H", 2: "W"}})
    return path, [{"image": pixels(3, 120, 160)}, {"image": pixels(3, 150, 97)}]


MODELS = {
    "minilm": minilm,
    "piper": piper,
    "detr": detr,
    "gpt2": gpt2,
    "whisper": whisper,
    "faster_rcnn": lambda folder: rcnn(folder, "fasterrcnn", 0.05),
    "faster_rcnn_empty": lambda folder: rcnn(folder, "fasterrcnn", 1.0),
    "mask_rcnn": lambda folder: rcnn(folder, "maskrcnn", 0.05),
    "mask_rcnn_empty": lambda folder: rcnn(folder, "maskrcnn", 1.0),
}


def error_of(actual, expected):
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return np.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else np.inf
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def check(name, folder, device):
    path, feeds = MODELS[name](folder)
    start = time.perf_counter()
    engine = smelt.build(path, device=device, precision="fp32")
    print(f"{name}: built in {time.perf_counter() - start:.1f} s")
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    passed = True
    for feed in feeds:
        expected = session.run(None, feed)
        worst = np.max([error_of(*pair) for pair in zip(engine.run(feed).values(), expected, strict=True)])
        passed &= bool(worst < TOLERANCE)
        print(f"  {next(iter(feed.values())).shape} -> {expected[0].shape}: error {worst:.1e}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "build" / "models")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    onnxruntime.set_default_logger_severity(3)
    failed = [name for name in args.names if not check(name, args.folder, args.device)]
    print(f"failed: {', '.join(failed)}" if failed else "all match")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
