"""Quantises float images to int8 at run time, each by its own range, as hybrid layers do."""

from microdeploy.ops.elements import Element, cast, maximum, minimum, round_to_int, saturate, where
from microdeploy.ops.formulas import elementwise
from microdeploy.ops.graph import GraphBuilder, Value, shape_of
from microdeploy.ops.reduction import reduced


def quantized_images(graph: GraphBuilder, images: Value, symmetric: bool) -> list[Value]:
    """The steps, each image's scale and, unless its range is centred on 0, its zero point."""
    steps = 127.0 if symmetric else 255.0

    def span(low: Element, high: Element) -> Element:
        width = maximum(high, 0.0 - low) if symmetric else maximum(high, 0.0) - minimum(low, 0.0)
        return where(width > 0.0, width, steps)

    def inverse(low: Element, high: Element) -> Element:
        return steps / span(low, high) if symmetric else 1.0 / (span(low, high) / steps)

    extremes = (reduced(graph, kind, images, (1, 2, 3)) for kind in ("min", "max"))
    low, high = (graph.reshape(each, (*shape_of(each), 1, 1, 1)) for each in extremes)
    scale = elementwise(graph, "scale", lambda *ends: span(*ends) / steps, low, high)
    factor = elementwise(graph, "factor", inverse, low, high)
    zero = [] if symmetric else [elementwise(graph, "zero_point", _zero_point, low, scale)]
    return [elementwise(graph, "quantize", _quantize, images, factor, *zero), scale, *zero]


def _zero_point(low: Element, scale: Element) -> Element:
    return minimum(round_to_int(-128.0 - minimum(low, 0.0) / scale), 127)


def _quantize(value: Element, factor: Element, *zero_point: Element) -> Element:
    scaled = value * factor + cast(zero_point[0], "float32") if zero_point else value * factor
    return saturate(round_to_int(scaled), "int8")
