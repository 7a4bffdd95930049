"""Pooling over windows."""

from microdeploy.frontend.tflite.attributes import window_options
from microdeploy.frontend.tflite.registry import Node, converts
from microdeploy.ops.graph import Value
from microdeploy.ops.pool import Pool


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", dtypes=("int8", "int16", "float32"))
def pool_2d(node: Node) -> Value:
    size = (node.option("filter_height"), node.option("filter_width"))
    is_max = node.operator.type == "MAX_POOL_2D"
    layer = Pool(kind="max" if is_max else "average", size=size, **window_options(node, size))
    return layer.emit(node.graph, node.value(0))
