"""Finds the function behind an address in a firmware image."""

from pathlib import Path

from elftools.elf.elffile import ELFFile

from microdeploy.project.footprint import is_elf


def function_at(image: Path, address: int) -> str | None:
    if not is_elf(image):
        return None
    with image.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        for symbol in table.iter_symbols() if table else ():
            # Thumb functions have their lowest bit set.
            start = symbol["st_value"] & ~1
            if symbol["st_info"]["type"] == "STT_FUNC" and 0 <= address - start < symbol["st_size"]:
                return str(symbol.name)
    return None
