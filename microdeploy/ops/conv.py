"""Convolution, which also stands for depthwise and dense layers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te, tirx

from microdeploy.ops.fixed_point import clamp, requantize
from microdeploy.ops.graph import GraphBuilder, Value, constant
from microdeploy.ops.layer import SlidingLayer


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedLayer(SlidingLayer):
    """A window with a filter of constant weights for each output channel."""

    # (output channels, rows, columns, input channels of one group).
    weights: np.ndarray

    @property
    def taps(self) -> tuple[int, int]:
        return self.weights.shape[1], self.weights.shape[2]

    @property
    def output_channels(self) -> int:
        return self.weights.shape[0]

    @property
    def macs(self) -> int:
        return math.prod(self.output_shape[:3]) * self.weights.size


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(WeightedLayer):
    """Its weights have no zero point.

    A dense layer is a 1x1 convolution over a tensor of shape (1, rows, 1, features).
    """

    # In the accumulator's type: int32, int64 or float32.
    bias: np.ndarray
    input_zero_point: int = 0
    output_zero_point: int = 0
    # For each output channel of an integer layer.
    multipliers: np.ndarray | None = None
    shifts: np.ndarray | None = None

    @property
    def groups(self) -> int:
        return self.input_shape[3] // self.weights.shape[3]

    @property
    def is_int8(self) -> bool:
        return self.dtype == "int8" and self.weights.dtype == np.int8

    @property
    def is_depthwise(self) -> bool:
        return self.groups > 1 and self.weights.shape[3] == 1

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel depends on the same input pixel alone."""
        return self.taps == self.stride == (1, 1) and self.groups == 1 and not any(self.padding)

    @property
    def label(self) -> str:
        if self.is_pointwise:
            return "dense" if self.input_shape[2] == 1 else "pointwise"
        return "depthwise" if self.is_depthwise else "conv"

    @property
    def requantization(self) -> tuple[np.ndarray, np.ndarray]:
        """The multipliers and shifts of an integer layer, wide enough to compute with."""
        assert self.multipliers is not None and self.shifts is not None
        return self.multipliers.astype(np.int64), self.shifts.astype(np.int64)

    @property
    def folded_bias(self) -> np.ndarray:
        """The bias for raw inputs, where the border is filled with the input's zero point."""
        if not self.input_zero_point:
            return self.bias
        totals = self.weights.reshape(self.output_channels, -1).sum(axis=1, dtype=np.int64)
        return (self.bias - self.input_zero_point * totals).astype(self.bias.dtype)

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        arrays = [self.weights, self.folded_bias]
        if self.multipliers is not None and self.shifts is not None:
            uniform = np.ptp(self.multipliers) == 0 and np.ptp(self.shifts) == 0
            arrays += [] if uniform else [self.multipliers, self.shifts]
        return graph.compute(self.label, self._compute, inputs[0], *map(constant, arrays))

    def _compute(self, data: Any, weights: Any, bias: Any, *scaling: Any) -> Any:
        wide = str(self.bias.dtype)
        depth = self.weights.shape[3]
        group_outputs = self.output_channels // self.groups
        row, column, k = (
            te.reduce_axis((0, extent), name)
            for extent, name in zip(self.weights.shape[1:], ("ky", "kx", "k"), strict=True)
        )

        def product(n: Any, y: Any, x: Any, c: Any) -> Any:
            channel = k if self.groups == 1 else c // group_outputs * depth + k
            fill = tirx.const(self.input_zero_point, self.dtype)
            element = self.padded_read(data, fill, (n, y, x, channel), (row, column))
            term = element.astype(wide) * weights[c, row, column, k].astype(wide)
            return te.sum(term, axis=[row, column, k])

        total = te.compute(self.output_shape, product, "sum")

        def finish(n: Any, y: Any, x: Any, c: Any) -> Any:
            value = total[n, y, x, c] + bias[c]
            if self.multipliers is not None and self.shifts is not None:
                factors = [table[c] for table in scaling] or [self.multipliers[0], self.shifts[0]]
                value = requantize(value, *factors) + self.output_zero_point
            return clamp(value, self.clamp, self.dtype)

        return te.compute(self.output_shape, finish, self.label)
