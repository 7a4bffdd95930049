"""Operators that move elements to places known at compile time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import relax

from microdeploy.frontend.tflite.attributes import (
    checked_axis,
    integers,
    is_scaled,
    operand,
    require_one_type,
)
from microdeploy.frontend.tflite.operators.slicing import sliced
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.elements import Element, both, maximum, minimum, where
from microdeploy.ops.formulas import Index, Operand, are_known, generate, operand_shape, reshaped
from microdeploy.ops.graph import GraphBuilder
from microdeploy.program import Shape


def moved(node: Node, shape: Sequence[int], origin: Callable[..., Sequence[Element]]) -> Operand:
    """Each element comes from the place in the first input that `origin` gives for its index."""
    name = node.operator.type.lower()
    return generate(
        node.graph, name, tuple(shape), lambda index, read: read(*origin(*index)), operand(node, 0)
    )


def transposed(graph: GraphBuilder, data: Operand, order: Sequence[int]) -> Operand:
    if are_known(data):
        return data.transpose(order)
    shape = operand_shape(data)
    long_axes = [axis for axis in order if shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return reshaped(graph, data, [shape[axis] for axis in order])
    return graph.emit(relax.op.permute_dims(data, list(order)))


@converts("TRANSPOSE")
def transpose(node: Node) -> Operand:
    rank = len(node.shape(0))
    order = [checked_axis(axis, rank) for axis in integers(node, 1)]
    require(sorted(order) == list(range(rank)), f"{order} is not an order of {rank} axes")
    return transposed(node.graph, operand(node, 0), order)


@converts("REVERSE_V2")
def reverse(node: Node) -> Operand:
    shape = node.shape(0)
    axes = {checked_axis(axis, len(shape)) for axis in integers(node, 1)}
    ranges = [range(n)[:: -1 if axis in axes else 1] for axis, n in enumerate(shape)]
    return sliced(node.graph, operand(node, 0), ranges)


@converts("TILE")
def tile(node: Node) -> Operand:
    shape, repeats = node.shape(0), integers(node, 1)
    require(
        len(repeats) == len(shape) and min(repeats, default=1) > 0, "it needs a count for each axis"
    )
    tiled = [extent * count for extent, count in zip(shape, repeats, strict=True)]
    return moved(node, tiled, lambda *index: [at % n for at, n in zip(index, shape, strict=True)])


def _margins(node: Node, position: int, count: int) -> list[tuple[int, int]]:
    """What is added or cut before and after each of `count` axes."""
    values = integers(node, position)
    require(len(values) == 2 * count, f"input {position} must hold two numbers for each axis")
    require(min(values, default=0) >= 0, f"input {position} holds a negative number")
    return list(zip(values[::2], values[1::2], strict=True))


def _grown(shape: Shape, margins: Sequence[tuple[int, int]]) -> Shape:
    return tuple(extent + sum(margin) for extent, margin in zip(shape, margins, strict=True))


def _real_zero(node: Node) -> np.ndarray:
    output = node.output
    return np.array(output.zero_point if is_scaled(output) else 0, output.dtype)


def _padded_read(
    read: Any, fill: Element, index: Index, shape: Shape, margins: Sequence[tuple[int, int]]
) -> Element:
    position = [at - before for at, (before, _) in zip(index, margins, strict=True)]
    inside = [at >= 0 for at, (before, _) in zip(position, margins, strict=True) if before]
    inside += [at < n for at, n, (_, after) in zip(position, shape, margins, strict=True) if after]
    return where(both(*inside), read(*position), fill) if inside else read(*position)


@converts("PAD", "PADV2")
def pad(node: Node) -> Operand:
    shape = node.shape(0)
    margins = _margins(node, 1, len(shape))
    fill = _real_zero(node)
    if node.has(2):
        require_one_type(node.tensor(0), node.tensor(2))
        require(math.prod(node.shape(2)) == 1, "its value must be one number")
        fill = reshaped(node.graph, operand(node, 2), ())
    if not np.any(margins):
        return operand(node, 0)

    def element(index: Index, read: Any, value: Any) -> Element:
        return _padded_read(read, value(), index, shape, margins)

    return generate(node.graph, "pad", _grown(shape, margins), element, operand(node, 0), fill)


@converts("MIRROR_PAD")
def mirror_pad(node: Node) -> Operand:
    shape = node.shape(0)
    margins = _margins(node, 1, len(shape))
    # SYMMETRIC repeats the element at the edge, and REFLECT does not.
    edge = int(node.option("mode") != 0)
    fits = all(max(margin) < n + edge for margin, n in zip(margins, shape, strict=True))
    require(fits, "its padding is wider than its input")

    def mirrored(at: Element, extent: int, margin: tuple[int, int]) -> Element:
        at = maximum(at - margin[0], margin[0] - at - edge) if margin[0] else at
        return minimum(at, 2 * extent - 2 + edge - at) if margin[1] else at

    return moved(node, _grown(shape, margins), lambda *i: list(map(mirrored, i, shape, margins)))


def _image_and_block(node: Node) -> tuple[int, ...]:
    require(len(node.shape(0)) == 4, "its input must have four dimensions")
    require(node.option("block_size") > 0, "its block size is not positive")
    return (*node.shape(0), node.option("block_size"))


@converts("DEPTH_TO_SPACE")
def depth_to_space(node: Node) -> Operand:
    batch, height, width, channels, block = _image_and_block(node)
    depth, rest = divmod(channels, block**2)
    require(rest == 0, "its channels do not split into blocks")

    def origin(n: Element, y: Element, x: Element, c: Element) -> Index:
        return n, y // block, x // block, (y % block * block + x % block) * depth + c

    return moved(node, (batch, height * block, width * block, depth), origin)


@converts("SPACE_TO_DEPTH")
def space_to_depth(node: Node) -> Operand:
    batch, height, width, channels, block = _image_and_block(node)
    require(height % block == width % block == 0, "its rows and columns do not split into blocks")
    # Each row of a block is one run of elements.
    runs = (batch, height // block, block, width // block, block * channels)
    result = transposed(node.graph, reshaped(node.graph, operand(node, 0), runs), (0, 1, 3, 2, 4))
    return reshaped(node.graph, result, (batch, runs[1], runs[3], channels * block**2))


def _blocks(node: Node) -> tuple[list[int], list[tuple[int, int]]]:
    """The block and the margins for every axis. Those of the batch and the channels do nothing."""
    block = integers(node, 1)
    rest = len(node.shape(0)) - len(block) - 1
    require(rest >= 0 and min(block, default=0) > 0, "its block does not match its input")
    return [1, *block, *[1] * rest], [(0, 0), *_margins(node, 2, len(block)), *[(0, 0)] * rest]


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: Node) -> Operand:
    shape, (block, margins) = node.shape(0), _blocks(node)
    counts, rests = np.divmod(_grown(shape, margins), block)
    require(not rests.any(), "its padded input does not split into blocks")

    def element(index: Index, read: Any, fill: Any) -> Element:
        place = index[0] // shape[0]
        position = [index[0] % shape[0]] + [
            index[axis] * block[axis] + place // math.prod(block[axis + 1 :]) % block[axis]
            for axis in range(1, len(shape))
        ]
        return _padded_read(read, fill(), tuple(position), shape, margins)

    result = (shape[0] * math.prod(block), *counts[1:])
    return generate(
        node.graph, "space_to_batch", result, element, operand(node, 0), _real_zero(node)
    )


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: Node) -> Operand:
    shape, (block, crops) = node.shape(0), _blocks(node)
    batch, rest = divmod(shape[0], math.prod(block))
    result = [n * size - sum(crop) for n, size, crop in zip(shape, block, crops, strict=True)]
    require(rest == 0 and min(result) > 0, "its block and crops do not match its input")

    def origin(*index: Element) -> Index:
        whole = [at + before for at, (before, _) in zip(index, crops, strict=True)]
        axes = range(1, len(shape))
        place = sum(whole[a] % block[a] * math.prod(block[a + 1 :]) for a in axes)
        return (place * batch + index[0], *(whole[axis] // block[axis] for axis in axes))

    return moved(node, (batch, *result[1:]), origin)
