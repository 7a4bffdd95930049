"""Addition of quantised tensors, each with its own scale."""

import math
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

import numpy as np
from tvm import te, topi

from microdeploy.ops.fixed_point import clamp, quantize_multiplier, requantize
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import Layer
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Layer):
    """The inputs broadcast. Triples hold the first input, the second and the output."""

    second_shape: Shape
    scales: tuple[float, float, float]
    zero_points: tuple[int, int, int]
    clamp: tuple[int, int]
    subtracts: bool = False

    @property
    def label(self) -> str:
        return "sub" if self.subtracts else "add"

    @property
    def output_shape(self) -> Shape:
        return np.broadcast_shapes(self.input_shape, self.second_shape)

    @property
    def period(self) -> int | None:
        """The elements of a second input that repeats along the first, as a bias does."""
        size = math.prod(self.second_shape)
        if self.input_shape != self.output_shape or not 1 < size < math.prod(self.input_shape):
            return None
        own = tuple(dropwhile(lambda extent: extent == 1, self.second_shape))
        return size if self.input_shape[-len(own) :] == own else None

    @property
    def headroom(self) -> int:
        """The bits by which the inputs are raised before they meet on a common scale."""
        return 15 if self.dtype == "int16" else 20

    @property
    def factors(self) -> list[tuple[int, int]]:
        """The multiplier and shift to the common scale for each input, then from it."""
        first, second, output = self.scales
        common = 2 * max(first, second)
        ratios = (first / common, second / common, common / (2**self.headroom * output))
        return [quantize_multiplier(ratio) for ratio in ratios]

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        return graph.compute(self.label, self._compute, *inputs)

    def _compute(self, *inputs: Any) -> Any:
        tensors = [topi.broadcast_to(tensor, self.output_shape) for tensor in inputs]

        def element(*index: Any) -> Any:
            first, second = (
                requantize((tensor[index].astype("int32") - zero) * 2**self.headroom, *factor)
                for tensor, zero, factor in zip(
                    tensors, self.zero_points, self.factors, strict=False
                )
            )
            total = first - second if self.subtracts else first + second
            value = requantize(total, *self.factors[2]) + self.zero_points[2]
            return clamp(value, self.clamp, self.dtype)

        return te.compute(self.output_shape, element, self.label)
