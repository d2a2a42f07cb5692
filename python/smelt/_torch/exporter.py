"""The way through PyTorch's ONNX exporter, which is slower but knows more operators, and control flow."""

from __future__ import annotations

import importlib.util
import os
import tempfile
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

import onnx
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .._build import build
from .._engine import Engine
from .._errors import UnsupportedError
from .general_forms import GENERAL_FORMS
from .guards import Conditions, capturing_for_all_sizes, unsqueezed_sizes
from .translate import arguments_of, example_of, nodes_in, user_inputs
from .writer import OWN_DOMAIN, Writer, size_of

aten = torch.ops.aten

_ADVICE = "torch.compile(backend='smelt') leaves that to PyTorch"
# Where each takes indices that may not count from the end.
_INDEX_POSITIONS = {
    aten.embedding: 1,
    **dict.fromkeys([aten.gather, aten.index_select, aten.index_add, aten.index_copy], 2),
    **dict.fromkeys([aten.scatter, aten.scatter_add, aten.scatter_reduce], 2),
    **dict.fromkeys([aten.index_add_, aten.index_copy_, aten.scatter_, aten.scatter_add_, aten.scatter_reduce_], 2),
}
# Arguments that the exporter passes over, and the values for which that is right.
_PASSED_OVER: dict[Any, tuple[str, tuple[Any, ...]]] = {
    **dict.fromkeys([aten.avg_pool2d, aten.avg_pool3d], ("divisor_override", (None,))),
    aten.embedding_bag: ("padding_idx", (None, -1)),
    **dict.fromkeys([aten.scatter_reduce, aten.scatter_reduce_], ("reduce", ("sum", "prod", "amax", "amin"))),
    aten.allclose: ("equal_nan", (False,)),
}
# It would make sequences of the splits, which its optimiser fails on, and leave out a loss's label smoothing.
_DECOMPOSED = (aten.split.Tensor, aten.chunk.default, aten.cross_entropy_loss.default)


def build_through_exporter(
    program: ExportedProgram,
    denies_ones: bool,
    ins: list[str],
    outs: list[str],
    options: Mapping[str, Any],
    obstacle: Exception,
) -> Engine:
    if importlib.util.find_spec("onnxscript") is None:
        raise UnsupportedError(f"{obstacle} needs PyTorch's ONNX exporter: run `pip install onnxscript`")
    inputs = dict(zip(ins, user_inputs(program), strict=True))
    rules = {op: rule for op, rule in torch.export.default_decompositions().items() if op in _DECOMPOSED}
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        try:
            with capturing_for_all_sizes(denies_ones):
                _add_checks(program)
                general = program.run_decompositions(GENERAL_FORMS | rules)
                torch.onnx.export(general, (), path, input_names=ins, output_names=outs, dynamo=True, verbose=False)
        except RuntimeError as error:  # its own errors, and its optimiser's
            raise UnsupportedError(f"the module has no ONNX form, as with {obstacle}: {_ADVICE}") from error
        model, writer = onnx.load(path, load_external_data=False), Writer()
        # Only now, as the exporter makes guards of its own.
        Conditions(program, inputs).write(writer)
        writer.graph.node.extend(model.graph.node)
        del model.graph.node[:]
        model.graph.node.extend(writer.graph.node)
        if all(opset.domain != OWN_DOMAIN for opset in model.opset_import):
            model.opset_import.add(domain=OWN_DOMAIN, version=1)
        onnx.save(model, path)
        return build(path, **options)


def _add_checks(program: ExportedProgram) -> None:
    """The exporter drops assertions and some arguments, and lets any index count from the end."""
    for node, dim, size in list(unsqueezed_sizes(program.graph_module)):
        if any(str(symbol).startswith("u") for symbol in size_of(size).free_symbols):
            _pass_through(node, node.args[0], _not_squeezed, dim)
    for node in nodes_in(program.graph_module):
        packet = getattr(node.target, "overloadpacket", None)
        if packet in _PASSED_OVER:
            name, harmless = _PASSED_OVER[packet]
            if arguments_of(node).get(name) not in harmless:
                raise UnsupportedError(f"{node.target} with this {name} has no ONNX form: {_ADVICE}")
        elif packet in (aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa):
            if (scales := arguments_of(node).get("scale_factors")) and not arguments_of(node)["align_corners"]:
                _pass_through(node, node.args[0], _scales_evenly, scales)
        elif packet is aten.scaled_dot_product_attention and (mask := arguments_of(node)["attn_mask"]) is not None:
            for user in list(node.users):
                _pass_through(user, node, _without_masked_rows, mask)
        elif (position := _INDEX_POSITIONS.get(packet)) is not None:
            _pass_through(node, node.args[position], _non_negative)
        elif node.target in (aten._assert_scalar.default, aten._assert_async.msg):
            # It is tied to a result, so that it is not taken for dead code.
            output = node.graph.output_node()
            tensors = (each for each in output.all_input_nodes if isinstance(example_of(each), torch.Tensor))
            if result := next(tensors, None):
                _pass_through(output, result, _required, *node.args[:2])
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            module.recompile()


def _pass_through(user: Node, source: Node, check: Callable[..., Any], *arguments: Any) -> None:
    with user.graph.inserting_before(user):
        checked = user.graph.call_function(check, (source, *arguments))
    checked.meta = {key: value for key, value in source.meta.items() if key in ("val", "nn_module_stack")}
    user.replace_input_with(source, checked)


def _own_op(name: str, like: torch.Tensor, *inputs: torch.Tensor, **attributes: Any) -> Any:
    operator = f"{OWN_DOMAIN}::{name}"
    return torch.onnx.ops.symbolic(operator, inputs, attributes, dtype=like.dtype, shape=like.shape, version=1)


def _non_negative(indices: torch.Tensor) -> Any:
    return _own_op("NonNegative", indices, indices)


def _required(x: torch.Tensor, condition: Any, message: str) -> Any:
    flag = condition if isinstance(condition, torch.Tensor) else torch.scalar_tensor(condition, dtype=torch.bool)
    return _own_op("Require", x, flag.bool(), x, message=message)


def _without_masked_rows(y: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """PyTorch gives zeros for a query that sees no key, and the exporter the mean of the values."""
    return torch.where((mask if mask.dtype == torch.bool else mask != -torch.inf).any(-1, keepdim=True), y, 0)


def _scales_evenly(x: torch.Tensor, scales: list[float]) -> torch.Tensor:
    """The exporter places samples by the ratio of the sizes, so that must be the scale."""
    for size, scale in zip(x.shape[2:], scales, strict=True):
        torch._check(size % Fraction(scale).limit_denominator(2**16).denominator == 0)
    return x


def _not_squeezed(x: torch.Tensor, dim: int) -> Any:
    message = "the module was captured for a squeeze that keeps an axis whose size depends on the data, but it is 1"
    return _required(x, torch.scalar_tensor(x.shape[dim], dtype=torch.int64) != 1, message)
