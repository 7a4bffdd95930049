"""Sliding windows, one output element at a time."""

import math

from microdeploy.kernels.overlap import pixel_lead
from microdeploy.ops.conv import Conv
from microdeploy.ops.layer import SlidingLayer
from microdeploy.ops.pool import Pool
from microdeploy.options import CompileOptions
from microdeploy.program import Constant, Kernel
from microdeploy.resources import render


def applies(layer: SlidingLayer, _: CompileOptions) -> bool:
    is_int8 = layer.is_int8 if isinstance(layer, Conv) else layer.dtype == "int8"
    return is_int8 and layer.input_shape[0] == 1


def conv(layer: Conv, _: CompileOptions) -> Kernel:
    assert layer.multipliers is not None and layer.shifts is not None
    return Kernel(
        "portable_direct_conv",
        render("kernels/portable/direct.c.j2", layer=layer, kind="conv"),
        constants=(
            Constant("weights", layer.weights),
            Constant("bias", layer.bias),
            Constant("multipliers", layer.multipliers),
            Constant("shifts", layer.shifts),
        ),
        macs=layer.macs,
        cycles=8 * layer.macs + 40 * math.prod(layer.output_shape),
        call_cycles=40,
        window=layer.row_window,
        leads=(pixel_lead(layer),),
    )


def pool(layer: Pool, _: CompileOptions) -> Kernel:
    return Kernel(
        "portable_pool",
        render("kernels/portable/direct.c.j2", layer=layer, kind=layer.kind),
        cycles=(8 * math.prod(layer.taps) + 20) * math.prod(layer.output_shape),
        call_cycles=40,
        window=layer.row_window,
        leads=(pixel_lead(layer),),
    )
