"""Addition of quantised tensors, each with its own scale."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from microdeploy.ops.elements import Element, cast
from microdeploy.ops.epilogue import Residual
from microdeploy.ops.formulas import broadcast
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
    def commuted(self) -> "Add":
        (a, b, scale), (y, z, zero) = self.scales, self.zero_points
        swapped = replace(self, input_shape=self.second_shape, second_shape=self.input_shape)
        return replace(swapped, scales=(b, a, scale), zero_points=(z, y, zero))

    @cached_property
    def step(self) -> Residual:
        """Its arithmetic, which a convolution's epilogue can take over."""
        return Residual(self.scales, self.zero_points, self.clamp, self.dtype, self.subtracts)

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        def element(*values: Element) -> Element:
            return cast(self.step.add(*values), self.dtype)

        return broadcast(graph, self.label, element, inputs)
