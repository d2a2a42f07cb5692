"""A session's profile, in the Chrome trace format that ONNX Runtime writes."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Sequence
from typing import Any

from .. import KernelTime


class Trace:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._path = f"{prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns // 10**6 % 1000:03}.json"
        self._events: list[dict[str, Any]] = []

    def add_span(self, name: str, start_ns: int) -> None:
        """For what began at `start_ns` and has just ended."""
        self._add("Session", name, start_ns, time.time_ns() - start_ns, {})

    def add_kernels(self, kernels: Sequence[KernelTime], start_ns: float, provider: str) -> None:
        for kernel in kernels:
            facts = {"op_name": kernel.name, "provider": provider, "nodes": kernel.nodes, "detail": kernel.detail}
            name = kernel.nodes[0] if kernel.nodes else kernel.name
            self._add("Node", f"{name}_kernel_time", start_ns, kernel.milliseconds * 1e6, facts)
            start_ns += kernel.milliseconds * 1e6

    def write(self) -> str:
        with open(self._path, "w", encoding="utf-8") as file:
            json.dump(self._events, file)
        return self._path

    def _add(self, category: str, name: str, start_ns: float, length_ns: float, facts: dict[str, Any]) -> None:
        times = {"ts": round((start_ns - self.start_ns) / 1e3), "dur": round(length_ns / 1e3)}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append({"cat": category, "name": name, "ph": "X", **times, **place, "args": facts})
