"""Transcribes speech with Whisper-tiny, as Optimum exports it, through `smelt.ort` and through ONNX Runtime.

    python tests/models/transcribe.py [--device cuda] [--folder DIR]

Both must give the same tokens. It needs espeak-ng, and optimum-onnx if the folder holds no export yet.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import wave
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers

import numpy as np
import onnxruntime
import transformers

import smelt.ort

SENTENCE = "Hello, this is a test of the speech recognition system."
RATE = 16000
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 60


def speak(text):
    recording = subprocess.run(["espeak-ng", "-v", "en-us", "--stdout", text], capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(recording)) as file:
        samples = np.frombuffer(file.readframes(len(recording)), np.int16) / 2**15
        return np.interp(np.arange(0, len(samples), file.getframerate() / RATE), np.arange(len(samples)), samples)


def transcribe(runtime, provider, folder, features, prompt):
    """Decodes greedily, with the feeds that Optimum makes."""
    encoder, decoder = (
        runtime.InferenceSession(str(folder / f"{name}.onnx"), providers=[provider])
        for name in ("encoder_model", "decoder_model_merged")
    )
    end = json.loads((folder / "config.json").read_text())["eos_token_id"]
    (states,) = encoder.run(None, {"input_features": features})
    # At first the encoder's cache is empty, though its length has the name of the length of the states.
    feed = {
        port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32)
        for port in decoder.get_inputs()
        if port.name.startswith("past")
    }
    feed |= {"input_ids": np.array([prompt]), "encoder_hidden_states": states, "use_cache_branch": np.array([False])}
    tokens = []
    while end not in tokens and len(tokens) < MOST_TOKENS:
        logits, *presents = decoder.run(None, feed)
        for port, present in zip(decoder.get_outputs()[1:], presents, strict=True):
            if ".decoder." in port.name or not tokens:
                feed[port.name.replace("present", "past_key_values")] = present
        tokens.append(int(logits[0, -1].argmax()))
        feed |= {"input_ids": np.array([tokens[-1:]]), "use_cache_branch": np.array([True])}
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "build/models/optimum-whisper")
    args = parser.parse_args()
    if not (args.folder / "decoder_model_merged.onnx").exists():
        subprocess.run(["optimum-cli", "export", "onnx", "--model", "openai/whisper-tiny", args.folder], check=True)
    onnxruntime.set_default_logger_severity(3)
    processor = transformers.WhisperProcessor.from_pretrained(args.folder)
    features = processor(speak(SENTENCE), sampling_rate=RATE, return_tensors="np").input_features
    task = (args.folder, features, processor.tokenizer.convert_tokens_to_ids(PROMPT))
    expected = transcribe(onnxruntime, "CPUExecutionProvider", *task)
    actual = transcribe(smelt.ort, f"{args.device.upper()}ExecutionProvider", *task)
    for name, tokens in ("ONNX Runtime", expected), ("Smelt", actual):
        print(f"{name}, {len(tokens)} tokens:{processor.decode(tokens, skip_special_tokens=True)}")
    return int(actual != expected)


if __name__ == "__main__":
    sys.exit(main())
