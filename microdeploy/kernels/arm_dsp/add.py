"""Addition and subtraction of int8 tensors, where no convolution's epilogue can take it."""

from microdeploy.cpus import Cpu
from microdeploy.kernels.arm_dsp.requantize import full_range
from microdeploy.kernels.arm_dsp.tail import add_pairs
from microdeploy.kernels.assembler import Assembly
from microdeploy.kernels.drivers.elementwise import elementwise
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.kernels.requantization import addition_of
from microdeploy.ops.add import Add
from microdeploy.program import Candidate

_PARAMETERS = "const int8_t *first, const int8_t *second, int8_t *output, int32_t count"
_REGISTERS = "r0 and r1 inputs, r2 output, r3 its end, r4 and r5 values, r6 and r7 multipliers"


def variants(add: Add, _: Cpu) -> list[Candidate]:
    code, addition = Assembly(), addition_of(add.step)
    held = {addition.fine_factor[0]: "r6", full_range(addition.sum_factor[0]): "r7"}
    code("push {r4-r7, lr}", "add r3, r3, r2")
    for multiplier, register in held.items():
        code.set(register, multiplier)
    before = code.cycles
    with code.loop():
        code("ldrsb r4, [r0], #1", "ldrsb r5, [r1], #1")
        add_pairs(code, addition, [("r4", "r5")], held.__getitem__)
        code("strb r4, [r2], #1", "cmp r2, r3")
    element = code.cycles - before + code.taken_branch_cycles
    code("pop {r4-r7, pc}")
    micro = Microkernel(
        name="arm_dsp_add",
        hooks="arm_dsp/add.j2",
        routines={"add": code.routine("add", _PARAMETERS, _REGISTERS)},
        cycles=element,
        call_cycles=45,
        code_bytes=24,
    )
    return [elementwise(add, micro)]
