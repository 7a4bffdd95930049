"""Pooling over windows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import te, tirx

from microdeploy.frontend.onnx.node import Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tails import find_tail
from microdeploy.frontend.onnx.tensors import Tensor, channels_last, elementwise
from microdeploy.frontend.onnx.windows import Slide, as_nhwc, from_nhwc, layer_window, slides_of
from microdeploy.ops.fixed_point import clamp, helper, quantize_multiplier, requantize
from microdeploy.ops.graph import Value, constant, dtype_of
from microdeploy.ops.pool import Pool
from microdeploy.ops.reduction import Sum

_NO_LIMITS = (-math.inf, math.inf)


@converts("MaxPool", "GlobalMaxPool")
def max_pool(node: Node) -> Tensor | None:
    if len(node.shape(0)) > 4 or node.is_read(1):
        return None
    data = node.tensor(0)
    if not data.is_quantized and data.dtype != "uint8":
        data = data.decoded(node.graph)
    data = data.signed(node.graph)
    if dtype_of(data.value) not in ("int8", "float32"):
        return None
    limits = _NO_LIMITS if dtype_of(data.value) == "float32" else (-128, 127)
    return _pool_layer(node, "max", data, _slides(node), limits).recoded(data.coding)


@converts("AveragePool", "GlobalAveragePool")
def average_pool(node: Node) -> Tensor:
    slides = _slides(node)
    if node.attribute("count_include_pad"):
        is_clear = all(slide.dilation == 1 or slide.overhang <= slide.after for slide in slides)
        require(is_clear, "ONNX and its runtime disagree on dilated windows that ceil_mode cuts")
    return average(node, node.tensor(0), slides)


def average(node: Node, data: Tensor, slides: Sequence[Slide]) -> Tensor:
    """`data` is channels-first, as is the result."""
    graph, tail = node.graph, find_tail(node, quantizes=data.is_quantized)
    counts = _counts(slides, bool(node.attribute("count_include_pad")))
    fits_layer = (
        len(slides) <= 2
        and all(slide.dilation == 1 for slide in slides)
        and np.all(counts == _counts(slides, False))
    )
    order = channels_last(len(data.shape))
    ratio = data.scale / tail.target.scale if tail.target else 0
    # Bits below the point, for a division that follows the scaling.
    bits = min(8, int(math.log2(2**29 / (255 * counts.max() * ratio)))) if ratio > 0 else -1
    if tail.target is None or bits < 0:
        node.absorb(tail.operations[:-1] if tail.target else tail.operations)
        if fits_layer and data.dtype == "float32":
            return _pool_layer(node, "average", data.decoded(graph), slides, tail.limits)
        sums = _window_sums(node, data.transposed(order).read(graph), slides, lambda x: x, 0)
        divisors = constant(counts.astype(data.dtype))
        mean = elementwise(
            graph, "mean", lambda a, b: clamp(a / b, tail.limits, data.dtype), sums, divisors
        )
        return Tensor.of(mean).restored(order)
    node.absorb(tail.operations)
    target, data = tail.target, data.signed(graph)
    if fits_layer and (data.scale, data.zero_point) == (target.scale, target.zero_point):
        return _pool_layer(node, "average", data, slides, tail.clamp).recoded(target.coding)
    if all(slide == whole_axes([slide.length])[0] for slide in slides) and tail.clamp == (
        -128,
        127,
    ):
        image = data.transposed(order)
        layer = Sum(
            input_shape=image.shape,
            dtype="int8",
            axes=tuple(range(1, 1 + len(slides))),
            is_mean=True,
            scales=(data.scale, target.scale),
            zero_points=(data.zero_point, target.zero_point),
        )
        means = Tensor.of(layer.emit(graph, image.stored(graph)), target.coding)
        return means.reshaped((*means.shape, *[1] * len(slides)))

    def finish(total: Any, count: Any) -> Any:
        scaled = requantize(total, *quantize_multiplier(ratio * 2**bits))
        value = helper("rounding_divide", "int32", scaled, count) + target.zero_point
        return clamp(value, tail.clamp, "int8")

    stored = data.transposed(order).stored(graph)
    sums = _window_sums(
        node, stored, slides, lambda x: x.astype("int32") - data.zero_point, data.zero_point
    )
    mean = elementwise(graph, "mean", finish, sums, constant(counts.astype(np.int32) << bits))
    return Tensor.of(mean, target.coding).restored(order)


@converts("LpPool", "GlobalLpPool")
def norm_pool(node: Node) -> Tensor:
    power, dtype, order = node.attribute("p", 2), node.dtype(0), channels_last(len(node.shape(0)))
    data = node.tensor(0).transposed(order).read(node.graph)
    exponent, root = tirx.const(power, dtype), tirx.const(1 / power, dtype)
    sums = _window_sums(node, data, _slides(node), lambda x: te.power(te.abs(x), exponent), 0)
    norms = elementwise(node.graph, "norm", lambda total: te.power(total, root), sums)
    return Tensor.of(norms).restored(order)


def whole_axes(lengths: Sequence[int]) -> list[Slide]:
    return [Slide(length, length, 1, 1, 0, 0, 1) for length in lengths]


def _slides(node: Node) -> list[Slide]:
    if node.type.startswith("Global"):
        return whole_axes(node.shape(0)[2:])
    return slides_of(node, node.attribute("kernel_shape"))


def _pool_layer(
    node: Node, kind: Any, data: Tensor, slides: Sequence[Slide], limits: tuple[float, float]
) -> Tensor:
    image = as_nhwc(data)
    rows, columns = [1, *(slide.taps for slide in slides)][-2:]
    layer = Pool(
        input_shape=image.shape,
        dtype=dtype_of(image.value),
        kind=kind,
        size=(rows, columns),
        clamp=limits,
        **layer_window(slides),
    )
    return from_nhwc(Tensor.of(layer.emit(node.graph, image.stored(node.graph))), len(data.shape))


def _counts(slides: Sequence[Slide], includes_padding: bool) -> np.ndarray:
    """The divisor of each window, in a shape that broadcasts over a channels-last result."""
    counts = np.ones((), np.int64)
    for slide in slides:
        starts = np.arange(slide.count)[:, None] * slide.stride - slide.before
        taps = starts + np.arange(slide.taps) * slide.dilation
        low, high = (-slide.before, slide.after) if includes_padding else (0, 0)
        inside = np.maximum(((taps >= low) & (taps < slide.length + high)).sum(axis=1), 1)
        counts = np.multiply.outer(counts, inside if np.ptp(inside) else inside[:1])
    return counts[..., None]


def _window_sums(node: Node, data: Value, slides: Sequence[Slide], term: Any, fill: int) -> Value:
    def definition(source: Any) -> Any:
        taps = [te.reduce_axis((0, slide.taps), "k") for slide in slides]

        def total(n: Any, *index: Any) -> Any:
            places, inside = [], []
            for slide, at, tap in zip(slides, index, taps, strict=False):
                places.append(at * slide.stride + tap * slide.dilation - slide.before)
                inside += [places[-1] >= 0] if slide.before else []
                inside += [places[-1] < slide.length] if slide.overhang else []
            element = source(n, *places, index[-1])
            if inside:
                border = tirx.const(fill, dtype_of(data))
                element = tirx.if_then_else(tirx.all(*inside), element, border)
            return te.sum(term(element), axis=taps)

        shape = (source.shape[0], *(slide.count for slide in slides), source.shape[-1])
        return te.compute(shape, lambda *index: total(*index), "sum")

    return node.graph.compute("pool", definition, data)
