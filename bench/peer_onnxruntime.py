"""Times ONNX Runtime's CPU provider on prepared cases, with a thread for each core.

python peer_onnxruntime.py FOLDER resnet50:1 bert:1
"""

from __future__ import annotations

import json
import os
import sys
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # without it ONNX Runtime reports to its makers

import onnxruntime
from cases import load_arrays, stem_of
from timing import host_ms

if __name__ == "__main__":
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    for case in sys.argv[2:]:
        stem = Path(sys.argv[1]) / stem_of(case)
        session = onnxruntime.InferenceSession(f"{stem}.onnx", options, providers=["CPUExecutionProvider"])
        ms = host_ms(partial(session.run, None, load_arrays(Path(f"{stem}.inputs.npz"))))
        print(json.dumps({"case": case, "path": "onnxruntime", "ms": round(ms, 4)}), flush=True)
