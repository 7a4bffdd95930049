"""Addition of quantised tensors, each with its own scale."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from tvm import te, topi

from microdeploy.ops.epilogue import Residual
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

    @cached_property
    def step(self) -> Residual:
        """Its arithmetic, which a convolution's epilogue can take over."""
        return Residual(self.scales, self.zero_points, self.clamp, self.dtype, self.subtracts)

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        return graph.compute(self.label, self._compute, *inputs)

    def _compute(self, *inputs: Any) -> Any:
        tensors = [topi.broadcast_to(tensor, self.output_shape) for tensor in inputs]

        def element(*index: Any) -> Any:
            return self.step.add(*(tensor[index] for tensor in tensors)).astype(self.dtype)

        return te.compute(self.output_shape, element, self.label)
