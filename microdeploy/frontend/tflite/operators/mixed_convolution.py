"""Convolutions and dense layers of hybrid models and of uint8 models."""

import math
from typing import Any

import numpy as np
import tflite

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    common_shape,
    integers,
    require_one_type,
    require_quantized,
    same_padding,
    window_options,
)
from microdeploy.frontend.tflite.dense import channel_scales, float_product
from microdeploy.frontend.tflite.operators.rearranging import transposed
from microdeploy.frontend.tflite.operators.slicing import joined, sliced
from microdeploy.frontend.tflite.registry import Node, adapts, require
from microdeploy.model_files.limits import check_operator_count
from microdeploy.ops.conv import Conv
from microdeploy.ops.elements import Element, both, equal, where
from microdeploy.ops.epilogue import integer_epilogue, scaled_epilogue
from microdeploy.ops.formulas import Index, broadcast_index, generate
from microdeploy.ops.graph import Value, shape_of
from microdeploy.ops.weights import Weights

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


def _has_byte_weights(node: Node) -> bool:
    return node.is_constant(1) and node.array(1).dtype == np.int8 and node.tensor(1).is_quantized


def _is_hybrid(node: Node) -> bool:
    data = node.tensor(2 if node.operator.type == "TRANSPOSE_CONV" else 0)
    return data.dtype == node.output.dtype == "float32" and _has_byte_weights(node)


@adapts(*_LAYERS, kind="hybrid", when=_is_hybrid)
def hybrid_layer(node: Node) -> Value:
    weights, window = _weights_and_window(node)
    scales = channel_scales(node.tensor(1), len(weights))
    if node.operator.type == "FULLY_CONNECTED":
        symmetric = not node.option("asymmetric_quantize_inputs")
    else:
        # The reference keeps its older, symmetric form for plain convolutions with one scale.
        is_plain = node.operator.type == "CONV_2D" and weights.shape[3] == node.shape(0)[3]
        symmetric = is_plain and not np.ptp(scales)
    bias = _bias(node, 2, len(weights), "float32")
    layer = Conv(
        **window,
        weights=Weights(weights),
        epilogue=scaled_epilogue(scales, bias, activation_limits(node)),
        hybrid="symmetric" if symmetric else "asymmetric",
    )
    return _emit(node, layer)


@adapts("BATCH_MATMUL", kind="hybrid", when=_is_hybrid)
def hybrid_batch_matmul(node: Node) -> Value:
    """A dense layer for each matrix of weights."""
    graph, data, matrices = node.graph, node.value(0), node.array(1)
    rank = len(node.shape(0))
    require(min(rank, matrices.ndim) >= 2, "its inputs must be matrices")
    if node.option("adj_x"):
        data = transposed(graph, data, (*range(rank - 2), rank - 1, rank - 2))
    matrices = matrices if node.option("adj_y") else matrices.swapaxes(-1, -2)
    *own, count, depth = shape_of(data)
    batch = common_shape(tuple(own), matrices.shape[:-2])

    def product(rows: Value, matrix: np.ndarray) -> Value:
        rows = graph.reshape(rows, (math.prod(shape_of(rows)[:-1]), depth))
        return float_product(Node(node.operator, (rows, matrix), graph), rows, [1])

    if math.prod(matrices.shape[:-2]) == 1:
        parts = [product(data, matrices.reshape(matrices.shape[-2:]))]
    else:
        check_operator_count(math.prod(batch))
        parts = []
        for index in np.ndindex(batch):
            spans = [range(at, at + 1) for at in broadcast_index(index, tuple(own))]
            rows = sliced(graph, data, [*spans, range(count), range(depth)])
            parts.append(product(rows, matrices[broadcast_index(index, matrices.shape[:-2])]))
    return graph.reshape(joined(graph, parts, 0), (*batch, count, matrices.shape[-2]))


