"""Times calibrated INT8 and FP8 engines beside FP16 on a GPU.

    python bench/eight_bits.py [CASE ...]

Each is calibrated on the case's own input, so that its tensors fill their ranges as they would in use. The weights are
random, so the errors only show that an engine computes the network: accuracy.py measures trained ones.
"""

from __future__ import annotations

import argparse
import sys
from functools import partial
from pathlib import Path

import report
import timing
import torch
from cases import HERE, default_folder, load_arrays, prepared, relative_errors

sys.path.append(str(HERE.parent / "build" / "python"))
import smelt


def measure(case: str, stem: Path) -> list[list[str]]:
    feeds = load_arrays(Path(f"{stem}.inputs.npz"))
    expected = list(load_arrays(Path(f"{stem}.outputs.npz")).values())
    on_gpu = {name: torch.from_numpy(x).cuda() for name, x in feeds.items()}
    build = partial(smelt.build, stem.with_suffix(".onnx"), device="cuda")
    engines = {"fp16": build(precision="fp16")}
    engines |= {precision: build(precision=precision, calibration=[feeds]) for precision in ("int8", "fp8")}
    times = {name: timing.event_ms(partial(engine.run, on_gpu)) for name, engine in engines.items()}
    rows = []
    for name, engine in engines.items():
        error = max(relative_errors(case, list(engine.run(feeds).values()), expected))
        share = "".join(engine.inspect().notes[:1])
        rows.append([case, name, f"{times[name]:.3f}", f"{times['fp16'] / times[name]:.2f}", f"{error:.1e}", share])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["resnet50:128", "bert:32"])
    parser.add_argument("--models", type=Path, default=default_folder(), help="where exports are kept")
    args = parser.parse_args()
    rows = [row for case in args.cases for row in measure(case, prepared(case, "cuda", args.models))]
    print(report.table(["Case", "Precision", "ms", "FP16's time over it", "Error", "In 8 bits"], rows), end="")


if __name__ == "__main__":
    main()
