"""NumPy's dtype for each element type. The native module reads these tables."""

from typing import Any

import numpy as np

_IN_NUMPY = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "string", 9: "bool",
    10: "float16", 11: "float64", 12: "uint32", 13: "uint64",
}  # fmt: skip
_IN_ML_DTYPES = {
    16: "bfloat16", 17: "float8_e4m3fn", 18: "float8_e4m3fnuz", 19: "float8_e5m2", 20: "float8_e5m2fnuz", 21: "uint4",
    22: "int4", 23: "float4_e2m1fn", 24: "float8_e8m0fnu", 25: "uint2", 26: "int2",
}  # fmt: skip


def named(name: str) -> np.dtype[Any]:
    if name in _IN_ML_DTYPES.values():
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(object if name == "string" else name)


class _Table(dict[Any, Any]):
    """Takes in the types of ml_dtypes at the first miss: few programs need them, and the import slows every start."""

    def __missing__(self, key: Any) -> Any:
        _add(_IN_ML_DTYPES)
        if key not in self:
            raise KeyError(key)
        return self[key]


BY_NUMBER: dict[int, np.dtype[Any]] = _Table()
NUMBERS: dict[np.dtype[Any], int] = _Table()


def _add(names: dict[int, str]) -> None:
    for number, name in names.items():
        dtype = BY_NUMBER[number] = named(name)
        NUMBERS[dtype] = number


_add(_IN_NUMPY)
