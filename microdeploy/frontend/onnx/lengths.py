"""Lengths that depend on the data. Such a tensor is held at its greatest size, beside a count."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from microdeploy.frontend.onnx.tensors import Known, Tensor
from microdeploy.ops.elements import Element, cast, minimum, where
from microdeploy.ops.formulas import Index, broadcast, generate
from microdeploy.ops.graph import GraphBuilder, Value


@dataclass(frozen=True, eq=False)
class Length:
    most: int
    # int32[1]
    count: Value
    # The type of the operator that it comes from.
    origin: str
    # Tensors that are cut to the same length must share it.
    _cuts: dict[int, "Length"] = field(default_factory=dict)

    def cut(self, graph: GraphBuilder, most: int) -> "Length":
        if most < self.most and most not in self._cuts:
            count = broadcast(graph, "count", lambda n: minimum(n, most), [self.count])
            self._cuts[most] = Length(most, count, self.origin)
        return self._cuts.get(most, self)


@dataclass(frozen=True, eq=False)
class Counted:
    """Of a tensor that has the length along `axis`. What lies beyond the count is arbitrary."""

    length: Length
    axis: int
    # Its values are indices as an operator found them, so none counts from the end.
    are_positions: bool = False

    def filled(self, graph: GraphBuilder, tensor: Tensor, fill: Any) -> Tensor:
        """With `fill` beyond the count."""

        def element(index: Index, read: Any, count: Any, other: Any) -> Element:
            return where(index[self.axis] < count(0), read(*index), other())

        inputs = tensor.read(graph), self.length.count, np.array(fill, tensor.dtype).reshape(())
        return Tensor.of(generate(graph, "up_to_count", tensor.shape, element, *inputs))


@dataclass(frozen=True, eq=False)
class Measured:
    """Of a constant that follows from a length, such as a shape. It holds for the greatest."""

    length: Length
    # What each element gains when the length grows by one.
    slopes: np.ndarray

    def at(self, known: Known, count: int) -> Known:
        return Known(
            np.asarray(known.array + self.slopes * (count - self.length.most), known.dtype)
        )

    def computed(self, graph: GraphBuilder, known: Known) -> Tensor:
        def element(index: Index, start: Any, slope: Any, count: Any) -> Element:
            return start(*index) + slope(*index) * cast(count(0), known.dtype)

        inputs = self.at(known, 0).array, np.asarray(self.slopes, known.dtype), self.length.count
        return Tensor.of(generate(graph, "count", known.shape, element, *inputs))
