"""One start of an application: prints the clocks at its first result. startup.py runs it.

python first_result.py RUNTIME MODEL INPUTS.npz DEVICE PRECISION THREADS
"""

import os
import sys
import time


def make_cuda_context() -> float:
    """Returns the seconds that the driver takes, which any CUDA program must spend."""
    import ctypes

    began = time.monotonic()
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    if driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0):
        sys.exit("no usable GPU")
    return time.monotonic() - began


def main(runtime: str, model: str, inputs: str, device: str, precision: str, threads: str) -> None:
    context_seconds = make_cuda_context() if device == "cuda" else 0.0
    import numpy as np

    feeds = dict(np.load(inputs))
    began = time.monotonic()
    if runtime == "smelt":
        import smelt

        smelt.build(model, device=device, precision=precision, threads=int(threads)).run(feeds)
    else:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(threads)
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds)
    print(time.monotonic(), time.process_time(), context_seconds, time.monotonic() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
