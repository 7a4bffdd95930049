"""Names the functions and constants of a library, so that equal ones are written once."""

from dataclasses import dataclass, field

import numpy as np

from microdeploy.names import unique
from microdeploy.program import C_TYPES, Call, Constant, Program, parameter_names

_API_WORDS = ("t", "init", "init_pools", "run", "input", "output")


@dataclass
class Function:
    symbol: str
    parameters: tuple[str, ...]
    calls: list[Call] = field(default_factory=list)

    @property
    def body(self) -> str:
        return self.calls[0].kernel.body.strip("\n")


@dataclass(frozen=True, eq=False)
class Array:
    symbol: str
    data: np.ndarray


class Symbols:
    def __init__(self, name: str, program: Program) -> None:
        self._name = name
        self._taken = {f"{name}_{word}" for word in _API_WORDS}
        self._functions: dict[tuple[tuple[str, ...], str], Function] = {}
        self._function_of: dict[str, Function] = {}
        self._arrays: dict[tuple[str, bytes], Array] = {}
        self._operand_constants = {constant.name: constant for constant in program.constants}
        for call in program.calls:
            self._add_function(call)
            for index, operand in enumerate(call.inputs):
                if constant := self.operand_constant(operand.storage):
                    self._add_array(f"{call.name}_input{index}", constant)
            for constant in call.kernel.constants:
                self._add_array(f"{call.name}_{constant.name}", constant)
        for buffer in program.buffers:
            if buffer.initial is not None and not is_uniform(buffer.initial):
                self._add_array(buffer.initial.name, buffer.initial)

    @property
    def functions(self) -> list[Function]:
        return list(self._functions.values())

    @property
    def arrays(self) -> list[Array]:
        return list(self._arrays.values())

    def function(self, call: Call) -> Function:
        return self._function_of[call.name]

    def array(self, constant: Constant) -> Array:
        return self._arrays[_key(constant)]

    def operand_constant(self, storage: str) -> Constant | None:
        return self._operand_constants.get(storage)

    def _symbol(self, stem: str) -> str:
        return unique(f"{self._name}_{stem}", self._taken)

    def _add_function(self, call: Call) -> None:
        key = (_parameters(call), call.kernel.body)
        if key not in self._functions:
            self._functions[key] = Function(self._symbol(call.name), key[0])
        self._functions[key].calls.append(call)
        self._function_of[call.name] = self._functions[key]

    def _add_array(self, stem: str, constant: Constant) -> None:
        if (key := _key(constant)) not in self._arrays:
            self._arrays[key] = Array(self._symbol(stem), constant.data.ravel())


def is_uniform(constant: Constant) -> bool:
    """Whether every byte is the same, so that `memset` can write it."""
    return len(set(constant.data.tobytes())) <= 1


def _key(constant: Constant) -> tuple[str, bytes]:
    return str(constant.data.dtype), constant.data.tobytes()


def _parameters(call: Call) -> tuple[str, ...]:
    kernel = call.kernel
    inputs = zip(call.inputs, parameter_names("input", len(call.inputs)), strict=True)
    outputs = zip(call.outputs, parameter_names("output", len(call.outputs)), strict=True)
    return (
        *(f"const {C_TYPES[operand.dtype]} *{name}" for operand, name in inputs),
        *(f"{C_TYPES[operand.dtype]} *{name}" for operand, name in outputs),
        *(f"const {C_TYPES[str(item.data.dtype)]} *{item.name}" for item in kernel.constants),
        *(["void *scratch"] if kernel.scratch_bytes else []),
        *(["int32_t first_row", "int32_t row_count"] if kernel.window else []),
    )
