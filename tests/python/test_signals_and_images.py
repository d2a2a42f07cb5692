"""Fourier transforms of real lengths, and image decoding."""

import io

import numpy as np
import PIL.Image
import pytest
from node_support import Weight, node_model
from support import assert_same, make_model, normal, rng

import smelt


@pytest.mark.parametrize("length", [1, 17, 68, 400, 1024, 16000])
@pytest.mark.parametrize(
    ("parts", "attributes", "transform"),
    [
        (1, {"onesided": 1}, np.fft.rfft),
        (2, {}, np.fft.fft),
        (2, {"inverse": 1}, np.fft.ifft),
        (2, {"inverse": 1, "onesided": 1}, np.fft.irfft),
    ],
)
def test_fourier_transforms(device, length, parts, attributes, transform):
    x = normal(2, length // 2 + 3, parts)
    model, feed = node_model("DFT", [x, Weight(length)], free_axes=(0,), **attributes)
    exact = transform(x.astype(np.float64) @ [1, 1j] if parts == 2 else x[..., 0].astype(np.float64), length)
    expected = np.stack([exact.real, exact.imag] if np.iscomplexobj(exact) else [exact], -1).astype(np.float32)
    assert_same(smelt.build(model, device=device).run(feed)["out0"], expected, 1e-6)


@pytest.fixture(scope="module")
def decoder(device):
    return smelt.build(
        make_model("(uint8[N] file) => (uint8[H,W,3] y) { y = ImageDecoder(file) }", opset=20), device=device
    )


def encoded(kind, mode):
    file = io.BytesIO()
    PIL.Image.fromarray(rng.integers(0, 256, (9, 13, 3), np.uint8)).convert(mode).save(file, kind)
    return file


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("png", "P"),
        ("png", "RGBA"),
        ("png", "L"),
        ("bmp", "RGB"),
        ("ppm", "L"),
        ("tiff", "RGBA"),
        ("webp", "RGB"),
        ("jpeg", "L"),
    ],
)
def test_images_decode_as_in_pillow(decoder, kind, mode):
    file = encoded(kind, mode)
    expected = np.array(PIL.Image.open(file).convert("RGB"))
    assert_same(decoder.run({"file": np.frombuffer(file.getvalue(), np.uint8)})["y"], expected)


@pytest.mark.parametrize(
    ("content", "text"),
    [(b"", "is no JPEG, PNG"), (b"hello", "is no JPEG, PNG"), (encoded("png", "RGB").getvalue()[:60], "is damaged")],
    ids=["empty", "text", "cut short"],
)
def test_a_file_that_is_no_sound_image(decoder, content, text):
    with pytest.raises(smelt.Error, match=f"ImageDecoder 'y'.*{text}"):
        decoder.run({"file": np.frombuffer(content, np.uint8)})