@adapts("TRANSPOSE_CONV", kind="hybrid", when=_is_hybrid)
def hybrid_transpose_conv(node: Node) -> Value:
    """A convolution with the flipped weights, over the input with zeros between its pixels."""
    weights, shape, wanted = node.array(1), node.shape(2), integers(node, 0)
    fits = weights.ndim == len(shape) == len(wanted) == 4 and weights.shape[3] == shape[3]
    require(fits, "its weights do not match its input")
    strides = node.option("stride_h"), node.option("stride_w")
    require(min(strides) > 0, "a stride is not positive")
    spread = [(shape[1 + axis] - 1) * strides[axis] + 1 for axis in (0, 1)]

    def element(index: Index, read: Any) -> Element:
        n, y, x, c = index
        on_pixel = both(equal(y % strides[0], 0), equal(x % strides[1], 0))
        return where(on_pixel, read(n, y // strides[0], x // strides[1], c), 0.0)

    spaced = generate(node.graph, "spread", (shape[0], *spread, shape[3]), element, node.value(2))
    before, after = [], []
    for axis in (0, 1):
        taps, size = weights.shape[1 + axis], wanted[1 + axis]
        is_same = node.option("padding") == tflite.Padding.SAME
        cropped = same_padding(size, taps, strides[axis]) // 2 if is_same else 0
        before.append(taps - 1 - cropped)
        after.append(size + taps - 1 - spread[axis] - before[-1])
    scales = channel_scales(node.tensor(1), len(weights))
    bias = _bias(node, 3, len(weights), "float32")
    layer = Conv(
        input_shape=(shape[0], *spread, shape[3]),
        dtype="float32",
        padding=(before[0], before[1], after[0], after[1]),
        weights=Weights(weights[:, ::-1, ::-1]),
        epilogue=scaled_epilogue(scales, bias, activation_limits(node)),
        hybrid="asymmetric",
    )
    require(min(layer.padding) >= 0, "its output is smaller than its input allows")
    return layer.emit(node.graph, spaced)


@adapts(*_LAYERS, kind="uint8", when=lambda node: node.tensor(0).dtype == "uint8")
def unsigned_layer(node: Node) -> Value:
    data, filters, output = node.tensor(0), node.tensor(1), node.output
    require_one_type(data, filters, output)
    require_quantized(data, filters, output)
    require(filters.scales.size == 1, "uint8 weights must have one scale")
    weights, window = _weights_and_window(node)
    factor = float(data.scales[0] * filters.scales[0]) / output.scale
    bias = _bias(node, 2, len(weights), "int32")
    layer = Conv(
        **window,
        weights=Weights(weights, filters.zero_point),
        epilogue=integer_epilogue(
            bias, factor, output.zero_point, "uint8", activation_limits(node)
        ),
        input_zero_point=data.zero_point,
    )
    return _emit(node, layer)


def _weights_and_window(node: Node) -> tuple[np.ndarray, dict[str, Any]]:
    weights = node.array(1)
    if node.operator.type == "FULLY_CONNECTED":
        require(weights.ndim == 2 and not node.option("weights_format"), "it needs a plain matrix")
        rows, rest = divmod(math.prod(node.shape(0)), weights.shape[1])
        require(rest == 0, "its weights do not match its input")
        window = {"input_shape": (rows, 1, 1, weights.shape[1]), "dtype": node.tensor(0).dtype}
        return weights[:, None, None], window
    require(weights.ndim == 4, "its weights must have four dimensions")
    weights = weights if node.operator.type == "CONV_2D" else weights.transpose(3, 1, 2, 0)
    window = window_options(node, (weights.shape[1], weights.shape[2]))
    groups, rest = divmod(node.shape(0)[3], weights.shape[3])
    require(rest == 0 and len(weights) % groups == 0, "its weights do not match its input")
    return weights, window


def _bias(node: Node, position: int, channels: int, dtype: str) -> np.ndarray:
    bias = node.array(position).ravel() if node.has(position) else np.zeros(channels, dtype)
    require(bias.size == channels and bias.dtype == dtype, f"its bias must be {dtype}[{channels}]")
    return bias


def _emit(node: Node, layer: Conv) -> Value:
    result = layer.emit(node.graph, node.graph.reshape(node.value(0), layer.input_shape))
    if node.operator.type != "FULLY_CONNECTED":
        return result
    leading = node.shape(0)[:-1] if node.option("keep_num_dims") else layer.input_shape[:1]
    return node.graph.reshape(result, (*leading, layer.output_channels))
