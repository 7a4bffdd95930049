"""SVDF: each filter projects the input to one number, and weighs its last few in time."""

import math
from typing import Any

import numpy as np
from tvm import te

from microdeploy.frontend.tflite.attributes import (
    activation_limits,
    require_bias_scale,
    require_one_type,
    require_quantized,
    rescale,
)
from microdeploy.frontend.tflite.dense import float_product, integer_product
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.elements import Element, cast, clip, widened
from microdeploy.ops.formulas import elementwise
from microdeploy.ops.graph import Value, constant
from microdeploy.ops.history import pushed
from microdeploy.ops.ranges import fits_int32, magnitude

_FEATURE_WEIGHTS, _TIME_WEIGHTS, _BIAS, _STATE = 1, 2, 3, 4
_BIAS_SCALE_MARGIN = 1e-5


@converts("SVDF", dtypes=("int8", "float32"), note="Hybrid too.")
def svdf(node: Node) -> Value:
    graph, state, rank = node.graph, node.tensor(_STATE), node.option("rank")
    require(len(node.shape(0)) == len(node.shape(_TIME_WEIGHTS)) == 2, "it takes matrices")
    batch, (filters, memory) = node.shape(0)[0], node.shape(_TIME_WEIGHTS)
    require(rank > 0 and filters % rank == 0, "its rank does not divide its filters")
    require(node.shape(_FEATURE_WEIGHTS)[0] == filters, "its two weights differ in filters")
    fits = state.is_variable and node.shape(_STATE) == (batch, filters * memory)
    require(fits, f"its state must be a variable tensor for a batch of {batch}")
    require_one_type(node.tensor(0), node.output)
    history = graph.reshape(node.value(_STATE), (batch, filters, memory))
    history = pushed(graph, history, _features(node), axis=2)
    node.scope.states.write(graph, node.scope.variable(state), history)
    return _weigh(node, history, batch, rank)


def _features(node: Node) -> Value:
    data, state = node.tensor(0), node.tensor(_STATE)
    if data.dtype == "float32":
        require_one_type(data, state)
        return float_product(node, node.value(0), [_FEATURE_WEIGHTS])
    require(state.dtype in ("int8", "int16"), "its state must be int8 or int16")
    require_one_type(state, node.tensor(_TIME_WEIGHTS))
    require_quantized(state, node.tensor(_TIME_WEIGHTS), node.output)
    result, weights = (state.dtype, state.scale), node.tensor(_FEATURE_WEIGHTS)
    features = integer_product(node, node.value(0), data, [_FEATURE_WEIGHTS], result)
    # The references would overflow, and unlike a sum's, that overflow is hidden in their state.
    shift = math.frexp(data.scale * max(weights.scales) / state.scale)[1]
    bound = magnitude("int8", data.zero_point) * magnitude("int8") * node.shape(0)[1]
    is_sound = shift <= 0 or fits_int32(bound, shift)
    require(is_sound, "its state's scale is far too small for its input and weights")
    if not state.zero_point:
        return features
    # The reference clamps first, and then adds the zero point, which may wrap.
    graph, zero, dtype = node.graph, state.zero_point, state.dtype
    return elementwise(graph, "offset", lambda x: cast(cast(x, "int32") + zero, dtype), features)


def _largest_sum(node: Node, bias: np.ndarray) -> float:
    state, shape = node.tensor(_STATE), node.shape(_TIME_WEIGHTS)
    is_known = node.is_constant(_TIME_WEIGHTS)
    weights = node.array(_TIME_WEIGHTS) if is_known else np.full(shape, magnitude(state.dtype))
    totals = np.abs(weights.astype(float)).reshape(len(bias), -1).sum(axis=1)
    return float(
        np.max(totals * magnitude(state.dtype, state.zero_point) + abs(bias.astype(float)))
    )


def _weigh(node: Node, history: Value, batch: int, rank: int) -> Value:
    state, time, output = node.tensor(_STATE), node.tensor(_TIME_WEIGHTS), node.output
    is_float = output.dtype == "float32"
    wide = "float32" if is_float else "int32"
    filters, memory = node.shape(_TIME_WEIGHTS)
    units = filters // rank
    bias = node.array(_BIAS).ravel() if node.has(_BIAS) else np.zeros(units, wide)
    require(bias.size == units and bias.dtype == wide, f"its bias must be {wide}[{units}]")
    if not is_float and node.has(_BIAS):
        unit = float(state.scales[0] * time.scales[0])
        require_bias_scale(node.tensor(_BIAS), unit, _BIAS_SCALE_MARGIN)
    bound = 0 if is_float else _largest_sum(node, bias)

    def finish(total: Element, offset: Element) -> Element:
        if is_float:
            total = total * time.scale if time.is_quantized else total
            return clip(total + offset, *activation_limits(node))
        # Both references ignore an integer layer's activation: its output's range implies it.
        factor = state.scale * time.scale / output.scale
        return output.stored(rescale(total + offset, factor, bound))

    def definition(values: Any, weights: Any, biases: Any) -> Any:
        member, age = te.reduce_axis((0, rank), "r"), te.reduce_axis((0, memory), "t")

        def product(n: Any, unit: Any) -> Any:
            value = values(n, unit * rank + member, age)
            weight = cast(weights(unit * rank + member, age), wide)
            term = (value if is_float else state.centered(value)) * weight
            return te.sum(term if is_float else widened(term, bound), [member, age])

        sums = te.compute((batch, units), product, "sum")
        return te.compute((batch, units), lambda n, u: finish(sums(n, u), biases(u)), "svdf")

    return node.graph.compute(
        "svdf", definition, history, node.value(_TIME_WEIGHTS), constant(bias)
    )
