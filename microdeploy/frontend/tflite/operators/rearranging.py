"""Operators that move elements to places known at compile time."""

import math
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.attributes import checked_axis, require_one_type
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.model_files.limits import check_tensor
from microdeploy.ops.elements import Element, maximum, minimum
from microdeploy.ops.formulas import Index, Operand, generate, reshaped
from microdeploy.ops.layer import Layer
from microdeploy.ops.moves import BatchToSpace, SpaceToBatch, grown, padded, transposed
from microdeploy.ops.selection import selected


@converts("TRANSPOSE")
def transpose(node: Node) -> Operand:
    rank = len(node.shape(0))
    order = [checked_axis(axis, rank) for axis in node.integers(1)]
    require(sorted(order) == list(range(rank)), f"{order} is not an order of {rank} axes")
    return transposed(node.graph, node.operand(0), order)


@converts("REVERSE_V2")
def reverse(node: Node) -> Operand:
    shape = node.shape(0)
    axes = {checked_axis(axis, len(shape)) for axis in node.integers(1)}
    picks = {axis: np.arange(shape[axis])[::-1] for axis in axes}
    return selected(node.graph, "slice", node.operand(0), picks)


@converts("TILE")
def tile(node: Node) -> Operand:
    shape, repeats = node.shape(0), node.integers(1)
    require(
        len(repeats) == len(shape) and min(repeats, default=1) > 0, "it needs a count for each axis"
    )
    check_tensor("a result", [n * count for n, count in zip(shape, repeats, strict=True)])
    picks = {axis: np.arange(n * repeats[axis]) % n for axis, n in enumerate(shape)}
    return selected(node.graph, "tile", node.operand(0), picks)


def _margins(node: Node, position: int, count: int) -> list[tuple[int, int]]:
    """What is added or cut before and after each of `count` axes."""
    values = node.integers(position)
    require(len(values) == 2 * count, f"input {position} must hold two numbers for each axis")
    require(min(values, default=0) >= 0, f"input {position} holds a negative number")
    return list(zip(values[::2], values[1::2], strict=True))


def _real_zero(node: Node) -> np.ndarray:
    output = node.output
    return np.array(output.zero_point if output.is_scaled else 0, output.dtype)


@converts("PAD", "PADV2")
def pad(node: Node) -> Operand:
    margins, fill = _margins(node, 1, len(node.shape(0))), _real_zero(node)
    if node.has(2):
        require_one_type(node.tensor(0), node.tensor(2))
        require(math.prod(node.shape(2)) == 1, "its value must be one number")
        fill = reshaped(node.graph, node.operand(2), ())
    return padded(node.graph, node.operand(0), margins, fill)


@converts("MIRROR_PAD")
def mirror_pad(node: Node) -> Operand:
    shape = node.shape(0)
    margins = _margins(node, 1, len(shape))
    # SYMMETRIC repeats the element at the edge, and REFLECT does not. No options mean SYMMETRIC.
    edge = int(node.option("mode", None) != 0)
    fits = all(max(margin) < n + edge for margin, n in zip(margins, shape, strict=True))
    require(fits, "its padding is wider than its input")

    def mirrored(at: Element, extent: int, margin: tuple[int, int]) -> Element:
        at = maximum(at - margin[0], margin[0] - at - edge) if margin[0] else at
        return minimum(at, 2 * extent - 2 + edge - at) if margin[1] else at

    def element(index: Index, read: Any) -> Element:
        return read(*map(mirrored, index, shape, margins))

    return generate(node.graph, "mirror_pad", grown(shape, margins), element, node.operand(0))


def _image_and_block(node: Node) -> tuple[int, ...]:
    require(len(node.shape(0)) == 4, "its input must have four dimensions")
    require(node.option("block_size") > 0, "its block size is not positive")
    return (*node.shape(0), node.option("block_size"))


@converts("DEPTH_TO_SPACE")
def depth_to_space(node: Node) -> Operand:
    batch, height, width, channels, block = _image_and_block(node)
    depth, rest = divmod(channels, block**2)
    require(rest == 0, "its channels do not split into blocks")

    def element(index: Index, read: Any) -> Element:
        n, y, x, c = index
        return read(n, y // block, x // block, (y % block * block + x % block) * depth + c)

    shape = (batch, height * block, width * block, depth)
    return generate(node.graph, "depth_to_space", shape, element, node.operand(0))


@converts("SPACE_TO_DEPTH")
def space_to_depth(node: Node) -> Operand:
    batch, height, width, channels, block = _image_and_block(node)
    require(height % block == width % block == 0, "its rows and columns do not split into blocks")
    # Each row of a block is one run of elements.
    runs = (batch, height // block, block, width // block, block * channels)
    result = transposed(node.graph, reshaped(node.graph, node.operand(0), runs), (0, 1, 3, 2, 4))
    return reshaped(node.graph, result, (batch, runs[1], runs[3], channels * block**2))


@converts("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND")
def exchange_space_and_batch(node: Node) -> Operand:
    shape, block = node.shape(0), node.integers(1)
    rest = len(shape) - len(block) - 1
    require(rest >= 0 and min(block, default=0) > 0, "its block does not match its input")
    fields: dict[str, Any] = {
        "input_shape": shape,
        "dtype": node.tensor(0).dtype,
        "block": (1, *block, *[1] * rest),
        "widths": [(0, 0), *_margins(node, 2, len(block)), *[(0, 0)] * rest],
    }
    if node.operator.type == "SPACE_TO_BATCH_ND":
        layer: Layer = SpaceToBatch(**fields, fill=_real_zero(node).item())
        is_alike = node.tensor(0).zero_point == node.output.zero_point
        require(is_alike or not np.any(fields["widths"]), "it pads, and changes the zero point")
        rests = np.remainder(grown(shape, fields["widths"]), fields["block"])
        require(not rests.any(), "its padded input does not split into blocks")
    else:
        layer = BatchToSpace(**fields)
        fits = shape[0] % math.prod(block) == 0 and min(layer.output_shape) > 0
        require(fits, "its block and crops do not match its input")
    return (layer.define if node.is_constant(0) else layer.emit)(node.graph, node.operand(0))
