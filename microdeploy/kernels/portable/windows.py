"""Any depthwise convolution or pooling: a few channels at a time over the taps inside the input."""

import math
from dataclasses import replace
from statistics import fmean

from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.kernels.portable import source
from microdeploy.kernels.portable.cores import core_of
from microdeploy.kernels.portable.scaling import Scaling, clamped, has_known_arithmetic
from microdeploy.ops.conv import Conv
from microdeploy.ops.layer import SlidingLayer
from microdeploy.ops.pool import Pool
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, Constant


def takes_depthwise(conv: Conv, _: CompileOptions) -> bool:
    return conv.is_depthwise and has_known_arithmetic(conv)


def takes_pool(pool: Pool, _: CompileOptions) -> bool:
    return pool.dtype in ("int8", "uint8", "int16", "float32")


def _mean_taps(layer: SlidingLayer, axis: int) -> float:
    """How many of a window's taps along `axis` are inside the input, on average."""
    positions = range(layer.output_shape[1 + axis])
    return layer.taps[axis] - fmean(len(layer.outside_taps(axis, at)) for at in positions)


def _cycles(
    layer: SlidingLayer, options: CompileOptions, block: int, tap: float, output: float
) -> int:
    """`tap` and `output` are the costs for one channel."""
    loop = core_of(options.cpu).loop * (1.5 if options.optimize == "flash" else 1)
    row = 1.5 * loop + _mean_taps(layer, 1) * (block * tap + loop + 1)
    window = 2 * loop + _mean_taps(layer, 0) * row + block * output
    pixel = 6 * loop + math.ceil(layer.output_channels / block) * window
    return round(math.prod(layer.output_shape[:3]) * pixel)


def depthwise(conv: Conv, options: CompileOptions) -> Kernel:
    scaling = Scaling(conv, options)
    conv, core = scaling.conv, scaling.core
    repeats = conv.output_channels // conv.groups
    is_rolled = options.optimize == "flash"
    widest = 2 if is_rolled or core.isa == "armv6m" or scaling.sum_type == "int64_t" else 4
    # A block reads either as many input channels as it writes, or just one.
    block = min(widest, conv.output_channels) if repeats == 1 else math.gcd(repeats, widest)
    # Skipping the border takes the zero point out of each input. With no border the bias does.
    centres = conv.is_int8 and (any(conv.padding) or is_rolled)
    tap = scaling.multiply_add_cycles + centres + core.load * (2 if repeats == 1 else 1 + 1 / block)
    kernel = Kernel(
        "portable_depthwise",
        source.template(
            "depthwise.c", scaling=scaling, block=block, repeats=repeats, centres=centres
        ),
        constants=(Constant("weights", conv.weights.numbers.transpose(1, 2, 3, 0)),),
        cycles=_cycles(conv, options, block, tap, scaling.cycles + 3 * core.load),
        call_cycles=round(10 * core.loop),
    )
    bias = conv.bias if centres else conv.folded_bias
    return scaling.complete(kernel, bias, pixel_lead(conv), repeats=repeats)


def pool(layer: Pool, options: CompileOptions) -> Kernel:
    core, is_float = core_of(options.cpu), layer.dtype == "float32"
    block = 1 if options.optimize == "flash" else min(4, layer.output_channels)
    is_max = layer.kind == "max"
    step = core.float_multiply_add(options.cpu) / 2 if is_float else 1 + 2 * is_max
    divide = 0 if is_max else 8 * step if is_float else 2 * core.rescale
    kernel = Kernel(
        "portable_pool",
        source.template(
            "pool.c",
            layer=layer,
            block=block,
            type=C_TYPES[layer.dtype],
            is_float=is_float,
            clamped=clamped,
        ),
        cycles=_cycles(layer, options, block, core.load + step, divide + 4 * core.load),
        call_cycles=round(10 * core.loop),
        uses_float=is_float,
    )
    numbers = source.geometry(layer)
    if not is_float:
        numbers |= {"lowest": int(layer.clamp[0]), "highest": int(layer.clamp[1])}
    kernel = source.as_rows(kernel, layer, pixel_lead(layer))
    # A function that knows its shape is so much smaller that sharing seldom pays.
    return source.with_numbers(kernel, numbers, {}, replace(options, optimize="speed"))
