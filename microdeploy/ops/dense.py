"""Dense layers, which are 1x1 convolutions over the rows of their input."""

import math
from typing import Any

import numpy as np

from microdeploy.ops.conv import Conv
from microdeploy.ops.epilogue import float_epilogue
from microdeploy.ops.graph import GraphBuilder, Value, dtype_of, shape_of
from microdeploy.ops.weights import Weights


def emit_dense(graph: GraphBuilder, data: Value, *operands: Value, **fields: Any) -> Value:
    """Along the last axis of `data`. `operands` and `fields` are the others of a `Conv`."""
    *outer, depth = shape_of(data)
    # A hybrid layer scales each image by its own range, so there each row is one.
    rows = (math.prod(outer), 1) if fields.get("hybrid") else (1, math.prod(outer))
    conv = Conv(input_shape=(*rows, 1, depth), dtype=dtype_of(data), **fields)
    result = conv.emit(graph, graph.reshape(data, conv.input_shape), *operands)
    return graph.reshape(result, (*outer, conv.output_channels))


def emit_float_dense(graph: GraphBuilder, data: Value, matrix: np.ndarray, bias: Any = 0) -> Value:
    """`matrix` has a row for each unit."""
    weights = Weights(matrix[:, None, None].astype(np.float32))
    epilogue = float_epilogue(np.broadcast_to(bias, len(matrix)))
    return emit_dense(graph, data, weights=weights, epilogue=epilogue)
