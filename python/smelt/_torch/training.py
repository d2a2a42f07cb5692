"""Refuses a module that computes as in training."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from .._errors import UsageError
from .translate import arguments_of, nodes_in

_FLAGS = ("train", "training")
_RATES = ("p", "dropout", "dropout_p")


def check_layers(module: torch.nn.Module) -> None:
    for name, layer in module.named_modules():
        if layer.training and isinstance(
            layer, torch.nn.modules.batchnorm._BatchNorm | torch.nn.modules.dropout._DropoutNd
        ):
            raise UsageError(
                f"the {type(layer).__name__} '{name}' is in training mode: call .eval() on the module first"
            )


def check_program(module: torch.nn.Module, program: ExportedProgram, capture: Callable[[], ExportedProgram]) -> None:
    """`capture` exports the module again."""
    is_training = any(layer.training for layer in module.modules())
    advice = "call .eval() on the module first" if is_training else "pass it training=self.training, or a rate of 0"
    for node in nodes_in(program.graph_module):
        if _draws_as_in_training(node):
            raise UsageError(f"{node.target} is in training mode, where it draws random numbers: {advice}")
    if is_training:
        # The module's own code may read the flag.
        with _evaluating(module):
            evaluated = capture()
        if _content(program) != _content(evaluated):
            raise UsageError(f"the module is in training mode, where it computes something else: {advice}")


def _draws_as_in_training(node: Node) -> bool:
    """Dropouts of every shape, attention, recurrent layers and RReLU."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    arguments, name = arguments_of(node), str(node.target)
    # None means training too, and attention has a rate alone.
    if any(arguments.get(flag) is False for flag in _FLAGS) or arguments.get("num_layers") == 1:
        return False
    return "rrelu" in name or any(arguments.get(rate) for rate in _RATES if rate != "p" or "dropout" in name)


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Not through `eval`, which some modules extend to change their weights."""
    training = [layer for layer in module.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        yield
    finally:
        for layer in training:
            layer.training = True


def _content(program: ExportedProgram) -> list[Any]:
    """What it computes, but for the flags of operators that have been seen to draw nothing."""
    content: list[Any] = []
    for node in nodes_in(program.graph_module):
        if isinstance(node.target, torch._ops.OpOverload):
            ignored = _FLAGS if "norm" not in str(node.target) else ()
            arguments: Any = {name: value for name, value in arguments_of(node).items() if name not in ignored}
        else:
            arguments = node.args, node.kwargs
        content.append(str((node.target, arguments)))
    tensors = (constant for constant in program.constants.values() if isinstance(constant, torch.Tensor))
    return content + [str(tensor.flatten()[:4096].tolist()) for tensor in tensors]
