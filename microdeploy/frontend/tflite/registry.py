"""The table of supported operators, and what a converter sees of one operator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.reader import Operator, Tensor
from microdeploy.ops.formulas import Operand, as_value, operand_shape
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.program import Shape


class UnsupportedError(Exception):
    """Why one operator cannot be compiled, as a phrase."""


class NotConstantError(UnsupportedError):
    def __init__(self, position: int, tensor: Tensor) -> None:
        super().__init__(f"input {position} ('{tensor.name}') must be constant")
        self.holds_shape = tensor.dtype in ("int32", "int64") and not tensor.is_quantized


@dataclass(frozen=True)
class Node:
    """An operator, with the values of its inputs. An array is a value known at compile time."""

    operator: Operator
    values: tuple[Value | np.ndarray | None, ...]
    graph: GraphBuilder
    # The `Scope` that is being walked, for operators with states or subgraphs.
    scope: Any = None

    @property
    def output(self) -> Tensor:
        require(self.operator.outputs, "it has no output")
        return self.operator.outputs[0]

    def has(self, position: int) -> bool:
        return position < len(self.values) and self.values[position] is not None

    def tensor(self, position: int) -> Tensor:
        tensor = self.operator.inputs[position] if self.has(position) else None
        if tensor is None:
            raise UnsupportedError(f"input {position} is missing")
        return tensor

    def operand(self, position: int) -> Operand:
        self.tensor(position)
        return self.values[position]

    @property
    def operands(self) -> list[Operand]:
        return [self.operand(position) for position in range(len(self.values))]

    def value(self, position: int) -> Value:
        return as_value(self.operand(position))

    def is_constant(self, position: int) -> bool:
        return self.has(position) and isinstance(self.values[position], np.ndarray)

    def array(self, position: int) -> np.ndarray:
        tensor, value = self.tensor(position), self.values[position]
        if not isinstance(value, np.ndarray):
            raise NotConstantError(position, tensor)
        return value

    def integers(self, position: int) -> list[int]:
        """A constant input that holds a shape, axes or the like."""
        array = self.array(position)
        require(array.dtype.kind in "iu", f"input {position} is {array.dtype}, and needs integers")
        return [int(value) for value in array.ravel()]

    def integer(self, position: int) -> int:
        require(self.array(position).size == 1, f"input {position} must hold one number")
        return self.integers(position)[0]

    def shape(self, position: int) -> Shape:
        return operand_shape(self.operand(position))

    def option(self, name: str, default: Any = 0) -> Any:
        """Without a table of options, the references take zeros, not the schema's defaults."""
        return self.operator.options.get(name, default)


# A converter returns one value, or a list with one for each output.
Convert = Callable[[Node], Any]


@dataclass(frozen=True)
class Converter:
    convert: Convert
    # The types that the first input may have. Empty for any.
    dtypes: tuple[str, ...]
    # A limit that users should know, for the table of operators.
    note: str = ""


@dataclass(frozen=True)
class Adapter:
    """Takes the place of an operator's converter for one kind of quantisation."""

    convert: Convert
    types: tuple[str, ...]
    kind: str
    applies: Callable[[Node], bool]


_TAKING_HANDLES = ("READ_VARIABLE", "ASSIGN_VARIABLE", "IF", "WHILE")
CONVERTERS: dict[str, Converter] = {}
ADAPTERS: list[Adapter] = []


def converts(
    *types: str, dtypes: Sequence[str] = (), note: str = ""
) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(types, Converter(convert, tuple(dtypes), note)))
        return convert

    return register


def adapts(*types: str, kind: str, when: Callable[[Node], bool]) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        ADAPTERS.append(Adapter(convert, types, kind, when))
        return convert

    return register


def convert(node: Node) -> list[Any]:
    """The operator's results, from the first adapter that applies or else from its converter."""
    kind = node.operator.type
    require(not node.operator.unknown_option, f"{node.operator.unknown_option} is not supported")
    for name, value in node.operator.options.items():
        require(not isinstance(value, float) or math.isfinite(value), f"its {name} is {value}")
    require(node.option("padding") in (0, 1), "its padding is neither SAME nor VALID")
    has_handle = any(tensor and tensor.dtype == "resource" for tensor in node.operator.inputs)
    require(not has_handle or kind in _TAKING_HANDLES, "an input is a variable's handle")
    adapters = (a for a in ADAPTERS if kind in a.types and a.applies(node))
    chosen = next(adapters, None) or CONVERTERS[kind]
    if isinstance(chosen, Converter) and (problem := type_problem(node.operator)):
        raise UnsupportedError(problem)
    results = chosen.convert(node)
    return results if isinstance(results, list) else [results]


def type_problem(operator: Operator) -> str:
    dtypes, first = CONVERTERS[operator.type].dtypes, next(iter(operator.inputs), None)
    if not dtypes or first is None or first.dtype in dtypes:
        return ""
    return f"supported only for {', '.join(dtypes)}"


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)
