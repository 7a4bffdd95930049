"""Operators that combine the elements along axes."""

from dataclasses import replace

import numpy as np

from microdeploy.frontend.tflite.attributes import (
    checked_axis,
    ends,
    require_one_type,
    require_quantized,
)
from microdeploy.frontend.tflite.operators.arithmetic import rescaled_total
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.elements import cast, widened
from microdeploy.ops.formulas import Operand, elementwise, reshaped
from microdeploy.ops.reduction import Sum, index_of_extreme, reduced, scaled_product
from microdeploy.ops.running_sum import RunningSum
from microdeploy.ops.selection import taken_along, top_positions

_NUMBERS = ("int8", "int16", "int32", "int64", "float32")
_LOGICAL = {"REDUCE_ALL": "min", "REDUCE_ANY": "max"}


@converts("SUM", "MEAN", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN", dtypes=_NUMBERS)
@converts(*_LOGICAL, dtypes=("bool",))
def reduce(node: Node) -> Operand:
    shape = node.shape(0)
    require_one_type(node.tensor(0), node.output)
    axes = tuple(sorted({checked_axis(axis, len(shape)) for axis in node.integers(1) if shape}))
    kind = _LOGICAL.get(node.operator.type) or node.operator.type.removeprefix("REDUCE_").lower()
    data, output = node.tensor(0), node.output
    rescales = kind in ("sum", "mean", "prod") and (data.is_scaled or output.is_scaled)
    if not rescales and data.is_scaled and output.is_scaled:
        is_kept = (data.scale, data.zero_point) == (output.scale, output.zero_point)
        require(is_kept, "its output must have the scale and zero point of its input")
    result = _scaled(node, axes) if rescales else reduced(node.graph, kind, node.operand(0), axes)
    if not node.option("keep_dims"):
        return result
    return reshaped(node.graph, result, [1 if axis in axes else n for axis, n in enumerate(shape)])


def _scaled(node: Node, axes: tuple[int, ...]) -> Operand:
    data, output = node.tensor(0), node.output
    require_quantized(data, output)
    scales, zero_points = (data.scale, output.scale), (data.zero_point, output.zero_point)
    if node.operator.type == "REDUCE_PROD":
        return node.graph.compute(
            "product", lambda x: scaled_product(x, axes, scales, zero_points), node.value(0)
        )
    layer = Sum(
        input_shape=node.shape(0),
        dtype=data.dtype,
        axes=axes,
        is_mean=node.operator.type == "MEAN",
        scales=scales,
        zero_points=zero_points,
    )
    return layer.emit(node.graph, node.value(0))


@converts("ARG_MAX", "ARG_MIN", dtypes=("uint8", *_NUMBERS))
def position_of_extreme(node: Node) -> Operand:
    axis, dtype = checked_axis(node.integer(1), len(node.shape(0))), node.output.dtype
    require(dtype in ("int32", "int64"), "its output must be int32 or int64")
    is_max = node.operator.type == "ARG_MAX"
    if node.is_constant(0):
        return cast((np.argmax if is_max else np.argmin)(node.array(0), axis), dtype)
    return node.graph.compute(
        node.operator.type.lower(),
        lambda data: index_of_extreme(data, axis, is_max, dtype),
        node.value(0),
    )


@converts(
    "TOPK_V2", dtypes=("uint8", *_NUMBERS), note="Its time grows with the square of a row's length."
)
def top_k(node: Node) -> list[Operand]:
    shape, count = node.shape(0), node.integer(1)
    require(shape and 0 < count <= shape[-1], f"its rows do not hold {count} elements")
    require(len(node.operator.outputs) == 2, "it must have two outputs")
    positions = top_positions(node.graph, node.value(0), count)
    values = taken_along(node.graph, node.operand(0), positions, len(shape) - 1)
    dtype = node.operator.outputs[1].dtype
    if dtype != "int32":
        positions = elementwise(node.graph, "cast", lambda x: cast(x, dtype), positions)
    return [values, positions]


@converts("CUMSUM", dtypes=("int8", "int32", "int64", "float32"))
def cumulative_sum(node: Node) -> Operand:
    (data, output), axis = ends(node), checked_axis(node.integer(1), len(node.shape(0)))
    scan = RunningSum(axis, bool(node.option("exclusive")), bool(node.option("reverse")))
    if data.dtype == "int8":
        count = node.shape(0)[axis]
        scan = replace(
            scan,
            term=lambda value: widened(data.centered(value), count * 255),
            finish=lambda total: output.stored(rescaled_total(node, total, count)),
        )
    return scan.apply(node.graph, node.operand(0))
