"""The table of ATen operators that have a translation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .general_forms import GENERAL_FORMS

# It takes the writer, the result's type and shape, and the operator's arguments in the order of its schema. It returns
# the result's name, or a list with a name for each leading result that it can give.
Translation = Callable[..., Any]

TRANSLATIONS: dict[str, Translation] = {}


def translates(names: str) -> Callable[[Translation], Translation]:
    """`names` are such as "relu add.Tensor"."""

    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(
            {f"aten.{name if '.' in name else name + '.default'}": translation for name in names.split()}
        )
        return translation

    return register


def decompositions() -> dict[Any, Any]:
    """The rules that bring other operators down to PyTorch's core set."""
    rules = torch.export.default_decompositions()
    return {op: rule for op, rule in rules.items() if str(op) not in TRANSLATIONS} | GENERAL_FORMS


def wide(dtype: torch.dtype) -> torch.dtype:
    """PyTorch computes on 16-bit floats in 32 bits, which a scalar operand may need."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
