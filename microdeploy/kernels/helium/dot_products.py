"""Convolution as dot products of 16 bytes, in blocks of two pixels by four channels."""

from dataclasses import dataclass

import numpy as np

from microdeploy.kernels.helium.pixel_run import INPUTS, PixelRun
from microdeploy.kernels.helium.requantize import GROUP, LANES, OUTPUT, STREAM, lane_channels, lanes
from microdeploy.kernels.helium.tail import Results
from microdeploy.kernels.helium.vectors import REACH, VECTOR_BYTES, Cursor, VectorAssembly
from microdeploy.ops.epilogue import Residual

_SUMS = (("r0", "r2", "r4", "r6"), ("r8", "r10", "r12", "lr"))
_GROUP_COUNTER, _DEPTH_COUNTER = "r9", "r11"
# The most vectors in a row without a loop: in the code that does most of the work, and elsewhere.
_MAIN_UNROLL, _EDGE_UNROLL = 8, 2


@dataclass(frozen=True)
class Window:
    """A pixel's inputs: `pieces` stretches of `length` bytes, which start `pitch` apart."""

    length: int
    pieces: int = 1
    pitch: int = 0
    # Whether a whole vector may be read from a shorter piece.
    has_slack: bool = False

    @property
    def starts(self) -> list[int]:
        """Of the vectors in one piece. The last steps back, so as not to read beyond it."""
        last = max(self.length - VECTOR_BYTES, 0)
        return [*range(0, last, VECTOR_BYTES), last]

    @property
    def offsets(self) -> list[int]:
        return [piece * self.pitch + at for piece in range(self.pieces) for at in self.starts]

    def vectors(self, weights: np.ndarray) -> np.ndarray:
        """As (offsets, channels, 16), with zeros for the bytes that are spare or read twice."""
        pieces = weights.reshape(len(weights), self.pieces, self.length)
        whole, spare = self.length // VECTOR_BYTES * VECTOR_BYTES, -self.length % VECTOR_BYTES
        padded = np.insert(pieces, [whole or self.length] * spare, 0, axis=2)
        return padded.reshape(len(weights), -1, VECTOR_BYTES).transpose(1, 0, 2)


@dataclass(frozen=True)
class DotProducts:
    window: Window
    run: PixelRun
    channels: int

    registers = "even registers sums, q7 weights"
    layout = "a header, then by 4 channels: biases, 16 taps a channel in turn, scales"

    def pack(self, weights: np.ndarray, first_channel: int) -> bytes:
        """What the routine reads, in order. `weights` are in the order of the window's bytes."""
        vectors, requantizer = self.window.vectors(weights), self.run.requantizer
        bias, parts = requantizer.scaling.conv.folded_bias, [requantizer.header()]
        for first in range(0, self.channels, GROUP):
            for own in lane_channels(first, min(GROUP, self.channels - first)):
                channels = range(first_channel + own.start, first_channel + own.stop, own.step)
                parts.append(lanes(bias, channels, "<i4") * max(self.run.blocks))
                parts += [vectors[:, own].tobytes(), requantizer.scales(channels)]
        return b"".join(parts)

    def emit(self, code: VectorAssembly, pixels: int) -> None:
        _Block(self, code, pixels).emit()


