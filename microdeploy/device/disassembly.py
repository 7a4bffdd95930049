"""The instructions in machine code, by Capstone."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

_LONGEST_BYTES = 15


@dataclass(frozen=True)
class Instruction:
    address: int
    bytes: int
    # Without its condition, width and type: `vldr s0, [r1]`. Empty if Capstone does not know it.
    text: str

    @property
    def listed_words(self) -> int:
        """In an Arm instruction's list of registers, such as `{r4, lr}` or `{d8, d9}`."""
        registers = self.text.partition("{")[2]
        return sum(2 if name.startswith("d") else 1 for name in registers.split())


def disassemble(code: bytes, machine: str, bits: int, address: int = 0) -> Iterator[Instruction]:
    """`machine` and `bits` are those of an ELF file."""
    decoder, at = _decoder(machine, bits), 0
    while at < len(code):
        if found := next(decoder.disasm(code[at : at + _LONGEST_BYTES], address + at, 1), None):
            size, text = found.size, f"{found.insn_name()} {found.op_str}"
        else:
            size, text = _unknown_bytes(machine, int.from_bytes(code[at : at + 2], "little")), ""
        yield Instruction(address + at, size, text)
        at += size


def _unknown_bytes(machine: str, start: int) -> int:
    """Capstone lacks Helium, and its own way to skip would take half of one for an instruction."""
    if machine == "EM_ARM":
        return 4 if start >= 0xE800 else 2
    return (4 if start & 3 == 3 else 2) if machine == "EM_RISCV" else 1


@cache
def _decoder(machine: str, bits: int) -> Any:
    import capstone as cs

    if machine == "EM_ARM":
        return cs.Cs(cs.CS_ARCH_ARM, cs.CS_MODE_THUMB | cs.CS_MODE_MCLASS)
    if machine == "EM_RISCV":
        return cs.Cs(cs.CS_ARCH_RISCV, getattr(cs, f"CS_MODE_RISCV{bits}") | cs.CS_MODE_RISCVC)
    return cs.Cs(cs.CS_ARCH_X86, getattr(cs, f"CS_MODE_{bits}"))
