"""Operators that combine the elements along axes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from tvm import relax, te

from microdeploy.frontend.tflite.attributes import (
    centered,
    checked_axis,
    integer,
    integers,
    is_scaled,
    operand,
    require_one_type,
    require_quantized,
    stored,
)
from microdeploy.frontend.tflite.operators.arithmetic import rescaled_total
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.elements import Element, cast, divide
from microdeploy.ops.formulas import (
    Index,
    Operand,
    elementwise,
    generate,
    reshaped,
)
from microdeploy.ops.ranking import top_positions
from microdeploy.ops.reduction import Sum, index_of_extreme, product, reduce_axes, scaled_product
from microdeploy.ops.running_sum import RunningSum

_NUMBERS = ("int8", "int16", "int32", "int64", "float32")
_PLAIN = ("int32", "int64", "float32")
# In NumPy, in TE, and the types that each takes.
_REDUCERS: dict[str, tuple[Any, Any, tuple[str, ...]]] = {
    "SUM": (np.sum, te.sum, _NUMBERS),
    "MEAN": (np.sum, te.sum, _NUMBERS),
    "REDUCE_PROD": (np.prod, product, _NUMBERS),
    "REDUCE_MAX": (np.max, te.max, _NUMBERS),
    "REDUCE_MIN": (np.min, te.min, _NUMBERS),
    "REDUCE_ALL": (np.all, te.min, ("bool",)),
    "REDUCE_ANY": (np.any, te.max, ("bool",)),
}


def reduce(node: Node) -> Operand:
    shape = node.shape(0)
    require_one_type(node.tensor(0), node.output)
    axes = tuple(sorted({checked_axis(axis, len(shape)) for axis in integers(node, 1) if shape}))
    rescales = node.operator.type in ("SUM", "MEAN", "REDUCE_PROD") and is_scaled(node.output)
    data, output = node.tensor(0), node.output
    if not rescales and is_scaled(data) and is_scaled(output):
        is_kept = (data.scale, data.zero_point) == (output.scale, output.zero_point)
        require(is_kept, "its output must have the scale and zero point of its input")
    result = _scaled(node, axes) if rescales else _plain(node, axes)
    if not node.option("keep_dims"):
        return result
    return reshaped(node.graph, result, [1 if axis in axes else n for axis, n in enumerate(shape)])


for _type, (_, _, _dtypes) in _REDUCERS.items():
    converts(_type, dtypes=_dtypes)(reduce)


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


def _plain(node: Node, axes: tuple[int, ...]) -> Operand:
    kind, dtype = node.operator.type, node.output.dtype
    fold, reducer, _ = _REDUCERS[kind]
    wide = dtype if dtype in _PLAIN else "int32"
    count = math.prod(node.shape(0)[axis] for axis in axes)

    def finish(total: Element) -> Element:
        return cast(divide(total, count) if kind == "MEAN" else total, dtype)

    if node.is_constant(0):
        return finish(cast(fold(node.array(0), axes), wide))
    if (kind, dtype) == ("MEAN", "float32") and axes:
        return node.graph.emit(relax.op.mean(node.value(0), list(axes)))
    return node.graph.compute(
        kind.lower(), lambda data: reduce_axes(data, axes, reducer, wide, finish), node.value(0)
    )


@converts("ARG_MAX", "ARG_MIN", dtypes=("uint8", *_NUMBERS))
def position_of_extreme(node: Node) -> Operand:
    axis, dtype = checked_axis(integer(node, 1), len(node.shape(0))), node.output.dtype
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
    shape, count = node.shape(0), integer(node, 1)
    require(shape and 0 < count <= shape[-1], f"its rows do not hold {count} elements")
    require(len(node.operator.outputs) == 2, "it must have two outputs")
    positions = node.graph.compute("top_k", lambda data: top_positions(data, count), node.value(0))

    def element(index: Index, read: Any, position: Any) -> Element:
        return read(*index[:-1], position(*index))

    result = (*shape[:-1], count)
    values = generate(node.graph, "gather", result, element, operand(node, 0), positions)
    dtype = node.operator.outputs[1].dtype
    if dtype != "int32":
        positions = elementwise(node.graph, "cast", lambda x: cast(x, dtype), positions)
    return [values, positions]


@converts("CUMSUM", dtypes=("int8", *_PLAIN))
def cumulative_sum(node: Node) -> Operand:
    data, output = node.tensor(0), node.output
    require_one_type(data, output)
    axis = checked_axis(integer(node, 1), len(node.shape(0)))
    scan = RunningSum(axis, bool(node.option("exclusive")), bool(node.option("reverse")))
    if data.dtype == "int8":
        require_quantized(data, output)
        scan = replace(
            scan,
            term=lambda value: centered(value, data),
            finish=lambda total: stored(rescaled_total(node, total), output),
        )
    return scan.apply(node.graph, operand(node, 0))
