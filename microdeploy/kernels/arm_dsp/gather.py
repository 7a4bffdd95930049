"""Routines that bring a pixel's window into the form that the multiply loop reads."""

from microdeploy.kernels.arm_dsp.assembly import Assembly, at, registers
from microdeploy.kernels.arm_dsp.matmul import BLOCK_PIXELS
from microdeploy.kernels.legacy import Support
from microdeploy.resources import render

WIDEN_PARAMETERS = "const int8_t *source, uint32_t *columns, int32_t stride, int32_t runs"

_SOURCE, _TARGET, _STRIDE, _RUNS = "r0", "r1", "r2", "r3"
_PITCH = 4 * BLOCK_PIXELS
_BURST_WORDS = 4


def widen(length: int, runs: int, run_pitch: int, unroll: int) -> Assembly:
    """Widens runs of `length` bytes to 16 bits. Each run lands `run_pitch` bytes after the last."""
    code = Assembly()
    words = length // 4
    held = [f"r{4 + index}" for index in range(min(max(words, 1), _BURST_WORDS))]
    trips = words // _BURST_WORDS if words > max(unroll, 2 * _BURST_WORDS - 1) else 0
    looped = trips * _BURST_WORDS

    def widen_words(count: int) -> None:
        for first in range(0, count, _BURST_WORDS):
            burst = list(enumerate(held[: count - first], first))
            code.load_all("ldr", _SOURCE, [(register, 4 * index) for index, register in burst])
            for index, register in burst:
                for lane, rotation in enumerate(([], ["ror #8"])):
                    code("sxtb16", "r12", register, *rotation)
                    code("str", "r12", at(_TARGET, (2 * index + lane) * _PITCH))

    code("push", registers(4, 3 + len(held), "lr"))
    code.add(_STRIDE, _STRIDE, -4 * looped)
    with code.loop(runs):
        if trips:
            code("movw", "lr", trips)
            with code.loop(trips):
                widen_words(_BURST_WORDS)
                code.add(_SOURCE, _SOURCE, 4 * _BURST_WORDS)
                code.add(_TARGET, _TARGET, 2 * _BURST_WORDS * _PITCH)
                code("subs", "lr", "lr", 1)
        widen_words(words - looped)
        read, written = 4 * (words - looped), 2 * (words - looped) * _PITCH
        if length & 2:
            code("ldrh", "r12", at(_SOURCE, read))
            code("orr", "r12", "r12", "r12", "lsl #8")
            code("sxtb16", "r12", "r12")
            code("str", "r12", at(_TARGET, written))
            read, written = read + 2, written + _PITCH
        if length & 1:
            code("ldrsb", "r12", at(_SOURCE, read))
            code("str", "r12", at(_TARGET, written))
        code("add", _SOURCE, _SOURCE, _STRIDE)
        code.add(_TARGET, _TARGET, run_pitch - 2 * looped * _PITCH)
        code("subs", _RUNS, _RUNS, 1)
    code("pop", registers(4, 3 + len(held), "pc"))
    return code


# The C library's own may go byte by byte, and a compiler turns a C loop into a call to it.
FILL = Support(
    "md_dsp_fill",
    render("kernels/arm_dsp/fill.S"),
    "asm",
    "void md_dsp_fill(void *words, uint32_t value, int32_t blocks_of_16_bytes);",
)
COPY = Support(
    "md_dsp_copy",
    render("kernels/arm_dsp/copy.S"),
    "asm",
    "void md_dsp_copy(int8_t *target, const int8_t *source, int32_t bytes);",
)


def repeated_byte(value: int) -> str:
    return f"0x{(value & 0xFF) * 0x01010101:08X}u"
