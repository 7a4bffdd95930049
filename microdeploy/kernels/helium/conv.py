"""Chooses how a convolution reads its input, and wraps the routine for it in a row kernel."""

import math
from dataclasses import replace

import numpy as np

from microdeploy.kernels.helium.assembly import VECTOR_BYTES
from microdeploy.kernels.helium.band import Band, fill_routine
from microdeploy.kernels.helium.depthwise import Depthwise, Taps
from microdeploy.kernels.helium.dot_products import DotProducts, Window
from microdeploy.kernels.helium.estimates import CALL_INSTRUCTIONS, FEATURES, cycles
from microdeploy.kernels.helium.pixel_run import PixelRun, Routine
from microdeploy.kernels.helium.requantize import GROUP, HEADER, Requantizer
from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead, row_lead
from microdeploy.ops.conv import Conv
from microdeploy.options import CompileOptions
from microdeploy.program import Constant
from microdeploy.resources import render

# A depthwise layer with a larger multiplier is faster as a convolution with a group an input.
_LARGEST_MULTIPLIER = 3
_LONGEST_UNROLLED_LINE = 32


def is_int8(conv: Conv, options: CompileOptions) -> bool:
    is_narrow = conv.is_int8 and conv.output_dtype == "int8" and conv.bias.dtype == np.int32
    return is_narrow and conv.macs > 0


def suits_depthwise(conv: Conv, options: CompileOptions) -> bool:
    multiplier = conv.output_channels // conv.input_shape[3]
    return is_int8(conv, options) and conv.is_depthwise and multiplier <= _LARGEST_MULTIPLIER


def convolution(conv: Conv, options: CompileOptions) -> Kernel:
    rows, columns = conv.taps
    channels, depth = conv.output_channels // conv.groups, conv.weights.shape[3]
    if _has_adjacent_window(conv):
        band, weights, window = None, conv.weights.numbers, Window(rows * columns * depth)
    else:
        band, weights = (
            Band.of(conv, depth, True, options),
            conv.weights.numbers.transpose(0, 2, 1, 3),
        )
        window = Window(columns * band.column_pitch, has_slack=True)
        if conv.dilation[1] > 1:
            pitch = conv.dilation[1] * band.column_pitch
            window = Window(band.column_pitch, columns, pitch, has_slack=True)
    products = DotProducts(
        window, _run(conv, band, options), channels, Requantizer.of(conv, options)
    )
    packed = [
        products.pack(weights[first : first + channels], first)
        for first in range(0, conv.output_channels, channels)
    ]
    name = "helium_pointwise" if conv.is_pointwise else "helium_conv"
    return _kernel(name, conv, band, products.routine(), packed)


def depthwise(conv: Conv, options: CompileOptions) -> Kernel:
    width, channels = conv.input_shape[2], conv.output_channels
    needs_band = any(conv.padding) or channels % GROUP or channels > conv.input_shape[3]
    band = Band.of(conv, channels, False, options) if needs_band else None
    down = band.row_pitch if band else conv.dilation[0] * width * channels
    (rows, columns), across = conv.taps, conv.dilation[1] * channels
    taps = Taps(columns, across, rows, down)
    if 1 in conv.taps:
        # Lines are unrolled, so a long window is rolled up by making each tap a line.
        count, pitch = rows * columns, across if rows == 1 else down
        is_rolled = options.optimize == "flash" or count > _LONGEST_UNROLLED_LINE
        taps = Taps(1, 0, count, pitch) if is_rolled else Taps(count, pitch, 1, 0)
    lanes = Depthwise(taps, _run(conv, band, options), channels, Requantizer.of(conv, options))
    return _kernel(
        "helium_depthwise", conv, band, lanes.routine(), [lanes.pack(conv.weights.numbers)]
    )


def _has_adjacent_window(conv: Conv) -> bool:
    """Whether each window is one stretch of the input as it lies."""
    is_stretch = conv.taps[0] == 1 or conv.taps[1] == conv.input_shape[2]
    return is_stretch and conv.extent == conv.taps and conv.groups == 1 and not any(conv.padding)


def _is_one_run(conv: Conv) -> bool:
    """Whether the windows, read in place, are evenly spaced from row to row as well."""
    width = conv.output_shape[2]
    return width == 1 or width * conv.stride[1] == conv.input_shape[2] * conv.stride[0]


def _run(conv: Conv, band: Band | None, options: CompileOptions) -> PixelRun:
    _, height, width, channels = conv.output_shape
    pitch, longest = conv.stride[1] * conv.input_shape[3], width
    if band:
        pitch = conv.stride[1] * band.column_pitch
    elif width == 1:
        pitch, longest = conv.stride[0] * math.prod(conv.input_shape[2:]), height
    is_compact = options.optimize == "flash"
    blocks = (1,) if is_compact or longest == 1 else (2, 1) if width % 2 else (2,)
    return PixelRun(pitch, channels, blocks, is_compact)


def _kernel(
    name: str, conv: Conv, band: Band | None, routine: Routine, packed: list[bytes]
) -> Kernel:
    """`packed` holds the parameters of each group."""
    _, height, width, channels = conv.output_shape
    parameters = Constant("parameters", np.frombuffer(b"".join(packed), "<i4"))
    values = {"conv": conv, "routine": routine.support.symbol, "is_one_run": _is_one_run(conv)}
    work = height * width * len(packed) * routine.instructions_per_pixel
    kernel = Kernel(
        name,
        render("kernels/helium/in_place.c.j2", **values),
        (parameters,),
        (routine.support,),
        macs=conv.macs,
        cycles=cycles(work + CALL_INSTRUCTIONS * (1 if _is_one_run(conv) else height)),
        call_cycles=cycles(2 * CALL_INSTRUCTIONS),
        window=conv.row_window,
        # The second pixel of a pair is written while the first one's window is still needed.
        leads=(pixel_lead(conv) + (channels if height * width > 1 else 0),),
        features=FEATURES,
    )
    if band is None:
        return kernel
    copy, fill = band.copy(), fill_routine()
    tiles = height * -(-width // band.tile) * len(packed)
    row_copy = band.columns * copy.instructions_per_pixel + CALL_INSTRUCTIONS
    body = render(
        "kernels/helium/banded.c.j2",
        band=band,
        copy=copy,
        fill=fill.symbol,
        border=HEADER.index("border"),
        groups=len(packed),
        group_words=len(packed[0]) // 4,
        **values,
    )
    return replace(
        kernel,
        body=body,
        constants=(parameters, *([copy.offsets] if copy.offsets else [])),
        support=(routine.support, copy.support, *([fill] if any(conv.padding) else [])),
        scratch_bytes=band.bytes + VECTOR_BYTES,
        cycles=cycles(work + tiles * (conv.taps[0] * row_copy + CALL_INSTRUCTIONS)),
        call_cycles=cycles(2 * CALL_INSTRUCTIONS + 2 * band.bytes / VECTOR_BYTES),
        leads=(row_lead(conv) if len(packed) > 1 else pixel_lead(conv, gathers_first=True),),
    )
