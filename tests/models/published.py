"""Published models at their full size. Each function returns a file and the feeds to try."""

import functools

import numpy as np
from exporting import padding_mask, pixels, tokens


def minilm(source):
    def feed(batch, length):
        ids = tokens(batch, length)
        return {"input_ids": ids, "attention_mask": padding_mask(batch, length), "token_type_ids": np.zeros_like(ids)}

    def make():
        net = source.transformer("BertModel", None, hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
        return net, lambda *inputs: net(*inputs).last_hidden_state

    feeds = [feed(1, 9), feed(3, 70), feed(2, 1)]
    if source.is_trained:
        return source.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feeds
    return source.export("minilm", make, feeds[1], {name: {0: "N", 1: "S"} for name in feeds[1]}), feeds


def piper(source):
    """Piper's architecture is VITS. Its noise scales are zero, so that runs can be compared."""

    def make():
        net = source.transformer("VitsModel", None, vocab_size=130, noise_scale=0.0, noise_scale_duration=0.0)
        return net, lambda ids: net(ids).waveform

    feeds = [{"input": tokens(1, length, 130)} for length in (12, 3, 41)]
    if not source.is_trained:
        return source.export("piper", make, feeds[0], {"input": {1: "S"}}), feeds
    for feed in feeds:
        feed |= {"input_lengths": np.array([feed["input"].size]), "scales": np.array([0, 1, 0], np.float32)}
    return source.download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"), feeds


def detr(source):
    def make():
        import transformers

        backbone = transformers.ResNetConfig(out_features=["stage4"])
        net = source.transformer("DetrForObjectDetection", "facebook/detr-resnet-50", backbone_config=backbone)
        return net, lambda image: net(image, return_dict=False)[:2]

    feeds = [{"image": pixels(1, 3, 160, 192)}, {"image": pixels(2, 3, 131, 250)}]
    return source.export("detr", make, feeds[0], {"image": {0: "N", 2: "H", 3: "W"}}, has_trained_form=True), feeds


def gpt2(source):
    names = [f"past{i}" for i in range(24)]

    def make():
        import torch
        from transformers import DynamicCache

        net = source.transformer("GPT2LMHeadModel", "openai-community/gpt2")

        def step(ids, mask, positions, *past):
            cache = DynamicCache()
            for layer in range(12):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            bias = (1 - mask) * torch.finfo(torch.float32).min
            logits = net(ids, past_key_values=cache, attention_mask=bias, position_ids=positions).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

        return net, step

    def feed(batch, length, past):
        mask = np.tri(length, past + length, past, np.float32)[None, None]
        positions = np.tile(np.arange(past, past + length), (batch, 1))
        cache = {name: pixels(batch, 12, past, 64) for name in names}
        return {"ids": tokens(batch, length), "mask": mask, "positions": positions, **cache}

    axes = {"ids": {0: "N", 1: "S"}, "mask": {2: "S", 3: "T"}, "positions": {0: "N", 1: "S"}}
    axes |= {name: {0: "N", 2: "P"} for name in names}
    feeds = [feed(1, 7, 0), feed(1, 1, 7), feed(2, 3, 20)]
    return source.export("gpt2", make, feeds[2], axes, has_trained_form=True), feeds


def whisper(source):
    def make():
        net = source.transformer("WhisperForConditionalGeneration", "openai/whisper-tiny")

        def transcribe(audio, ids):
            return net(audio, decoder_input_ids=ids, decoder_attention_mask=ids > 0, use_cache=False).logits

        return net, transcribe

    feeds = [{"audio": pixels(n, 80, 3000), "ids": tokens(n, s)} for n, s in ((1, 4), (2, 9))]
    axes = {"audio": {0: "N"}, "ids": {0: "N", 1: "S"}}
    return source.export("whisper", make, feeds[0], axes, has_trained_form=True), feeds


SENTENCES = [
    "translate English to German: The ferry leaves at seven, unless the fog comes back.",
    "summarize: It rained all day, so we stayed inside, mended the nets and read aloud until the lamp ran dry.",
    "translate English to French: Nobody knew why the clock had stopped in 1999!",
    "question: What is kept in the shed? context: The shed holds two oars, a ladder and 40 jars of honey.",
]


def t5(name, repository, source):
    """Its trained residual stream is huge, most of all on real text. The decoder is fed the same tokens, shifted."""

    def make():
        shape = {"d_model": 512, "num_layers": 6, "decoder_start_token_id": 0}
        net = source.transformer("T5ForConditionalGeneration", repository, **shape)

        def translate(ids, mask, target):
            result = net(ids, attention_mask=mask, decoder_input_ids=target, use_cache=False)
            return result.logits, result.encoder_last_hidden_state

        return net, translate

    def feed(sentences):
        ids, mask = tokens(len(sentences), 9), padding_mask(len(sentences), 9)
        if source.is_trained:
            import transformers

            text = transformers.AutoTokenizer.from_pretrained(repository)(sentences, padding=True, return_tensors="np")
            ids, mask = text.input_ids, text.attention_mask
        return {"ids": ids, "mask": mask, "target": np.pad(ids, [(0, 0), (1, 0)])}

    feeds = [feed(SENTENCES), feed(SENTENCES[:1])]
    axes = {"ids": {0: "N", 1: "S"}, "mask": {0: "N", 1: "S"}, "target": {0: "N", 1: "T"}}
    return source.export(name, make, feeds[0], axes, has_trained_form=True), feeds


def rcnn(name, least_score, source):
    """The weights are always random. No box scores above 1."""
    feeds = [{"image": pixels(*shape)} for shape in ((3, 120, 160), (3, 150, 97))]

    def make():
        import torch
        import torchvision

        net = getattr(torchvision.models.detection, f"{name}_resnet50_fpn")(
            weights_backbone=None,
            num_classes=5,
            min_size=128,
            max_size=192,
            box_score_thresh=least_score,
            rpn_post_nms_top_n_test=50,
            box_detections_per_img=10,
        )
        # Fitted norms keep the activations in range, weak residual branches keep rounding errors from growing until
        # they move a mask by a pixel, and a stronger classifier keeps the scores apart.
        for place, norm in net.named_modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0
                torch.nn.init.constant_(norm.weight, 0.1 if place.endswith("bn3") else 1.0)
        with torch.no_grad():
            net.backbone.train()(net.transform.normalize(torch.from_numpy(feeds[0]["image"]))[None])
            net.roi_heads.box_predictor.cls_score.weight *= 4
        return net, lambda image: tuple(net([image])[0].values())

    return source.export(f"{name}-{least_score}", make, feeds[0], {"image": {1: "H", 2: "W"}}), feeds


MODELS = {
    "minilm": minilm,
    "piper": piper,
    "detr": detr,
    "gpt2": gpt2,
    "whisper": whisper,
    "t5_small": functools.partial(t5, "t5_small", "google-t5/t5-small"),
    "flan_t5_small": functools.partial(t5, "flan_t5_small", "google/flan-t5-small"),
    "faster_rcnn": functools.partial(rcnn, "fasterrcnn", 0.05),
    "faster_rcnn_empty": functools.partial(rcnn, "fasterrcnn", 1.0),
    "mask_rcnn": functools.partial(rcnn, "maskrcnn", 0.05),
    "mask_rcnn_empty": functools.partial(rcnn, "maskrcnn", 1.0),
}
