"""Inputs and outputs that stay where they are, from run to run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .. import _native
from ._errors import InvalidArgument, WrongState, WrongValue, check_type
from ._value import OrtValue, gpu_named, sizes_of, type_number


class _Session(Protocol):
    """What a binding needs of an `InferenceSession`."""

    _gpu: int | None
    _input_names: dict[str, None]

    def _synchronize(self) -> None: ...

    def _check_outputs(self, names: Sequence[str] | None) -> Sequence[str]: ...


def _borrowed(gpu: int | None, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    if not isinstance(address, int | np.integer) or not 0 <= int(address) < 2**64:
        raise InvalidArgument(f"buffer_ptr must be an address as a number, not {address!r}")
    return OrtValue(_native.borrow(int(address), type_number(element_type), sizes_of(shape), gpu))


@dataclass(frozen=True)
class _Plan:
    """How bound outputs reach their places. It is worked out once, as a bound run must cost little."""

    gpu: int | None  # the session's
    direct: dict[str, _native.Memory]
    others: dict[str, OrtValue | int | None]
    stays_on_gpu: bool


class IOBinding:
    def __init__(self, session: _Session) -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        # The caller's tensor, or else where to allocate one: a GPU's index, or None for the host.
        self._outputs: dict[str, OrtValue | int | None] = {}
        self._results: dict[str, OrtValue] = {}
        self._known_plan: _Plan | None = None

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _borrowed(gpu_named(device_type, device_id), element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._session._input_names:
            raise WrongState(f"the model has no input {name!r}; its inputs are {list(self._session._input_names)}")
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        gpu = gpu_named(device_type, device_id)
        if buffer_ptr is None:
            self._bind(name, gpu)
        elif element_type is None or shape is None:
            raise WrongValue("`element_type` and `shape` are to be provided if pre-allocated memory is provided")
        else:
            self._bind(name, _borrowed(gpu, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        check_type("ortvalue", ortvalue, OrtValue)
        self._bind(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order that they were bound."""
        return [self._results.get(name, OrtValue(None)) for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value._content.copy() if isinstance(value._content, np.ndarray) else value.numpy()
            for value in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()
        self._known_plan = None

    def synchronize_inputs(self) -> None:
        """Waits for all the work on the session's GPU, so that bound inputs are ready."""
        if self._session._gpu is not None:
            _native.synchronize(self._session._gpu)

    def synchronize_outputs(self) -> None:
        self._session._synchronize()

    def _bind(self, name: str, target: OrtValue | int | None) -> None:
        self._session._check_outputs([name])
        self._outputs[name] = target
        self._results[name] = target if isinstance(target, OrtValue) else OrtValue(None)
        self._known_plan = None

    def _plan(self) -> _Plan:
        gpu = self._session._gpu
        if self._known_plan is not None and self._known_plan.gpu == gpu:
            return self._known_plan
        if not self._outputs:
            raise WrongState("At least one output should be requested: bind one before the run")
        # The engine cannot write to another device, nor strings into an array.
        direct = {
            name: target._memory()
            for name, target in self._outputs.items()
            if isinstance(target, OrtValue) and target._gpu in (None, gpu) and not target._dtype().hasobject
        }
        others = {name: target for name, target in self._outputs.items() if name not in direct}
        places = [target._gpu if isinstance(target, OrtValue) else target for target in self._outputs.values()]
        self._known_plan = _Plan(gpu, direct, others, gpu is not None and gpu in places)
        return self._known_plan
