"""The symbols and stored bytes of an ELF file, and the board that it was built for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from microdeploy.errors import InputError
from microdeploy.project.footprint import is_elf


@dataclass(frozen=True)
class Symbol:
    name: str
    address: int
    bytes: int
    is_function: bool
    # The source file's name, for a static symbol.
    file: str


class Image:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            elf = ELFFile(file)
            self.machine: str = elf["e_machine"]
            self.bits: int = elf.elfclass
            self._sections = [
                (section["sh_addr"], section.data())
                for section in elf.iter_sections("SHT_PROGBITS")
                if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
            ]
            self.symbols = list(_symbols(elf))

    def find(self, name: str) -> Symbol | None:
        return next((symbol for symbol in self.symbols if symbol.name == name), None)

    def read(self, address: int, size: int) -> bytes:
        """Nothing, for an address that the file does not fill."""
        for start, data in self._sections:
            if 0 <= address - start < len(data):
                return bytes(data[address - start : address - start + size])
        return b""


def function_at(image: Path, address: int) -> str | None:
    symbols = Image(image).symbols if is_elf(image) else []
    around = (item for item in symbols if 0 <= address - item.address < item.bytes)
    return next((item.name for item in around if item.is_function), None)


def check_built_for(image: Path, board: str) -> None:
    """By the mark that `templates/board_tag.c.j2` leaves."""
    try:
        with image.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".comment")
            tag = re.search(rb"microdeploy board ([^\0]+)", section.data() if section else b"")
    except OSError as error:
        raise InputError(f"Cannot read {image}: {error.strerror}.") from error
    except ELFError as error:
        raise InputError(f"{image} is not an ELF file.", "Name the firmware's .elf.") from error
    hint = f"Build it with `microdeploy build --board {board}`."
    if tag is None:
        raise InputError(f"{image} does not say which board it was built for.", hint)
    if (built_for := unquote(tag[1].decode(errors="replace"))) != board:
        raise InputError(f"{image} was built for {built_for}, not for {board}.", hint)


def _symbols(elf: ELFFile) -> Iterator[Symbol]:
    table = elf.get_section_by_name(".symtab")
    file = ""
    for entry in table.iter_symbols() if table else ():
        kind, is_static = entry["st_info"]["type"], entry["st_info"]["bind"] == "STB_LOCAL"
        file = Path(entry.name).name if kind == "STT_FILE" else file * is_static
        is_function = kind == "STT_FUNC"
        # Thumb functions have their lowest bit set.
        address = entry["st_value"] & ~int(is_function and elf["e_machine"] == "EM_ARM")
        yield Symbol(entry.name, address, entry["st_size"], is_function, file)
