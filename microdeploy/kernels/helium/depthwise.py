"""Depthwise convolution with a channel in each lane, in blocks of two pixels by eight channels."""

from dataclasses import dataclass

import numpy as np

from microdeploy.kernels.helium.pixel_run import INPUTS, PixelRun
from microdeploy.kernels.helium.requantize import GROUP, OUTPUT, STREAM, lane_channels, lanes
from microdeploy.kernels.helium.tail import Results
from microdeploy.kernels.helium.vectors import Cursor, VectorAssembly

# For each pixel, the sums of the even and of the odd channels.
_SUMS = (("q0", "q1"), ("q2", "q3"))
_VALUES = ("q4", "q5")
_WEIGHTS, _PRODUCT = "q6", "q7"
_CHANNELS_LEFT, _GROUP_COUNTER = "r8", "r9"
_MOST_UNROLLED_TAPS = 16


@dataclass(frozen=True)
class Taps:
    """A pixel's inputs: `lines` of `count` taps. Pitches are in bytes."""

    count: int
    pitch: int
    lines: int
    line_pitch: int


@dataclass(frozen=True)
class Depthwise:
    """Reads whole groups of channels, so an input with a partial group needs slack after it."""

    taps: Taps
    run: PixelRun
    channels: int

    registers = "q0-q3 sums, q4 and q5 inputs, q6 weights"
    layout = "a header, then by 8 channels: biases, 8 weights a tap, scales"

    def pack(self, weights: np.ndarray) -> bytes:
        """What the routine reads, in order."""
        by_tap = np.pad(weights.reshape(self.channels, -1), ((0, -self.channels % GROUP), (0, 0))).T
        requantizer = self.run.requantizer
        bias, parts = requantizer.scaling.conv.folded_bias, [requantizer.header()]
        for first in range(0, self.channels, GROUP):
            halves = lane_channels(first, GROUP)
            parts += [lanes(bias, channels, "<i4") for channels in halves]
            parts.append(by_tap[:, first : first + GROUP].tobytes())
            parts += [requantizer.scales(channels) for channels in halves]
        return b"".join(parts)

    def emit(self, code: VectorAssembly, pixels: int) -> None:
        run, taps = self.run, self.taps
        groups, is_partial = -(-self.channels // GROUP), self.channels % GROUP != 0
        # Where each tap of the second pixel is the next tap of the first, one load serves both.
        pointers = 1 if run.input_pitch == taps.pitch else pixels
        cursors = [Cursor(code, register) for register in INPUTS[:pointers]]
        if pointers == 2:
            code.add(INPUTS[1], run.input_pitch, INPUTS[0])
        if is_partial:
            code.set(_CHANNELS_LEFT, self.channels)
        is_rolled = taps.lines > 1 and (
            run.is_compact or taps.lines * taps.count > _MOST_UNROLLED_TAPS
        )
        with code.repeat(groups, _GROUP_COUNTER if is_rolled else "lr"):
            self._sums(code, cursors, pixels, is_rolled)
            for cursor in cursors:
                cursor.rebase(GROUP)
            self._results(code, pixels, is_partial)
        code.add(INPUTS[0], pixels * run.input_pitch - groups * GROUP)
        code.add(OUTPUT, pixels * run.output_pitch - groups * GROUP)

    def _sums(
        self, code: VectorAssembly, cursors: list[Cursor], pixels: int, is_rolled: bool
    ) -> None:
        taps = self.taps
        code(*(f"vldrw.u32 {q}, [{STREAM}], #16" for q in _SUMS[0]))
        if not is_rolled:
            for line in range(taps.lines):
                self._line(code, cursors, pixels, line * taps.line_pitch, starts_sums=line == 0)
            return
        if pixels == 2:
            code(*(f"vmov {copy}, {bias}" for bias, copy in zip(*_SUMS, strict=True)))
        with code.repeat(taps.lines, "lr"):
            self._line(code, cursors, pixels, 0, starts_sums=False)
            for cursor in cursors:
                cursor.rebase(taps.line_pitch)
        for cursor in cursors:
            cursor.position = taps.lines * taps.line_pitch

    def _line(
        self,
        code: VectorAssembly,
        cursors: list[Cursor],
        pixels: int,
        start: int,
        starts_sums: bool,
    ) -> None:
        """With `starts_sums`, the second pixel has no bias yet and takes it from the first."""
        values = list(_VALUES[:pixels])
        for tap in range(self.taps.count):
            offset = start + tap * self.taps.pitch
            if len(cursors) == pixels:
                for q, cursor in zip(values, cursors, strict=True):
                    code(f"vldrb.s16 {q}, {cursor.follow(offset)}")
            else:
                values.reverse()
                if tap == 0:
                    code(f"vldrb.s16 {values[0]}, {cursors[0].follow(offset)}")
                code(f"vldrb.s16 {values[1]}, {cursors[0].follow(offset + self.taps.pitch)}")
            code(f"vldrb.s16 {_WEIGHTS}, [{STREAM}], #{GROUP}")
            for pixel in reversed(range(pixels)):
                before = _SUMS[0 if starts_sums and tap == 0 else pixel]
                for half, total, so_far in zip("bt", _SUMS[pixel], before, strict=True):
                    code(f"vmull{half}.s16 {_PRODUCT}, {values[pixel]}, {_WEIGHTS}")
                    code(f"vadd.i32 {total}, {so_far}, {_PRODUCT}")

    def _results(self, code: VectorAssembly, pixels: int, is_partial: bool) -> None:
        evens, odds = zip(*_SUMS[:pixels], strict=True)
        for half, sums in (("b", evens), ("t", odds)):
            self.run.requantizer.scale(code, sums, _WEIGHTS)
            code(*(f"vqmovn{half}.s32 {even}, {q}" for even, q in zip(evens, sums, strict=True)))
        if is_partial:
            code(f"vctp.16 {_CHANNELS_LEFT}")
            code.add(_CHANNELS_LEFT, -GROUP)
        self.run.requantizer.store(code, Results(evens, (_WEIGHTS, *_VALUES), 16, is_partial))
