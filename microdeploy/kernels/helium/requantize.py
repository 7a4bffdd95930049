"""From 32-bit sums to stored int8 results, with TensorFlow Lite Micro's two roundings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microdeploy.kernels.helium.tail import Results, residual_words
from microdeploy.kernels.helium.vectors import REACH, VectorAssembly
from microdeploy.kernels.requantization import Scaling
from microdeploy.ops.epilogue import Residual

STREAM, OUTPUT = "r5", "r7"
# The words at the head of a layer's parameters. A routine keeps them at the top of its stack.
HEADER = ("zero_point", "lowest", "highest", "multiplier", "shift")
# Above those lie the stream's start, the run's end, 25 saved words, and the tail's arguments.
_TAIL_ARGUMENTS = 4 * (len(HEADER) + 2 + 25)
# The channels that are stored at once, and those in one vector of sums.
GROUP = 8
LANES = 4


def lane_channels(first: int, count: int) -> list[range]:
    """The channels in each vector of a group's sums. Narrowing interleaves two vectors."""
    if count <= LANES:
        return [range(first, first + count)]
    return [range(first + parity, first + count, 2) for parity in (0, 1)]


def lanes(values: np.ndarray, channels: range, dtype: str) -> bytes:
    """The values of `channels`, and zeros for the lanes that have none."""
    chosen = values[channels.start : channels.stop : channels.step].astype(dtype).tobytes()
    return chosen.ljust(LANES * np.dtype(dtype).itemsize, b"\0")


def _stacked(word: str) -> str:
    return f"[sp, #{4 * HEADER.index(word)}]"


@dataclass(frozen=True)
class Requantizer:
    """Emits only the steps that the layer's scales and limits call for. Uses r0 and r2."""

    scaling: Scaling
    keeps_all_steps: bool

    @property
    def _is_uniform(self) -> bool:
        return self.scaling.is_uniform and not self.scaling.amplifies

    @cached_property
    def _shifts(self) -> tuple[np.ndarray, np.ndarray]:
        """To the left, and to the right."""
        return np.maximum(self.scaling.shifts, 0), np.minimum(self.scaling.shifts, 0)

    def header(self) -> bytes:
        conv = self.scaling.conv
        scale = self.scaling.multipliers[0], self.scaling.shifts[0]
        residual = residual_words(step) if (step := conv.step(Residual)) else []
        return np.array([conv.output_zero_point, *conv.clamp, *scale, *residual], "<i4").tobytes()

    def scales(self, channels: range) -> bytes:
        """What `scale` reads for these channels."""
        if self._is_uniform:
            return b""
        left, right = (lanes(shifts, channels, "i1") for shifts in self._shifts)
        multipliers = lanes(self.scaling.multipliers, channels, "<i4")
        return left * self.scaling.amplifies + multipliers + right

    def scale(self, code: VectorAssembly, sums: Sequence[str], spare: str) -> None:
        """Scale vectors that hold the same channels."""
        if self._is_uniform:
            code(f"ldrd r0, r2, {_stacked('multiplier')}")
            code(*(f"vqrdmulh.s32 {q}, {q}, r0" for q in sums))
            self._lower_negatives(code, sums, spare)
            code(*(f"vrshl.s32 {q}, r2" for q in sums))
            return
        if self.scaling.amplifies:
            code(f"vldrb.s32 {spare}, [{STREAM}], #4")
            code(*(f"vshl.s32 {q}, {q}, {spare}" for q in sums))
        code(f"vldrw.u32 {spare}, [{STREAM}], #16")
        code(*(f"vqrdmulh.s32 {q}, {q}, {spare}" for q in sums))
        self._lower_negatives(code, sums, spare)
        code(f"vldrb.s32 {spare}, [{STREAM}], #4")
        code(*(f"vrshl.s32 {q}, {q}, {spare}" for q in sums))

    def _lower_negatives(self, code: VectorAssembly, sums: Sequence[str], spare: str) -> None:
        """`vrshl` would round a negative tie the wrong way."""
        amplifies = self.scaling.amplifies
        for q in sums if self.keeps_all_steps or not self.scaling.is_rectified else ():
            if amplifies:
                # Only the lanes that shift right, whose shift is negative too.
                code(f"vldrb.s32 {spare}, [{STREAM}]", f"vand {spare}, {spare}, {q}")
            code(f"vshr.s32 {spare}, {spare if amplifies else q}, #31")
            code(f"vadd.i32 {q}, {q}, {spare}")

    def store(self, code: VectorAssembly, results: Results) -> None:
        """Finish a group of one or two pixels, store it, and move OUTPUT on to the next group."""
        conv, vectors, spare = self.scaling.conv, results.vectors, results.spares[0]
        code(f"ldr r0, {_stacked('zero_point')}", *(f"vqadd.s16 {q}, {q}, r0" for q in vectors))
        if self.keeps_all_steps or conv.clamp != (-128, 127):
            code(f"ldrd r0, r2, {_stacked('lowest')}")
            for limit, bound in (("r0", "vmax"), ("r2", "vmin")):
                code(f"vdup.16 {spare}, {limit}")
                code(*(f"{bound}.s16 {q}, {q}, {spare}" for q in vectors))
        else:
            code(*(f"vqmovnb.s16 {q}, {q}" for q in vectors))
        pitch = conv.output_channels
        for index, step in enumerate(conv.tail):
            argument = f"ldr r0, [sp, #{_TAIL_ARGUMENTS + 4 * index}]"
            if isinstance(step, Residual):
                code.comment("Add the residual. Its words lie just before the stream.")
                code(f"ldr r0, [sp, #{4 * len(HEADER)}]", "ldmdb r0, {r2, r4, r6, r10, r12}")
                code(argument, f"add r0, r0, {OUTPUT}")
                results.add_residual(code, step, pitch)
            else:
                code(argument)
                results.look_up(code)
        store = f"vstrb.{results.bits}"
        for q in vectors[1:]:
            if pitch > REACH:
                code.add("r0", pitch, OUTPUT)
            address = "[r0]" if pitch > REACH else f"[{OUTPUT}, #{pitch}]"
            code.masked(results.is_masked, store, f"{q}, {address}")
        code.masked(results.is_masked, store, f"{vectors[0]}, [{OUTPUT}], #{GROUP}")
