"""Smelt as an `onnx.backend`, which ONNX's own test suite can drive. It needs the onnx package."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from . import DeviceError, Engine, InputError, UnsupportedError, build


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a dict, a list in the model's order or a sole input. The outputs can be indexed by name too."""
        outputs = self.engine.run(inputs if isinstance(inputs, Mapping) else self._by_name(inputs))
        names = [port.name for port in self.engine.outputs]
        return base.namedtupledict("Outputs", names)(*(outputs[name] for name in names))

    def _by_name(self, inputs: Any) -> dict[str, Any]:
        values = inputs if isinstance(inputs, list | tuple) else [inputs]
        ports = self.engine.inputs
        if len(values) != len(ports):
            ports = [port for port in ports if not port.has_default]
        if len(values) > len(ports):
            raise InputError(f"{len(values)} inputs were given, but the model takes {len(ports)}")
        return {port.name: _to_array(value) for port, value in zip(ports, values, strict=False)}


class Backend(base.Backend):
    """Devices are ONNX's: "CPU", "CUDA" or "CUDA:N". Other keywords go to `smelt.build`."""

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # ONNX's test runner hands its tolerances on.
        options = {"precision": "fp32"} | {key: kwargs[key] for key in kwargs.keys() - {"rtol", "atol"}}
        return BackendRep(build(model, device=device.lower(), **options))  # type: ignore[arg-type]

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on arrays, at the keyword `opset_version` or the newest opset."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in feeds.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", ports, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(feeds)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _is_usable(device.lower())


def _to_array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@functools.cache
def _is_usable(device: str) -> bool:
    if device.partition(":")[0] not in ("cpu", "cuda"):
        return False
    port = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    try:
        build(onnx.helper.make_model(onnx.helper.make_graph([], "probe", [port], [port])), device=device)
    except (DeviceError, UnsupportedError):
        return False
    return True


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
