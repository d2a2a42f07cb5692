"""The way in from PyTorch, which imports it only when called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._engine import Engine
from ._errors import UsageError


def from_torch(
    module: Any,
    example_inputs: Any,
    *,
    dynamic_shapes: Any = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    **options: Any,
) -> Engine:
    """Compiles a `torch.nn.Module`, with its weights as they are now.

    Args:
        module: It must be in evaluation mode, and `torch.export` must be able to capture it.
        example_inputs: A tensor, a tuple of arguments, or a dict of keyword arguments. The engine is tuned for them.
        dynamic_shapes: The axes that stay free, as `{"x": {0: "batch"}}` or as `torch.export` takes them.
        input_names: In place of the names of `forward`'s parameters.
        output_names: In place of a returned dict's keys, or of "output" or "output0", "output1" and on.
        options: Keywords of `smelt.build`.
    """
    try:
        from ._torch.export import build_module
    except ModuleNotFoundError as error:
        raise UsageError(f"from_torch needs {error.name}: run `pip install 'smelt[torch]'`") from error
    return build_module(module, example_inputs, dynamic_shapes, input_names, output_names, options)
