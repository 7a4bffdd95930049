"""Finds where a function's machine code jumps, and how much stack it takes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from microdeploy.device.disassembly import Instruction

# For routines of the compiler's own library, such as 64-bit division.
_X86_ROUTINE_STACK_BYTES = 128


@dataclass
class Scan:
    # Data among the code may add false ones.
    targets: list[int] = field(default_factory=list)
    # Every step down added up, whichever path it is on.
    stack_bytes: int = 0


def _number(pattern: str, item: Instruction) -> int | None:
    """If the text matches, the number that the pattern's `N` stands for."""
    found = re.fullmatch(pattern.replace("N", r"(?P<n>-?(0x)?[\da-f]+)"), item.text)
    return int(found["n"] or "0", 0) if found else None


def _scan_thumb(code: Iterable[Instruction]) -> Scan:
    scan = Scan()
    for item in code:
        if (target := _number(r"bl? #N", item)) is not None:
            scan.targets.append(target)
        elif item.text.startswith(("push ", "vpush ", "stmdb sp!")):
            scan.stack_bytes += 4 * item.listed_words
        elif step := _number(r"sub sp, (sp, )?#N", item) or _number(r"strd? .*\[sp, #-N]!", item):
            scan.stack_bytes += step
    return scan


def _scan_riscv(code: Iterable[Instruction]) -> Scan:
    scan, base = Scan(), 0
    for item in code:
        if (distance := _number(r"(jal|c\.jal|c\.j) (\w+, )?N", item)) is not None:
            scan.targets.append(item.address + distance)
        elif (pages := _number(r"auipc \w+, N", item)) is not None:
            # Its 20 bits have a sign.
            base = item.address + 4096 * (pages if pages < 2**19 else pages - 2**20)
        elif (offset := _number(r"jalr \w+(, \w+, N)?", item)) is not None:
            scan.targets.append(base + offset)
        elif step := _number(r"(addi sp,|c\.addi|c\.addi16sp) sp, -N", item):
            scan.stack_bytes += step
    return scan


def _scan_x86(code: Iterable[Instruction]) -> Scan:
    targets = (_number(r"(call|jmp) N", item) for item in code)
    return Scan([target for target in targets if target is not None], _X86_ROUTINE_STACK_BYTES)


# By the ELF file's machine.
SCANNERS = {
    "EM_ARM": _scan_thumb,
    "EM_RISCV": _scan_riscv,
    "EM_386": _scan_x86,
    "EM_X86_64": _scan_x86,
}
