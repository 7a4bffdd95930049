"""Convolution whose weights or bias are computed at run time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te

from microdeploy.ops.conv import Conv
from microdeploy.ops.graph import GraphBuilder, Value, constant
from microdeploy.ops.layer import Layer
from microdeploy.ops.reduction import reduce_axes
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class RuntimeConv(Layer):
    """Its inputs are the data, the weights and the bias. The other fields are those of `Conv`.

    It is not a `Conv`, so that no kernel or pass takes its weights for known.
    """

    weights_shape: Shape
    accumulator: str
    clamp: tuple[float, float]
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    input_zero_point: int = 0
    output_zero_point: int = 0
    multipliers: np.ndarray | None = None
    shifts: np.ndarray | None = None

    @property
    def _blank(self) -> "_BlankConv":
        settings = dict(vars(self))
        weights = np.zeros(settings.pop("weights_shape"), self.dtype)
        bias = np.zeros(len(weights), settings.pop("accumulator"))
        return _BlankConv(weights=weights, bias=bias, **settings)

    @property
    def label(self) -> str:
        return self._blank.label

    @property
    def output_shape(self) -> Shape:
        return self._blank.output_shape

    @property
    def macs(self) -> int:
        return self._blank.macs

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        scaling = [
            constant(table) for table in (self.multipliers, self.shifts) if table is not None
        ]
        return graph.compute(self.label, self._blank.compute_with, *inputs, *scaling)


class _BlankConv(Conv):
    def compute_with(self, data: Any, weights: Any, bias: Any, *scaling: Any) -> Any:
        if not self.input_zero_point:
            return self._compute(data, weights, bias, *scaling)
        offsets = reduce_axes(
            weights, (1, 2, 3), te.sum, str(self.bias.dtype), lambda x: x * self.input_zero_point
        )
        folded = te.compute(bias.shape, lambda c: bias[c] - offsets[c], "bias")
        return self._compute(data, weights, folded, *scaling)
