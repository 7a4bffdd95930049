"""Batches of matrix products."""

import math

import numpy as np

from microdeploy.frontend.tflite.attributes import common_shape, require_one_type, require_quantized
from microdeploy.frontend.tflite.dense import float_product, is_hybrid
from microdeploy.frontend.tflite.operators.slicing import joined
from microdeploy.frontend.tflite.registry import Node, adapts, converts, require
from microdeploy.model_files.limits import check_operator_count
from microdeploy.ops.dense import emit_dense
from microdeploy.ops.epilogue import float_epilogue, integer_epilogue
from microdeploy.ops.fixed_point import quantize_multiplier
from microdeploy.ops.formulas import broadcast_index
from microdeploy.ops.graph import Value, shape_of
from microdeploy.ops.matmul import MatMul
from microdeploy.ops.moves import transposed
from microdeploy.ops.selection import selected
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
    # A product with one constant matrix is a dense layer, which has tuned kernels.
    matrix = node.array(1).reshape(layer.second_shape[-2:])
    weights = Weights((matrix if layer.transposed[1] else matrix.T)[:, None, None])
    bias = np.zeros(weights.shape[0], np.int32)
    result = emit_dense(
        node.graph,
        node.value(0),
        weights=weights,
        epilogue=(
            integer_epilogue(bias, ratio, output.zero_point, "int8")
            if factor
            else float_epilogue(bias)
        ),
        input_zero_point=first.zero_point if factor else 0,
    )
    return node.graph.reshape(result, layer.output_shape)


@adapts("BATCH_MATMUL", kind="hybrid", when=is_hybrid)
def hybrid_batch_matmul(node: Node) -> Value:
    """A dense layer for each matrix of weights."""
    graph, data, matrices = node.graph, node.value(0), node.array(1)
    rank = len(node.shape(0))
    require(min(rank, matrices.ndim) >= 2, "its inputs must be matrices")
    if node.option("adj_x"):
        data = transposed(graph, data, (*range(rank - 2), rank - 1, rank - 2))
    matrices = matrices if node.option("adj_y") else matrices.swapaxes(-1, -2)
    *own, count, _ = shape_of(data)
    batch = common_shape(tuple(own), matrices.shape[:-2])

    def product(rows: Value, matrix: np.ndarray) -> Value:
        return float_product(Node(node.operator, (rows, matrix), graph), rows, [1])

    if math.prod(matrices.shape[:-2]) == 1:
        parts = [product(data, matrices.reshape(matrices.shape[-2:]))]
    else:
        check_operator_count(math.prod(batch))
        parts = []
        for index in np.ndindex(batch):
            picks = {axis: [at] for axis, at in enumerate(broadcast_index(index, tuple(own)))}
            rows = selected(graph, "slice", data, picks)
            parts.append(product(rows, matrices[broadcast_index(index, matrices.shape[:-2])]))
    return graph.reshape(joined(graph, parts, 0), (*batch, count, matrices.shape[-2]))
