"""What the portable kernels need to know of a CPU: its registers, and what things cost."""

from dataclasses import dataclass
from typing import Literal

from microdeploy.cpus import Cpu

# Cycles of one operation in the compiler's floating-point library.
_SOFT_FLOAT = {"armv6m": 115.0, "thumb2": 45.0, "riscv": 83.0}


@dataclass(frozen=True)
class Core:
    """Costs are cycles with no wait states. On RISC-V they are instructions."""

    # None where nothing but C can be assumed.
    isa: Literal["armv6m", "thumb2", "riscv"] | None
    # The pixels and channels of integer sums that a C compiler keeps in registers.
    tile: tuple[int, int]
    # The taps in one turn of that tile's loop. With more, GCC hoists loads until they spill.
    steps: int
    load: float
    multiply_add: float
    # The count, comparison and branch of a loop.
    loop: float
    # From an int8 layer's sum to its stored output.
    rescale: float

    def float_multiply_add(self, cpu: Cpu) -> float:
        if cpu.has("fpu"):
            return 3.0 if self.isa == "thumb2" else 1.0
        return 2 * _SOFT_FLOAT[self.isa or "riscv"]


_ARMV6M = Core("armv6m", (1, 4), steps=2, load=3.0, multiply_add=3.0, loop=6, rescale=36)
_THUMB2 = Core("thumb2", (2, 4), steps=4, load=1.5, multiply_add=2.0, loop=4, rescale=10)
_RISCV = Core("riscv", (3, 4), steps=1, load=1.0, multiply_add=2.0, loop=2, rescale=11)
_UNKNOWN = Core(None, (2, 4), steps=1, load=1.0, multiply_add=2.0, loop=3, rescale=14)


def core_of(cpu: Cpu) -> Core:
    if cpu.architecture == "arm":
        return _THUMB2 if cpu.has("thumb2") else _ARMV6M
    return _RISCV if cpu.architecture == "riscv" else _UNKNOWN
