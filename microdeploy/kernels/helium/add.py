"""Addition and subtraction of int8 tensors, four elements at a time."""

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.elementwise import elementwise
from microdeploy.kernels.drivers.runs import RUN_CYCLES
from microdeploy.kernels.helium.tail import rescale
from microdeploy.kernels.helium.vectors import VectorAssembly
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.kernels.requantization import addition_of
from microdeploy.ops.add import Add
from microdeploy.program import Candidate, Constant

_PARAMETERS = (
    "const int8_t *fine, const int8_t *coarse, int8_t *output, int32_t count, "
    "const int32_t *parameters"
)
_REGISTERS = "r0 and r1 inputs, r2 output, r4-r11 parameters, q0 sums, q2 and q3 limits"


def variants(add: Add, _: Cpu) -> list[Candidate]:
    addition, headroom, zeros = addition_of(add.step), add.step.headroom, add.zero_points
    step = addition.signs[addition.coarse] << (headroom - 1)
    words = [-zeros[addition.fine] << headroom, *addition.fine_factor]
    words += [step, -zeros[addition.coarse] * step, *addition.sum_factor, zeros[2], *add.clamp]

    code = VectorAssembly()
    code("push {r4-r11, lr}", "vpush {d8-d9}", "ldr r12, [sp, #52]", "ldm r12!, {r4-r11}")
    code("ldrd r12, lr, [r12]", "vdup.32 q2, r12", "vdup.32 q3, lr")
    code(f"vmov.i32 q4, #{1 << headroom}", "dlstp.32 lr, r3")
    before = code.cycles
    code.place(1)
    code("vldrb.s32 q0, [r0], #4", "vmlas.s32 q0, q4, r4")
    rescale(code, "q0", "r5", addition.ties[0], "q1")
    code("vrshl.s32 q0, r6", *["vneg.s32 q0, q0"] * (addition.signs[addition.fine] < 0))
    code("vldrb.s32 q1, [r1], #4", "vmla.s32 q0, q1, r7", "vadd.i32 q0, q0, r8")
    rescale(code, "q0", "r9", addition.ties[1], "q1")
    code("vrshl.s32 q0, r10", "vadd.i32 q0, q0, r11", "vmax.s32 q0, q0, q2", "vmin.s32 q0, q0, q3")
    code("vstrb.32 q0, [r2], #4", "letp lr, 1b")
    element = (code.cycles - before) / 4
    code("vpop {d8-d9}", "pop {r4-r11, pc}")
    micro = Microkernel(
        name="helium_add",
        hooks="helium/add.j2",
        values={"fine": addition.fine},
        routines={"add": code.routine("add", _PARAMETERS, _REGISTERS)},
        constants=(Constant("parameters", np.array(words, np.int32)),),
        cycles=element,
        call_cycles=2 * RUN_CYCLES,
        code_bytes=24,
    )
    return [elementwise(add, micro)]
