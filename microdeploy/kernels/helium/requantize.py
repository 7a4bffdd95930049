"""From 32-bit sums to stored int8 results, with TensorFlow Lite Micro's two roundings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from microdeploy.kernels.helium.assembly import REACH, Assembly
from microdeploy.ops.conv import Conv
from microdeploy.options import CompileOptions

# The words at the head of a layer's parameters. A routine keeps them at the top of its stack.
HEADER = ("zero_point", "lowest", "highest", "multiplier", "shift", "border")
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
    chosen = values[channels.start : channels.stop : channels.step]
    return np.pad(chosen, (0, LANES - len(chosen))).astype(dtype).tobytes()


def _stacked(word: str) -> str:
    return f"[sp, #{4 * HEADER.index(word)}]"


@dataclass(frozen=True)
class Requantizer:
    """Emits only the steps that the layer's scales and limits call for. Uses r0 and r2."""

    conv: Conv
    multipliers: np.ndarray
    shifts: np.ndarray
    # Whether some channel has no right shift, and so no second rounding.
    amplifies: bool
    is_uniform: bool
    # Whether a negative tie can survive the clamp. `vrshl` would round it the wrong way.
    rounds_negatives: bool
    clamps: bool

    @classmethod
    def of(cls, conv: Conv, options: CompileOptions) -> "Requantizer":
        multipliers, shifts = conv.requantization
        shifts = np.where(multipliers == 0, -1, shifts)
        amplifies = bool(shifts.max() >= 0)
        # With every step left in, one routine serves a shape whatever its activation.
        is_shared = options.optimize == "flash"
        return cls(
            conv,
            multipliers,
            shifts,
            amplifies,
            is_uniform=not (amplifies or np.ptp(multipliers) or np.ptp(shifts)),
            rounds_negatives=is_shared or conv.clamp[0] < conv.output_zero_point,
            clamps=is_shared or tuple(conv.clamp) != (-128, 127),
        )

    def header(self) -> bytes:
        conv = self.conv
        scale = self.multipliers[0], self.shifts[0]
        words = [conv.output_zero_point, *conv.clamp, *scale, conv.input_zero_point]
        return np.array(words, "<i4").tobytes()

    def scales(self, channels: range) -> bytes:
        """What `scale` reads for these channels."""
        if self.is_uniform:
            return b""
        left = lanes(np.maximum(self.shifts, 0), channels, "i1") if self.amplifies else b""
        right = lanes(np.minimum(self.shifts, 0), channels, "i1")
        return left + lanes(self.multipliers, channels, "<i4") + right

    def scale(self, code: Assembly, sums: Sequence[str], spare: str, stream: str) -> None:
        """Scale vectors that hold the same channels."""
        if self.is_uniform:
            code(f"ldrd r0, r2, {_stacked('multiplier')}")
            code(*(f"vqrdmulh.s32 {q}, {q}, r0" for q in sums))
            self._lower_negatives(code, sums, spare, stream)
            code(*(f"vrshl.s32 {q}, r2" for q in sums))
            return
        if self.amplifies:
            code(f"vldrb.s32 {spare}, [{stream}], #4")
            code(*(f"vshl.s32 {q}, {q}, {spare}" for q in sums))
        code(f"vldrw.u32 {spare}, [{stream}], #16")
        code(*(f"vqrdmulh.s32 {q}, {q}, {spare}" for q in sums))
        self._lower_negatives(code, sums, spare, stream)
        code(f"vldrb.s32 {spare}, [{stream}], #4")
        code(*(f"vrshl.s32 {q}, {q}, {spare}" for q in sums))

    def _lower_negatives(
        self, code: Assembly, sums: Sequence[str], spare: str, stream: str
    ) -> None:
        for q in sums if self.rounds_negatives else ():
            if self.amplifies:
                # Only the lanes that shift right, whose shift is negative too.
                code(f"vldrb.s32 {spare}, [{stream}]", f"vand {spare}, {spare}, {q}")
            code(f"vshr.s32 {spare}, {spare if self.amplifies else q}, #31")
            code(f"vadd.i32 {q}, {q}, {spare}")

    def finish(self, code: Assembly, results: Sequence[str], spare: str) -> None:
        """Add the zero point to 16-bit lanes, and clamp them into their low bytes."""
        code(f"ldr r0, {_stacked('zero_point')}")
        code(*(f"vqadd.s16 {q}, {q}, r0" for q in results))
        if not self.clamps:
            code(*(f"vqmovnb.s16 {q}, {q}" for q in results))
            return
        code(f"ldrd r0, r2, {_stacked('lowest')}")
        for limit, bound in (("r0", "vmax"), ("r2", "vmin")):
            code(f"vdup.16 {spare}, {limit}", *(f"{bound}.s16 {q}, {q}, {spare}" for q in results))


def store(
    code: Assembly, results: Sequence[str], output: str, pitch: int, bits: int, is_masked: bool
) -> None:
    """Store a group of one or two pixels, and move `output` on to the next group. Uses r0."""
    for q in results[1:]:
        if pitch > REACH:
            code.add("r0", pitch, output)
        address = "[r0]" if pitch > REACH else f"[{output}, #{pitch}]"
        code.masked(is_masked, f"vstrb.{bits}", f"{q}, {address}")
    code.masked(is_masked, f"vstrb.{bits}", f"{results[0]}, [{output}], #{GROUP}")
