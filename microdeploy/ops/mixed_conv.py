"""Convolutions whose input, weights and output are not quantised in one and the same way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te, tirx

from microdeploy.ops.conv import WeightedLayer
from microdeploy.ops.elements import Element, cast, maximum, minimum, round_to_int, saturate, where
from microdeploy.ops.fixed_point import clamp, requantize
from microdeploy.ops.formulas import elementwise
from microdeploy.ops.graph import GraphBuilder, Value, constant


@dataclass(frozen=True, eq=False, kw_only=True)
class _ByteWeights(WeightedLayer):
    weight_zero_point: int = 0
    bias: np.ndarray

    @property
    def kind(self) -> str:
        if self.weights.shape[3] == 1 < self.input_shape[3]:
            return "depthwise"
        return "dense" if self.taps == (1, 1) and self.input_shape[2] == 1 else "conv"

    def _sums(self, data: Any, weights: Any, zero_point: Any, wide: str) -> Any:
        """`zero_point` gives that of each image in the batch."""
        depth = self.weights.shape[3]
        groups = self.input_shape[3] // depth
        row, column, k = (
            te.reduce_axis((0, extent), name)
            for extent, name in zip(self.weights.shape[1:], ("ky", "kx", "k"), strict=True)
        )

        def product(n: Any, y: Any, x: Any, c: Any) -> Any:
            channel = k if groups == 1 else c // (self.output_channels // groups) * depth + k
            fill = cast(zero_point(n), str(data.dtype))
            element = self.padded_read(data, fill, (n, y, x, channel), (row, column))
            weight = weights[c, row, column, k].astype("int32") - self.weight_zero_point
            term = (element.astype("int32") - zero_point(n)) * weight
            return te.sum(term.astype(wide), axis=[row, column, k])

        return te.compute(self.output_shape, product, "sum")


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedConv(_ByteWeights):
    """Integers throughout. The weights may have a zero point, and the output another type."""

    result_dtype: str
    input_zero_point: int = 0
    output_zero_point: int = 0
    # For each output channel.
    multipliers: np.ndarray
    shifts: np.ndarray

    @property
    def output_dtype(self) -> str:
        return self.result_dtype

    @property
    def label(self) -> str:
        return f"{self.kind}_{self.result_dtype}"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        arrays = [self.weights, self.bias]
        if np.ptp(self.multipliers) or np.ptp(self.shifts):
            arrays += [self.multipliers, self.shifts]
        return graph.compute(self.label, self._compute, inputs[0], *map(constant, arrays))

    def _compute(self, data: Any, weights: Any, bias: Any, *scaling: Any) -> Any:
        zero_point = tirx.const(self.input_zero_point, "int32")
        total = self._sums(data, weights, lambda _: zero_point, str(self.bias.dtype))

        def finish(n: Any, y: Any, x: Any, c: Any) -> Any:
            factors = [table[c] for table in scaling] or [self.multipliers[0], self.shifts[0]]
            value = requantize(total[n, y, x, c] + bias[c], *factors) + self.output_zero_point
            return clamp(value, self.clamp, self.result_dtype)

        return te.compute(self.output_shape, finish, self.label)


@dataclass(frozen=True, eq=False, kw_only=True)
class HybridConv(_ByteWeights):
    """Float in and out. Each image is quantised to int8 by its own range, and summed in int32."""

    # For each output channel.
    weight_scales: np.ndarray
    # Whether the range is centred on 0, or runs from the image's least to its greatest value.
    symmetric: bool

    @property
    def label(self) -> str:
        return f"hybrid_{self.kind}"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        low, high = (_extreme(graph, inputs[0], reducer) for reducer in (te.min, te.max))
        scale = elementwise(graph, "scale", self._scale, low, high)
        factor = elementwise(graph, "factor", self._factor, low, high)
        ranges = [scale]
        if not self.symmetric:
            ranges.append(elementwise(graph, "zero_point", _zero_point, low, scale))
        steps = elementwise(graph, "quantize", _quantize, inputs[0], factor, *ranges[1:])
        arrays = map(constant, (self.weights, self.weight_scales, self.bias))
        return graph.compute(self.label, self._compute, steps, *arrays, *ranges)

    def _span(self, low: Element, high: Element) -> tuple[Element, float]:
        """A width, and the number of steps across it."""
        if self.symmetric:
            span, steps = maximum(high, 0.0 - low), 127.0
        else:
            span, steps = maximum(high, 0.0) - minimum(low, 0.0), 255.0
        return where(span > 0.0, span, steps), steps

    def _scale(self, low: Element, high: Element) -> Element:
        span, steps = self._span(low, high)
        return span / steps

    def _factor(self, low: Element, high: Element) -> Element:
        span, steps = self._span(low, high)
        return steps / span if self.symmetric else 1.0 / (span / steps)

    def _compute(
        self, steps: Any, weights: Any, weight_scales: Any, bias: Any, scale: Any, *offset: Any
    ) -> Any:
        def zero_point(n: Any) -> Any:
            return offset[0](n, 0, 0, 0) if offset else tirx.const(0, "int32")

        total = self._sums(steps, weights, zero_point, "int32")

        def finish(n: Any, y: Any, x: Any, c: Any) -> Any:
            value = total[n, y, x, c].astype("float32")
            # The reference's order of multiplication, since a later layer rounds the result.
            if self.symmetric or self.kind != "conv":
                value = value * (scale[n, 0, 0, 0] * weight_scales[c])
            else:
                value = value * weight_scales[c] * scale[n, 0, 0, 0]
            return clamp(value + bias[c], self.clamp, "float32")

        return te.compute(self.output_shape, finish, self.label)


def _extreme(graph: GraphBuilder, images: Value, reducer: Any) -> Value:
    def definition(data: Any) -> Any:
        axes = [te.reduce_axis((0, extent), "r") for extent in data.shape[1:]]
        shape = (data.shape[0], 1, 1, 1)
        return te.compute(shape, lambda n, *_: reducer(data[(n, *axes)], axis=axes), "extreme")

    return graph.compute("range", definition, images)


def _zero_point(low: Element, scale: Element) -> Element:
    return minimum(round_to_int(-128.0 - minimum(low, 0.0) / scale), 127)


def _quantize(value: Element, factor: Element, *zero_point: Element) -> Element:
    scaled = value * factor + cast(zero_point[0], "float32") if zero_point else value * factor
    return saturate(round_to_int(scaled), "int8")
