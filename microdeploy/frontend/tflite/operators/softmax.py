"""Softmax."""

import numpy as np
from tvm import relax

from microdeploy.frontend.tflite.attributes import require_quantized
from microdeploy.frontend.tflite.registry import Node, converts
from microdeploy.ops.graph import Value, constant
from microdeploy.ops.softmax import Softmax


@converts("SOFTMAX", dtypes=("int8", "float32"))
def softmax(node: Node) -> Value:
    data, beta = node.tensor(0), node.option("beta", 1.0)
    value = node.value(0)
    if data.dtype == "float32":
        if beta != 1:
            value = node.graph.emit(relax.op.multiply(value, constant(np.array(beta, np.float32))))
        return node.graph.emit(relax.op.nn.softmax(value))
    require_quantized(data)
    layer = Softmax(
        input_shape=node.shape(0),
        dtype=data.dtype,
        scale=beta * data.scale,
        result_dtype=node.output.dtype,
    )
    return layer.emit(node.graph, value)
