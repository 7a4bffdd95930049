"""Convolution over three axes."""

from typing import Any

from tvm import relax, te

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    require_one_type,
    transposed_crop,
    window_padding,
)
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.elements import Element, both, clip, equal, where
from microdeploy.ops.formulas import elementwise
from microdeploy.ops.graph import Value, shape_of


@converts("CONV_3D", dtypes=("float32",))
def conv_3d(node: Node) -> Value:
    shape, filters = node.shape(0), node.shape(1)
    require_one_type(node.tensor(0), node.tensor(1), node.output)
    require(len(shape) == len(filters) == 5, "its input and weights must have five dimensions")
    require(shape[4] == filters[3], "its weights do not match its channels")
    stride = tuple(node.option(f"stride_{axis}") for axis in "dhw")
    dilation = tuple(node.option(f"dilation_{axis}_factor", 1) for axis in "dhw")
    padding = window_padding(node, filters[:3], stride, dilation)
    layouts = {"data_layout": "NDHWC", "kernel_layout": "DHWIO"}
    total = node.graph.emit(
        relax.op.nn.conv3d(node.value(0), node.value(1), stride, padding, dilation, **layouts)
    )
    return _with_bias(node, total, 2)


@converts("CONV_3D_TRANSPOSE", note="Its data is float32.")
def transposed_conv_3d(node: Node) -> Value:
    """Its inputs are the output's shape, the weights, the data and the bias."""
    wanted, filters, shape = node.integers(0), node.shape(1), node.shape(2)
    require_one_type(node.tensor(1), node.tensor(2), node.output)
    require(node.output.dtype == "float32", "supported only for float32")
    require(len(shape) == len(filters) == len(wanted) == 5, "its tensors must have five dimensions")
    require(filters[3:] == (wanted[4], shape[4]), "its weights do not match its channels")
    strides = [node.option(f"stride_{axis}") for axis in "dhw"]
    dilations = [node.option(f"dilation_{axis}_factor", 1) for axis in "dhw"]
    require(min(*strides, *dilations, *wanted) > 0, "a stride, dilation or size is not positive")

    def source(axis: int, position: Element, tap: Element) -> tuple[Element, Element]:
        """The input position that a tap carries to `position`, and whether there is one."""
        stride, size, extent = strides[axis], wanted[1 + axis], shape[1 + axis]
        reach = (filters[axis] - 1) * dilations[axis] + 1
        at = position + transposed_crop(node, size, reach, stride) - tap * dilations[axis]
        return at // stride, both(at >= 0, at < extent * stride, equal(at % stride, 0))

    def definition(data: Any, weights: Any) -> Any:
        *taps, depth = (te.reduce_axis((0, filters[i]), f"k{i}") for i in (0, 1, 2, 4))

        def element(n: Any, z: Any, y: Any, x: Any, c: Any) -> Element:
            places, exist = zip(*map(source, range(3), (z, y, x), taps), strict=True)
            term = data(n, *places, depth) * weights(*taps, c, depth)
            return te.sum(where(both(*exist), term, 0.0), [*taps, depth])

        return te.compute((shape[0], *wanted[1:]), element, "conv_3d_transpose")

    total = node.graph.compute("conv_3d_transpose", definition, node.value(2), node.value(1))
    return _with_bias(node, total, 3)


def _with_bias(node: Node, total: Value, position: int) -> Value:
    limits, bias = activation_limits(node), [node.operand(position)] if node.has(position) else []
    fits = not bias or node.shape(position) == shape_of(total)[-1:]
    require(fits, "its bias does not match its channels")
    return elementwise(node.graph, "bias", lambda x, *b: clip(sum(b, x), *limits), total, *bias)