class _Block:
    """All the channels of one or two pixels."""

    def __init__(self, layer: DotProducts, code: VectorAssembly, pixels: int) -> None:
        self.layer, self.code, self.pixels = layer, code, pixels
        self.cursors = [Cursor(code, register) for register in INPUTS[:pixels]]
        free = [f"q{number}" for number in range(8)]
        self.weights = free.pop()
        self.inputs = [free.pop() for _ in range(pixels)]
        self.results = [free.pop() for _ in range(pixels)]
        self.spares = [self.weights, *self.inputs]
        if pixels == 1 and layer.run.requantizer.scaling.conv.step(Residual):
            self.spares.append(free.pop())
        # The end of the window stays in the remaining registers for all the channels.
        offsets = layer.window.offsets
        count = 1 if layer.run.is_compact else len(free) // pixels
        self.kept = {at: [free.pop() for _ in range(pixels)] for at in offsets[-count:]}
        self.streamed = offsets[:-count]

    def emit(self) -> None:
        code, run, window = self.code, self.layer.run, self.layer.window
        if self.pixels == 2:
            code.add(INPUTS[1], run.input_pitch, INPUTS[0])
        is_short = window.length < VECTOR_BYTES and not window.has_slack
        if is_short:
            code.first_lanes(window.length, 8, "r0")
        for offset, registers in self.kept.items():
            for q, cursor in zip(registers, self.cursors, strict=True):
                code.masked(is_short, "vldrb.u8", f"{q}, {cursor.peek(offset)}")
        self._rewind()
        groups, rest = divmod(self.layer.channels, GROUP)
        is_main = self.pixels == run.blocks[0]
        if groups:
            with code.repeat(groups, _GROUP_COUNTER):
                self._group(GROUP, is_main)
        if rest:
            self._group(rest, is_main and groups < 2)
        self.cursors[0].rebase(self.pixels * run.input_pitch)
        code.add(OUTPUT, self.pixels * run.output_pitch - GROUP * (groups + bool(rest)))

    def _rewind(self) -> None:
        for cursor in self.cursors:
            cursor.seek(0)

    def _group(self, count: int, is_main: bool) -> None:
        code, requantizer = self.code, self.layer.run.requantizer
        unroll = 1 if self.layer.run.is_compact else _MAIN_UNROLL if is_main else _EDGE_UNROLL
        for half, channels in zip("bt", lane_channels(0, count), strict=False):
            self._sums(len(channels), unroll)
            for q, (first, second, third, fourth) in zip(self.inputs, _SUMS, strict=False):
                code(f"vmov {q}[2], {q}[0], {first}, {third}")
                code(f"vmov {q}[3], {q}[1], {second}, {fourth}")
            requantizer.scale(code, self.inputs, self.weights)
            for result, q in zip(self.results, self.inputs, strict=True):
                code(f"vqmovn{half}.s32 {result}, {q}")
        bits, is_partial = 16 if count > LANES else 32, count % LANES != 0
        if is_partial:
            code.first_lanes(count, bits, "r0")
        requantizer.store(code, Results(self.results, self.spares, bits, is_partial))

    def _sums(self, channels: int, unroll: int) -> None:
        biases = [name for sums in _SUMS[: max(self.layer.run.blocks)] for name in sums]
        self.code(f"ldm {STREAM}!, {{{', '.join(biases)}}}")
        for stretch in _adjacent(self.streamed):
            self._stretch(stretch, channels, unroll)
        self._rewind()
        for registers in self.kept.values():
            self._multiply(registers, channels)

    def _stretch(self, offsets: list[int], channels: int, unroll: int) -> None:
        if len(offsets) > unroll:
            step = max(unroll // 2, 1)
            turns = len(offsets) // step
            for cursor in self.cursors:
                cursor.seek(offsets[0])
            with self.code.repeat(turns, _DEPTH_COUNTER if self.pixels == 2 else "lr"):
                for offset in offsets[:step]:
                    self._step([cursor.take(offset) for cursor in self.cursors], channels)
            for cursor in self.cursors:
                cursor.position = offsets[0] + turns * step * VECTOR_BYTES
            offsets = offsets[turns * step :]
        address = Cursor.peek if self.streamed[-1] <= REACH else Cursor.take
        for offset in offsets:
            self._step([address(cursor, offset) for cursor in self.cursors], channels)

    def _step(self, addresses: list[str], channels: int) -> None:
        self.code(*(f"vldrb.u8 {q}, {at}" for q, at in zip(self.inputs, addresses, strict=True)))
        self._multiply(self.inputs, channels)

    def _multiply(self, inputs: list[str], channels: int) -> None:
        for channel in range(channels):
            self.code(f"vldrb.u8 {self.weights}, [{STREAM}], #{VECTOR_BYTES}")
            for q, sums in zip(inputs, _SUMS, strict=False):
                self.code(f"vmlava.s8 {sums[channel]}, {q}, {self.weights}")


def _adjacent(offsets: list[int]) -> list[list[int]]:
    """Split wherever a vector does not start at the end of the one before."""
    stretches: list[list[int]] = []
    for offset in offsets:
        if not stretches or offset != stretches[-1][-1] + VECTOR_BYTES:
            stretches.append([])
        stretches[-1].append(offset)
    return stretches
