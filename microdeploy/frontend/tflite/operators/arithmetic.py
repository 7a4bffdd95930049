"""Arithmetic on two tensors that broadcast."""

from tvm import relax

from microdeploy.frontend.tflite.attributes import activate, activation_limits, require_quantized
from microdeploy.frontend.tflite.registry import Node, converts
from microdeploy.ops.add import Add
from microdeploy.ops.graph import Value


@converts("ADD", dtypes=("int8", "int16", "int32", "float32"))
def add(node: Node) -> Value:
    first, second, output = node.tensor(0), node.tensor(1), node.output
    if first.dtype in ("int32", "float32"):
        return activate(node, node.graph.emit(relax.op.add(node.value(0), node.value(1))))
    require_quantized(first, second, output)
    layer = Add(
        input_shape=node.shape(0),
        second_shape=node.shape(1),
        dtype=first.dtype,
        scales=(first.scale, second.scale, output.scale),
        zero_points=(first.zero_point, second.zero_point, output.zero_point),
        clamp=activation_limits(node),
    )
    return layer.emit(node.graph, node.value(0), node.value(1))
