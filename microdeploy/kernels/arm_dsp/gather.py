"""Routines that bring a pixel's window into the form that the multiply loop reads."""

from dataclasses import replace

from microdeploy.kernels.arm_dsp.matmul import BLOCK_PIXELS
from microdeploy.kernels.assembler import Assembly, at, registers
from microdeploy.program import Routine
from microdeploy.resources import render

_PARAMETERS = "const int8_t *source, uint32_t *widened, int32_t stride, int32_t runs"
_REGISTERS = "r0 source, r1 target, r2 stride, r3 runs left, r4-r7 bytes, r12 halfwords"
_PITCH = 4 * BLOCK_PIXELS
_BURST_WORDS = 4


def widen(
    length: int, runs: int, run_pitch: int, unroll: int, by_bytes: bool
) -> tuple[Routine, float]:
    """Widens runs of `length` bytes to 16 bits, `run_pitch` apart. With its cycles for `runs`."""
    code = Assembly()
    words = length // 4
    held = [f"r{4 + index}" for index in range(1 if by_bytes else min(max(words, 1), _BURST_WORDS))]
    trips = words // _BURST_WORDS if words > max(unroll, 2 * _BURST_WORDS - 1) else 0
    looped = trips * _BURST_WORDS

    def widen_bytes(starts: range, apart: int, written: int) -> None:
        """A word from each of these bytes and the one `apart` from it."""
        for index, start in enumerate(starts):
            code.load_all("ldrsb", "r0", [("r4", start), ("r12", start + apart)])
            code("pkhbt r12, r4, r12, lsl #16", f"str r12, {at('r1', written + index * _PITCH)}")

    def widen_words(count: int) -> None:
        if by_bytes:
            for index in range(count):
                widen_bytes(range(4 * index, 4 * index + 2), 2, 2 * index * _PITCH)
            return
        for first in range(0, count, _BURST_WORDS):
            burst = list(enumerate(held[: count - first], first))
            code.load_all("ldr", "r0", [(register, 4 * index) for index, register in burst])
            for index, register in burst:
                for lane, rotation in enumerate(("", ", ror #8")):
                    code(f"sxtb16 r12, {register}{rotation}")
                    code(f"str r12, {at('r1', (2 * index + lane) * _PITCH)}")

    code(f"push {registers(4, 3 + len(held), 'lr')}")
    code.add("r2", -4 * looped)
    with code.loop(runs, counter="r3"):
        if trips:
            with code.repeat(trips, "lr"):
                widen_words(_BURST_WORDS)
                code.add("r0", 4 * _BURST_WORDS)
                code.add("r1", 2 * _BURST_WORDS * _PITCH)
        widen_words(words - looped)
        read, written = 4 * (words - looped), 2 * (words - looped) * _PITCH
        if length & 2:
            if by_bytes:
                widen_bytes(range(read, read + 1), 1, written)
            else:
                code(f"ldrh r12, {at('r0', read)}", "orr r12, r12, r12, lsl #8", "sxtb16 r12, r12")
                code(f"str r12, {at('r1', written)}")
            read, written = read + 2, written + _PITCH
        if length & 1:
            code(f"ldrsb r12, {at('r0', read)}", f"str r12, {at('r1', written)}")
        code("add r0, r0, r2")
        code.add("r1", run_pitch - 2 * looped * _PITCH)
    code(f"pop {registers(4, 3 + len(held), 'pc')}")
    return code.routine("widen", _PARAMETERS, _REGISTERS), code.cycles


# The C library's own may go byte by byte, and a compiler turns a C loop into a call to it.
FILL = Routine(
    "fill",
    "void *words, uint32_t value, int32_t blocks_of_16_bytes",
    render("kernels/arm_dsp/fill.S"),
    "r0 target, r1 value, r2 blocks left",
)
COPY = Routine(
    "copy",
    "int8_t *target, const int8_t *source, int32_t bytes",
    render("kernels/arm_dsp/copy.S"),
    "r0 target, r1 source, r2 bytes left, r3 and r12 data",
)
COPY_BYTES = replace(COPY, text=render("kernels/arm_dsp/copy_bytes.S"))
