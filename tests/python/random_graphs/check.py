"""Builds one case for one target, and judges its runs."""

import random
from dataclasses import dataclass

import numpy as np

import smelt
import smelt.ort

from .oracle import TRIALS, Oracle

# On a Hopper GPU, `arch` picks an older family of kernels.
ARCHS = {"native": None, "hopper": "sm_90", "ampere": "sm_80", "turing": "sm_75", "volta": "sm_72", "plain": "sm_62"}
# A small GPU gets larger tiles, and chains of products.
ARCHS["orin"] = "orin-nano"


@dataclass(frozen=True, order=True)
class Target:
    device: str = "cpu"
    precision: str = "fp32"
    family: str = "native"
    builds_only: bool = False

    def __str__(self):
        return f"{self.device} {self.precision} {self.family}"


@dataclass(frozen=True)
class Failure:
    kind: str  # "wrong", "error", "crash" or "hang"
    message: str

    def resembles(self, other):
        classes = {failure.message.partition(":")[0] for failure in (self, other) if failure.kind == "error"}
        return self.kind == other.kind and len(classes) < 2


def build(case, target, seed):
    """The seed also varies the options that must not change a result."""
    choice = random.Random(seed)
    options = {"device": target.device, "cache": False, "on_notice": lambda _: None, "emulate": True}
    options["threads"] = choice.choice((1, 1, 1, 1, 2, 3)) if target.device == "cpu" else 1
    hints = {name: value.shape for name, value in case.feeds[0].items()} if choice.random() < 0.4 else None
    engine = smelt.build(
        case.to_onnx(),
        precision=target.precision,
        arch=ARCHS[target.family],
        **({"multiprocessors": 8} if target.family == "orin" else {}),
        shapes=hints,
        calibration=case.feeds if target.precision in ("int8", "fp8") else None,
        **options,
    )
    return smelt.load(engine.serialize(), **options) if choice.random() < 0.1 and not target.builds_only else engine


def run_in_place(engine, case, feeds, device):
    """With each cache bound to the memory of its input."""
    context, outputs = engine.create_context(), {name: y.copy() for name, y in engine.run(feeds).items()}
    arrays = {name: np.ascontiguousarray(x) for name, x in feeds.items()} | outputs
    for name, x in feeds.items():
        context.set_shape(name, x.shape)
    for name, array in arrays.items():
        context.bind(name, array.ctypes.data, on_host=True)
    caches = {
        name: smelt.ort.OrtValue.ortvalue_from_numpy(feeds[past].copy(), device) for name, past in case.caches().items()
    }
    for name, past in case.caches().items():
        for port in (name, past):
            context.bind(port, caches[name].data_ptr())
    context.run()
    return outputs | {name: cache.numpy() for name, cache in caches.items()}


def check(case, target, seed, trials=TRIALS):
    """Returns a Failure or None. Each feed runs several times, with the others between, as a race may miss a run."""
    try:
        engine = build(case, target, seed)
        if target.builds_only:
            return None
        oracle = Oracle(case, "fp32" if (target.device, target.precision) == ("cpu", "tf32") else target.precision)
        accepted, runs = set(), list(range(len(case.feeds)))
        for turn, run in enumerate(runs + runs[::-1] + runs * 3 * (target.device != "cpu")):
            is_in_place = turn % 2 == 1 and case.caches()
            feeds = case.feeds[run]
            results = run_in_place(engine, case, feeds, target.device) if is_in_place else engine.run(feeds)
            content = (run, *((array.shape, array.tobytes()) for array in results.values()))
            if content not in accepted and (complaint := oracle.complaint(run, results, trials)):
                return Failure("wrong", f"run {turn}, of feed {run}: {complaint}")
            accepted.add(content)
    except smelt.Error as error:
        return Failure("error", f"{type(error).__name__}: {error}")
    return None
