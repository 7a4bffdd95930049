"""Reductions over a whole image, in a form that takes the image a few rows at a time."""

import math
from dataclasses import dataclass, replace

from microdeploy.kernels.generator import Generator
from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.portable.scaling import clamped
from microdeploy.literals import c_literal
from microdeploy.ops.layer import Layer
from microdeploy.ops.pool import Pool
from microdeploy.ops.reduction import Sum
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, RowWindow
from microdeploy.resources import render

_CYCLES_PER_ELEMENT = 5
_CYCLES_PER_RESULT = 30
# To load and store one channel's total, and start its loop.
_CYCLES_PER_TOTAL = 9


@dataclass(frozen=True)
class _Reduction:
    """C expressions. `total` is one channel's total so far, and `value` is its next element."""

    initial: str
    combined: str
    result: str
    limits: tuple[float, float]


def with_streaming(kernel: Kernel, layer: Layer) -> Kernel:
    """`kernel`, which is any for `layer`, with the streamed form if the layer has one."""
    reduction = _reduction(layer)
    if reduction is None:
        return kernel
    channels = layer.input_shape[3]
    streamed = replace(
        _kernel(layer, reduction, streams=True),
        scratch_bytes=4 * channels,
        call_cycles=_CYCLES_PER_TOTAL * channels,
        window=RowWindow(),
        accumulates=True,
    )
    return replace(kernel, streamed=streamed)


def _whole(layer: Sum, _: CompileOptions) -> Kernel:
    reduction = _reduction(layer)
    assert reduction is not None
    return replace(_kernel(layer, reduction, streams=False), leads=(0,))


def _kernel(layer: Layer, reduction: _Reduction, *, streams: bool) -> Kernel:
    wide = "float32" if layer.dtype == "float32" else "int32"
    result = clamped(reduction.result, reduction.limits, wide)
    body = render(
        "kernels/streaming.c.j2",
        shape=layer.input_shape,
        reduction=replace(reduction, result=result),
        streams=streams,
        type=C_TYPES[layer.dtype],
        wide=C_TYPES[wide],
    )
    cycles = _CYCLES_PER_ELEMENT * math.prod(layer.input_shape)
    return Kernel(
        f"{'streamed' if streams else 'global'}_{layer.label}",
        body,
        cycles=cycles + _CYCLES_PER_RESULT * layer.input_shape[3],
        uses_float=wide == "float32",
    )


def _reduction(layer: Layer) -> _Reduction | None:
    shape = layer.input_shape
    if len(shape) != 4 or shape[0] != 1 or layer.dtype not in ("int8", "int16", "float32"):
        return None
    count = shape[1] * shape[2]
    if isinstance(layer, Sum) and layer.axes == (1, 2):
        multiplier, shift = layer.factor
        start = c_literal(-layer.zero_points[0] * count, "int32")
        result = f"md_requantize(total, {multiplier}, {shift}) + ({layer.zero_points[1]})"
        highest = 127 if layer.dtype == "int8" else 32767
        return _Reduction(start, "total + value", result, (-highest - 1, highest))
    covers_all = isinstance(layer, Pool) and layer.extent == layer.size == shape[1:3]
    if not (isinstance(layer, Pool) and covers_all and not any(layer.padding)):
        return None
    is_float = layer.dtype == "float32"
    if layer.kind == "max":
        lowest = "-INFINITY" if is_float else "INT32_MIN"
        return _Reduction(lowest, "value > total ? value : total", "total", layer.clamp)
    mean = f"total / {count}.0f" if is_float else f"md_rounding_divide(total, {count})"
    return _Reduction("0", "total + value", mean, layer.clamp)


GENERATORS = (Generator(Sum, lambda layer, _: _reduction(layer) is not None, _whole),)
