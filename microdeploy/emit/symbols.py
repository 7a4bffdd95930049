"""Renders the chosen kernels and names what they ask for, so that equal things are written once."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from microdeploy.emit.helpers import Helpers
from microdeploy.emit.plugin_sources import adopt_helpers
from microdeploy.memory.plan import Chain, Plan, Rows, row_total
from microdeploy.names import unique
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, Call, Constant, Routine, parameter_names
from microdeploy.resources import render

_API_WORDS = ("t", "init", "init_pools", "run", "input", "output")


@dataclass
class Function:
    """In C or, if it has a `routine`, in assembly."""

    symbol: str
    parameters: str
    body: str
    routine: Routine | None = None
    calls: list[Call] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Array:
    symbol: str
    data: np.ndarray
    layout: str


class Symbols:
    def __init__(self, plan: Plan, options: CompileOptions) -> None:
        self._name, program = options.name, plan.program
        self._taken = {f"{self._name}_{word}" for word in _API_WORDS}
        self._operand_constants = {constant.name: constant for constant in program.constants}
        self.helpers = Helpers(options.cpu)
        # Each by its content.
        self.functions: dict[tuple[str, str], Function] = {}
        self.routines: dict[tuple[str, str, str], Function] = {}
        self.arrays: dict[tuple[str, bytes], Array] = {}
        # By the name of a call: its function, and its constants by the name of their parameter.
        self.function_of: dict[str, Function] = {}
        self.constants_of: dict[str, dict[str, Constant]] = {}
        row_counts = _row_counts(plan)
        for call in program.calls:
            self._add_call(call, frozenset(row_counts[call.name]))
        for constant in program.initial_values:
            self._add_array(constant.name, constant)

    def array(self, constant: Constant) -> Array:
        return self.arrays[_key(constant)]

    def operand_constant(self, storage: str) -> Constant | None:
        return self._operand_constants.get(storage)

    def add_routine(self, routine: Routine, call: Call) -> str:
        key = (routine.result, routine.parameters, routine.text)
        if key not in self.routines:
            text = routine.text.replace(".L@", f".L{len(self.routines)}_")
            symbol = self._symbol(f"{call.name}_{routine.stem}")
            self.routines[key] = Function(symbol, routine.parameters, text, routine)
        if call not in (function := self.routines[key]).calls:
            function.calls.append(call)
        return function.symbol

    def _symbol(self, stem: str) -> str:
        return unique(f"{self._name}_{stem}", self._taken)

    def _add_call(self, call: Call, row_counts: frozenset[int]) -> None:
        scope = _Scope(self, call, row_counts)
        body = call.kernel.render(scope).strip("\n")
        if call.kernel.plugin:
            adopt_helpers(body, self.helpers)
        key = (_parameters(call, scope.constants), body)
        if key not in self.functions:
            self.functions[key] = Function(self._symbol(call.name), *key)
        self.functions[key].calls.append(call)
        self.function_of[call.name] = self.functions[key]
        self.constants_of[call.name] = scope.constants
        for index, operand in enumerate(call.inputs):
            if constant := self.operand_constant(operand.storage):
                self._add_array(f"{call.name}_input{index}", constant)
        for name, constant in scope.constants.items():
            self._add_array(f"{call.name}_{name}", constant)

    def _add_array(self, stem: str, constant: Constant) -> None:
        if (key := _key(constant)) not in self.arrays:
            self.arrays[key] = Array(self._symbol(stem), constant.data.ravel(), constant.layout)


@dataclass
class _Scope:
    symbols: Symbols
    call: Call
    row_counts: frozenset[int]
    constants: dict[str, Constant] = field(default_factory=dict)

    def helper(self, name: str) -> str:
        return self.symbols.helpers[name]

    def routine(self, routine: Routine) -> str:
        return self.symbols.add_routine(routine, self.call)

    def constant(self, constant: Constant) -> str:
        for name, known in self.constants.items():
            if known.name == constant.name and _key(known) == _key(constant):
                return name
        name = unique(constant.name, set(self.constants))
        self.constants[name] = constant
        return name

    def render(self, template: str, /, **values: object) -> str:
        return render(template, md=self.symbols.helpers, **values)


def _key(constant: Constant) -> tuple[str, bytes]:
    return str(constant.data.dtype), constant.data.tobytes()


def _row_counts(plan: Plan) -> dict[str, set[int]]:
    counts = defaultdict(set)
    for action in plan.schedule:
        for turn in action.actions if isinstance(action, Chain) else [action]:
            if isinstance(turn, Rows):
                counts[turn.call.name].add(turn.row_count)
            elif isinstance(turn, Call) and turn.kernel.windows:
                counts[turn.name].add(row_total(turn))
    return counts


def _parameters(call: Call, constants: dict[str, Constant]) -> str:
    inputs = zip(call.inputs, parameter_names("input", len(call.inputs)), strict=True)
    outputs = zip(call.outputs, parameter_names("output", len(call.outputs)), strict=True)
    parameters = (
        *(f"const {C_TYPES[operand.dtype]} *{name}" for operand, name in inputs),
        *(f"{C_TYPES[operand.dtype]} *{name}" for operand, name in outputs),
        *(f"const {C_TYPES[str(item.data.dtype)]} *{name}" for name, item in constants.items()),
        *(["void *scratch"] if call.kernel.scratch_bytes else []),
        *(["int32_t first_row", "int32_t row_count"] if call.kernel.windows else []),
    )
    return ", ".join(parameters)
