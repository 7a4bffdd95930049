"""What a model keeps from run to run: variable tensors, resource variables and held outputs."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from tvm import relax

from microdeploy.frontend.tflite.reader import Tensor
from microdeploy.frontend.tflite.registry import require
from microdeploy.ops.formulas import Operand, as_value, operand_dtype
from microdeploy.ops.graph import GraphBuilder, Value, shape_of, tensor_type
from microdeploy.program import C_TYPES


@dataclass(frozen=True)
class Resource:
    """The handle of a resource variable. It exists only at compile time."""

    name: tuple[bytes, bytes]


def cleared(tensor: Tensor, shape: Sequence[int] | None = None) -> np.ndarray:
    """The real number 0 in every element."""
    require(tensor.dtype in C_TYPES, f"a state cannot have the type {tensor.dtype}")
    return np.full(tensor.shape if shape is None else shape, tensor.zero_point).astype(tensor.dtype)


class States:
    """A state becomes a parameter of `main` when it is first used."""

    def __init__(self) -> None:
        self.initial: dict[Hashable, np.ndarray] = {}
        self.parameters: dict[Hashable, Value] = {}
        self._written: dict[Hashable, Value] = {}

    def declare(self, key: Hashable, default: np.ndarray) -> None:
        self.initial.setdefault(key, default)

    def read(self, key: Hashable) -> Value:
        if key not in self.parameters:
            initial = self.initial[key]
            self.parameters[key] = relax.Var(
                "state", tensor_type(initial.shape, str(initial.dtype))
            )
        return self._written.get(key, self.parameters[key])

    def write(self, graph: GraphBuilder, key: Hashable, operand: Operand) -> None:
        initial, value = self.initial[key], as_value(operand)
        shape, dtype = shape_of(value), operand_dtype(value)
        require(
            np.prod(shape) == initial.size and dtype == initial.dtype,
            f"it changes a state from {initial.dtype}{list(initial.shape)} to {dtype}{list(shape)}",
        )
        self.read(key)
        self._written[key] = graph.reshape(value, initial.shape)

    def read_all(self, keys: Sequence[Hashable]) -> list[Value]:
        return [self.read(key) for key in keys]

    def write_all(self, keys: Sequence[Hashable], values: Sequence[Value]) -> None:
        self._written.update(zip(keys, values, strict=True))

    @contextmanager
    def local(self) -> Iterator[None]:
        """Writes inside are forgotten afterwards, as a branch or a loop returns them itself."""
        outside = dict(self._written)
        try:
            yield
        finally:
            self._written = outside
