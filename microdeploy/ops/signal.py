"""The layers of TFLite Micro's signal operators. Those with no `define` have a kernel in C."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from microdeploy.ops.elements import Element, cast, saturate
from microdeploy.ops.fixed_point import helper
from microdeploy.ops.formulas import broadcast
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import Layer
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Taper(Layer):
    """Each row of int16 samples times the second input, shifted right and saturated."""

    shift: int

    label = "window"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        def element(sample: Element, weight: Element) -> Element:
            product = cast(sample, "int32") * cast(weight, "int32")
            return saturate(product >> self.shift, "int16")

        return broadcast(graph, self.label, element, inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class Headroom(Layer):
    """By how many bits the int16 samples can be shifted left, as an int32."""

    label = "headroom"

    @property
    def output_shape(self) -> Shape:
        return ()

    @property
    def output_dtype(self) -> str:
        return "int32"


@dataclass(frozen=True, eq=False, kw_only=True)
class Amplify(Layer):
    """int16 samples shifted left by the second input, which is from 0 to 14. They may wrap."""

    label = "amplify"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        def element(sample: Any, bits: Any) -> Element:
            return helper("amplified", "int16", sample, bits)

        return broadcast(graph, self.label, element, inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class FilterBank(Layer):
    """Weighted sums of uint32 energies, in uint64. Each channel spans two neighbouring bands."""

    # For each band, its first bin and its number of bins.
    bands: np.ndarray
    # For each bin of each band, its weight in the channel that ends there, and in the next.
    weights: np.ndarray

    label = "filter_bank"

    @property
    def output_shape(self) -> Shape:
        return (len(self.bands) - 1,)

    @property
    def output_dtype(self) -> str:
        return "uint64"

    @property
    def macs(self) -> int:
        return 2 * int(self.bands[:, 1].sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class OverlapAdd(Layer):
    """Adds up frames that start `step` apart. Integers saturate after each addition.

    The first input holds rows of frames. The second is what earlier frames left for the start of
    each row. The result ends with what these leave.
    """

    step: int

    label = "overlap_add"

    @property
    def output_shape(self) -> Shape:
        *rows, frames, size = self.input_shape
        return (math.prod(rows), (frames - 1) * self.step + size)
