"""Emits a convolution or dense layer in the narrowest arithmetic that its tensors allow."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tvm import te

from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.tails import Tail, affine_terms, find_tail
from microdeploy.frontend.onnx.tensors import Known, Order, Tensor
from microdeploy.ops.conv import Conv, float_conv
from microdeploy.ops.conv_ranges import accumulator_bound
from microdeploy.ops.elements import where
from microdeploy.ops.epilogue import Bias, integer_epilogue, scaled_epilogue
from microdeploy.ops.graph import GraphBuilder, Value, constant, dtype_of
from microdeploy.ops.weights import Weights
from microdeploy.program import Shape

# What repeated channels may add to a layer's weights: a share, and some bytes for a small layer.
_SPARE_SHARE, _SPARE_BYTES = 0.25, 256


@dataclass(frozen=True)
class ByteFilters:
    """Weights of eight bits, with a scale for each filter."""

    weights: Weights
    scales: np.ndarray

    @staticmethod
    def of(filters: Known) -> "ByteFilters | None":
        if filters.parts is None or filters.parts[0].dtype not in (np.int8, np.uint8):
            return None
        weights, scales, zero_points = filters.parts
        if np.ptp(scales, axis=(1, 2, 3)).any() or np.ptp(zero_points, axis=(1, 2, 3)).any():
            return None
        stored = Weights(weights, zero_points[:, 0, 0, 0].astype(np.int16))
        return ByteFilters(stored, scales[:, 0, 0, 0].astype(np.float64))


def weighted_sum(
    node: Node,
    data: Tensor,
    filters: Known,
    bias: np.ndarray,
    window: dict[str, Any],
    channels: tuple[Shape, int],
    gain: float = 1,
) -> Tensor:
    """`data` and the result are NHWC, and `filters` OHWI. `channels` is as for `find_tail`."""
    narrow = ByteFilters.of(filters)
    tail = find_tail(node, quantizes=bool(narrow and data.is_quantized), channels=channels)
    # A transposed convolution repeats its channels.
    gains, bias, offsets = (np.resize(a, filters.shape[0]) for a in (tail.gain, bias, tail.offset))
    gains, bias = gains * gain, bias * gains + offsets
    if narrow is None:
        node.absorb(tail.operations)
        weights = filters.array * gains[:, None, None, None]
        layer = float_conv(data.shape, weights, bias, tail.limits, **window)
        return Tensor.of(layer.emit(node.graph, data.read(node.graph)))
    data = data.signed(node.graph) if data.is_quantized else data.decoded(node.graph)
    conv = Conv(
        input_shape=data.shape,
        dtype=dtype_of(data.value),
        weights=narrow.weights,
        input_zero_point=data.zero_point,
        **window,
    )
    units = narrow.scales * gains * (data.scale if data.is_quantized else 1)
    if tail.target and (scaled := _with_scaling(conv, units, bias, tail)):
        node.absorb(tail.operations)
        result = _emit_integer(node.graph, data.stored(node.graph), scaled)
        return Tensor.of(result, tail.target.coding)
    node.absorb(tail.unrounded)
    conv = replace(conv, epilogue=scaled_epilogue(units, bias, tail.limits))
    return Tensor.of(conv.emit(node.graph, data.stored(node.graph)))


def scaled_channels(node: Node, position: int, order: Order) -> Tensor | None:
    """Between bytes, a gain and an offset along the last axis of `order` are a depthwise layer."""
    data, shape = node.tensor(position), (-1, 1, 1, 1)
    channels = data.shape, order[-1]
    terms = data.is_quantized and affine_terms(node, position, *channels)
    if not terms or not find_tail(node, quantizes=True, channels=channels).target:
        return None
    data = data.transposed(order)
    gains, offsets = (np.broadcast_to(term, data.shape[-1]) for term in terms)
    # The largest weight leaves the offset the finest steps.
    weights = (127 * np.sign(gains)).astype(np.int8).reshape(shape)
    scales = np.where(gains, np.abs(gains), 1).reshape(shape) / 127
    filters = Known(gains.reshape(shape), (weights, scales, np.zeros(weights.shape, np.int64)))
    image = data.reshaped((1, -1, *data.shape[-2:]))
    result = weighted_sum(node, image, filters, offsets, {}, channels)
    return result.reshaped(data.shape).restored(order)


def _with_scaling(conv: Conv, units: np.ndarray, bias: np.ndarray, tail: Tail) -> Conv | None:
    """The whole integer layer, unless it would overflow. `units` are one step of each sum."""
    assert tail.target is not None
    ratios = units / tail.target.scale
    if not (np.isfinite(bias).all() and np.all(ratios > 0) and np.all(ratios < 2**20)):
        return None
    steps = np.clip(np.rint(bias / units), -(2**40), 2**40).astype(np.int64)
    epilogue = integer_epilogue(steps, ratios, tail.target.zero_point, "int8", tail.clamp)
    wide = replace(conv, epilogue=epilogue)
    if np.any(accumulator_bound(wide) * 2.0 ** np.maximum(wide.scaling.shifts, 0) >= 2**31):
        return None
    return wide.with_steps(Bias(steps.astype(np.int32)))


def _emit_integer(graph: GraphBuilder, data: Value, conv: Conv) -> Value:
    split = None if conv.is_int8 else _with_split_channels(graph, data, conv, conv.weights.numbers)
    return conv.emit(graph, data) if split is None else split


def _with_split_channels(
    graph: GraphBuilder, data: Value, conv: Conv, centred: np.ndarray
) -> Value | None:
    """An int8 layer with the same sums, for weights of which a few need nine bits.

    The input channels that those meet are repeated, and each copy takes a part of the weight.
    """
    clipped = np.clip(centred, -128, 127)
    depth, split = centred.shape[3], np.flatnonzero((centred != clipped).any(axis=(0, 1, 2)))
    rest = (centred - clipped)[..., split]
    if (
        conv.groups > 1
        or rest.max() > 127
        or rest.size > _SPARE_SHARE * centred.size + _SPARE_BYTES
    ):
        return None
    shape = (*conv.input_shape[:3], depth + len(split))

    def definition(source: Any, channels: Any) -> Any:
        def element(n: Any, y: Any, x: Any, c: Any) -> Any:
            return where(c < depth, source(n, y, x, c), source(n, y, x, channels(c - depth)))

        return te.compute(shape, element, "repeated")

    wider = graph.compute("repeat_channels", definition, data, constant(split.astype(np.int32)))
    weights = np.concatenate([clipped, rest], axis=3).astype(np.int8)
    return replace(conv, input_shape=shape, weights=Weights(weights)).emit(graph, wider)
