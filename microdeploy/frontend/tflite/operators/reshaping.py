"""Operators that change a shape and move no data, and those that describe or fill a shape."""

import math
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.attributes import checked_axis, common_shape
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.model_files.limits import check_tensor
from microdeploy.ops.elements import Element, equal, maximum, where
from microdeploy.ops.formulas import Index, Operand, broadcast_index, generate, reshaped
from microdeploy.program import Shape


@converts("RESHAPE")
def reshape(node: Node) -> Operand:
    wanted = node.integers(1) if node.has(1) else node.option("new_shape", None)
    # Old files write the shape of a scalar as [0].
    is_stored = wanted is None or (wanted in ([], [0]) and not node.has(1))
    shape = list(node.output.shape if is_stored else wanted)
    size = math.prod(node.shape(0))
    if -1 in shape:
        shape[shape.index(-1)] = size // max(-math.prod(shape), 1)
    fits = math.prod(shape) == size and min(shape, default=0) >= 0
    require(fits, f"{node.shape(0)} cannot take the shape {tuple(shape)}")
    return reshaped(node.graph, node.operand(0), shape)


@converts("EXPAND_DIMS")
def expand_dims(node: Node) -> Operand:
    shape = node.shape(0)
    axis = checked_axis(node.integer(1), len(shape) + 1)
    return reshaped(node.graph, node.operand(0), (*shape[:axis], 1, *shape[axis:]))


@converts("SQUEEZE")
def squeeze(node: Node) -> Operand:
    shape = node.shape(0)
    named = {checked_axis(axis, len(shape)) for axis in node.option("squeeze_dims", ())}
    require(all(shape[axis] == 1 for axis in named), "it drops an axis whose size is not 1")
    kept = [n for axis, n in enumerate(shape) if (axis not in named if named else n != 1)]
    return reshaped(node.graph, node.operand(0), kept)


@converts("SHAPE")
def shape_of_input(node: Node) -> Operand:
    return np.array(node.shape(0), node.output.dtype)


@converts("RANK")
def rank(node: Node) -> Operand:
    return np.array(len(node.shape(0)), np.int32)


@converts("BROADCAST_ARGS", dtypes=("int32", "int64"))
def broadcast_args(node: Node) -> Operand:
    if node.is_constant(0) and node.is_constant(1):
        shapes = (tuple(node.integers(position)) for position in (0, 1))
        return np.array(common_shape(*shapes), node.output.dtype)
    require(len(node.shape(0)) == len(node.shape(1)) == 1, "its inputs must be vectors")
    lengths = node.shape(0)[0], node.shape(1)[0]

    def extent(index: Index, *readers: Any) -> Element:
        places = (index[0] - (max(lengths) - length) for length in lengths)
        a, b = (
            where(at >= 0, read(maximum(at, 0)), 1)
            for at, read in zip(places, readers, strict=True)
        )
        return where(equal(a, 1), b, a)

    return generate(node.graph, "broadcast_args", (max(lengths),), extent, *node.operands)


@converts("BROADCAST_TO")
def broadcast_to(node: Node) -> Operand:
    shape = tuple(node.integers(1))
    require(common_shape(node.shape(0), shape) == shape, f"{node.shape(0)} cannot fill {shape}")
    return _broadcast(node, 0, shape)


@converts("FILL")
def fill(node: Node) -> Operand:
    shape = tuple(node.integers(0))
    require(min(shape, default=0) >= 0, f"{shape} is not a shape")
    require(node.shape(1) in ((), (1,)), "its value must be one number")
    return _broadcast(node, 1, shape)


def _broadcast(node: Node, position: int, shape: Shape) -> Operand:
    own = node.shape(position)
    if math.prod(own) == math.prod(shape):
        return reshaped(node.graph, node.operand(position), shape)

    def element(index: Index, read: Any) -> Element:
        return read(*broadcast_index(index, own))

    return generate(node.graph, "broadcast", shape, element, node.operand(position))


@converts("ZEROS_LIKE")
def zeros_like(node: Node) -> Operand:
    return np.zeros(node.shape(0), node.output.dtype)


@converts("RANGE", dtypes=("int32", "int64", "float32"))
def number_range(node: Node) -> Operand:
    require(all(node.array(i).size == 1 for i in range(3)), "its inputs must be single numbers")
    start, stop, step = (node.array(position).flat[0] for position in range(3))
    with np.errstate(all="ignore"):
        count = (stop - start) / step
    require(0 <= count < math.inf, "its step never reaches its limit")
    check_tensor("its result", [math.ceil(count)], start.itemsize)
    return (start + np.arange(math.ceil(count)) * step).astype(node.output.dtype)
