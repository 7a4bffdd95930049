"""Options that many operators share: fused activations, padding and quantisation."""

import math
from typing import Any

import numpy as np
import tflite
from tvm import te

from microdeploy.frontend.tflite.reader import Tensor
from microdeploy.frontend.tflite.registry import Node, require
from microdeploy.ops.fixed_point import clamp, round_half_away
from microdeploy.ops.graph import Value, dtype_of

_ACTIVATIONS = {
    tflite.ActivationFunctionType.NONE: (-math.inf, math.inf),
    tflite.ActivationFunctionType.RELU: (0.0, math.inf),
    tflite.ActivationFunctionType.RELU_N1_TO_1: (-1.0, 1.0),
    tflite.ActivationFunctionType.RELU6: (0.0, 6.0),
}


def require_quantized(*tensors: Tensor) -> None:
    for tensor in tensors:
        require(tensor.is_quantized, f"'{tensor.name}' has no scale")
        usable = np.all(np.isfinite(tensor.scales) & (tensor.scales > 0))
        require(usable, f"'{tensor.name}' has a scale that is not a positive number")


def activation_limits(node: Node) -> tuple[Any, Any]:
    """The range that the fused activation leaves, in the output's own type."""
    activation = node.option("fused_activation_function")
    require(activation in _ACTIVATIONS, "its fused activation is not a ReLU")
    low, high = _ACTIVATIONS[activation]
    output = node.output
    if not output.is_quantized:
        return low, high
    limits = np.iinfo(output.dtype)
    steps = round_half_away(np.array([low, high], np.float32) / output.scales[0])
    low, high = np.clip(steps + output.zero_point, limits.min, limits.max)
    return int(low), int(high)


def activate(node: Node, value: Value) -> Value:
    """Apply the fused activation to a result that is not quantised."""
    limits = activation_limits(node)
    if not any(map(math.isfinite, limits)):
        return value

    def definition(data: Any) -> Any:
        return te.compute(data.shape, lambda *i: clamp(data[i], limits, dtype_of(value)), "relu")

    return node.graph.compute("relu", definition, value)


def window_options(node: Node, taps: tuple[int, int]) -> dict[str, Any]:
    """The fields of a `SlidingLayer` over the node's first input."""
    shape = node.shape(0)
    require(len(shape) == 4, "its input must have four dimensions")
    stride = (node.option("stride_h"), node.option("stride_w"))
    dilation = (node.option("dilation_h_factor", 1), node.option("dilation_w_factor", 1))
    require(min(*stride, *dilation, *taps) > 0, "a stride, dilation or window size is not positive")
    totals = [0, 0]
    for axis, size in enumerate(shape[1:3]):
        extent = (taps[axis] - 1) * dilation[axis] + 1
        if node.option("padding") == tflite.Padding.SAME:
            totals[axis] = max((size - 1) // stride[axis] * stride[axis] + extent - size, 0)
        require(size + totals[axis] >= extent, "its window is larger than its unpadded input")
    return {
        "input_shape": shape,
        "dtype": node.tensor(0).dtype,
        "stride": stride,
        "dilation": dilation,
        "padding": (*(total // 2 for total in totals), *(total - total // 2 for total in totals)),
        "clamp": activation_limits(node),
    }
