"""Pooling over windows."""

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    map_elements,
    require_one_type,
    require_quantized,
    window_options,
)
from microdeploy.frontend.tflite.registry import Node, converts
from microdeploy.ops.elements import clip, libm
from microdeploy.ops.epilogue import UNLIMITED
from microdeploy.ops.formulas import as_value, elementwise
from microdeploy.ops.graph import Value
from microdeploy.ops.pool import Pool


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", dtypes=("int8", "int16", "float32"))
def pool_2d(node: Node) -> Value:
    require_one_type(node.tensor(0), node.output)
    if node.output.dtype != "float32":
        require_quantized(node.output)
    size, is_max = _size(node), node.operator.type == "MAX_POOL_2D"
    window, limits = window_options(node, size), activation_limits(node)
    layer = Pool(kind="max" if is_max else "average", size=size, clamp=limits, **window)
    return layer.emit(node.graph, node.value(0))


@converts("L2_POOL_2D", dtypes=("float32",))
def l2_pool_2d(node: Node) -> Value:
    window, limits = window_options(node, _size(node)), activation_limits(node)
    squares = as_value(map_elements(node, lambda x: x * x))
    average = Pool(kind="average", size=_size(node), clamp=UNLIMITED, **window)
    means = average.emit(node.graph, squares)
    return elementwise(node.graph, "sqrt", lambda x: clip(libm("sqrt", x), *limits), means)


def _size(node: Node) -> tuple[int, int]:
    return node.option("filter_height"), node.option("filter_width")
