"""Convolutions and dense layers."""

import math
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    require_quantized,
    window_options,
)
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.conv import Conv
from microdeploy.ops.fixed_point import quantize_multipliers
from microdeploy.ops.graph import Value

_DTYPES = ("int8", "int16", "float32")


@converts("CONV_2D", dtypes=_DTYPES)
def conv_2d(node: Node) -> Value:
    return _convolve(node, node.array(1))


@converts("DEPTHWISE_CONV_2D", dtypes=_DTYPES)
def depthwise_conv_2d(node: Node) -> Value:
    require(node.array(1).ndim == 4, "its weights must have four dimensions")
    return _convolve(node, node.array(1).transpose(3, 1, 2, 0))


@converts("FULLY_CONNECTED", dtypes=_DTYPES)
def fully_connected(node: Node) -> Value:
    weights, shape = node.array(1), node.shape(0)
    require(weights.ndim == 2 and not node.option("weights_format"), "its weights are not a matrix")
    units, depth = weights.shape
    rows, rest = divmod(math.prod(shape), depth)
    require(rest == 0, f"its input {shape} does not split into rows of {depth}")
    layer = Conv(
        input_shape=(1, rows, 1, depth),
        dtype=node.tensor(0).dtype,
        clamp=activation_limits(node),
        **_parameters(node, weights.reshape(units, 1, 1, depth)),
    )
    result = layer.emit(node.graph, node.graph.reshape(node.value(0), layer.input_shape))
    leading = shape[:-1] if node.option("keep_num_dims") else (rows,)
    return node.graph.reshape(result, (*leading, units))


def _convolve(node: Node, weights: np.ndarray) -> Value:
    require(weights.ndim == 4, "its weights must have four dimensions")
    window = window_options(node, (weights.shape[1], weights.shape[2]))
    groups, rest = divmod(node.shape(0)[3], weights.shape[3])
    require(rest == 0 and weights.shape[0] % groups == 0, "its weights do not match its channels")
    return Conv(**window, **_parameters(node, weights)).emit(node.graph, node.value(0))


def _parameters(node: Node, weights: np.ndarray) -> dict[str, Any]:
    data, filters, output = node.tensor(0), node.tensor(1), node.output
    channels = weights.shape[0]
    accumulator = {"int8": "int32", "int16": "int64", "float32": "float32"}[data.dtype]
    bias = node.array(2).reshape(-1) if node.has(2) else np.zeros(channels, accumulator)
    require(bias.size == channels, "its bias does not match its channels")
    require(output.dtype == data.dtype, "its input and output types differ")
    if data.dtype == "float32":
        require(weights.dtype == np.float32, "float inputs need float weights")
        return {"weights": weights, "bias": bias}
    require_quantized(data, filters, output)
    symmetric = weights.dtype == np.int8 and not filters.zero_points.any()
    require(symmetric, "its weights must be int8 with a zero point of 0")
    require(filters.scales.size in (1, channels), "its scales do not match its channels")
    # The reference multiplies in float32 for a dense layer with one scale, and else in float64.
    narrow = node.operator.type == "FULLY_CONNECTED" and filters.scales.size == 1
    products = filters.scales.astype(np.float32 if narrow else np.float64) * data.scales[0]
    scales = np.broadcast_to(products.astype(np.float64) / output.scale, channels)
    multipliers, shifts = quantize_multipliers(scales)
    return {
        "weights": weights,
        "bias": bias,
        "input_zero_point": data.zero_point,
        "output_zero_point": output.zero_point,
        "multipliers": multipliers,
        "shifts": shifts,
    }
