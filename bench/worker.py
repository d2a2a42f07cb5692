"""A script of this folder in a process of its own, so that a crash or a hang costs only its case."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from cases import HERE


class Worker:
    """Receives the JSON lines that the script prints. Leaving its `with` block ends the script and its children."""

    def __init__(self, script: str, *arguments: object, environment: Mapping[str, str] | None = None) -> None:
        variables = {**os.environ, **(environment or {})}
        # The checkout's own build comes after whatever the caller chose.
        paths = (variables.get("PYTHONPATH"), str(HERE.parent / "build" / "python"))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        self._process = subprocess.Popen(
            [sys.executable, HERE / script, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
            bufsize=0,
            process_group=0,
        )
        self._reports: queue.Queue[dict[str, Any]] = queue.Queue()
        self._stopped = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for line in self._process.stdout or ():
            try:
                report = json.loads(line)
            except ValueError:
                report = None
            if isinstance(report, dict):
                self._reports.put(report)
            else:
                sys.stderr.write(line.decode(errors="replace"))
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        self._reports.put({"failure": f"the process ended: {cause}", "status": status})

    def receive(self, seconds: float) -> dict[str, Any]:
        """The next line, or a "failure" once the script has ended or has been silent for too long."""
        try:
            return self._reports.get(timeout=max(seconds, 0.0))
        except queue.Empty:
            self.stop()
            return {"failure": "timed out"}

    def reports(self, seconds: float) -> Iterator[dict[str, Any]]:
        """Every line to the script's end, with a "failure" last unless it ended well."""
        while (report := self.receive(seconds)).get("status") != 0:
            yield report
            if "failure" in report:
                return

    def proceed(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(b"\n")

    def stop(self) -> None:
        if self._stopped:
            return
        self._stopped = True
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(20)  # the GPU is free only once the process is gone

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
