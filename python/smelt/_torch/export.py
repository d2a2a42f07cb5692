"""A whole module as one engine."""

from __future__ import annotations

import importlib.util
import inspect
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from .. import Engine, UnsupportedError, UsageError, build
from .registry import decompositions
from .translate import Translator, ancestry, example_of
from .writer import Untranslatable, build_graph, require, size_of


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
    # PyTorch would take one tensor that is given twice for one input.
    given, named = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (given, named))
    arguments = _bind(module, given, named)
    free, labels = _free_axes(dynamic_shapes, arguments)
    # The setting keeps a free size of 1 in the example from being taken for a constant, in each of PyTorch's passes.
    with torch.fx.experimental._config.patch(backed_size_oblivious=dynamic_shapes is not None):
        program = _export(module, given, named, free)
        core_program = program.run_decompositions(decompositions())

    inputs = _user_inputs(program)
    tensors = [leaf for leaf in pytree.tree_leaves((given, named)) if isinstance(leaf, torch.Tensor)]
    # A node's name is its parameter's in lower case, with a suffix for a tensor in a container.
    parameters = {id(value): name for name, value in arguments.items()}
    usual = [parameters.get(id(x), node.name) for node, x in zip(inputs, tensors, strict=True)]
    ins = _chosen("input", input_names, usual)
    outs = _chosen("output", output_names, _output_names(program, ins))
    if conditions := _conditions_on_sizes(inputs, ins):
        tell = options.get("on_notice") or (lambda line: print(f"smelt: {line}", file=sys.stderr))
        tell(f"the module branches on free sizes, and the engine is right only where {' and '.join(conditions)}")
    options = {"shapes": {name: x.shape for name, x in zip(ins, tensors, strict=True)}, **options}
    try:
        graph, weights = _translate(core_program, ins, outs, [labels.get(name) for name in usual])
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


def _bind(module: Any, given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    """The examples by the names of their parameters."""
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*given, **named)
    except TypeError as error:
        raise UsageError(f"example_inputs do not fit forward({', '.join(signature.parameters)}): {error}") from None
    return {**signature.bind_partial(*given).arguments, **named}


def _free_axes(free: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, dict[int, str]]]:
    """`free` as `torch.export` takes it, and the names of each argument's free axes."""
    labels: dict[str, dict[int, str]] = {}

    def for_torch(name: str, axes: Any) -> Any:
        if not (isinstance(axes, Mapping) and all(isinstance(axis, int) for axis in axes)):
            return axes
        if isinstance(example := arguments[name], torch.Tensor):
            # PyTorch passes over an axis that it does not find, a negative one too.
            if wrong := [axis for axis in axes if not -example.ndim <= axis < example.ndim]:
                raise UsageError(f"dynamic_shapes frees axis {wrong[0]} of '{name}', which has {example.ndim} axes")
            axes = {axis % example.ndim: size for axis, size in axes.items()}
        labels[name] = {axis: label for axis, label in axes.items() if isinstance(label, str)}
        return {axis: torch.export.Dim.DYNAMIC if axis in labels[name] else size for axis, size in axes.items()}

    if isinstance(free, Mapping):
        if unknown := [name for name in free if name not in arguments]:
            raise UsageError(f"dynamic_shapes names {unknown}, but the examples are for {list(arguments)}")
        free = {name: for_torch(name, axes) for name, axes in {**dict.fromkeys(arguments), **free}.items()}
    elif free is not None:
        free = tuple(for_torch(name, axes) for name, axes in zip(arguments, free, strict=False))
    return free, labels


def _export(module: Any, given: tuple[Any, ...], named: dict[str, Any], free: Any) -> ExportedProgram:
    try:
        with torch.no_grad():
            return torch.export.export(module, given, named, dynamic_shapes=free, strict=False)
    except Exception as error:  # whatever the module's own code raises
        raise UnsupportedError(
            "torch.export cannot capture the module as one graph; torch.compile(backend='smelt') takes it in pieces: "
            f"{error}"
        ) from error


def _conditions_on_sizes(inputs: list[Node], names: list[str]) -> list[str]:
    """What the module's own code found true of the examples' free sizes. Only those branches were captured."""
    sizes, guards = {}, []
    for node, name in zip(inputs, names, strict=True):
        for axis, size in enumerate(example_of(node).shape):
            if isinstance(size_of(size), sympy.Symbol):
                sizes[size_of(size)] = sympy.Symbol(f"{name}.shape[{axis}]", integer=True, positive=True)
                guards = size.node.shape_env.guards
    # PyTorch's own are about strides and the least sizes of operators.
    pytorch = os.path.dirname(torch.__file__) + os.sep
    own = (guard for guard in guards if not getattr(guard.sloc.framework_loc, "filename", pytorch).startswith(pytorch))
    return sorted({str(guard.expr.xreplace(sizes)) for guard in own} - {"True"})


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
    program: ExportedProgram, ins: list[str], outs: list[str], labels: list[dict[int, str] | None]
) -> tuple[Any, dict[str, torch.Tensor]]:
    translator = Translator()
    for node, name, axes in zip(_user_inputs(program), ins, labels, strict=True):
        translator.add_input(node, name, axes)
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
