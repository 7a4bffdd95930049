"""The table of supported operators, and what a converter sees of one operator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.reader import Operator, Tensor
from microdeploy.ops.graph import GraphBuilder, Value, constant, shape_of
from microdeploy.program import Shape


class UnsupportedError(Exception):
    """Why one operator cannot be compiled, as a phrase."""


@dataclass(frozen=True)
class Node:
    """An operator, with the values of its inputs. An array is a value known at compile time."""

    operator: Operator
    values: tuple[Value | np.ndarray | None, ...]
    graph: GraphBuilder

    @property
    def output(self) -> Tensor:
        return self.operator.outputs[0]

    def has(self, position: int) -> bool:
        return position < len(self.values) and self.values[position] is not None

    def tensor(self, position: int) -> Tensor:
        tensor = self.operator.inputs[position] if self.has(position) else None
        if tensor is None:
            raise UnsupportedError(f"input {position} is missing")
        return tensor

    def value(self, position: int) -> Value:
        self.tensor(position)
        value = self.values[position]
        return constant(value) if isinstance(value, np.ndarray) else value

    def is_constant(self, position: int) -> bool:
        return self.has(position) and isinstance(self.values[position], np.ndarray)

    def array(self, position: int) -> np.ndarray:
        name, value = self.tensor(position).name, self.values[position]
        if not isinstance(value, np.ndarray):
            raise UnsupportedError(f"input {position} ('{name}') must be constant")
        return value

    def shape(self, position: int) -> Shape:
        if self.is_constant(position):
            return self.array(position).shape
        return shape_of(self.value(position))

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)


# A converter returns one value, or a list with one for each output.
Convert = Callable[[Node], Any]


@dataclass(frozen=True)
class Converter:
    convert: Convert
    # The types that the first input may have. Empty for any.
    dtypes: tuple[str, ...]


CONVERTERS: dict[str, Converter] = {}


def converts(*types: str, dtypes: Sequence[str] = ()) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        CONVERTERS.update(dict.fromkeys(types, Converter(convert, tuple(dtypes))))
        return convert

    return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)
