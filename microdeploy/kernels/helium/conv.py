"""Chooses how a convolution reads its input, and offers the routines for it."""

from collections.abc import Iterator

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers import runs
from microdeploy.kernels.drivers.runs import Band
from microdeploy.kernels.helium.copying import copy_into, fill_routine
from microdeploy.kernels.helium.depthwise import Depthwise, Taps
from microdeploy.kernels.helium.dot_products import DotProducts, Window
from microdeploy.kernels.helium.pixel_run import PixelRun
from microdeploy.kernels.helium.requantize import GROUP, Requantizer
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.kernels.requantization import Scaling
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate, Constant

# A depthwise layer with a larger multiplier is faster as a convolution with a group an input.
_LARGEST_MULTIPLIER = 3
_LONGEST_UNROLLED_LINE = 32
_BAND_BYTES, _NARROW_BAND_BYTES = 2048, 512


def is_int8(conv: Conv) -> bool:
    return conv.is_int8 and conv.macs > 0


def suits_depthwise(conv: Conv) -> bool:
    multiplier = conv.output_channels // conv.input_shape[3]
    return is_int8(conv) and conv.is_depthwise and multiplier <= _LARGEST_MULTIPLIER


def convolution(conv: Conv, _: Cpu) -> Iterator[Candidate]:
    (rows, columns), channels = conv.taps, conv.output_channels // conv.groups
    depth = None if runs.has_adjacent_window(conv) else conv.depth
    for band, run in _variants(conv, depth, is_by_column=True):
        weights, window = conv.weights.numbers, Window(rows * columns * conv.depth)
        if band:
            weights, pitch = weights.transpose(0, 2, 1, 3), band.column_pitch
            window = Window(columns * pitch, has_slack=True)
            if conv.dilation[1] > 1:
                window = Window(pitch, columns, conv.dilation[1] * pitch, has_slack=True)
        products = DotProducts(window, run, channels)
        starts = range(0, conv.output_channels, channels)
        packed = [products.pack(weights[first : first + channels], first) for first in starts]
        yield _candidate("pointwise" if conv.is_pointwise else "conv", band, products, packed)


def depthwise(conv: Conv, _: Cpu) -> Iterator[Candidate]:
    width, channels = conv.input_shape[2], conv.output_channels
    needs_band = any(conv.padding) or channels % GROUP or channels > conv.input_shape[3]
    for band, run in _variants(conv, channels if needs_band else None, is_by_column=False):
        down = band.row_pitch if band else conv.dilation[0] * width * channels
        (rows, columns), across = conv.taps, conv.dilation[1] * channels
        taps = Taps(columns, across, rows, down)
        if 1 in conv.taps:
            # Lines are unrolled, so a long window is rolled up by making each tap a line.
            count, pitch = rows * columns, across if rows == 1 else down
            is_rolled = run.is_compact or count > _LONGEST_UNROLLED_LINE
            taps = Taps(1, 0, count, pitch) if is_rolled else Taps(count, pitch, 1, 0)
        lanes = Depthwise(taps, run, channels)
        yield _candidate("depthwise", band, lanes, [lanes.pack(conv.weights.numbers)])


def _variants(
    conv: Conv, band_depth: int | None, is_by_column: bool
) -> Iterator[tuple[Band | None, PixelRun]]:
    """The fastest, one with a narrow band, and one with compact code."""
    _, rows, columns, channels = conv.output_shape
    wide, narrow = (
        Band.within(budget, conv, band_depth, is_by_column) if band_depth else None
        for budget in (_BAND_BYTES, _NARROW_BAND_BYTES)
    )
    for band, is_compact in dict.fromkeys([(wide, False), (narrow, False), (wide, True)]):
        longest = rows if columns == 1 and not band else columns
        blocks = (1,) if is_compact or longest == 1 else (2, 1) if columns % 2 else (2,)
        # With every step left in, one routine serves a shape whatever its activation.
        requantizer = Requantizer(Scaling(conv), keeps_all_steps=is_compact)
        pitch = runs.window_pitch(conv, band)
        yield band, PixelRun(pitch, channels, blocks, is_compact, requantizer)


def _candidate(
    kind: str, band: Band | None, block: DotProducts | Depthwise, packed: list[bytes]
) -> Candidate:
    """`packed` holds the parameters of each group."""
    run, groups = block.run, len(packed)
    routine, pixel_cycles = run.routine(kind, block.registers, block.emit)
    routines, conv = {"run": routine}, run.requantizer.scaling.conv
    constants = [Constant("parameters", np.frombuffer(b"".join(packed), "<u4"), block.layout)]
    copy = copy_into(band) if band else None
    if copy:
        routines |= {"copy": copy.routine} | ({"fill": fill_routine()} if any(conv.padding) else {})
        constants += [copy.offsets] if copy.offsets else []
    micro = Microkernel(
        name=f"helium_{kind}",
        hooks="helium/pixel_run.j2",
        values={"has_offsets": len(constants) > 1},
        routines=routines,
        constants=tuple(constants),
        numbers={"group_channels": block.channels, "group_words": len(packed[0]) // 4},
        tile=run.blocks[0],
        cycles=run.blocks[0] * groups * pixel_cycles,
        part_cycles={1: groups * pixel_cycles},
        call_cycles=2 * runs.RUN_CYCLES,
        code_bytes=260 if band else 24,
    )
    if band and copy:
        return runs.banded(band, micro, copy.cycles_per_pixel)
    return runs.in_place(conv, micro)
