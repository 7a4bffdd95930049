"""The board that an ELF file was built for, and the formats that boot loaders take."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from microdeploy.errors import InputError
from microdeploy.project.boards import Board

_UF2_PAGE = 256
_UF2_HAS_FAMILY = 0x2000
_MOST_BINARY_BYTES = 2**27


def check_built_for(image: Path, board: Board) -> None:
    """By the mark that `templates/board_tag.c.j2` leaves."""
    try:
        with image.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".comment")
            tag = re.search(rb"microdeploy board ([^\0]+)", section.data() if section else b"")
    except OSError as error:
        raise InputError(f"Cannot read {image}: {error.strerror}.") from error
    except ELFError as error:
        raise InputError(f"{image} is not an ELF file.", "Name the firmware's .elf.") from error
    hint = f"Build it with `microdeploy build --board {board.name}`."
    if tag is None:
        raise InputError(f"{image} does not say which board it was built for.", hint)
    built_for = unquote(tag[1].decode(errors="replace"))
    if built_for != board.name:
        raise InputError(f"{image} was built for {built_for}, not for {board.name}.", hint)


def to_binary(image: Path) -> bytes:
    segments = _segments(image)
    start, size = segments[0][0], segments[-1][0] + len(segments[-1][1]) - segments[0][0]
    if size > _MOST_BINARY_BYTES:
        raise InputError(f"{image} has parts too far apart for a .bin file.", "Use hex or uf2.")
    binary = bytearray(b"\xff" * size)
    for address, data in segments:
        binary[address - start : address - start + len(data)] = data
    return bytes(binary)


def to_hex(image: Path) -> bytes:
    lines, upper = [], None
    for address, data in _pieces(image, 16):
        if address >> 16 != upper:
            upper = address >> 16
            lines.append(_hex_record(4, 0, upper.to_bytes(2, "big")))
        lines.append(_hex_record(0, address & 0xFFFF, data))
    return "".join([*lines, _hex_record(1, 0, b"")]).encode()


def to_uf2(image: Path, family: int | None) -> bytes:
    """Whole, aligned pages, which is all that the RP2040's boot loader takes."""
    pages: dict[int, bytearray] = {}
    for address, data in _pieces(image, _UF2_PAGE):
        start = address % _UF2_PAGE
        page = pages.setdefault(address - start, bytearray(b"\xff" * _UF2_PAGE))
        page[start : start + len(data)] = data
    flags = 0 if family is None else _UF2_HAS_FAMILY
    return b"".join(
        struct.pack(
            "<8I476sI",
            *(0x0A324655, 0x9E5D5157, flags, address, _UF2_PAGE, number, len(pages), family or 0),
            *(page, 0x0AB16F30),
        )
        for number, (address, page) in enumerate(pages.items())
    )


def _hex_record(kind: int, address: int, data: bytes) -> str:
    record = struct.pack(">BHB", len(data), address, kind) + data
    return f":{record.hex().upper()}{-sum(record) & 0xFF:02X}\n"


def _pieces(image: Path, alignment: int) -> Iterator[tuple[int, bytes]]:
    """None crosses a multiple of `alignment`."""
    for address, data in _segments(image):
        for start in range(-(address % alignment), len(data), alignment):
            yield address + max(start, 0), data[max(start, 0) : start + alignment]


def _segments(image: Path) -> list[tuple[int, bytes]]:
    """Each stored section at its load address. A segment may also hold the file's headers."""
    with image.open("rb") as file:
        elf = ELFFile(file)
        return sorted(
            (segment["p_paddr"] + section["sh_offset"] - segment["p_offset"], section.data())
            for segment in elf.iter_segments("PT_LOAD")
            for section in elf.iter_sections()
            if section["sh_type"] != "SHT_NOBITS"
            and section["sh_size"]
            and segment.section_in_segment(section)
        )
