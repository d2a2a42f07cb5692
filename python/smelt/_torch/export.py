"""A whole module as one engine."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from .._engine import Engine
from .._errors import Error, UnsupportedError, UsageError
from . import training
from .exporter import build_through_exporter
from .guards import Conditions, capturing_for_all_sizes, describe, unsqueezed_sizes
from .registry import decompositions
from .translate import Translator, ancestry, example_of, user_inputs
from .writer import Untranslatable, Writer, build_graph, require, size_of


@dataclass(frozen=True)
class _Capture:
    program: ExportedProgram
    core: ExportedProgram  # the same, in PyTorch's core operators
    denies_ones: bool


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
    training.check_layers(module)
    named = dict(examples) if isinstance(examples, Mapping) else {}
    given = () if named else (examples,) if isinstance(examples, torch.Tensor) else tuple(examples)
    # PyTorch would take one tensor that is given twice for one input.
    given, named = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), (given, named))
    arguments = _bind(module, given, named)
    free, labels = _free_axes(dynamic_shapes, arguments)
    capture = _capture(module, given, named, free)
    program = capture.program
    training.check_program(module, program, lambda: _capture(module, given, named, free).program)

    inputs = user_inputs(program)
    tensors = [leaf for leaf in pytree.tree_leaves((given, named)) if isinstance(leaf, torch.Tensor)]
    # A node's name is its parameter's in lower case, with a suffix for a tensor in a container.
    parameters = {id(value): name for name, value in arguments.items()}
    usual = [parameters.get(id(x), node.name) for node, x in zip(inputs, tensors, strict=True)]
    ins = _chosen("input", input_names, usual)
    outs = _chosen("output", output_names, _output_names(program, ins))
    options = {"shapes": {name: x.shape for name, x in zip(ins, tensors, strict=True)}, **options}
    translate = functools.partial(_translate, ins=ins, labels=[labels.get(name) for name in usual])
    weights: dict[str, torch.Tensor] = {}
    try:
        writer = translate(capture, outs, weights)
    except Untranslatable as obstacle:
        return build_through_exporter(program, capture.denies_ones, ins, outs, options, obstacle)

    # Where a size of 1 takes another way, as at a squeeze, that is captured too and the run chooses.
    conditions = Conditions(program, dict(zip(ins, inputs, strict=True)))
    if axes := conditions.singled_out():
        ones = {(id(tensors[ins.index(name)]), axis) for name, axis in map(conditions.axes.__getitem__, axes)}
        with contextlib.suppress(Error, Untranslatable):  # The check then refuses that size.
            single = _capture(module, *_with_ones(given, named, ones, dict(zip(map(id, tensors), inputs, strict=True))))
            training.check_program(module, single.program, lambda: single.program)
            require(_output_names(single.program, ins) == _output_names(program, ins), "other results")
            both = dict(weights)
            branches = [
                translate(each, [f"{i}/{name}" for name in outs], both, prefix=f"{i}/", free=conditions.axes)
                for i, each in enumerate([single, capture])
            ]
            writer, weights = _choice(writer, conditions, axes[0], branches, outs), both
    return build_graph(writer.graph, weights, **options)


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


def _capture(module: Any, given: tuple[Any, ...], named: dict[str, Any], free: Any) -> _Capture:
    # An operator may need a size to be 1 that the example makes so.
    for denies_ones in (True, False) if free else (False,):
        try:
            with capturing_for_all_sizes(denies_ones), torch.no_grad():
                program = torch.export.export(module, given, named, dynamic_shapes=free, strict=False)
                return _Capture(program, program.run_decompositions(decompositions()), denies_ones)
        except Exception as error:  # whatever the module's own code raises
            failure = error
    raise UnsupportedError(
        "torch.export cannot capture the module as one graph; torch.compile(backend='smelt') takes it in pieces: "
        f"{failure}"
    ) from failure


def _with_ones(given: Any, named: Any, ones: set[tuple[int, int]], nodes: dict[int, Node]) -> tuple[Any, Any, Any]:
    """The examples and their free axes, once some are fixed at 1. A tensor goes by its id."""
    free = torch.export.ShapesCollection()

    def narrowed(x: torch.Tensor) -> torch.Tensor:
        y = x[tuple(slice(1 if (id(x), axis) in ones else None) for axis in range(x.ndim))].clone()
        sizes = enumerate(example_of(nodes[id(x)]).shape)
        free[y] = {
            i: torch.export.Dim.AUTO for i, size in sizes if isinstance(size, torch.SymInt) and (id(x), i) not in ones
        }
        return y

    return (*pytree.tree_map_only(torch.Tensor, narrowed, (given, named)), free)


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
    capture: _Capture,
    outs: list[str],
    weights: dict[str, torch.Tensor],
    *,
    ins: list[str],
    labels: list[dict[int, str] | None],
    prefix: str = "",
    free: Container[Any] = (),
) -> Writer:
    """It adds the graph's constants to `weights`."""
    program, translator = capture.core, Translator(prefix)
    writer, inputs = translator.writer, dict(zip(ins, user_inputs(program), strict=True))
    for (name, node), axes in zip(inputs.items(), labels, strict=True):
        translator.add_input(node, name, axes)
    Conditions(capture.program, inputs, free).write(writer)
    outputs = [output for output in _user_outputs(program) if output is not None]
    require(
        all(isinstance(node, Node) and isinstance(example_of(node), torch.Tensor) for node in outputs),
        "a result that is no tensor",
    )
    sources, nodes = ancestry(outputs, lambda node: node.op == "placeholder")
    stored = {**program.state_dict, **program.constants}
    targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
    for node in sources:
        if node not in translator.values:
            # Two captures have the same parameters and buffers, but each has constants of its own.
            name = (prefix if targets[node.name] in program.constants else "") + node.name
            translator.add_input(node, name)
            weights[name] = stored[targets[node.name]]
    translator.translate(nodes)
    _check_inner_sizes(capture, writer)
    for node, name in zip(outputs, outs, strict=True):
        writer.add_output(translator.values[node].name, name)
    return writer


def _check_inner_sizes(capture: _Capture, writer: Writer) -> None:
    """What was taken for granted about sizes that no input shows."""
    writer.label, graph = "guard", capture.core.graph
    require(not graph.find_nodes(op="call_function", target=torch.ops.aten._assert_async.msg), "an assertion on data")
    asserted = graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default)
    examples = (example_of(node.args[0]) for node in asserted if isinstance(node.args[0], Node))
    conditions = [example.node.expr for example in examples if isinstance(example, torch.SymBool)]
    conditions += [sympy.Ne(size_of(size), 1) for _, _, size in unsqueezed_sizes(capture.program.graph_module)]
    for condition in conditions:
        require(writer.knows(condition), "an assertion on data")
        writer.require(condition, f"the module was captured for {describe(condition)}, which these sizes break")


def _choice(
    general: Writer, conditions: Conditions, axis: sympy.Symbol, branches: list[Writer], outs: list[str]
) -> Writer:
    """The first branch if `axis` is 1, and else the second."""
    writer = Writer()
    writer.graph.input.extend(general.graph.input)
    writer.define_sizes(conditions.axes, {})
    graphs = [onnx.GraphProto(name="branch", node=each.graph.node, output=each.graph.output) for each in branches]
    is_one = writer.op("Equal", writer.operand(axis, torch.int64), writer.operand(1, torch.int64))
    for result, name in zip(
        writer.ops(len(outs), "If", is_one, then_branch=graphs[0], else_branch=graphs[1]), outs, strict=True
    ):
        writer.add_output(result, name)
    return writer
