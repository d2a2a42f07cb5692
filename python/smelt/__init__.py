"""Smelt compiles ONNX models into engines, and runs them on NVIDIA GPUs and on CPUs.

```python
engine = smelt.build("model.onnx", precision="fp16")
outputs = engine.run({"x": x})
```
"""

from . import _native
from ._build import build, load, supported_operators
from ._description import Description, Kernel, KernelTime, Metadata, Port
from ._engine import Engine
from ._errors import DeviceError, Error, FileError, InputError, InternalError, ModelError, UnsupportedError, UsageError
from ._gpu import DeviceArray

__version__ = _native.version()

__all__ = [
    "Description",
    "DeviceArray",
    "DeviceError",
    "Engine",
    "Error",
    "FileError",
    "InputError",
    "InternalError",
    "Kernel",
    "KernelTime",
    "Metadata",
    "ModelError",
    "Port",
    "UnsupportedError",
    "UsageError",
    "build",
    "load",
    "supported_operators",
]
