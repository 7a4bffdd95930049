"""Reductions over a whole image, in a form that takes the image a few rows at a time."""

import math
from dataclasses import replace
from functools import partial
from typing import TypeGuard

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.skeleton import clamped
from microdeploy.literals import c_literal
from microdeploy.ops.layer import Layer
from microdeploy.ops.pool import Pool
from microdeploy.ops.ranges import requantizer
from microdeploy.ops.reduction import Sum
from microdeploy.program import C_TYPES, Candidate, RowWindow, Scope, size_in_bytes

_CYCLES_PER_ELEMENT = 5
_CYCLES_PER_RESULT = 30
# To load and store one channel's total, and start its loop.
_CYCLES_PER_TOTAL = 9


def reduces_an_image(layer: Layer) -> TypeGuard[Pool | Sum]:
    shape = layer.input_shape
    if len(shape) != 4 or shape[0] != 1 or layer.dtype not in ("int8", "int16", "float32"):
        return False
    if isinstance(layer, Pool):
        return layer.extent == layer.size == shape[1:3] and not any(layer.padding)
    return isinstance(layer, Sum) and layer.axes == (1, 2)


def with_streaming(kernel: Candidate, layer: Layer) -> Candidate:
    """`kernel`, which is any for `layer`, with the streamed form if the layer has one."""
    if not reduces_an_image(layer):
        return kernel
    channels = layer.input_shape[3]
    streamed = replace(
        _kernel(layer, streams=True),
        scratch_bytes=size_in_bytes((channels,), layer.total_type),
        call_cycles=_CYCLES_PER_TOTAL * channels,
        windows=(RowWindow(),),
        accumulates=True,
    )
    return replace(kernel, streamed=streamed)


def whole(layer: Sum, _: Cpu) -> list[Candidate]:
    return [replace(_kernel(layer, streams=False), leads=(0,))]


def _kernel(layer: Pool | Sum, *, streams: bool) -> Candidate:
    def render(scope: Scope) -> str:
        return scope.render(
            "kernels/drivers/reduction.c.j2",
            layer=layer,
            kind=layer.kind if isinstance(layer, Pool) else "sum",
            streams=streams,
            type=C_TYPES[layer.dtype],
            wide=C_TYPES[layer.total_type],
            requantizer=isinstance(layer, Sum) and requantizer(layer.bound, layer.factor[1]),
            literal=c_literal,
            clamped=partial(clamped, scope, layer),
        )

    cycles = _CYCLES_PER_ELEMENT * math.prod(layer.input_shape)
    return Candidate(
        f"{'streamed' if streams else 'global'}_{layer.label}",
        render,
        cycles=cycles + _CYCLES_PER_RESULT * layer.input_shape[3],
        code_bytes={None: 160},
        uses_float=layer.dtype == "float32",
    )
