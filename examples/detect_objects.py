"""Takes a video, a camera or images through a detector, and writes its boxes as JSON and as drawn frames.

    python examples/export_detr.py detr.onnx
    python examples/detect_objects.py detr.onnx street.mp4 --style detr --precision fp16 --out found

Resizing, normalisation, decoding and NMS are compiled into the engine. It needs onnx and opencv-python.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import itertools
import json
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2

import smelt
import smelt.detection

IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
Frame = Any  # uint8 [height, width, 3], blue first


class Source:
    """A camera's number, a video file, or images and folders of them."""

    def __init__(self, names: list[str]) -> None:
        self.images: list[Path] = []
        self.video: Any = None
        is_camera = len(names) == 1 and names[0].isdecimal() and not Path(names[0]).exists()
        paths = [] if is_camera else [Path(name) for name in names]
        if missing := [path for path in paths if not path.exists()]:
            sys.exit(f"'{missing[0]}' does not exist")
        if is_camera or (len(paths) == 1 and paths[0].is_file() and paths[0].suffix.lower() not in IMAGE_SUFFIXES):
            self.video = cv2.VideoCapture(int(names[0]) if is_camera else names[0])
            if not self.video.isOpened():
                sys.exit(f"cannot open {'the camera' if is_camera else 'the video'} '{names[0]}'")
            return
        for path in paths:
            inside = sorted(file for file in path.glob("*") if file.suffix.lower() in IMAGE_SUFFIXES)
            self.images += inside if path.is_dir() else [path]

    def frames(self) -> Iterator[tuple[str | None, Frame]]:
        """Each with its file's name, if it has a file of its own."""
        for path in self.images:
            frame = cv2.imread(str(path))
            if frame is None:
                print(f"skipping '{path}', which cannot be read as an image", file=sys.stderr)
            else:
                yield path.name, frame
        while self.video is not None and (frame := self.video.read()[1]) is not None:
            yield None, frame


class Stopwatch:
    def __init__(self) -> None:
        self.milliseconds: dict[str, list[float]] = defaultdict(list)
        self._last = time.perf_counter()

    def lap(self, stage: str) -> None:
        start, self._last = self._last, time.perf_counter()
        self.milliseconds[stage].append(1e3 * (self._last - start))


def open_engine(arguments: argparse.Namespace, first: Frame) -> smelt.Engine:
    if arguments.model.suffix == ".smelt":
        return smelt.load(arguments.model, device=arguments.device)
    if arguments.style is None:
        sys.exit("an ONNX model needs --style")
    model = smelt.detection.wrap(
        arguments.model, arguments.style, channels="bgr", size=arguments.size, score_threshold=arguments.threshold
    )
    shapes = {"frames": (1, *first.shape)}
    return smelt.build(model, device=arguments.device, precision=arguments.precision, shapes=shapes)


def read_labels(engine: smelt.Engine, file: Path | None) -> dict[int, str]:
    if file is not None:
        return dict(enumerate(file.read_text(encoding="utf-8").splitlines()))
    return dict(ast.literal_eval(engine.metadata.properties.get("names", "{}")))  # as Ultralytics writes them


def list_objects(outputs: dict[str, Any], labels: dict[int, str]) -> list[dict[str, Any]]:
    rows = zip(
        *(outputs[name][0, : outputs["counts"][0]].tolist() for name in ("classes", "scores", "boxes")), strict=True
    )
    return [
        {
            "class": kind,
            "label": labels.get(kind, str(kind)),
            "score": round(score, 4),
            "box": [round(x, 1) for x in box],
        }
        for kind, score, box in rows
    ]


