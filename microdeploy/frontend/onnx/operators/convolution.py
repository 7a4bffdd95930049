"""Convolutions and matrix products."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from tvm import relax

from microdeploy.frontend.onnx.node import Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tails import find_tail
from microdeploy.frontend.onnx.tensors import Known, Layout, Tensor, channels_last, elementwise
from microdeploy.frontend.onnx.tvm_converters import through_tvm
from microdeploy.frontend.onnx.weighted_sums import ByteFilters, weighted_sum
from microdeploy.frontend.onnx.windows import (
    as_nhwc,
    from_nhwc,
    layer_window,
    nhwc_shape,
    slides_of,
    transposed_axes,
    without_border,
)
from microdeploy.ops.conv import Conv
from microdeploy.ops.fixed_point import quantize_multiplier
from microdeploy.ops.graph import Value, constant, dtype_of, shape_of
from microdeploy.ops.matmul import MatMul
from microdeploy.ops.transposed_conv import transposed_conv


@converts("Conv")
def convolution(node: Node) -> Tensor | None:
    rank = len(node.shape(0))
    if rank > 4 or node.dtype(0) != "float32" or not node.is_known(1, 2):
        return None
    filters, slides = _filters(node, node.known(1)), slides_of(node, node.shape(1)[2:])
    count = filters.shape[0]
    bias = _precise(node.known(2)) if node.has(2) else np.zeros(count)
    require(bias.shape == (count,), "its bias does not match its channels")
    shape = (node.shape(0)[0], count, *(slide.count for slide in slides))
    data, slides = without_border(node, as_nhwc(node.tensor(0)), slides)
    return from_nhwc(
        weighted_sum(node, data, filters, bias, layer_window(slides), (shape, 1)), rank
    )


@converts("ConvTranspose")
def transposed_convolution(node: Node) -> Tensor | None:
    rank, groups = len(node.shape(0)), node.attribute("group", 1)
    if rank > 4 or groups > 1 or node.dtype(0) != "float32" or not node.is_known(1, 2):
        return None
    filters = _filters(node, node.known(1).moved(lambda array: array.swapaxes(0, 1)))
    axes, dilations = (
        transposed_axes(node),
        [1, *node.attribute("dilations", [1] * (rank - 2))][-2:],
    )
    bias = _precise(node.known(2)) if node.has(2) else np.zeros(filters.shape[0])
    shape = (node.shape(0)[0], len(bias), *(axis.output_size for axis in axes[4 - rank :]))
    data, codings = as_nhwc(node.tensor(0)), []
    # The weights go in as their numbers, from 1, so that a quantised one keeps its scale.
    numbers = np.zeros((len(bias), axes[0].taps, axes[1].taps, filters.shape[3]), np.int32)
    counted = 1 + np.arange(filters.array.size).reshape(filters.shape)
    numbers[:, :: dilations[0], :: dilations[1]] = counted

    def convolve(chosen: np.ndarray, _: int, padding: Any) -> Value:
        part = weighted_sum(
            node, data, _picked(filters, chosen), bias, {"padding": padding}, (shape, 1)
        )
        codings.append((dtype_of(part.value), part.coding))
        require(codings[-1][0] == codings[0][0], "its sums overflow 32 bits")
        return part.value

    result = transposed_conv(node.graph, numbers, axes, convolve)
    return from_nhwc(Tensor.of(result, codings[0][1]), rank)


def _picked(filters: Known, numbers: np.ndarray) -> Known:
    """The weights with these numbers, and a zero for 0. Each row stays within its filter."""
    first = np.arange(len(numbers)) % filters.shape[0] * filters.array[0].size
    places = np.where(numbers, numbers - 1, first[:, None, None, None])
    picked = filters.moved(lambda array: array.reshape(-1)[places])
    real = np.where(numbers, picked.array, 0)
    if picked.parts is None:
        return Known(real)
    integers, scales, zeros = picked.parts
    return Known(real, (np.where(numbers, integers, zeros).astype(integers.dtype), scales, zeros))


@converts("ConvInteger")
def integer_convolution(node: Node) -> Tensor | Value:
    rank = len(node.shape(0))
    if rank > 4 or not node.is_known(1, 3):
        operands = [_centred(node, 0, ()), _centred(node, 1, (-1, *[1] * (rank - 1)))]
        node.type = "Conv"
        return through_tvm(node, operands)[0]
    filters = _filters(node, _with_zero_points(node, (-1, *[1] * (rank - 1))))
    window = layer_window(slides_of(node, node.shape(1)[2:]))
    return from_nhwc(_integer_sums(node, as_nhwc(_centred_data(node)), filters, window), rank)


@converts("MatMulInteger")
def integer_matrix_product(node: Node) -> Tensor | None:
    has_one_zero = not node.has(2) or math.prod(node.shape(2)) == 1
    if len(node.shape(1)) != 2 or not node.is_known(1, 3) or not has_one_zero:
        return None
    data, filters = _as_rows(_centred_data(node), _with_zero_points(node, (-1,)))
    return _integer_sums(node, data, filters, {}).reshaped((*node.shape(0)[:-1], -1))


@converts("MatMul")
def matrix_product(node: Node) -> Tensor | Value | None:
    if node.dtype(0) == "float32" and node.is_known(1) and len(node.shape(1)) == 2:
        return _dense(node, node.tensor(0), node.known(1), np.zeros(node.shape(1)[1]))
    return _computed_product(node)


@converts("Gemm")
def general_matrix_product(node: Node) -> Tensor | None:
    if node.dtype(0) != "float32" or not node.is_known(1, 2):
        return None
    data = node.tensor(0).transposed((1, 0)) if node.attribute("transA") else node.tensor(0)
    matrix = node.known(1).moved(np.transpose) if node.attribute("transB") else node.known(1)
    bias = _precise(node.known(2)) * node.attribute("beta", 1.0) if node.has(2) else np.zeros(1)
    if math.prod(bias.shape[:-1]) > 1:
        return None
    bias = np.broadcast_to(bias.reshape(-1), matrix.shape[1])
    return _dense(node, data, matrix, bias, node.attribute("alpha", 1.0))


def _dense(node: Node, data: Tensor, matrix: Known, bias: np.ndarray, gain: float = 1) -> Tensor:
    shape = (*data.shape[:-1], matrix.shape[1])
    rows, filters = _as_rows(data, matrix)
    return weighted_sum(node, rows, filters, bias, {}, (shape, len(shape) - 1), gain).reshaped(
        shape
    )


def _as_rows(data: Tensor, matrix: Known) -> tuple[Tensor, Known]:
    """The operands of a product as those of a 1x1 convolution."""
    depth, units = matrix.shape
    require(data.shape[-1] == depth, f"its input {data.shape} does not match {matrix.shape}")
    rows = data.reshaped((1, -1, 1, depth))
    stored_order = np.argsort(rows.layout.positions[0, 0, 0])
    reordered = Layout(rows.layout.positions[..., stored_order])
    # After a Flatten the features are stored channels-last. The weights can move instead.
    if reordered.is_stored_order:
        rows, matrix = replace(rows, layout=reordered), matrix.moved(lambda a: a[stored_order])
    return rows, matrix.moved(lambda array: array.T.reshape(units, 1, 1, depth))


def _filters(node: Node, weights: Known) -> Known:
    groups, (count, depth, *taps) = node.attribute("group", 1), weights.shape
    fits = depth * groups == node.shape(0)[1] and count % groups == 0
    require(fits and len(taps) == len(node.shape(0)) - 2, "its weights do not match its input")
    moved = weights.moved(lambda array: array.transpose(channels_last(array.ndim)))
    return moved.moved(lambda array: array.reshape(nhwc_shape(array.shape)))


def _precise(bias: Known) -> np.ndarray:
    """A quantised bias has more digits than float32 holds."""
    if bias.parts is None:
        return bias.array.astype(np.float64)
    integers, scales, zero_points = bias.parts
    return (integers.astype(np.float64) - zero_points) * scales


def _computed_product(node: Node) -> Tensor | None:
    operands, graph = [node.tensor(0), node.tensor(1)], node.graph
    if min(len(tensor.shape) for tensor in operands) < 2 or node.dtype(0) != "float32":
        return None
    tail = find_tail(node, quantizes=True)
    scaling: dict[str, Any] = {}
    target = tail.target if tail.only_rounds else None
    if target and all(tensor.is_quantized for tensor in operands):
        ratio = operands[0].scale * operands[1].scale / target.scale
        if 255 * 255 * node.shape(0)[-1] * max(2 * ratio, 1) < 2**31:
            node.absorb(tail.operations)
            operands = [tensor.signed(graph) for tensor in operands]
            zero_points = (*(tensor.zero_point for tensor in operands), target.zero_point)
            scaling = {"zero_points": zero_points, "factor": quantize_multiplier(ratio)}
    values, swaps = [], []
    for tensor in operands if scaling else [tensor.decoded(graph) for tensor in operands]:
        rank = len(tensor.shape)
        swapped = tensor.transposed((*range(rank - 2), rank - 1, rank - 2))
        swaps.append(swapped.layout.is_stored_order and not tensor.layout.is_stored_order)
        values.append((swapped if swaps[-1] else tensor).stored(graph))
    layer = MatMul(
        input_shape=shape_of(values[0]),
        second_shape=shape_of(values[1]),
        dtype=dtype_of(values[0]),
        transposed=(swaps[0], swaps[1]),
        **scaling,
    )
    return Tensor.of(layer.emit(graph, *values), target.coding if target and scaling else None)


def _with_zero_points(node: Node, zero_shape: tuple[int, ...]) -> Known:
    weights = node.array(1)
    zeros = np.broadcast_to(node.array(3, 0).reshape(zero_shape), weights.shape).astype(np.int32)
    return Known(weights - zeros, (weights, np.ones(weights.shape), zeros))


def _centred(node: Node, position: int, zero_shape: tuple[int, ...]) -> Value:
    """An operand of an integer operator, less its zero point, in int32."""
    zero = (
        node.tensor(position + 2)
        if node.has(position + 2)
        else Tensor.of(constant(np.zeros((), np.int32)))
    )
    values = node.value(position), zero.reshaped(zero_shape).read(node.graph)
    return elementwise(
        node.graph, "centre", lambda a, b: a.astype("int32") - b.astype("int32"), *values
    )


def _centred_data(node: Node) -> Tensor:
    return Tensor.of(node.graph.emit(relax.op.astype(_centred(node, 0, ()), "int16")))


def _integer_sums(node: Node, data: Tensor, filters: Known, window: dict[str, Any]) -> Tensor:
    narrow = ByteFilters.of(filters)
    assert narrow is not None
    conv = Conv(input_shape=data.shape, dtype=data.dtype, weights=narrow.weights, **window)
    return Tensor.of(conv.emit(node.graph, data.read(node.graph)))
