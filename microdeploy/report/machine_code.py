"""Finds where a function's machine code jumps, and how much stack it takes."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from microdeploy.device import thumb

# For routines of the compiler's own library, such as 64-bit division.
_X86_ROUTINE_STACK_BYTES = 128


@dataclass
class Scan:
    # Data among the code may add false ones.
    targets: list[int] = field(default_factory=list)
    # Every step down added up, whichever path it is on.
    stack_bytes: int = 0


def _signed(value: int, bits: int) -> int:
    return value - ((value >> (bits - 1) & 1) << bits)


def _thumb_constant(twelve_bits: int) -> int:
    if twelve_bits < 0x400:
        return twelve_bits & 0xFF
    return (0x80 | twelve_bits & 0x7F) << (32 - (twelve_bits >> 7))


# Each takes the pattern's `n` bits.
_THUMB_STACK_STEPS: dict[str, Callable[[int], int]] = {
    "1011010nnnnnnnnn": lambda registers: 4 * registers.bit_count(),  # push
    "1110100100101101 nnnnnnnnnnnnnnnn": lambda registers: 4 * registers.bit_count(),  # push.w
    "111011010.101101 ....101.nnnnnnnn": lambda words: 4 * words,  # vpush
    "101100001nnnnnnn": lambda words: 4 * words,  # sub sp
    "11110n01101.1101 0nnn1101nnnnnnnn": _thumb_constant,  # sub.w sp
    "11110n1010101101 0nnn1101nnnnnnnn": lambda size: size,  # subw sp
    "1111100001001101 ....1101nnnnnnnn": lambda size: size,  # str with write-back
    "1110100101101101 ........nnnnnnnn": lambda words: 4 * words,  # strd with write-back
}


def _thumb_displacement(bits: str) -> int | None:
    if bits.startswith("11100"):
        return _signed(int(bits[5:], 2) * 2, 12)
    if not thumb.matches("11110........... 1...............", bits):
        return None
    sign, first, second, low = bits[5], bits[19], bits[21], bits[22:]
    if bits[20] == "1":
        high = "".join("01"[bit == sign] for bit in (first, second))
        return _signed(int(sign + high + bits[6:16] + low, 2) * 2, 25)
    is_conditional = bits[18] == "0" and bits[6:9] != "111"
    displacement = int(sign + second + first + bits[10:16] + low, 2) * 2
    return _signed(displacement, 21) if is_conditional else None


def _scan_thumb(code: bytes, address: int, _word_bits: int) -> Scan:
    scan = Scan()
    for bits in thumb.split(code):
        if (displacement := _thumb_displacement(bits)) is not None:
            scan.targets.append(address + 4 + displacement)
        for pattern, step in _THUMB_STACK_STEPS.items():
            if bits.startswith(pattern[:5]) and thumb.matches(pattern, bits):
                scan.stack_bytes += step(int(thumb.field(pattern, bits, "n"), 2))
        address += len(bits) // 8
    return scan


def _scattered(word: int, top: int, places: tuple[int, ...]) -> int:
    """A RISC-V immediate. From bit `top` down, the word holds its bits `places`."""
    value = sum((word >> (top - at) & 1) << place for at, place in enumerate(places))
    return _signed(value, max(places) + 1)


def _riscv_words(code: bytes) -> Iterator[tuple[int, int]]:
    at = 0
    while at < len(code):
        size = 4 if code[at] & 3 == 3 else 2
        yield at, int.from_bytes(code[at : at + size], "little")
        at += size


def _scan_riscv(code: bytes, address: int, word_bits: int) -> Scan:
    scan, upper = Scan(), 0
    for at, word in _riscv_words(code):
        step = 0
        if word & 0x7F == 0x6F:  # jal
            places = (20, *range(10, 0, -1), 11, *range(19, 11, -1))
            scan.targets.append(address + at + _scattered(word, 31, places))
        elif word & 0xE003 == 0xA001 or (word & 0xE003 == 0x2001 and word_bits == 32):  # c.j, c.jal
            places = (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5)
            scan.targets.append(address + at + _scattered(word, 12, places))
        elif word & 0x7F == 0x17:  # auipc
            upper = address + at + _signed(word & 0xFFFFF000, 32)
        elif word & 0x7F == 0x67:  # jalr
            scan.targets.append(upper + _signed(word >> 20, 12))
        elif word & 0xFFFFF == 0x10113:  # addi sp
            step = _signed(word >> 20, 12)
        elif word & 0xEF83 == 0x0101:  # c.addi sp
            step = _signed(word >> 7 & 0x20 | word >> 2 & 0x1F, 6)
        elif word & 0xEF83 == 0x6101:  # c.addi16sp
            step = _scattered(word >> 5 & 0x80 | word & 0x7C, 7, (9, 4, 6, 8, 7, 5))
        scan.stack_bytes += max(-step, 0)
    return scan


def _scan_x86(code: bytes, address: int, _word_bits: int) -> Scan:
    """Instructions have no fixed size, so every byte is tried as a call or a jump."""
    starts = (at for at in range(len(code) - 4) if code[at] in (0xE8, 0xE9))
    targets = [address + at + 5 + struct.unpack_from("<i", code, at + 1)[0] for at in starts]
    return Scan(targets, _X86_ROUTINE_STACK_BYTES)


# By the ELF file's machine.
SCANNERS = {
    "EM_ARM": _scan_thumb,
    "EM_RISCV": _scan_riscv,
    "EM_386": _scan_x86,
    "EM_X86_64": _scan_x86,
}
