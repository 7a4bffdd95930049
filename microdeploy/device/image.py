"""The symbols and stored bytes of an ELF file."""

from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


@dataclass(frozen=True)
class Symbol:
    name: str
    address: int
    bytes: int
    is_function: bool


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
            table = elf.get_section_by_name(".symtab")
            self.symbols: list[Symbol] = []
            for entry in table.iter_symbols() if table else ():
                is_function = entry["st_info"]["type"] == "STT_FUNC"
                # Thumb functions have their lowest bit set.
                address = entry["st_value"] & ~(is_function and self.machine == "EM_ARM")
                self.symbols.append(Symbol(entry.name, address, entry["st_size"], is_function))

    def find(self, name: str) -> Symbol | None:
        return next((symbol for symbol in self.symbols if symbol.name == name), None)

    def read(self, address: int, size: int) -> bytes:
        """Nothing, for an address that the file does not fill."""
        for start, data in self._sections:
            if 0 <= address - start < len(data):
                return bytes(data[address - start : address - start + size])
        return b""
