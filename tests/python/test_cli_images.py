"""Images as inputs of the command, held against Pillow."""

from pathlib import Path

import numpy as np
import pytest
from cli_support import identity, received, refusal
from PIL import Image, ImageOps

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PIXELS = np.random.default_rng(0).integers(0, 256, (30, 45, 3), np.uint8)
ANY_SIZE = "uint8[1, H, W, 3]"


@pytest.fixture
def photo(in_tmp_path):
    Image.fromarray(PIXELS).save("photo.png")
    return "--input", "photo.png"


def resized(width, height):
    """Channel by channel in floats, since Pillow rounds bytes after each axis."""
    planes = [Image.fromarray(PIXELS[..., c].astype(np.float32) / 255) for c in range(3)]
    return np.stack([plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes])[None]


@pytest.mark.parametrize("name", ["photo.png", "photo.bmp", "photo.webp", "photo.tif"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "1"])
def test_formats_and_colour_modes(name, mode):
    Image.fromarray(np.dstack([PIXELS, PIXELS[::-1, :, 0]]) if mode == "RGBA" else PIXELS).convert(mode).save(name)
    np.testing.assert_array_equal(received(ANY_SIZE, "-i", name)[0], Image.open(name).convert("RGB"))


@pytest.mark.parametrize(
    ("name", "options"), [("photo.png", {}), ("photo.tif", {"compression": "tiff_lzw", "strip_size": 500})]
)
def test_grey_with_alpha(name, options):
    Image.fromarray(PIXELS[..., :2]).save(name, **options)
    np.testing.assert_array_equal(received(ANY_SIZE, "-i", name)[0], PIXELS[..., [0, 0, 0]])


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_a_tiff_in_tiles(planes):
    stored = PIXELS if planes == "contig" else PIXELS.transpose(2, 0, 1)
    pytest.importorskip("tifffile").imwrite("photo.tif", stored, photometric="rgb", planarconfig=planes, tile=(16, 16))
    np.testing.assert_array_equal(received(ANY_SIZE, "-i", "photo.tif")[0], PIXELS)


def test_a_tiff_of_floats_is_refused():
    Image.fromarray(np.ones((3, 4), np.float32)).save("depth.tif")
    assert "floating-point" in refusal(*identity(ANY_SIZE), "-i", "depth.tif")


@pytest.mark.parametrize("name", ["photo.png", "photo.tif"])
def test_sixteen_bits_keep_their_resolution(name):
    grey = np.arange(1000, 1012, dtype=np.uint16).reshape(3, 4)
    Image.fromarray(grey).save(name)
    np.testing.assert_allclose(received("float[1, 1, 3, 4]", "-i", name)[0, 0], grey / 65535, rtol=1e-6)


@pytest.mark.parametrize(("mode", "progressive"), [("RGB", False), ("RGB", True), ("L", False), ("CMYK", False)])
def test_jpeg(mode, progressive):
    Image.fromarray(PIXELS).convert(mode).save("photo.jpg", progressive=progressive, subsampling=0)
    expected = np.asarray(Image.open("photo.jpg").convert("RGB"), int)
    # JPEG leaves a decoder's rounding open.
    np.testing.assert_allclose(received(ANY_SIZE, "-i", "photo.jpg")[0], expected, atol=3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    ("name", "byte_order", "rounding"),
    [("photo.png", "<", 0), ("photo.jpg", ">", 3), ("photo.webp", "<", 0), ("photo.tif", "<", 0)],
)
def test_exif_orientation(orientation, name, byte_order, rounding):
    exif = Image.Exif()
    exif.endian = byte_order
    exif[0x10F], exif[0x112] = "maker", orientation
    Image.fromarray(PIXELS).save(name, exif=exif, subsampling=0, lossless=True)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(name)), int)
    np.testing.assert_allclose(received(ANY_SIZE, "-i", name)[0], expected, atol=rounding)


@pytest.mark.parametrize(("height", "width"), [(8, 8), (64, 20), (1, 100)])
def test_stretching_is_antialiased(photo, height, width):
    np.testing.assert_allclose(received(f"float[N, 3, {height}, {width}]", *photo), resized(width, height), atol=1e-6)


def test_cropping_keeps_the_aspect_and_the_centre(photo):
    port = "float[N, 3, H, W]"
    cropped = received(port, *photo, "--shape", "x:1x3x12x12", "--resize", "crop")
    np.testing.assert_allclose(cropped, resized(18, 12)[..., 3:15], atol=1e-6)
    cropped = received(port, *photo, "--shape", "x:1x3x14x14", "--crop-fraction", 0.875)
    np.testing.assert_allclose(cropped, resized(24, 16)[..., 1:15, 5:19], atol=1e-6)


def test_normalisation_and_channel_order(photo):
    options = ("--scale", 255, "--mean", "104, 117,123", "--std", 2, "--bgr")
    expected = (PIXELS[..., ::-1] - np.array([104, 117, 123])) / 2
    np.testing.assert_allclose(received("float[H, W, 3]", *photo, *options), expected, atol=1e-4)


def test_layout_can_be_chosen_and_a_fixed_batch_is_filled(photo):
    np.testing.assert_array_equal(received("uint8[2, A, B, C]", *photo, "--layout", "nhwc"), [PIXELS, PIXELS])
    np.testing.assert_array_equal(received("uint8[N, A, B, C]", *photo)[0], PIXELS.transpose(2, 0, 1))


def test_options_that_do_not_fit_are_refused(photo):
    assert "not an image" in refusal(*identity("float[N, 10]"), *photo)
    assert "not an image" in refusal(*identity("float[N, 5, 8, 8]"), *photo)
    assert "--mean has 2" in refusal(*identity("float[N, 3, 8, 8]"), *photo, "--mean", "0,0", status=2)
    assert "--scale 255" in refusal(*identity("float[N, 3, 8, 8]"), *photo, "--mean", 127.5, status=2)


@pytest.mark.parametrize("name", ["photo.png", "photo.jpg", "photo.bmp", "photo.webp", "photo.tif", "photo.ppm"])
def test_an_image_cut_short_is_refused(name):
    Image.fromarray(PIXELS).save(name)
    whole = Path(name).read_bytes()
    for size in (10, 100, len(whole) * 3 // 4):
        Path(name).write_bytes(whole[:size])
        assert name in refusal(*identity(ANY_SIZE), "--input", name)
