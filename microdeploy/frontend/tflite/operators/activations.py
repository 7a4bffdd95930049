"""Activations whose quantised forms the references compute in integers."""

import math

import numpy as np

from microdeploy.frontend.tflite.attributes import (
    centered,
    map_elements,
    require_one_type,
    require_output_scale,
    require_quantized,
    stored,
)
from microdeploy.frontend.tflite.reader import Tensor
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops import sigmoid
from microdeploy.ops.elements import Element, cast, clip, libm, limits_of, rescale, where
from microdeploy.ops.fixed_point import quantize_multiplier, round_half_away, rounding_shift
from microdeploy.ops.floats import clamped
from microdeploy.ops.formulas import Operand

_DTYPES = ("int8", "int16", "float32")
_RANGES = {
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def _ends(node: Node) -> tuple[Tensor, Tensor]:
    """The input and the output, which have one type, and scales unless it is float."""
    tensors = node.tensor(0), node.output
    require_one_type(*tensors)
    if node.output.dtype != "float32":
        require_quantized(*tensors)
    return tensors


@converts(*_RANGES, dtypes=_DTYPES)
def relu(node: Node) -> Operand:
    (data, output), limits = _ends(node), _RANGES[node.operator.type]
    if data.dtype == "float32" and len(node.values) == 1 and not node.is_constant(0):
        return clamped(node.graph, node.value(0), *limits)
    if data.dtype == "float32":
        return map_elements(node, lambda x: clip(x, *limits))
    steps = round_half_away(np.array(limits, np.float32) / output.scales[0]) + output.zero_point
    low, high = map(int, np.clip(steps, *limits_of(output.dtype)))

    def element(value: Element) -> Element:
        result = rescale(centered(value, data), data.scale / output.scale)
        return cast(clip(result + output.zero_point, low, high), output.dtype)

    return map_elements(node, element)


@converts("LEAKY_RELU", dtypes=_DTYPES)
def leaky_relu(node: Node) -> Operand:
    (data, output), slope = _ends(node), node.option("alpha", 0.0)
    if data.dtype == "float32":
        return map_elements(node, lambda x: where(x > 0, x, x * slope))

    def element(value: Element) -> Element:
        x = centered(value, data)
        below = rescale(x, data.scale * abs(slope) / output.scale)
        above = rescale(x, data.scale / output.scale)
        return stored(where(x >= 0, above, 0 - below if slope < 0 else below), output)

    return map_elements(node, element)


@converts("LOGISTIC", "TANH", dtypes=_DTYPES)
def logistic_or_tanh(node: Node) -> Operand:
    (data, output), is_tanh = _ends(node), node.operator.type == "TANH"
    if data.dtype == "float32":
        return map_elements(node, _tanh if is_tanh else logistic)
    if data.dtype == "int16":
        require(data.zero_point == 0, "its input must have the zero point 0")
        require_output_scale(node, 32768, 0)
        wide = sigmoid.tanh_16 if is_tanh else sigmoid.logistic_16
        return map_elements(
            node, lambda x, read: wide(x, data.scale, read), sigmoid.sigmoid_table()
        )
    require_output_scale(node, *((128, 0) if is_tanh else (256, -128)))
    narrow = sigmoid.tanh_8 if is_tanh else sigmoid.logistic_8
    return map_elements(node, lambda x: stored(narrow(centered(x, data), data.scale), output))


def _tanh(x: Element) -> Element:
    return libm("tanh", x)


def logistic(x: Element) -> Element:
    return 1.0 / (1.0 + libm("exp", 0.0 - x))


@converts("HARD_SWISH", dtypes=("int8", "float32"))
def hard_swish(node: Node) -> Operand:
    data, output = _ends(node)
    if data.dtype == "float32":
        return map_elements(node, lambda x: x * clip(x + 3.0, 0.0, 6.0) / 6.0)
    return map_elements(
        node, lambda x: stored(_hard_swish(centered(x, data), data, output), output)
    )


def _hard_swish(steps: np.ndarray, data: Tensor, output: Tensor) -> np.ndarray:
    """The reference works in 16 bits, on the input raised by 7 bits."""

    def factor(scale: np.floating) -> tuple[int, int]:
        multiplier, shift = quantize_multiplier(float(data.scales[0] / 128 / scale))
        return min((multiplier + 2**15) >> 16, 2**15 - 1), shift

    def times(value: np.ndarray, multiplier: int) -> np.ndarray:
        return (value * multiplier + 2**14) >> 15

    def doubled(value: np.ndarray, count: int) -> np.ndarray:
        return np.clip(value << count, *limits_of("int16"))

    raised = steps.astype(np.int64) << 7
    # The gate runs from -1 to 1 as the input runs from -3 to 3.
    multiplier, shift = factor(np.float32(3 / 32768))
    gate = times(doubled(raised, max(shift - 1, 0)), multiplier)
    gate = doubled(gate, 1) if shift > 0 else rounding_shift(gate, -shift)
    multiplier, shift = factor(output.scales[0])
    product = np.trunc(((gate + 2**15) >> 1) * times(raised, multiplier) / 2**15).astype(np.int64)
    return rounding_shift(product << max(shift, 0), max(-shift, 0))
