"""Batches of matrix products."""

import math

import numpy as np

from microdeploy.frontend.tflite.attributes import common_shape, require_one_type, require_quantized
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.conv import Conv, float_conv
from microdeploy.ops.epilogue import integer_epilogue
from microdeploy.ops.fixed_point import quantize_multiplier
from microdeploy.ops.graph import Value
from microdeploy.ops.matmul import MatMul
from microdeploy.ops.weights import Weights


@converts("BATCH_MATMUL", dtypes=("int8", "int16", "float32"))
def batch_matmul(node: Node) -> Value:
    first, second, output = node.tensor(0), node.tensor(1), node.output
    require_one_type(first, second, output)
    require(min(len(node.shape(0)), len(node.shape(1))) >= 2, "its inputs must be matrices")
    common_shape(node.shape(0)[:-2], node.shape(1)[:-2])
    ratio, factor = 1.0, None
    if first.dtype != "float32":
        require_quantized(first, second, output)
        ratio = first.scale * second.scale / output.scale
        factor = quantize_multiplier(ratio)
    layer = MatMul(
        input_shape=node.shape(0),
        second_shape=node.shape(1),
        dtype=first.dtype,
        transposed=(bool(node.option("adj_x")), bool(node.option("adj_y"))),
        zero_points=(first.zero_point, second.zero_point, output.zero_point),
        factor=factor,
    )
    depth = layer.second_shape[-1 if layer.transposed[1] else -2]
    require(depth == layer.depth, f"{node.shape(0)} and {node.shape(1)} do not multiply")
    is_one_matrix = node.is_constant(1) and math.prod(layer.second_shape[:-2]) == 1
    if not is_one_matrix or layer.transposed[0] or second.zero_point or first.dtype == "int16":
        return layer.emit(node.graph, node.value(0), node.value(1))
    dense = _as_dense(layer, node.array(1).reshape(layer.second_shape[-2:]), ratio)
    result = dense.emit(node.graph, node.graph.reshape(node.value(0), dense.input_shape))
    return node.graph.reshape(result, layer.output_shape)


def _as_dense(layer: MatMul, matrix: np.ndarray, ratio: float) -> Conv:
    """A product with one constant matrix is a dense layer, which has tuned kernels."""
    weights = (matrix if layer.transposed[1] else matrix.T)[:, None, None, :]
    shape = (1, math.prod(layer.input_shape[:-1]), 1, layer.depth)
    units = len(weights)
    if layer.factor is None:
        return float_conv(shape, weights, np.zeros(units))
    bias = np.zeros(units, np.int32)
    return Conv(
        input_shape=shape,
        dtype=layer.dtype,
        weights=Weights(weights),
        epilogue=integer_epilogue(bias, ratio, layer.zero_points[2], layer.dtype),
        input_zero_point=layer.zero_points[0],
    )
