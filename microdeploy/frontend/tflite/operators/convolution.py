"""Convolutions and dense layers."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    require_bias_scale,
    require_quantized,
    transposed_crop,
    window_options,
)
from microdeploy.frontend.tflite.dense import channel_scales, is_hybrid
from microdeploy.frontend.tflite.registry import Node, adapts, converts, require
from microdeploy.ops.conv import Conv
from microdeploy.ops.dense import emit_dense
from microdeploy.ops.elements import cast
from microdeploy.ops.epilogue import Bias, float_epilogue, integer_epilogue, scaled_epilogue
from microdeploy.ops.formulas import (
    Operand,
    are_known,
    as_value,
    elementwise,
    operand_dtype,
    operand_shape,
    reshaped,
)
from microdeploy.ops.graph import Value
from microdeploy.ops.moves import transposed
from microdeploy.ops.transposed_conv import TransposedConv
from microdeploy.ops.weights import Weights

_DTYPES = ("int8", "int16", "float32")
# In steps of the output.
_BIAS_SCALE_MARGIN = 0.02


def _is_unsigned(node: Node) -> bool:
    return node.tensor(0).dtype == "uint8"


@converts("CONV_2D", "DEPTHWISE_CONV_2D", dtypes=_DTYPES)
@adapts("CONV_2D", "DEPTHWISE_CONV_2D", kind="uint8", when=_is_unsigned)
@adapts("CONV_2D", "DEPTHWISE_CONV_2D", kind="hybrid", when=is_hybrid)
def conv_2d(node: Node) -> Value:
    require(len(node.shape(1)) == 4, "its weights must have four dimensions")
    is_depthwise = node.operator.type == "DEPTHWISE_CONV_2D"
    weights = transposed(node.graph, node.operand(1), (3, 1, 2, 0) if is_depthwise else range(4))
    channels, rows, columns, depth = operand_shape(weights)
    window = window_options(node, (rows, columns))
    groups, rest = divmod(node.shape(0)[3], depth)
    require(rest == 0 and channels % groups == 0, "its weights do not match its channels")
    # The reference keeps its older, symmetric form for plain convolutions with one scale.
    is_symmetric = not is_depthwise and groups == 1 and np.unique(node.tensor(1).scales).size == 1
    operands, fields = _weighted(node, 0, weights, is_symmetric)
    return Conv(**window, **fields).emit(node.graph, node.value(0), *operands)


@converts("FULLY_CONNECTED", dtypes=_DTYPES)
@adapts("FULLY_CONNECTED", kind="uint8", when=_is_unsigned)
@adapts("FULLY_CONNECTED", kind="hybrid", when=is_hybrid)
def fully_connected(node: Node) -> Value:
    graph, shape, is_shuffled = node.graph, node.shape(0), node.option("weights_format")
    require(len(node.shape(1)) == 2 and not is_shuffled, "its weights are not a matrix")
    units, depth = node.shape(1)
    rows, rest = divmod(math.prod(shape), depth)
    require(rest == 0, f"its input {shape} does not split into rows of {depth}")
    keeps_axes = node.option("keep_num_dims")
    require(not keeps_axes or shape[-1:] == (depth,), "its weights do not match its input")
    weights = reshaped(graph, node.operand(1), (units, 1, 1, depth))
    operands, fields = _weighted(node, 0, weights, not node.option("asymmetric_quantize_inputs"))
    data = graph.reshape(node.value(0), shape if keeps_axes else (rows, depth))
    return emit_dense(graph, data, *operands, **fields)


@converts("TRANSPOSE_CONV", note="Its data is int8, int16 or float32.")
@adapts("TRANSPOSE_CONV", kind="hybrid", when=is_hybrid)
def transpose_conv(node: Node) -> Value:
    """Its inputs are the output's shape, the weights, the data and the bias."""
    shape, filters, dtype = node.shape(2), node.shape(1), node.tensor(2).dtype
    require(dtype in _DTYPES, f"supported only for {', '.join(_DTYPES)}")
    # TFLite Micro ignores the first input, so files for it may leave that to run time.
    is_stored = not node.is_constant(0) and set(node.output.dynamic_axes) <= {0}
    wanted = node.output.shape if is_stored else node.integers(0)
    require(len(shape) == len(filters) == len(wanted) == 4, "its tensors must have four dimensions")
    require(
        (filters[0], filters[3]) == (wanted[3], shape[3]), "its weights do not match its channels"
    )
    size, stride = (wanted[1], wanted[2]), (node.option("stride_h"), node.option("stride_w"))
    require(min(*stride, *size) > 0, "a stride or the size of its output is not positive")
    top, left = (transposed_crop(node, size[at], filters[1 + at], stride[at]) for at in (0, 1))
    operands, fields = _weighted(node, 2, node.operand(1), is_symmetric=False)
    layer = TransposedConv(
        input_shape=shape, dtype=dtype, stride=stride, size=size, crop=(top, left), **fields
    )
    return layer.emit(node.graph, node.value(2), *operands)


