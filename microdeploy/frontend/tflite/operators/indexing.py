"""Operators that take positions from a tensor.

A position that is out of range at run time is moved to the nearest that exists.
"""

import math
from typing import Any

import numpy as np
from tvm import te

from microdeploy.frontend.tflite.attributes import checked_axis, require_one_type, require_quantized
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.elements import Element, both, cast, clip, equal, type_of, where
from microdeploy.ops.formulas import (
    Index,
    Operand,
    elementwise,
    generate,
    operand_shape,
    replaced,
    reshaped,
)
from microdeploy.ops.selection import selected
from microdeploy.program import Shape

_NEAREST = "An index out of range reads the nearest element."


def _bounded(position: Element, extent: int) -> Element:
    position = position if type_of(position) == "int64" else cast(position, "int32")
    return cast(clip(position, 0, extent - 1), "int32")


def _check_positions(node: Node, position: int, extents: int | Shape) -> None:
    require(
        node.tensor(position).dtype in ("int16", "int32", "int64"), "its indices are not integers"
    )
    if node.is_constant(position):
        values = node.array(position)
        require(np.all((values >= 0) & (values < extents)), "it has an index that is out of range")


@converts("GATHER", note=_NEAREST)
def gather(node: Node) -> Operand:
    shape, picks = node.shape(0), node.shape(1)
    axis, batch = checked_axis(node.option("axis"), len(shape)), node.option("batch_dims")
    batch += len(picks) if batch < 0 else 0
    require(0 <= batch <= axis and shape[:batch] == picks[:batch], "its batch axes do not match")
    _check_positions(node, 1, shape[axis])
    if node.is_constant(1) and math.prod(picks) == 1:
        piece = selected(node.graph, "slice", node.operand(0), {axis: node.integers(1)})
        return reshaped(node.graph, piece, replaced(shape, axis, *picks[batch:]))
    return _take(node, node.operand(0), node.operand(1), axis, batch)


def _take(node: Node, data: Operand, positions: Operand, axis: int, batch: int = 0) -> Operand:
    shape, picks = operand_shape(data), operand_shape(positions)[batch:]
    after = axis + len(picks)

    def element(index: Index, read: Any, pick: Any) -> Element:
        at = _bounded(pick(*index[:batch], *index[axis:after]), shape[axis])
        return read(*index[:axis], at, *index[after:])

    return generate(node.graph, "gather", replaced(shape, axis, *picks), element, data, positions)


@converts("GATHER_ND", note=_NEAREST)
def gather_nd(node: Node) -> Operand:
    shape, picks = node.shape(0), node.shape(1)
    require(picks and picks[-1] <= len(shape), "its indices are longer than its input's shape")
    require(len(node.values) == 2, "it has more than two inputs")
    leading, depth = len(picks) - 1, picks[-1]
    _check_positions(node, 1, shape[:depth])

    def element(index: Index, read: Any, pick: Any) -> Element:
        start = (_bounded(pick(*index[:leading], axis), shape[axis]) for axis in range(depth))
        return read(*start, *index[leading:])

    return generate(node.graph, "gather", picks[:-1] + shape[depth:], element, *node.operands)


@converts("EMBEDDING_LOOKUP", dtypes=("int32",), note=_NEAREST)
def embedding_lookup(node: Node) -> Operand:
    table, shape = node.tensor(1), node.shape(1)
    require(len(node.shape(0)) == 1 and len(shape) > 1, "it needs a vector of indices and a table")
    _check_positions(node, 0, shape[0])
    rows = _take(node, node.operand(1), node.operand(0), 0)
    if table.dtype == node.output.dtype:
        return rows
    require_quantized(table)
    is_hybrid = node.output.dtype == "float32" and table.dtype == "int8"
    require(is_hybrid and not table.zero_points.any(), "its table must be symmetric int8")
    require(table.scales.size in (1, shape[0]), "its scales do not match its rows")
    scales: Operand = table.scales.reshape((-1,) + (1,) * (len(shape) - 1))
    if scales.size > 1:
        scales = _take(node, scales, node.operand(0), 0)
    return elementwise(node.graph, "dequantize", lambda x, s: cast(x, "float32") * s, rows, scales)


@converts("ONE_HOT", dtypes=("int32", "int64"))
def one_hot(node: Node) -> Operand:
    shape, depth = node.shape(0), node.integer(1)
    axis = checked_axis(node.option("axis"), len(shape) + 1)
    require(depth > 0, "its depth is not positive")
    require_one_type(node.tensor(2), node.tensor(3), node.output)
    require(math.prod(node.shape(2) + node.shape(3)) == 1, "its two values must be single numbers")
    values = (reshaped(node.graph, node.operand(position), ()) for position in (2, 3))

    def element(index: Index, read: Any, on: Any, off: Any) -> Element:
        return where(equal(read(*replaced(index, axis)), index[axis]), on(), off())

    result = (*shape[:axis], depth, *shape[axis:])
    return generate(node.graph, "one_hot", result, element, node.operand(0), *values)


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: Node) -> Operand:
    shape = node.shape(0)
    axis, batch = (
        checked_axis(node.option(f"{name}_dim"), len(shape)) for name in ("seq", "batch")
    )
    require(
        axis != batch and node.shape(1) == (shape[batch],), "it needs a length for each sequence"
    )
    require(len(node.values) == 2, "it has more than two inputs")
    _check_positions(node, 1, shape[axis] + 1)

    def element(index: Index, read: Any, lengths: Any) -> Element:
        length, at = _bounded(lengths(index[batch]), shape[axis] + 1), cast(index[axis], "int32")
        return read(*replaced(index, axis, where(at < length, length - 1 - at, at)))

    return generate(node.graph, "reverse", shape, element, *node.operands)


@converts("SCATTER_ND", dtypes=("int32",))
def scatter_nd(node: Node) -> Operand:
    """Each output element sums the updates that name it, so one out of range adds to none."""
    picks, shape, dtype = node.shape(0), tuple(node.integers(2)), node.output.dtype
    require(dtype in ("int32", "int64", "float32"), "supported only for int32, int64, float32")
    require_one_type(node.tensor(1), node.output)
    require(picks and 0 < picks[-1] <= len(shape), "its indices do not match its output's shape")
    require(
        node.shape(1) == picks[:-1] + shape[picks[-1] :], "its updates do not match its indices"
    )
    count, depth = math.prod(picks[:-1]), picks[-1]

    def definition(positions: Any, updates: Any) -> Any:
        k = te.reduce_axis((0, count), "k")

        def element(*index: Any) -> Element:
            is_named = both(*(equal(positions(k, axis), index[axis]) for axis in range(depth)))
            return te.sum(where(is_named, updates(k, *index[depth:]), 0), k)

        return te.compute(shape, element, "scatter")

    positions = node.graph.reshape(node.value(0), (count, depth))
    updates = node.graph.reshape(node.value(1), (count, *shape[depth:]))
    return node.graph.compute("scatter", definition, positions, updates)
