"""Adds calls of the functions in steps.onnxtxt to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx.parser

from .. import UsageError

BEFORE = "preprocess/"
"""Starts the name of each node that comes before the detector, which profiles show."""
AFTER = "postprocess/"
"""And of each that comes after it."""

_DOMAIN = "smelt.detection"
_FIRST_IR_VERSION_WITH_FUNCTIONS = 8


def _functions() -> list[onnx.FunctionProto]:
    # A function has an opset of its own, so the detector's does not matter.
    header = f'<domain: "{_DOMAIN}", opset_import: ["" : 18, "{_DOMAIN}" : 1]>'
    text = Path(__file__).with_name("steps.onnxtxt").read_text(encoding="utf-8")
    functions = []
    for section, part in zip((BEFORE, AFTER), text.split("# --- After the detector"), strict=True):
        for source in part.split("\ndef ")[1:]:
            function = onnx.parser.parse_function(f"{header} {source}")
            for node in function.node:
                node.name = f"{section}{function.name}/{node.output[0]}"
            functions.append(function)
    return functions


class Steps:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, graph = model, model.graph
        self._own_nodes = list(graph.node)
        self._nodes: dict[str, list[onnx.NodeProto]] = {BEFORE: [], AFTER: []}
        weights = {tensor.name for tensor in graph.initializer}
        self.inputs = [port for port in graph.input if port.name not in weights]
        self.outputs = list(graph.output)
        if not self.inputs or not self.outputs:
            raise UsageError("the detector has no input or no output")
        self._rename_clashes(graph)

    def call(self, section: str, function: str, *arguments: Any, outputs: int = 1, **attributes: Any) -> list[str]:
        """An argument is a name or an array."""
        names = [
            given
            if isinstance(given, str)
            else self._add(section, "Constant", [], value=onnx.numpy_helper.from_array(given))[0]
            for given in arguments
        ]
        return self._add(section, function, names, outputs, domain=_DOMAIN, **attributes)

    def feed(self, port: onnx.ValueInfoProto, source: str) -> None:
        cast = onnx.helper.make_node(
            "Cast", [source], [port.name], BEFORE + port.name, to=port.type.tensor_type.elem_type
        )
        self._nodes[BEFORE].append(cast)

    def join(self, names: Sequence[str]) -> str:
        return self._add(AFTER, "Concat", names, axis=1)[0]

    def operator_of(self, port: onnx.ValueInfoProto) -> str | None:
        """The last one that does more than copy or convert, as exporters and FP16 converters append those."""
        name = port.name
        for node in reversed(self._own_nodes):
            if name in node.output:
                if node.op_type not in ("Identity", "Cast"):
                    return str(node.op_type)
                name = node.input[0]
        return None

    def finish(self, image: onnx.ValueInfoProto, results: Mapping[str, str]) -> onnx.ModelProto:
        model, graph = self._model, self._model.graph
        batch = max(image.type.tensor_type.shape.dim[0].dim_value, 0) or "batch"
        last = [onnx.helper.make_node("Identity", [source], [name], AFTER + name) for name, source in results.items()]
        nodes = [*self._nodes[BEFORE], *self._own_nodes, *self._nodes[AFTER], *last]
        for field, content in (
            (graph.node, nodes),
            (
                graph.input,
                [onnx.helper.make_tensor_value_info("frames", onnx.TensorProto.UINT8, [batch, "height", "width", 3])],
            ),
            (graph.output, [onnx.helper.make_empty_tensor_value_info(name) for name in results]),
        ):
            del field[:]
            field.extend(content)
        model.functions.extend(_functions())
        model.opset_import.append(onnx.helper.make_opsetid(_DOMAIN, 1))
        model.ir_version = max(model.ir_version, _FIRST_IR_VERSION_WITH_FUNCTIONS)
        return model

    def _add(self, section: str, op_type: str, inputs: Sequence[str], count: int = 1, **attributes: Any) -> list[str]:
        name = f"{section}{len(self._nodes[section])}"
        outputs = [f"{name}:{i}" for i in range(count)]
        self._nodes[section].append(onnx.helper.make_node(op_type, inputs, outputs, name, **attributes))
        return outputs

    def _rename_clashes(self, graph: onnx.GraphProto) -> None:
        """Detectors often have tensors with the names that the new ports take."""

        def renamed(name: str) -> str:
            return f"detector/{name}" if name in ("frames", "counts", "boxes", "scores", "classes") else name

        for item in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
            item.name = renamed(item.name)
        for node in graph.node:
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    self._rename_clashes(attribute.g)
