"""The clocks that Smelt and its peers share."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable


def event_ms(call: Callable[[], object]) -> float:
    """The median time between two CUDA events around one call, with calls queued back to back."""
    import torch

    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(150)]
    for start, end in events:
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return statistics.median(float(start.elapsed_time(end)) for start, end in events[30:])


def queued_ms(call: Callable[[], object], count: int = 100) -> tuple[float, float]:
    """For back-to-back GPU calls: the wall-clock time for each, and the median time that the host spends in one."""
    import torch

    torch.cuda.synchronize()
    marks = [time.perf_counter()]
    for _ in range(count):
        call()
        marks.append(time.perf_counter())
    torch.cuda.synchronize()
    wall = (time.perf_counter() - marks[0]) / count
    return 1e3 * wall, 1e3 * statistics.median(marks[i + 1] - marks[i] for i in range(count))


def host_ms(call: Callable[[], object], seconds: float = 2.0) -> float:
    """The median wall-clock time of a blocking call, after one to warm up, over at least three."""
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return 1e3 * statistics.median(times)
