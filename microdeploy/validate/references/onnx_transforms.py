"""Has ONNX Runtime compute Fourier transforms in double.

In float, its error at a length that is no power of two grows with the length, and passes the
tolerance for floats at some hundreds of points.
"""

import onnx
from onnx import TensorProto, helper

# The positions of the signal and the window.
_REAL_INPUTS = {"DFT": (0,), "STFT": (0, 2)}


def with_precise_transforms(model: onnx.ModelProto) -> onnx.ModelProto:
    """Changes the model's nodes, and none of its tensors."""
    if not any(node.op_type in _REAL_INPUTS for node in model.graph.node):
        return model
    nodes = []
    for index, node in enumerate(model.graph.node):
        if node.op_type not in _REAL_INPUTS or node.domain:
            nodes.append(node)
            continue
        result = f"double/{index}"
        back = helper.make_node("CastLike", [result, node.input[0]], list(node.output))
        for at, name in enumerate(node.input):
            if name and at in _REAL_INPUTS[node.op_type]:
                node.input[at] = wide = f"{result}/{at}"
                nodes.append(helper.make_node("Cast", [name], [wide], to=TensorProto.DOUBLE))
        node.output[0] = result
        nodes += [node, back]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model
