"""Convolutions and dense layers."""

import math
from typing import Any

import numpy as np
import tflite

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    integers,
    operand,
    require_quantized,
    same_padding,
    window_options,
)
from microdeploy.frontend.tflite.operators.rearranging import transposed
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.conv import Conv
from microdeploy.ops.elements import cast
from microdeploy.ops.epilogue import Bias, float_epilogue, integer_epilogue
from microdeploy.ops.formulas import (
    Operand,
    are_known,
    as_value,
    generate,
    operand_dtype,
    operand_shape,
    reshaped,
)
from microdeploy.ops.graph import Value
from microdeploy.ops.transposed_conv import Axis, transposed_conv
from microdeploy.ops.weights import Weights

_DTYPES = ("int8", "int16", "float32")


@converts("CONV_2D", "DEPTHWISE_CONV_2D", dtypes=_DTYPES)
def conv_2d(node: Node) -> Value:
    require(len(node.shape(1)) == 4, "its weights must have four dimensions")
    is_depthwise = node.operator.type == "DEPTHWISE_CONV_2D"
    weights = transposed(node.graph, operand(node, 1), (3, 1, 2, 0) if is_depthwise else range(4))
    channels, rows, columns, depth = operand_shape(weights)
    window = window_options(node, (rows, columns))
    groups, rest = divmod(node.shape(0)[3], depth)
    require(rest == 0 and channels % groups == 0, "its weights do not match its channels")
    return _convolve(node, node.value(0), weights, window)


@converts("FULLY_CONNECTED", dtypes=_DTYPES)
def fully_connected(node: Node) -> Value:
    shape, is_shuffled = node.shape(0), node.option("weights_format")
    require(len(node.shape(1)) == 2 and not is_shuffled, "its weights are not a matrix")
    units, depth = node.shape(1)
    rows, rest = divmod(math.prod(shape), depth)
    require(rest == 0, f"its input {shape} does not split into rows of {depth}")
    weights = reshaped(node.graph, operand(node, 1), (units, 1, 1, depth))
    pixels = (1, rows, 1, depth)
    window = {"input_shape": pixels, "dtype": node.tensor(0).dtype}
    result = _convolve(node, node.graph.reshape(node.value(0), pixels), weights, window)
    keeps_axes = node.option("keep_num_dims")
    require(not keeps_axes or shape[-1:] == (depth,), "its weights do not match its input")
    return node.graph.reshape(result, (*(shape[:-1] if keeps_axes else (rows,)), units))


@converts("TRANSPOSE_CONV", note="Its data is int8, int16 or float32.")
def transpose_conv(node: Node) -> Value:
    """Its inputs are the output's shape, the weights, the data and the bias."""
    shape, filters, dtype = node.shape(2), node.shape(1), node.tensor(2).dtype
    require(dtype in _DTYPES, f"supported only for {', '.join(_DTYPES)}")
    # TFLite Micro ignores the first input, so files for it may leave that to run time.
    is_stored = not node.is_constant(0) and set(node.output.dynamic_axes) <= {0}
    wanted = node.output.shape if is_stored else integers(node, 0)
    require(len(shape) == len(filters) == len(wanted) == 4, "its tensors must have four dimensions")
    require(
        (filters[0], filters[3]) == (wanted[3], shape[3]), "its weights do not match its channels"
    )

    def axis(position: int, stride: int) -> Axis:
        size, taps = wanted[position], filters[position]
        require(min(stride, size) > 0, "a stride or the size of its output is not positive")
        is_same = node.option("padding") == tflite.Padding.SAME
        crop = same_padding(size, taps, stride) // 2 if is_same else 0
        return Axis(shape[position], size, taps, stride, crop)

    def convolve(weights: Operand, repeats: int, padding: tuple[int, int, int, int]) -> Value:
        window = {"input_shape": shape, "dtype": dtype, "padding": padding}
        return _convolve(node, node.value(2), weights, window, repeats)

    axes = axis(1, node.option("stride_h")), axis(2, node.option("stride_w"))
    return transposed_conv(node.graph, operand(node, 1), axes, convolve, node.tensor(1).zero_point)


def _data_position(node: Node) -> int:
    return 2 if node.operator.type == "TRANSPOSE_CONV" else 0


def _convolve(
    node: Node, data: Value, weights: Operand, window: dict[str, Any], repeats: int = 1
) -> Value:
    """`weights` hold the node's output channels `repeats` times over."""
    require(node.output.dtype == window["dtype"], "its input and output types differ")
    channels = operand_shape(weights)[0] // repeats
    data_tensor, filters, output = node.tensor(_data_position(node)), node.tensor(1), node.output
    operands, zero_point = [weights, _bias(node, channels, repeats)], 0
    is_known = are_known(*operands)
    values, bias = (
        item if is_known else np.zeros(operand_shape(item), operand_dtype(item))
        for item in operands
    )
    if output.dtype == "float32":
        require(values.dtype == np.float32, "float inputs need float weights")
        epilogue = float_epilogue(bias, activation_limits(node))
    else:
        require(values.dtype == np.int8, "its weights must be int8 or int4")
        require_quantized(data_tensor, filters, output)
        require(np.ptp(filters.zero_points) == 0, "its weights have several zero points")
        require(filters.scales.size in (1, channels), "its scales do not match its channels")
        ratios = filters.scales.astype(np.float64) * data_tensor.scale / output.scale
        limits = activation_limits(node)
        epilogue = integer_epilogue(bias, ratios, output.zero_point, output.dtype, limits)
        window, zero_point = (
            window | {"input_zero_point": data_tensor.zero_point},
            filters.zero_point,
        )
    stored = Weights(values, zero_point, "dense" if is_known else "input")
    layer = Conv(weights=stored, epilogue=epilogue, **window).with_steps(Bias(bias, not is_known))
    return layer.emit(node.graph, data, *([] if is_known else map(as_value, operands)))


def _bias(node: Node, channels: int, repeats: int) -> Operand:
    """In the accumulator's type, which for int16 follows the bias and decides the rounding."""
    position = 3 if _data_position(node) else 2
    accumulator = {"int8": "int32", "int16": "int64", "float32": "float32"}[node.output.dtype]
    if not node.has(position):
        is_narrow = node.option("quantized_bias_type") == tflite.TensorType.INT32
        return np.zeros(
            channels * repeats, "int32" if is_narrow and accumulator == "int64" else accumulator
        )
    require(math.prod(node.shape(position)) == channels, "its bias does not match its channels")
    bias = reshaped(node.graph, operand(node, position), (channels,))
    stored = operand_dtype(bias)
    require((stored == "float32") == (accumulator == "float32"), f"its bias is {stored}")
    accumulator = "int32" if stored == "int32" else accumulator
    if (stored, repeats) == (accumulator, 1):
        return bias
    return generate(
        node.graph,
        "bias",
        (channels * repeats,),
        lambda i, read: cast(read(i[0] % channels), accumulator),
        bias,
    )
