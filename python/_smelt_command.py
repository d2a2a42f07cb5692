"""Starts the `smelt` command, which is installed inside the package so that it finds NVRTC in this environment.

This module is outside the package, because importing that would slow every start.
"""

import os
import signal
import sys


def main(name: str = "smelt") -> None:
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "smelt", "bin", "smelt"), [name, *sys.argv[1:]])


def main_exec() -> None:
    main("smeltexec")
