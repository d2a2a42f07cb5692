"""Checks fresh random graphs on all cores. Each failure is shrunk, printed and saved; a summary comes last."""

import os

os.environ |= {"OPENBLAS_NUM_THREADS": "1"}  # the workers fill the cores

import argparse
import collections
import itertools
import math
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from .check import ARCHS, Target
from .oracle import BITS
from .shrink import shrink
from .themes import random_case
from .worker import Worker

PRECISIONS = {
    "cpu": ["fp32"] * 10 + ["tf32", "fp16", "fp16", "bf16", "int8", "fp8"],
    "cuda": ["fp32", "tf32", "tf32", "fp16", "fp16", "fp16", "bf16", "int8", "fp8"],
}
FAMILIES = ["native", "native", "native", "ampere", "orin", "turing"]
KINDS = ("wrong", "error", "crash", "hang")


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m random_graphs", description=__doc__)
    option = parser.add_argument
    option("--devices", nargs="+", choices=PRECISIONS, default=["cpu"])
    option("--precisions", nargs="+", choices=BITS, help="a name that is repeated is drawn more often; default: all")
    option(
        "--families", nargs="+", choices=ARCHS, default=FAMILIES, help="of a GPU's kernels; the oldest need NVRTC 12"
    )
    option("--seconds", type=float, help="start no graph after this time; default: 60, unless --count is given")
    option("--count", type=int, help="the number of graphs")
    option("--seed", type=int, default=random.randrange(10**12), help="the first one; default: a fresh one")
    option("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    option("--shrink", type=float, default=20, metavar="SECONDS", help="the most for each failure")
    option("--shown", type=int, default=10, help="how many failures are shrunk and saved")
    option("--patience", type=float, default=90, metavar="SECONDS", help="a graph that takes longer hangs")
    option("--out", type=Path, default=Path("failed-graphs"), help="the folder for the failures")
    option("--build-only", action="store_true", help="run nothing, so that named --families need no GPU")
    arguments = parser.parse_args()
    if arguments.seconds is None:
        arguments.seconds = 60 if arguments.count is None else math.inf
    return arguments


class Campaign:
    def __init__(self, arguments):
        self.arguments, self.lock = arguments, threading.Lock()
        self.seeds = itertools.islice(itertools.count(arguments.seed), arguments.count)
        self.start = time.monotonic()
        self.end = self.start + arguments.seconds
        self.counts, self.failures = collections.defaultdict(collections.Counter), []

    def target_of(self, seed):
        pick = random.Random(f"target {seed}").choice
        device = pick(self.arguments.devices)
        precision = pick(self.arguments.precisions or PRECISIONS[device])
        family = "native" if device == "cpu" else pick(self.arguments.families)
        return Target(device, precision, family, self.arguments.build_only)

    def next_seed(self):
        with self.lock:
            return next(self.seeds, None) if time.monotonic() < self.end else None

    def work(self):
        worker = Worker(self.arguments.patience)
        while (seed := self.next_seed()) is not None:
            target = self.target_of(seed)
            failure = worker.check(seed, target)
            with self.lock:
                self.counts[target].update(["graphs", failure and failure.kind])
                if failure:
                    self.failures.append(f"seed {seed}, {target}: {failure.kind}: {failure.message}")
                is_shown = failure and len(self.failures) <= self.arguments.shown
            if is_shown:
                self.show(worker, seed, target, failure)
        worker.stop()

    def show(self, worker, seed, target, failure):
        end, latest = time.monotonic() + self.arguments.shrink, [failure]

        def fails(case):
            again = worker.check(seed, target, case) if time.monotonic() < end else None
            # An edit may make a model invalid, and the error for that is another failure.
            if again and again.resembles(failure):
                latest.append(again)
            return latest[-1] is again

        case = random_case(seed, target)
        case = case if failure.kind == "hang" else shrink(case, fails)
        flags = f"--seed {seed} --count 1 --devices {target.device} --precisions {target.precision}"
        text = f"# {latest[-1].kind}: {latest[-1].message}\n# {flags} --families {target.family}\n{case.text()}\n"
        print(text, flush=True)
        self.arguments.out.mkdir(parents=True, exist_ok=True)
        (self.arguments.out / f"{seed}.txt").write_text(text)
        (self.arguments.out / f"{seed}.onnx").write_bytes(case.to_onnx().SerializeToString())
        for run, feed in enumerate(case.feeds):
            np.savez(self.arguments.out / f"{seed}-feed{run}.npz", **feed)

    def summarize(self):
        for line in self.failures[:40]:
            print(line.strip().replace("\n", " ")[:200])
        total = sum(self.counts.values(), collections.Counter())
        print(f"{'':20}", *(f"{column:>7}" for column in ("graphs", *KINDS)))
        for name, counts in [*sorted(self.counts.items()), ("all", total)]:
            print(f"{name!s:20}", *(f"{counts[column]:7}" for column in ("graphs", *KINDS)))
        seconds = time.monotonic() - self.start
        print(f"from seed {self.arguments.seed}, in {seconds:.0f} s with --jobs {self.arguments.jobs}")


def main():
    campaign = Campaign(parse_arguments())
    with ThreadPoolExecutor(campaign.arguments.jobs) as threads:
        jobs = [threads.submit(campaign.work) for _ in range(campaign.arguments.jobs)]
        try:
            for job in jobs:
                job.result()
        except KeyboardInterrupt:
            campaign.end = 0
    campaign.summarize()
    return int(bool(campaign.failures))


if __name__ == "__main__":
    sys.exit(main())
