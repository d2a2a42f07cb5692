"""A whole module as one engine."""

from __future__ import annotations

import importlib.util
import inspect
import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from .. import Engine, UnsupportedError, UsageError, build
from .registry import decompositions
from .translate import Translator, ancestry, example_of
from .writer import Untranslatable, build_graph, require


def build_module(
    module: Any,
    examples: Any,
    dynamic_shapes: Any,
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    options: dict[str, Any],
) -> Engine:
    if not isinstance(module, torch.nn.Module):
        raise UsageError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if not isinstance(examples, torch.Tensor | tuple | list | Mapping):
        raise UsageError(f"example_inputs must be a tensor, a tuple or a dict, not {type(examples).__name__}")
    _check_evaluates(module)
    named = dict(examples) if isinstance(examples, Mapping) else {}
    given = () if named else (examples,) if isinstance(examples, torch.Tensor) else tuple(examples)
    # The setting keeps a free size of 1 in the example from being taken for a constant, in each of PyTorch's passes.
    with torch.fx.experimental._config.patch(backed_size_oblivious=dynamic_shapes is not None):
        program, labels = _export(module, given, named, dynamic_shapes)
        core_program = program.run_decompositions(decompositions())

    inputs = _user_inputs(program)
    ins = _chosen("input", input_names, [node.name for node in inputs])
    outs = _chosen("output", output_names, _output_names(program, ins))
    tensors = [leaf for leaf in pytree.tree_leaves((given, named)) if isinstance(leaf, torch.Tensor)]
    options = {"shapes": {name: x.shape for name, x in zip(ins, tensors, strict=True)}, **options}
    try:
        graph, weights = _translate(core_program, ins, outs, labels)
    except Untranslatable as obstacle:
        return _build_through_exporter(program, ins, outs, options, obstacle)
    return build_graph(graph, weights, **options)


def _check_evaluates(module: torch.nn.Module) -> None:
    for name, layer in module.named_modules():
        if layer.training and isinstance(
            layer, torch.nn.modules.batchnorm._BatchNorm | torch.nn.modules.dropout._DropoutNd
        ):
            raise UsageError(
                f"the {type(layer).__name__} '{name}' is in training mode: call .eval() on the module first"
            )


def _export(module: Any, given: tuple[Any, ...], named: dict[str, Any], free: Any) -> tuple[Any, dict[str, Any]]:
    """Also returns the names of each input's free axes."""
    arguments = [*inspect.signature(module.forward).bind_partial(*given).arguments, *named]
    labels: dict[str, dict[int, str]] = {}

    def for_torch(name: str, axes: Any) -> Any:
        if not (isinstance(axes, Mapping) and all(isinstance(axis, int) for axis in axes)):
            return axes
        labels[name] = {axis: label for axis, label in axes.items() if isinstance(label, str)}
        return {axis: torch.export.Dim.DYNAMIC if axis in labels[name] else size for axis, size in axes.items()}

    if isinstance(free, Mapping):
        free = {name: for_torch(name, axes) for name, axes in {**dict.fromkeys(arguments), **free}.items()}
    elif free is not None:
        free = tuple(for_torch(name, axes) for name, axes in zip(arguments, free, strict=False))
    try:
        with torch.no_grad():
            return torch.export.export(module, given, named, dynamic_shapes=free, strict=False), labels
    except Exception as error:  # whatever the module's own code raises
        raise UnsupportedError(
            "torch.export cannot capture the module as one graph; torch.compile(backend='smelt') takes it in pieces: "
            f"{error}"
        ) from error


def _user_inputs(program: ExportedProgram) -> list[Node]:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [
        node for node, spec in pairs if spec.kind == InputKind.USER_INPUT and isinstance(example_of(node), torch.Tensor)
    ]


def _user_outputs(program: ExportedProgram) -> list[Any]:
    for spec in program.graph_signature.output_specs:
        if spec.kind != OutputKind.USER_OUTPUT:
            raise UnsupportedError(f"the module changes '{spec.target}' as it runs, which an engine cannot do")
    return list(program.graph.output_node().args[0])


def _output_names(program: ExportedProgram, taken: Sequence[str]) -> list[str]:
    """A dict's keys name its tensors. The others are "output", or "output0" and on."""
    outputs = _user_outputs(program)
    nested = pytree.tree_unflatten([torch.empty(0) for _ in outputs], program.call_spec.out_spec)
    names = []
    for (path, _), output in zip(pytree.tree_flatten_with_path(nested)[0], outputs, strict=True):
        name = "_".join(str(getattr(step, "key", getattr(step, "name", getattr(step, "idx", "")))) for step in path)
        name = name if name[:1].isalpha() else f"output{name}"
        if output is not None:
            names.append(f"{name}_out" if name in taken else name)
    return names


def _chosen(role: str, given: Sequence[str] | None, usual: list[str]) -> list[str]:
    if given is not None and (isinstance(given, str) or len(set(given)) != len(usual) or len(given) != len(usual)):
        raise UsageError(f"{role}_names must be {len(usual)} different names, in place of {usual}, not {given!r}")
    return usual if given is None else list(given)


def _translate(
    program: ExportedProgram, ins: list[str], outs: list[str], labels: dict[str, Any]
) -> tuple[Any, dict[str, torch.Tensor]]:
    translator = Translator()
    for node, name in zip(_user_inputs(program), ins, strict=True):
        translator.add_input(node, name, labels.get(node.name))
    outputs = [output for output in _user_outputs(program) if output is not None]
    require(
        all(isinstance(node, Node) and isinstance(example_of(node), torch.Tensor) for node in outputs),
        "a result that is no tensor",
    )
    sources, nodes = ancestry(outputs, lambda node: node.op == "placeholder")
    stored = {**program.state_dict, **program.constants}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    weights = {}
    for node in sources:
        if node not in translator.values:
            translator.add_input(node, node.name)
            weights[node.name] = stored[targets[node.name]]
    translator.translate(nodes)
    for node, name in zip(outputs, outs, strict=True):
        translator.writer.add_output(translator.values[node].name, name)
    return translator.writer.graph, weights


def _build_through_exporter(
    program: ExportedProgram, ins: list[str], outs: list[str], options: dict[str, Any], obstacle: Exception
) -> Engine:
    """PyTorch's ONNX exporter is slower, but knows more operators, and control flow."""
    if importlib.util.find_spec("onnxscript") is None:
        raise UnsupportedError(f"{obstacle} needs PyTorch's ONNX exporter: run `pip install onnxscript`")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        try:
            torch.onnx.export(program, (), path, input_names=ins, output_names=outs, dynamo=True, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            raise UnsupportedError(
                f"the module has no ONNX form, as with {obstacle}: "
                "torch.compile(backend='smelt') leaves that to PyTorch"
            ) from error
        return build(path, **options)