def draw(frame: Frame, objects: list[dict[str, Any]]) -> None:
    for found in objects:
        left, top, right, bottom = map(round, found["box"])
        colour = [(found["class"] * step + 80) % 256 for step in (67, 131, 199)]
        cv2.rectangle(frame, (left, top), (right, bottom), colour, 2)
        text = f"{found['label']} {found['score']:.2f}"
        cv2.putText(frame, text, (left + 3, top + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, 2)


def detect(engine: smelt.Engine, source: Source, frames: Iterator[Any], labels: dict[int, str], out: Path) -> Stopwatch:
    watch = Stopwatch()
    with contextlib.ExitStack() as scope, contextlib.suppress(KeyboardInterrupt):
        records = scope.enter_context((out / "boxes.jsonl").open("w", encoding="utf-8"))
        video = None
        for number, (name, frame) in enumerate(frames):
            watch.lap("read")
            outputs = engine.run({"frames": frame[None]})
            watch.lap("engine")
            objects = list_objects(outputs, labels)
            draw(frame, objects)
            watch.lap("draw")
            print(json.dumps({"frame": number, "file": name, "objects": objects}), file=records, flush=True)
            if name is not None:
                is_written = cv2.imwrite(str(out / f"{number:05}_{name}"), frame)
            else:
                if video is None:
                    rate = max(source.video.get(cv2.CAP_PROP_FPS), 0) or 30
                    video = cv2.VideoWriter(
                        str(out / "drawn.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), rate, frame.shape[1::-1]
                    )
                    scope.callback(video.release)
                video.write(frame)
                is_written = video.isOpened()
            if not is_written:
                sys.exit(f"cannot write the drawn frames into '{out}'")
            watch.lap("write")
    return watch


def report(engine: smelt.Engine, frame: Frame, watch: Stopwatch) -> None:
    inside = dict.fromkeys(("preprocess", "detector", "postprocess"), 0.0)
    marks = {"preprocess": smelt.detection.BEFORE, "postprocess": smelt.detection.AFTER}
    for kernel in engine.profile({"frames": frame[None]}):
        # A kernel that has any of the detector's own nodes counts as the detector's.
        stages = (stage for stage, mark in marks.items() if kernel.nodes and all(mark in node for node in kernel.nodes))
        inside[next(stages, "detector")] += kernel.milliseconds
    print(f"{len(watch.milliseconds['write'])} frames on {engine.device}; median milliseconds for each:")
    for stage, times in watch.milliseconds.items():
        if times:
            print(f"  {stage:<14}{statistics.median(times):9.2f}")
    print("inside the engine, in one run kernel by kernel:")
    for stage, milliseconds in inside.items():
        print(f"  {stage:<14}{milliseconds:9.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="an ONNX detector, or a .smelt file from --save-engine")
    parser.add_argument("source", nargs="+", help="a video, a camera's number, or images and folders of them")
    parser.add_argument("--style", choices=["yolo", "detr", "retinanet"], help="the form of the detector's outputs")
    parser.add_argument("--out", type=Path, default=Path("detections"), help="the folder for the results")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="tf32")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="if the detector leaves it free")
    parser.add_argument("--threshold", type=float, help="the least score of a box")
    parser.add_argument("--labels", type=Path, help="a class's name on each line, if the model has none")
    parser.add_argument("--frames", type=int, help="stop after this many; Ctrl-C stops too")
    parser.add_argument("--save-engine", type=Path, metavar="FILE.smelt")
    arguments = parser.parse_args()

    source = Source(arguments.source)
    frames = source.frames()
    first = next(frames, None)
    if first is None:
        sys.exit("the source has no frame")
    engine = open_engine(arguments, first[1])
    if arguments.save_engine:
        engine.save(arguments.save_engine)
    labels = read_labels(engine, arguments.labels)
    arguments.out.mkdir(parents=True, exist_ok=True)
    watch = detect(
        engine, source, itertools.islice(itertools.chain([first], frames), arguments.frames), labels, arguments.out
    )
    report(engine, first[1], watch)


if __name__ == "__main__":
    try:
        main()
    except (smelt.Error, OSError) as error:
        sys.exit(str(error))
