"""Keeps ONNX Runtime from multiplying uint8 by int8, which saturates on x86 CPUs without VNNI.

Its own remedy, `session.x64quantprecision`, is one of the graph optimisations, which are off.
"""

from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from microdeploy.model_files.onnx_checks import stored_tensors

# The positions of the data's zero point, the weights and the weights' zero point.
_PRODUCTS = {
    "ConvInteger": (2, 1, 3),
    "MatMulInteger": (2, 1, 3),
    "QGemm": (2, 3, 5),
    "QLinearConv": (2, 3, 5),
    "QLinearMatMul": (2, 3, 5),
}


def with_unsigned_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which such weights and their zero points are 128 higher, so no sum changes."""
    copy = deepcopy(model)
    graph, constants = copy.graph, stored_tensors(copy.graph)
    types = {name: tensor.data_type for name, tensor in constants.items()}
    types |= {value.name: value.type.tensor_type.elem_type for value in graph.input}
    for node in graph.node:
        if node.op_type == "DynamicQuantizeLinear":
            types[node.output[0]] = TensorProto.UINT8
    for index, node in enumerate(graph.node):
        if node.op_type not in _PRODUCTS:
            continue
        data_zero, *positions = _PRODUCTS[node.op_type]
        names = [*node.input, *[""] * (positions[-1] + 1 - len(node.input))]
        is_unsigned = TensorProto.UINT8 in (types.get(names[0]), types.get(names[data_zero]))
        is_stored = all(not names[at] or names[at] in constants for at in positions)
        if is_unsigned and is_stored and types.get(names[positions[0]]) == TensorProto.INT8:
            for at in positions:
                array = numpy_helper.to_array(constants[names[at]]) if names[at] else np.int8(0)
                names[at] = f"unsigned/{index}/{at}"
                raised = np.asarray(array.astype(np.int16) + 128, np.uint8)
                graph.initializer.append(numpy_helper.from_array(raised, names[at]))
            node.input[:] = names
    return copy
