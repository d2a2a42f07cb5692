"""Checks that Smelt matches each program that it drops into, on ResNet-50 and BERT-base with random weights.

    python bench/check_hosts.py [--device cuda] [--jobs 8] [--networks resnet50 bert] [--routes ...]

The references are ONNX Runtime's CPU provider and eager PyTorch in FP32.
"""

from __future__ import annotations

import argparse
import faulthandler
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np

# The largest error allowed, over the largest value. A CPU computes in FP32 whatever is asked.
TOLERANCES = {"cpu": 1e-4, "fp32": 1e-4, "tf32": 5e-3, "fp16": 2e-2}
Pairs = list[tuple[Any, Any]]


def onnx_case(network: Any, inputs: Any, folder: Path) -> tuple[str, dict[str, Any], Any]:
    """The model's file, its feeds, and ONNX Runtime's own result."""
    import onnxruntime
    import workloads

    workloads.export(network, inputs, folder / "model.onnx", dynamic=True)
    feeds = {f"input{i}": x.numpy() for i, x in enumerate(inputs)}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    reference = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return str(folder / "model.onnx"), feeds, reference.run(None, feeds)[0]


def through_provider(network: Any, inputs: Any, folder: Path, device: str, precision: str) -> Pairs:
    import onnxruntime

    import smelt.ort

    model, feeds, expected = onnx_case(network, inputs, folder)
    onnxruntime.register_execution_provider_library("smelt", smelt.ort.get_library_path())
    devices = [found for found in onnxruntime.get_ep_devices() if found.ep_name == smelt.ort.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(devices, {"device": device, "precision": precision})
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    first = {name: x[:1] for name, x in feeds.items()}
    return [(session.run(None, feeds)[0], expected), (session.run(None, first)[0], expected[:1])]


def through_ort(network: Any, inputs: Any, folder: Path, device: str, precision: str) -> Pairs:
    import smelt.ort as ort

    model, feeds, expected = onnx_case(network, inputs, folder)
    gpu = ("TensorrtExecutionProvider", {"trt_fp16_enable": precision == "fp16", "use_tf32": precision != "fp32"})
    session = ort.InferenceSession(
        model, providers=[gpu if device == "cuda" else "CPUExecutionProvider"], enable_fallback=False
    )
    binding = session.io_binding()
    for name, x in feeds.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(x, device))
    binding.bind_output(session.get_outputs()[0].name, device)
    session.run_with_iobinding(binding)
    return [(session.run(None, feeds)[0], expected), (binding.copy_outputs_to_cpu()[0], expected)]


def through_from_torch(network: Any, inputs: Any, folder: Path, device: str, precision: str) -> Pairs:
    import smelt

    free = [{0: "batch"}] * len(inputs)
    engine = smelt.from_torch(network, inputs, dynamic_shapes=free, device=device, precision=precision)

    def run(*tensors: Any) -> Any:
        feeds = {port.name: x.to(device) for port, x in zip(engine.inputs, tensors, strict=True)}
        return engine.run(feeds)["output"].cpu()

    expected = network(*inputs)
    return [(run(*inputs), expected), (run(*(x[:1] for x in inputs)), expected[:1])]


def through_compile(network: Any, inputs: Any, folder: Path, device: str, precision: str) -> Pairs:
    import torch

    expected, notices = network(*inputs), list[str]()
    fast = torch.compile(
        network.to(device),
        backend="smelt",
        options={"precision": precision, "freeze": True, "on_notice": notices.append},
    )
    inputs = [x.to(device) for x in inputs]
    for x in inputs:
        torch._dynamo.mark_dynamic(x, 0)
    pairs = [(fast(*inputs).cpu(), expected)]
    with torch.compiler.set_stance("fail_on_recompile"):
        pairs.append((fast(*(torch.cat([x, x[:1]]) for x in inputs)).cpu()[2:], expected[:1]))
    if left := [line for line in notices if "PyTorch runs" in line]:
        raise RuntimeError(f"Smelt did not take the whole network: {left}")
    return pairs


ROUTES: dict[str, Callable[..., Pairs]] = {
    "compile": through_compile,
    "from_torch": through_from_torch,
    "provider": through_provider,
    "ort": through_ort,
}


def check(route: str, name: str, device: str, precision: str) -> bool:
    start = time.monotonic()
    try:
        import torch
        import workloads

        network, inputs = workloads.load(f"{name}:2")
        if name == "bert":
            inputs[1][1, 100:] = 0
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            pairs = ROUTES[route](network, inputs, Path(folder), device, precision)
    except Exception:
        print(f"{route:<12}{name:<10}FAILED\n{traceback.format_exc()}", flush=True)
        return False
    error = np.max([np.abs(np.asarray(a) - np.asarray(b)).max() / np.abs(np.asarray(b)).max() for a, b in pairs])
    passes = bool(error <= TOLERANCES["cpu" if device == "cpu" else precision])
    print(
        f"{route:<12}{name:<10}{'ok' if passes else 'FAILED':<8}error {error:.1e}  {time.monotonic() - start:.0f} s",
        flush=True,
    )
    return passes


def check_apart(case: tuple[str, str, str, str]) -> bool:
    """In a process of its own, so that a crash or a fault of the GPU spoils no other case."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), faulthandler.enable) as process:
            return process.submit(check, *case).result()
    except BrokenProcessPool:
        print(f"{case[0]:<12}{case[1]:<10}FAILED: its process died", flush=True)
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="tf32", choices=["fp32", "tf32", "fp16"])
    parser.add_argument("--networks", nargs="+", default=["bert", "resnet50"], choices=["bert", "resnet50"])
    parser.add_argument("--routes", nargs="+", default=list(ROUTES), choices=list(ROUTES))
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers
    os.environ.setdefault("OMP_NUM_THREADS", str(max(len(os.sched_getaffinity(0)) // arguments.jobs, 1)))
    cases = itertools.product(arguments.routes, arguments.networks, [arguments.device], [arguments.precision])
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(check_apart, cases))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
