"""Files that are not what they seem, in each place that takes one; odd paths; odd locales."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from cli_support import call, refusal, save_model
from support import assert_same, make_model, normal

import smelt

pytestmark = pytest.mark.usefixtures("in_tmp_path")
DENSE = "(float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }"
W = normal(32, 32)
CPU = ("--device", "cpu")

FAILED_DOWNLOADS = {
    "empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "web page": b"\xef\xbb\xbf\r\n<!DOCTYPE HTML>\r\n<html><title>Sign in</title></html>",
}
OTHER_FORMATS = {
    "TensorRT plan": b"ftrt" + bytes(200),
    "TensorRT plan,": b'\x0c\0\0\0{"batch": 1}ptrt' + bytes(200),
    "PyTorch checkpoint or another zip": b"PK\x03\x04" + bytes(200),
    "PyTorch checkpoint or another pickle": pickle.dumps({"weight": 1}, 2),
    "safetensors": b'\x08\x01\0\0\0\0\0\0{"w":{"dtype":"F32"}}',
    "GGUF": b"GGUF\x03\0\0\0" + bytes(200),
    "TensorFlow Lite": b"\x1c\0\0\0TFL3" + bytes(200),
    "JSON": b'{"architectures": []}',
}


@pytest.mark.parametrize(("what", "content"), (FAILED_DOWNLOADS | OTHER_FORMATS).items(), ids=lambda part: part[:9])
def test_in_place_of_a_model_or_an_engine(what, content):
    Path("given").write_bytes(content)
    for read in smelt.build, smelt.load:
        with pytest.raises(smelt.FileError, match=f"'given'.* {what}"):
            read("given", device="cpu")
    assert what in refusal("run", "given", *CPU)


@pytest.mark.parametrize("what", FAILED_DOWNLOADS)
def test_in_place_of_weights_inputs_or_labels(what):
    onnx.save(make_model(DENSE, {"w": W}), "outer.onnx", save_as_external_data=True, location="w.bin")
    for name in "w.bin", "x.npy", "labels.txt":
        Path(name).write_bytes(FAILED_DOWNLOADS[what])
    run = ("run", save_model(DENSE, weights={"w": W}), *CPU)
    for name, message in (
        ("w.bin", refusal("run", "outer.onnx", *CPU)),
        ("x.npy", refusal(*run, "--input", "x.npy")),
        ("labels.txt", refusal(*run, "--labels", "labels.txt")),
    ):
        assert name in message and what in message


@pytest.fixture
def quantize(in_tmp_path):
    return "build", save_model(DENSE, weights={"w": W}), *CPU, "--precision", "int8", "-o", "m.smelt"


@pytest.mark.parametrize("what", FAILED_DOWNLOADS)
def test_in_place_of_a_calibration(what, quantize):
    Path("scales").write_bytes(FAILED_DOWNLOADS[what])
    assert f"'scales' is {'' if what == 'empty' else 'a '}{what}" in refusal(*quantize, "--calibration-file", "scales")


def test_a_calibration_that_an_editor_saved(quantize):
    engines = []
    for text, how in (
        ("TRT-8601-EntropyCalibration2\nx: 3c010204\ny: 3d810204\n", "ascii"),
        ("\r\nTRT-8601-EntropyCalibration2\r\n\r\nx: 3c010204\r\ny: 3d810204 \r\n\r\n", "utf-8-sig"),
    ):
        Path("scales").write_bytes(text.encode(how))
        call(*quantize, "--calibration-file", "scales")
        engines.append(Path("m.smelt").read_bytes())
    assert engines[0] == engines[1]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8", "xx_NOWHERE.UTF-8"])
def test_paths_with_spaces_and_accents(locale, monkeypatch):
    folder = Path("Mes modèles (№ 2)")
    folder.mkdir()
    monkeypatch.setenv("LC_ALL", locale)
    monkeypatch.setenv("SMELT_CACHE_DIR", str(folder / "mémoire cache"))
    onnx.save(make_model(DENSE, {"w": W}), folder / "été 1.onnx", save_as_external_data=True, location="poids é.bin")
    x = normal(1, 32)
    np.save(folder / "entrée 1.npy", x)
    assert call("build", folder / "été 1.onnx", *CPU, "-o", folder / "moteur ü.smelt").stderr == ""
    call("run", folder / "moteur ü.smelt", "--input", f"x={folder}/entrée 1.npy", "-o", folder / "résultat 1.npz")
    assert_same(np.load(folder / "résultat 1.npz")["y"], x @ W)
    assert "été 1.onnx" in call("cache", "list").stdout


def test_a_locale_with_a_decimal_comma_and_a_dotless_i():
    if not shutil.which("localedef") or not Path("/usr/share/i18n/locales/tr_TR").exists():
        pytest.skip("the sources of locales are not installed")
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", "./dotless"], check=True)
    graph = """(float[1, 1, 1] x) => (float[] y) <float[1, 1, 1] w = {0.25}> {
        y = RNN<hidden_size = 1, activations = ["SIGMOID"]>(x, w, w) }"""
    script = """import locale, smelt
locale.setlocale(locale.LC_ALL, "")
engine = smelt.build("model.onnx", device="cpu")
print(locale.str(0.5), round(engine.run({"x": [[[2.0]]]})["y"].item(), 4))"""
    save_model(graph)
    environment = os.environ | {"LOCPATH": os.getcwd(), "LC_ALL": "dotless", "SMELT_CACHE_LIMIT": "1.5GiB"}
    environment["PYTHONPATH"] = os.path.dirname(smelt.__path__[0])
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "0,5 0.6225\n"