def _weighted(
    node: Node, position: int, weights: Operand, is_symmetric: bool
) -> tuple[list[Value], dict[str, Any]]:
    """A `Conv`'s inputs after the data at `position`, and the fields that give its arithmetic.

    `is_symmetric` says how a hybrid layer quantises its data.
    """
    data, filters, output = node.tensor(position), node.tensor(1), node.output
    require(output.dtype == data.dtype, "its input and output types differ")
    channels, limits = operand_shape(weights)[0], activation_limits(node)
    operands = [weights, _bias(node, 3 if position else 2, channels)]
    is_known = are_known(*operands)
    values, bias = (
        item if is_known else np.zeros(operand_shape(item), operand_dtype(item))
        for item in operands
    )
    # A fused activation would hide them.
    require(not (np.isnan(values).any() or np.isnan(bias).any()), "its weights hold NaN")
    fields: dict[str, Any] = {}
    zero_point = 0
    if is_hybrid(node):
        require(is_known, "its bias must be constant")
        fields["hybrid"] = "symmetric" if is_symmetric else "asymmetric"
        epilogue = scaled_epilogue(channel_scales(filters, channels), bias, limits)
    elif output.dtype == "float32":
        require(values.dtype == np.float32, "float inputs need float weights")
        epilogue = float_epilogue(bias, limits)
    else:
        kinds = ("uint8",) if data.dtype == "uint8" else ("int8", "int4")
        require(values.dtype == kinds[0], f"its weights must be {' or '.join(kinds)}")
        require_quantized(data, filters, output)
        if data.dtype == "int16" and node.operator.type != "FULLY_CONNECTED":
            # TFLite Micro would ignore them, and LiteRT refuses them.
            require(not (data.zero_point or output.zero_point), "int16 must have a zero point of 0")
        require(np.ptp(filters.zero_points) == 0, "its weights have several zero points")
        require(filters.scales.size in (1, channels), "its scales do not match its channels")
        # For uint8, the reference multiplies the two scales in float32.
        units = (
            filters.scales.astype("float32" if data.dtype == "uint8" else "float64") * data.scale
        )
        # Elsewhere the references never look at the bias's scale.
        is_plain_dense = node.operator.type == "FULLY_CONNECTED" and filters.scales.size == 1
        if (is_plain_dense or data.dtype == "uint8") and node.has(2):
            margin = _BIAS_SCALE_MARGIN * output.scale
            require_bias_scale(node.tensor(2), data.scale * filters.scale, margin)
        ratios = units.astype(np.float64) / output.scale
        epilogue = integer_epilogue(bias, ratios, output.zero_point, output.dtype, limits)
        fields["input_zero_point"], zero_point = data.zero_point, filters.zero_point
    fields["weights"] = Weights(values, zero_point, "dense" if is_known else "input")
    fields["epilogue"] = epilogue if is_known else (Bias(bias, reads_input=True), *epilogue[1:])
    return [] if is_known else list(map(as_value, operands)), fields


def _bias(node: Node, position: int, channels: int) -> Operand:
    """In the accumulator's type, which for int16 follows the bias and decides the rounding."""
    accumulator = {"int16": "int64", "float32": "float32"}.get(node.output.dtype, "int32")
    if not node.has(position):
        is_narrow = node.option("quantized_bias_type") == schema.TensorType.INT32
        return np.zeros(channels, "int32" if is_narrow and accumulator == "int64" else accumulator)
    require(math.prod(node.shape(position)) == channels, "its bias does not match its channels")
    bias = reshaped(node.graph, node.operand(position), (channels,))
    stored = operand_dtype(bias)
    require((stored == "float32") == (accumulator == "float32"), f"its bias is {stored}")
    if stored in ("int32", accumulator):
        return bias
    return elementwise(node.graph, "bias", lambda value: cast(value, accumulator), bias)
