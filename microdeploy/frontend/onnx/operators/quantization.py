"""From real numbers to integers and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from microdeploy.frontend.onnx.alignment import aligned
from microdeploy.frontend.onnx.node import Item, Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.rounding import (
    quantized,
    quantized_dtype,
    target_of,
)
from microdeploy.frontend.onnx.specification import dtype_name
from microdeploy.frontend.onnx.tensors import Coding, Known, Tensor, elementwise
from microdeploy.ops.fixed_point import clamp, helper
from microdeploy.ops.graph import Value, constant
from microdeploy.program import Shape


@converts("DequantizeLinear")
def dequantize(node: Node) -> Item:
    dtype = (
        dtype_name(node.attribute("output_dtype"))
        if node.attribute("output_dtype")
        else node.dtype(1)
    )
    node.explain("its scale is part of the layers that read it")
    if node.is_known(0, 1, 2):
        integers = node.array(0)
        scales = _spread_array(node, node.array(1))
        zeros = _spread_array(node, node.array(2, 0).astype(np.int64))
        if integers.dtype.name in ("int4", "uint4", "int2", "uint2"):
            integers = integers.astype(np.int8)
        real = ((integers.astype(np.float64) - zeros) * scales).astype(dtype)
        is_regular = np.all(scales > 0) and integers.dtype.kind in "iu"
        return Known(np.asarray(real), (integers, scales, zeros) if is_regular else None)
    require(dtype == "float32", f"the type {dtype} is not supported")
    data = node.tensor(0)
    has_one_scale = node.is_known(1, 2) and node.array(1).size == 1
    if has_one_scale and data.dtype in ("int8", "uint8", "int16", "uint16") and node.array(1) > 0:
        zero_point = int(node.array(2, 0).item()) + data.zero_point
        coding = Coding(dtype, float(node.array(1).item()), zero_point, None, node.graph.sources)
        return data.recoded(coding)

    def convert(element: Any, scale: Any, zero: Any) -> Any:
        return (element.astype("int32") - zero.astype("int32")).astype(dtype) * scale

    return _converted(node, "dequantize", convert)


@converts("QuantizeLinear")
def quantize(node: Node) -> Tensor:
    node.explain("its input is stored with this scale already")
    require(node.dtype(0) == node.dtype(1) == "float32", "supported only for float32")
    if target := target_of(node):
        return quantized(node.graph, node.tensor(0), target)
    dtype = quantized_dtype(node)
    require(dtype in ("int8", "uint8", "int16", "uint16"), f"the type {dtype} is not supported")

    def convert(element: Any, scale: Any, zero: Any) -> Any:
        # Far enough out to saturate, whatever the zero point.
        steps = helper("round_even", "int32", clamp(element / scale, (-1e5, 1e5), "float32"))
        limits = np.iinfo(dtype)
        return clamp(steps + zero.astype("int32"), (limits.min, limits.max), dtype)

    return _converted(node, "quantize", convert)


def _converted(node: Node, name: str, convert: Callable[..., Any]) -> Tensor:
    """`convert` of each element, with its scale and zero point."""
    tensors, restore = aligned([node.tensor(0), *map(Tensor.of, _parameters(node))])
    values = [tensor.read(node.graph) for tensor in tensors]
    return restore(Tensor.of(elementwise(node.graph, name, convert, *values)))


@converts("DynamicQuantizeLinear")
def quantize_by_range(node: Node) -> list[Any]:
    graph, data = node.graph, node.tensor(0).decoded(node.graph)
    low, high = (graph.emit(extreme(data.value)) for extreme in (relax.op.min, relax.op.max))

    def step(least: Any, most: Any) -> Any:
        span = te.max(most, 0.0) - te.min(least, 0.0)
        return tirx.Select(span > 0.0, span / 255.0, tirx.const(1, "float32"))

    def convert(element: Any, scale: Any, zero: Any) -> Any:
        steps = helper("round_even", "int32", clamp(element / scale, (-256, 256), "float32"))
        return clamp(steps + zero.astype("int32"), (0, 255), "uint8")

    scale = elementwise(graph, "range", step, low, high)
    zero = elementwise(
        graph, "zero_point", lambda least, s: convert(-least, s, tirx.const(0, "int32")), low, scale
    )
    return [
        data.holding(elementwise(graph, "quantize", convert, data.value, scale, zero)),
        scale,
        zero,
    ]


def _parameter_shape(node: Node, shape: Shape) -> tuple[Shape, int]:
    """The shape in which a scale or zero point broadcasts, and the axis of any blocks."""
    rank = len(node.shape(0))
    if np.prod(shape) == 1:
        return (), 0
    axis = node.axis(node.attribute("axis", 1) if rank > 1 else 0)
    return shape if node.attribute("block_size") else (shape[0], *[1] * (rank - axis - 1)), axis


def _blocks(node: Node, axis: int) -> np.ndarray:
    return np.arange(node.shape(0)[axis], dtype=np.int32) // node.attribute("block_size")


def _spread_array(node: Node, array: np.ndarray) -> np.ndarray:
    shape, axis = _parameter_shape(node, array.shape)
    array = array.reshape(shape)
    if shape and node.attribute("block_size"):
        array = array.take(_blocks(node, axis), axis)
    return np.broadcast_to(array, node.shape(0))


def _parameters(node: Node) -> list[Value]:
    def spread(position: int) -> Value:
        shape, axis = _parameter_shape(node, node.shape(position))
        value = node.tensor(position).reshaped(shape).read(node.graph)
        if shape and node.attribute("block_size"):
            return node.graph.emit(
                relax.op.take(value, constant(_blocks(node, axis)), axis, "clip")
            )
        return value

    return [spread(1), spread(2) if node.has(2) else constant(np.zeros((), np.int32))]
