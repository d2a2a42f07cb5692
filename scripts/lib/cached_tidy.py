"""Runs clang-tidy on the sources that are, or include, the files named, and remembers by content which passed.

Those that plan a saved engine's kernels must also have no match of .clang-query. Most of a source's time goes to the
headers that its neighbours include too, so sources with the same flags are checked together.

python scripts/lib/cached_tidy.py CACHE_FOLDER FILE...
"""

from __future__ import annotations

import functools
import hashlib
import json
import math
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
TIDY = ("clang-tidy-19", "--quiet", f"--config-file={ROOT / '.clang-tidy'}")
QUERY = ("clang-query-19", "-f", str(ROOT / ".clang-query"))
PLANNERS = {ROOT / "src" / folder for folder in ("backends/cuda", "ir", "passes", "schedule")}
# Clang takes GCC's other flags with a warning, and refuses this one.
GCC_ONLY = "-fsched-pressure"
BATCH_SIZE = 16


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=BUILD, capture_output=True, text=True, check=True).stdout


@functools.cache
def resolved(name: str) -> Path:
    return (BUILD / name).resolve()


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else "missing"


def files_read() -> dict[Path, set[Path]]:
    """For each source, the files that the compiler last read for it."""
    result: dict[Path, set[Path]] = {}
    for record in output_of("ninja", "-t", "deps").split("\n\n"):
        if paths := [resolved(line.strip()) for line in record.strip().splitlines()[1:]]:
            result.setdefault(paths[0], set()).update(paths)
    return result


def flags_of(command: str) -> tuple[str, ...]:
    words = shlex.split(command)
    return ("-w", *(word for word in words[1 : words.index("-o")] if word != GCC_ONLY))


def findings(sources: list[Path], flags: tuple[str, ...]) -> str:
    """Empty if the sources pass as one translation unit."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as unit:
        print(*(f'#include "{source}"' for source in sources), sep="\n", file=unit, flush=True)
        arguments = (unit.name, "--", *flags)
        done = subprocess.run([*TIDY, *arguments], cwd=BUILD, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            return done.stdout or done.stderr or f"clang-tidy ended with status {done.returncode} on {sources[0]}"
        plans = any(not PLANNERS.isdisjoint(source.parents) for source in sources)
        if plans and (found := output_of(*QUERY, *arguments)).strip() != "0 matches.":
            return f"{found}The order of these arguments differs between x86 and Arm: see .clang-query"
    return ""


def check(sources: list[Path], flags: tuple[str, ...], marks: dict[Path, Path]) -> bool:
    found = findings(sources, flags)
    if not found:
        for source in sources:
            marks[source].touch()
        return True
    if len(sources) == 1:
        print(found, flush=True)
        return False
    # Two sources' private names may clash, so only a source on its own can fail.
    blamed = [
        source for source in sources if re.search(rf"^{re.escape(str(source))}:[\d:]+ error", found, re.MULTILINE)
    ]
    if len(blamed) in (0, len(sources)):
        blamed = sources[::2]
    results = [check(part, flags, marks) for part in (blamed, [source for source in sources if source not in blamed])]
    return all(results)


def main(cache: Path, named: set[Path]) -> int:
    database = BUILD / "compile_commands.json"
    if not database.exists():
        sys.exit("clang-tidy needs a build: run scripts/test first")
    commands = {Path(entry["file"]).resolve(): entry["command"] for entry in json.loads(database.read_text())}
    reads = files_read()
    # The version's other lines name the host's processor.
    version = [line for line in output_of(TIDY[0], "--version").splitlines() if "version" in line]
    tool = [*TIDY, *version, digest(ROOT / ".clang-tidy"), digest(ROOT / ".clang-query")]

    marks = {}
    for source, command in commands.items():
        if BUILD in source.parents or ROOT not in source.parents or named.isdisjoint(reads.get(source, {source})):
            continue
        if source not in reads:
            sys.exit(f"{source.relative_to(ROOT)} has not been compiled: build it first")
        contents = sorted(f"{path} {digest(path)}".replace(str(ROOT), "") for path in reads[source])
        key = "\n".join([*tool, command, *contents]).replace(str(ROOT), "")
        marks[source] = cache / hashlib.sha256(key.encode()).hexdigest()

    cache.mkdir(parents=True, exist_ok=True)
    due: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for source, mark in marks.items():
        if not mark.exists():
            due[flags_of(commands[source])].append(source)
    print(f"{sum(map(len, due.values()))} of {len(marks)} sources to check", flush=True)
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        batches = []
        for flags, sources in due.items():
            count = math.ceil(len(sources) / BATCH_SIZE)
            # Dealt out in turn, as the sources of one folder are the likeliest to clash.
            batches += [pool.submit(check, sources[first::count], flags, marks) for first in range(count)]
    return sum(not batch.result() for batch in batches)


if __name__ == "__main__":
    sys.exit(1 if main(Path(sys.argv[1]), {Path(name).resolve() for name in sys.argv[2:]}) else 0)
