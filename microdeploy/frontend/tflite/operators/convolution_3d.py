"""Convolution over three axes."""

from tvm import relax

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    operand,
    require_one_type,
    window_padding,
)
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.elements import clip
from microdeploy.ops.formulas import elementwise
from microdeploy.ops.graph import Value


@converts("CONV_3D", dtypes=("float32",))
def conv_3d(node: Node) -> Value:
    shape, filters = node.shape(0), node.shape(1)
    require_one_type(node.tensor(0), node.tensor(1), node.output)
    require(len(shape) == len(filters) == 5, "its input and weights must have five dimensions")
    require(shape[4] == filters[3], "its weights do not match its channels")
    require(not node.has(2) or node.shape(2) == filters[4:], "its bias does not match its channels")
    stride = tuple(node.option(f"stride_{axis}") for axis in "dhw")
    dilation = tuple(node.option(f"dilation_{axis}_factor", 1) for axis in "dhw")
    padding = window_padding(node, filters[:3], stride, dilation)
    layouts = {"data_layout": "NDHWC", "kernel_layout": "DHWIO"}
    total = node.graph.emit(
        relax.op.nn.conv3d(node.value(0), node.value(1), stride, padding, dilation, **layouts)
    )
    limits, bias = activation_limits(node), [operand(node, 2)] if node.has(2) else []
    return elementwise(node.graph, "bias", lambda x, *b: clip(sum(b, x), *limits), total, *bias)
