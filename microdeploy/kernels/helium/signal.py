"""int16 signals in vectors: four complex numbers, or a run of samples, at a time."""

import math
from dataclasses import replace
from functools import partial

from microdeploy.cpus import Cpu
from microdeploy.kernels.arm_dsp.signal import Pairs
from microdeploy.kernels.drivers.fourier import Transform
from microdeploy.kernels.helium.vectors import VectorAssembly
from microdeploy.kernels.portable.fourier import Parts
from microdeploy.ops.fourier import Fourier
from microdeploy.ops.layer import Layer
from microdeploy.ops.signal import Amplify, Headroom, Taper
from microdeploy.program import Candidate, Routine, Scope

_LANES = 4
_CALL_CYCLES, _BYTES_PER_LINE = 30, 4


def transforms(layer: Fourier, cpu: Cpu) -> list[Candidate]:
    transform = _VectorTransform(layer, partial(Parts, dtype="int16", cpu=cpu), Pairs)
    return [replace(transform.candidate("helium_fft"), features=frozenset({"dsp"}))]


class _VectorTransform(Transform):
    """Steps that do not fill vectors are left to the DSP extension."""

    def stage(self, radix: int, span: int) -> None:
        if radix != 4 or span % _LANES:
            super().stage(radix, span)
            return
        roots, first = self.stage_twiddles(radix, span), len(self.twiddles)
        for block in range(0, len(roots), 3 * _LANES):
            for leg in range(3):
                self.stored(roots[block + leg : block + 3 * _LANES : 3])
        groups = self.points // (4 * span)
        arguments = f"output, &twiddles[{first}], {4 * span}, {groups}"
        comment = f"From transforms of {span} to transforms of {4 * span}."
        self._call(*_radix_four(self.layer.inverse), self.points // 4, comment, arguments)

    def separate(self) -> None:
        if self.points % (2 * _LANES):
            super().separate()
            return
        first = self.stored(self.mirror_twiddles())
        ends = f"&output[2], &output[{2 * (self.points - _LANES)}]"
        arguments = f"{ends}, &twiddles[{first}], {self.points // (2 * _LANES)}"
        comment = "Mirrored bins tell the even samples from the odd ones."
        self._call(*_mirrored_bins(), self.points // 2, comment, arguments)

    def _call(
        self, routine: Routine, turn: float, count: int, comment: str, arguments: str
    ) -> None:
        is_new = all(values.get("routine") != routine for _, values in self.steps)
        self.steps.append(
            ("calling", {"routine": routine, "comment": comment, "arguments": arguments})
        )
        self.cycles += _CALL_CYCLES + turn * count / _LANES
        self.code_bytes += _BYTES_PER_LINE * (4 + is_new * routine.text.count("\n"))


def _radix_four(is_inverse: bool) -> tuple[Routine, float]:
    """With the cycles of one turn. Its products are too small to saturate."""
    code, legs = VectorAssembly(), ("r0", "r4", "r5", "r6")
    code("push {r4-r8, lr}", "vpush {d8-d11}", "movw r7, #8191", "lsr r8, r2, #4")
    with code.loop(counter="r3"):
        code("add r4, r0, r2", "add r5, r4, r2", "add r6, r5, r2", "mov r12, r1", "mov lr, r8")
        before = code.cycles
        with code.loop(counter="lr"):
            for leg in (1, 2, 3):
                code(f"vldrh.16 q4, [{legs[leg]}]", "vqrdmulh.s16 q4, q4, r7")
                code("vldrh.16 q5, [r12], #16")
                code(f"vqrdmlsdh.s16 q{leg}, q4, q5", f"vqrdmladhx.s16 q{leg}, q4, q5")
            code("vldrh.16 q0, [r0]", "vqrdmulh.s16 q0, q0, r7")
            code("vadd.i16 q4, q0, q2", "vsub.i16 q0, q0, q2")
            code("vadd.i16 q5, q1, q3", "vsub.i16 q1, q1, q3")
            code("vadd.i16 q2, q4, q5", "vstrh.16 q2, [r0], #16")
            code("vsub.i16 q3, q4, q5", "vstrh.16 q3, [r5], #16")
            for target, degrees in zip(
                ("r4", "r6"), (90, 270) if is_inverse else (270, 90), strict=True
            ):
                code(f"vcadd.i16 q2, q0, q1, #{degrees}", f"vstrh.16 q2, [{target}], #16")
        turn = code.cycles - before
        code("mov r0, r6")
    code("vpop {d8-d11}", "pop {r4-r8, pc}")
    parameters = "int16_t *points, const int16_t *twiddles, int32_t span_bytes, int32_t groups"
    registers = "r0 and r4-r6 legs, r12 twiddles, r7 a quarter in Q15, q0-q3 terms"
    return code.routine("radix_four", parameters, registers), turn


def _mirrored_bins() -> tuple[Routine, float]:
    """With the cycles of one turn. Its products may leave 16 bits, and must wrap."""
    code = VectorAssembly()
    code("push {r4, lr}", "vpush {d8-d15}", "mov lr, r3")
    code.comment("The places of four points in reverse, and the signs of a conjugate.")
    code("mov r4, #6", "vddup.u32 q7, r4, #2", "vsli.32 q7, q7, #16")
    code("vmov.i32 q6, #0x10000", "vadd.i32 q7, q7, q6")
    code.set("r4", 0xFFFF0001)
    code("vdup.32 q6, r4", "movw r4, #0x3333", "vmsr p0, r4", "movw r4, #16383")
    before = code.cycles
    with code.loop(counter="lr"):
        code("vldrh.16 q0, [r0]", "vqrdmulh.s16 q0, q0, r4")
        code("vldrh.u16 q1, [r1, q7, uxtw #1]", "vmul.i16 q1, q1, q6", "vqrdmulh.s16 q1, q1, r4")
        code("vsub.i16 q2, q0, q1", "vldrh.16 q3, [r2], #16", "vadd.i16 q0, q0, q1")
        code("vmullb.s16 q4, q2, q3", "vrev32.16 q1, q3", "vmullt.s16 q5, q2, q3")
        code("vsub.i32 q4, q4, q5", "vmullb.s16 q3, q2, q1", "vmullt.s16 q5, q2, q1")
        code("vadd.i32 q5, q3, q5", "vrshrnb.i32 q1, q4, #15", "vrshrnt.i32 q1, q5, #15")
        code("vhadd.s16 q2, q0, q1", "vstrh.16 q2, [r0], #16")
        code("vhsub.s16 q2, q0, q1", "vhsub.s16 q3, q1, q0", "vpsel q2, q2, q3")
        code("vstrh.16 q2, [r1, q7, uxtw #1]", "sub r1, r1, #16")
    turn = code.cycles - before
    code("vpop {d8-d15}", "pop {r4, pc}")
    parameters = "int16_t *low, int16_t *high, const int16_t *twiddles, int32_t vectors"
    registers = "r4 a half in Q15, q0 even samples' bins, q1 odd ones', q6 signs, q7 places"
    return code.routine("mirrored_bins", parameters, registers), turn


def taper(layer: Taper, _: Cpu) -> list[Candidate]:
    steps = ["vldrh.s32 q0, [r0], #8", "vldrh.s32 q1, [r1], #8", "vmul.i32 q0, q0, q1"]
    steps += [f"vshr.s32 q0, q0, #{layer.shift}"] * bool(layer.shift)
    steps += ["vqmovnb.s32 q0, q0", "vstrh.32 q0, [r2], #8"]
    parameters = "const int16_t *samples, const int16_t *weights, int16_t *output, int32_t count"
    return [_over_samples(layer, 32, "r3", steps, parameters, leads=(0,))]


def amplify(layer: Amplify, _: Cpu) -> list[Candidate]:
    steps = ["vldrh.16 q0, [r0], #16", "vshl.s16 q0, r1", "vstrh.16 q0, [r2], #16"]
    parameters = "const int16_t *samples, int32_t bits, int16_t *output, int32_t count"
    return [_over_samples(layer, 16, "r3", steps, parameters, leads=(0,))]


def headroom(layer: Headroom, _: Cpu) -> list[Candidate]:
    steps = ["vldrh.16 q0, [r1], #16", "vmaxav.s16 r0, q0"]
    parameters = "int32_t peak, const int16_t *samples, int32_t count"
    return [_over_samples(layer, 16, "r2", steps, parameters, result="int32_t")]


def _over_samples(
    layer: Layer,
    lane_bits: int,
    count: str,
    steps: list[str],
    parameters: str,
    result: str = "void",
    leads: tuple[int, ...] = (),
) -> Candidate:
    code = VectorAssembly()
    code("push {r4, lr}", f"dlstp.{lane_bits} lr, {count}")
    code.place(1)
    before = code.cycles
    code(*steps, "letp lr, 1b")
    cycles = (code.cycles - before) * math.prod(layer.input_shape) * lane_bits / 128
    code("pop {r4, pc}")
    routine = replace(code.routine(layer.label, parameters, "q0 samples"), result=result)

    def render(scope: Scope) -> str:
        symbol = scope.routine(routine)
        return scope.render("kernels/helium/samples.c.j2", layer=layer, routine=symbol)

    return Candidate(
        f"helium_{layer.label}",
        render,
        cycles=round(cycles) + _CALL_CYCLES,
        code_bytes={None: 30, routine.text: _BYTES_PER_LINE * routine.text.count("\n")},
        leads=leads,
    )
