"""Times PyTorch's fastest paths on the suite: one JSON line for each case and path.

    python peers.py --paths graph,compile --seconds 300 resnet50:1 bert:32

In FP16 every path runs channels-last. Each has cuDNN's autotuner on, and is replayed as a CUDA graph, so
no Python or launch overhead counts against it. A figure is the median time between two events
around one replay. Cases compile side by side; then all wait, and each is timed with the GPU
to itself. A case that hangs holds the others up until --seconds have passed.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from timing import event_ms

MODES = {"graph": None, "compile": "default", "autotune": "max-autotune-no-cudagraphs"}


def replay_ms(call: Callable[[], object]) -> float:
    import torch

    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return event_ms(graph.replay)


def measure(case: str, paths: list[str], precision: str, gpu: Any) -> Iterator[None]:
    """Yields wherever it must wait for all other cases: twice for each path."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    import torch
    import workloads
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    time_kernel = benchmarker.benchmark_gpu

    def alone(kernel: Callable[[], object], *args: Any, **kwargs: Any) -> Any:
        kernel()  # compile and load outside the lock
        with gpu:
            return time_kernel(kernel, *args, **kwargs)

    benchmarker.benchmark_gpu = alone
    config.freezing = True
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.set_grad_enabled(False)
    torch.set_num_threads(2)
    model, inputs = workloads.load(case)
    with gpu:
        inputs = workloads.move(case, model, inputs, "cuda", half=precision == "fp16")
        model(*inputs)

    for path in paths:
        began = time.time()
        torch.compiler.reset()
        run = torch.compile(model, mode=MODES[path], dynamic=False) if MODES[path] else model
        run(*inputs)
        torch.cuda.synchronize()
        ready_s = time.time() - began
        yield

        def call(run: Any = run) -> object:
            return run(*inputs)

        with gpu:
            # These copy from the host as they run, which a CUDA graph cannot hold.
            clock = event_ms if path == "graph" and case.startswith(("rtdetr", "sam")) else replay_ms
            ms = min(clock(call) for _ in range(2))
        row = {"case": case, "path": path, "ms": round(ms, 4), "ready_s": round(ready_s, 1)}
        print(json.dumps(row), flush=True)
        yield


def attend(case: str, paths: list[str], precision: str, gpu: Any, everyone: Any) -> None:
    """Meets the other cases at every barrier, even after its own has failed."""
    steps = measure(case, paths, precision, gpu)
    for _ in range(2 * len(paths)):
        try:
            next(steps, None)
        except Exception:
            traceback.print_exc()
        everyone.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time PyTorch on benchmark cases.")
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--paths", default="graph,compile", help="any of " + ", ".join(MODES))
    parser.add_argument("--precision", choices=("fp32", "tf32", "fp16"), default="fp16")
    parser.add_argument("--seconds", type=float, default=300, help="stop unfinished cases after this long")
    args = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    shared = (args.paths.split(","), args.precision, context.RLock(), context.Barrier(len(args.cases)))
    workers = [context.Process(target=attend, args=(case, *shared)) for case in args.cases]
    deadline = time.time() + args.seconds
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(max(0.0, deadline - time.time()))
    for worker in workers:
        worker.kill()
