"""Calls `smeltexec`, and reads its output as a script written for trtexec does."""

import json
import re
import subprocess
from pathlib import Path

from cli_support import COMMAND

QUICK = ("--duration=0", "--warmUp=0")
SUMMARY = ("Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency")
NUMBER = r"(\d[\d.e+-]*)"


def smeltexec(*flags, status=0):
    command = [str(Path(COMMAND).with_name("smeltexec")), *flags]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300)
    assert done.returncode == status, done.stderr
    first, *middle, last = done.stdout.splitlines()
    assert re.match(r"&&&& RUNNING Smelt\.smeltexec \[Smelt v\d+\] # \S*smeltexec", first)
    assert last == first.replace("RUNNING", "FAILED" if status else "PASSED", 1)
    for lines, levels in ((middle, "IV"), (done.stderr.splitlines(), "WE")):
        assert all(re.match(rf"\[\d\d/\d\d/\d{{4}}-\d\d:\d\d:\d\d\] \[[{levels}]\] ", line) for line in lines)
    return done


def quickly(*flags):
    return smeltexec(*flags, *QUICK)


def failure(*flags):
    """The one error of a call that must fail and print no timing."""
    done = smeltexec(*flags, status=1)
    assert not re.search("Throughput|qps|Latency", done.stdout)
    (error,) = re.findall(r"\[E\] (.*)", done.stderr)
    return error


def warnings_of(done, word):
    return [line for line in re.findall(r"\[W\] (.*)", done.stderr) if word in line]


def figure(done, pattern):
    """The number at the `#` of the one line that fits."""
    (found,) = re.findall(r"\[I\] " + pattern.replace("#", NUMBER), done.stdout)
    return float(found)


def statistics(done, label):
    (line,) = re.findall(rf"\[I\] {label}: (min = .*)", done.stdout)
    return {name: float(value) for name, value in re.findall(rf"(\S+) = {NUMBER} ms", line)}


def bindings(done):
    return dict(re.findall(r"binding for (.*) with dimensions (\S+) is created", done.stdout))


def read_json(path):
    """Python would take a bare NaN, which is not JSON."""

    def reject(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(Path(path).read_text(encoding="utf-8"), parse_constant=reject)
