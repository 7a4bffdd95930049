"""Transposes, padding, and the exchange of space for batch, in forms that the folds can read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import relax

from microdeploy.ops.elements import Element, both, where
from microdeploy.ops.formulas import Index, Operand, are_known, generate, operand_shape
from microdeploy.ops.graph import GraphBuilder, Value, dtype_of, shape_of
from microdeploy.ops.layer import Layer
from microdeploy.program import Shape

Order = tuple[int, ...]
# Before and after each axis.
Widths = Sequence[Sequence[int]]


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def inverse(order: Sequence[int]) -> Order:
    return tuple(int(axis) for axis in np.argsort(order))


def nhwc_shape(shape: Shape) -> Shape:
    """Of channels-last data with one or two spatial axes."""
    return shape if len(shape) == 4 else (shape[0], 1, *shape[1:])


def transposed(graph: GraphBuilder, data: Operand, order: Sequence[int]) -> Operand:
    if are_known(data):
        return data.transpose(order)
    shape = shape_of(data)
    return graph.reshape(transposed_as(graph, data, shape, order), [shape[a] for a in order])


def transposed_as(
    graph: GraphBuilder, value: Value, shape: Sequence[int], order: Sequence[int]
) -> Value:
    """The elements of `value`, taken as `shape` and transposed, in some shape."""
    moving = [axis for axis in order if shape[axis] > 1]
    if moving == sorted(moving):
        return value
    own = shape_of(value)
    # A reshape that only adds or drops ones is left out, as it would keep TVM from fusing.
    if own != tuple(shape) and [n for n in own if n > 1] == [n for n in shape if n > 1]:
        axes = [axis for axis, n in enumerate(own) if n > 1]
        moved = (axes[sorted(moving).index(axis)] for axis in moving)
        shape, order = own, [next(moved) if n > 1 else axis for axis, n in enumerate(own)]
    return graph.emit(relax.op.permute_dims(graph.reshape(value, shape), list(order)))


def grown(shape: Shape, widths: Widths) -> Shape:
    return tuple(extent + sum(pair) for extent, pair in zip(shape, widths, strict=True))


def padded(graph: GraphBuilder, data: Operand, widths: Widths, fill: Operand) -> Operand:
    """`fill` is a scalar."""
    if not np.any(widths):
        return data
    if are_known(data) or not are_known(fill):
        return _padded(graph, data, widths, fill)
    layer = Pad(input_shape=shape_of(data), dtype=dtype_of(data), widths=widths, fill=fill.item())
    return layer.emit(graph, data)


def _padded(graph: GraphBuilder, data: Operand, widths: Widths, fill: Operand) -> Operand:
    shape = operand_shape(data)

    def element(index: Index, read: Any, value: Any) -> Element:
        place = [at - before for at, (before, _) in zip(index, widths, strict=True)]
        inside = [at >= 0 for at, (before, _) in zip(place, widths, strict=True) if before]
        inside += [at < n for at, n, (_, after) in zip(place, shape, widths, strict=True) if after]
        return where(both(*inside), read(*place), value()) if inside else read(*place)

    return generate(graph, "pad", grown(shape, widths), element, data, fill)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Layer):
    """Its definition, like the two below, takes an array too."""

    widths: Widths
    fill: float

    label = "pad"

    @property
    def output_shape(self) -> Shape:
        return grown(self.input_shape, self.widths)

    def define(self, graph: GraphBuilder, *inputs: Operand) -> Operand:
        return _padded(graph, inputs[0], self.widths, np.array(self.fill, self.dtype))


@dataclass(frozen=True, eq=False, kw_only=True)
class SpaceToBatch(Pad):
    """Pads, and then makes an image of the elements that have each place in a block."""

    # For each axis, with 1 for the batch.
    block: Shape

    label = "space_to_batch"

    @property
    def output_shape(self) -> Shape:
        batch, *rest = np.floor_divide(super().output_shape, self.block).tolist()
        return (batch * math.prod(self.block), *rest)

    def define(self, graph: GraphBuilder, *inputs: Operand) -> Operand:
        batch, block = self.input_shape[0], self.block

        def element(index: Index, read: Any) -> Element:
            place, axes = index[0] // batch, range(1, len(block))
            rest = (
                index[a] * block[a] + place // math.prod(block[a + 1 :]) % block[a] for a in axes
            )
            return read(index[0] % batch, *rest)

        whole = super().define(graph, *inputs)
        return generate(graph, self.label, self.output_shape, element, whole)


@dataclass(frozen=True, eq=False, kw_only=True)
class BatchToSpace(Layer):
    """The inverse, which cuts `widths` off."""

    widths: Widths
    block: Shape

    label = "batch_to_space"

    @property
    def output_shape(self) -> Shape:
        batch, *rest = np.multiply(self.input_shape, self.block) - np.sum(self.widths, axis=1)
        return (int(batch) // math.prod(self.block), *map(int, rest))

    def define(self, graph: GraphBuilder, *inputs: Operand) -> Operand:
        batch, block = self.output_shape[0], self.block

        def element(index: Index, read: Any) -> Element:
            whole = [at + before for at, (before, _) in zip(index, self.widths, strict=True)]
            axes = range(1, len(block))
            place = sum(whole[a] % block[a] * math.prod(block[a + 1 :]) for a in axes)
            return read(place * batch + index[0], *(whole[a] // block[a] for a in axes))

        return generate(graph, self.label, self.output_shape, element, *inputs)
