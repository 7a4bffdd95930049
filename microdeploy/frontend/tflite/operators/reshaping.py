"""Operators that change a shape and move no data."""

import math

from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.graph import Value


@converts("RESHAPE")
def reshape(node: Node) -> Value:
    wanted = node.array(1).ravel() if node.has(1) else node.option("new_shape", None)
    shape = [int(extent) for extent in (node.output.shape if wanted is None else wanted)]
    size = math.prod(node.shape(0))
    if -1 in shape:
        shape[shape.index(-1)] = size // max(-math.prod(shape), 1)
    require(math.prod(shape) == size, f"{node.shape(0)} cannot take the shape {tuple(shape)}")
    if node.is_constant(0):
        return node.array(0).reshape(shape)
    return node.graph.reshape(node.value(0), shape)
