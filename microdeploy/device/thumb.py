"""Sorts Thumb instructions into the kinds whose timing differs."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    OTHER = auto()
    LOAD = auto()
    STORE = auto()
    STORE_INDEXED = auto()
    # Several words in one instruction.
    TRANSFER = auto()
    RETURN_BY_POP = auto()
    CALL = auto()
    TABLE_BRANCH = auto()
    IF_THEN = auto()
    MULTIPLY_ADD = auto()
    MULTIPLY_LONG = auto()
    MULTIPLY_ADD_LONG = auto()
    DIVIDE = auto()
    FLOAT_MULTIPLY_ADD = auto()
    FLOAT_DIVIDE = auto()
    FLOAT_MOVE_PAIR = auto()


@dataclass(frozen=True)
class Instruction:
    kind: Kind
    bytes: int
    # The words that it moves, if it moves several.
    words: int = 0


# The first pattern that matches wins. Letters are operands, and `r` is a list of registers.
_PATTERNS = (
    ("01001...........", Kind.LOAD),
    ("0101011.........", Kind.LOAD),
    ("01011...........", Kind.LOAD),
    ("01010...........", Kind.STORE_INDEXED),
    ("011.1...........", Kind.LOAD),
    ("011.0...........", Kind.STORE),
    ("100.1...........", Kind.LOAD),
    ("100.0...........", Kind.STORE),
    ("10111101rrrrrrrr", Kind.RETURN_BY_POP),
    ("1011.10rrrrrrrrr", Kind.TRANSFER),
    ("1100....rrrrrrrr", Kind.TRANSFER),
    ("10111111....0000", Kind.OTHER),
    ("10111111........", Kind.IF_THEN),
    ("11110........... 11.1............", Kind.CALL),
    ("111010001101.... 11110000000.....", Kind.TABLE_BRANCH),
    ("1110100..0...... rrrrrrrrrrrrrrrr", Kind.TRANSFER),
    ("111010000100.... ................", Kind.STORE),
    ("111010000101.... ................", Kind.LOAD),
    ("1110100..1...... pp..............", Kind.TRANSFER),
    ("1111100....1.... ................", Kind.LOAD),
    ("111110000..0.... ....000000......", Kind.STORE_INDEXED),
    ("11111000...0.... ................", Kind.STORE),
    ("111110110000.... 1111....0000....", Kind.OTHER),
    ("111110110000.... ................", Kind.MULTIPLY_ADD),
    ("1111101110.1.... ................", Kind.DIVIDE),
    ("1111101110.0.... ................", Kind.MULTIPLY_LONG),
    ("1111101111...... ................", Kind.MULTIPLY_ADD_LONG),
    ("11101100010..... ....101.........", Kind.FLOAT_MOVE_PAIR),
    ("11101101..0..... pp..1011........", Kind.TRANSFER),
    ("11101101..01.... ....1010........", Kind.LOAD),
    ("11101101..00.... ....1010........", Kind.STORE_INDEXED),
    ("1110110......... ....101.nnnnnnnn", Kind.TRANSFER),
    ("111011101.00.... ....101..0.0....", Kind.FLOAT_DIVIDE),
    ("111011101.110001 ....101.11.0....", Kind.FLOAT_DIVIDE),
    ("111011100.0..... ....101....0....", Kind.FLOAT_MULTIPLY_ADD),
    ("111011101.01.... ....101....0....", Kind.FLOAT_MULTIPLY_ADD),
    ("111011101.10.... ....101....0....", Kind.FLOAT_MULTIPLY_ADD),
)


def split(code: bytes) -> Iterator[str]:
    """The bits of each instruction, with a space between the halves of a wide one."""
    halves = (f"{half:016b}" for (half,) in struct.iter_unpack("<H", code[: len(code) & ~1]))
    for first in halves:
        yield f"{first} {next(halves, '0' * 16)}" if first >= "11101" else first


def field(pattern: str, bits: str, letter: str) -> str:
    return "".join(bit for wanted, bit in zip(pattern, bits, strict=True) if wanted == letter)


def matches(pattern: str, bits: str) -> bool:
    pairs = zip(pattern, bits, strict=False)
    return len(pattern) == len(bits) and all(p == bit for p, bit in pairs if p in "01")


def decode(code: bytes) -> list[Instruction]:
    return [_classify(bits) for bits in split(code)]


def _classify(bits: str) -> Instruction:
    size = len(bits) // 8
    for pattern, kind in _PATTERNS:
        if matches(pattern, bits):
            listed = field(pattern, bits, "r").count("1") + (kind is Kind.RETURN_BY_POP)
            # `n` is a number of words, and `pp` marks a pair.
            counted = int(field(pattern, bits, "n") or "0", 2) + pattern.count("p")
            return Instruction(kind, size, listed + counted)
    return Instruction(Kind.OTHER, size)
