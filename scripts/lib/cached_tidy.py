"""Runs clang-tidy on the sources that are, or include, the files named, and remembers by content which passed.

Those that plan a saved engine's kernels must also have no match of .clang-query.

python scripts/lib/cached_tidy.py CACHE_FOLDER FILE...
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
TIDY = ("clang-tidy-19", "--quiet", "--extra-arg=-w", "-p", str(BUILD / "tidy"))
QUERY = ("clang-query-19", "-f", str(ROOT / ".clang-query"), *TIDY[2:])
PLANNERS = {ROOT / "src" / folder for folder in ("backends/cuda", "ir", "passes", "schedule")}
# Clang takes GCC's other flags with a warning, and refuses this one.
GCC_ONLY = " -fsched-pressure"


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


def check(source: Path, mark: Path) -> bool:
    if mark.exists():
        return True
    done = subprocess.run([*TIDY, str(source)], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    if not PLANNERS.isdisjoint(source.parents) and (found := output_of(*QUERY, str(source))).strip() != "0 matches.":
        print(f"{found}The order of these arguments differs between x86 and Arm: see .clang-query", flush=True)
        return False
    mark.touch()
    return True


def main(cache: Path, named: set[Path]) -> int:
    database = BUILD / "compile_commands.json"
    if not database.exists():
        sys.exit("clang-tidy needs a build: run scripts/test first")
    (BUILD / "tidy").mkdir(exist_ok=True)
    (BUILD / "tidy" / database.name).write_text(database.read_text().replace(GCC_ONLY, ""))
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
    print(f"{sum(not mark.exists() for mark in marks.values())} of {len(marks)} sources to check", flush=True)
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        return list(pool.map(check, marks.keys(), marks.values())).count(False)


if __name__ == "__main__":
    sys.exit(1 if main(Path(sys.argv[1]), {Path(name).resolve() for name in sys.argv[2:]}) else 0)
