"""The formats that boot loaders take."""

import struct
from pathlib import Path

from bincopy import BinFile

from microdeploy.errors import InputError
from microdeploy.project.boards import Flashing

_UF2_PAGE = 256
_UF2_HAS_FAMILY = 0x2000
_MOST_BINARY_BYTES = 2**27


def in_drive_format(image: Path, settings: Flashing) -> bytes:
    stored = BinFile()
    stored.add_elf_file(image)
    if settings.drive_format == "uf2":
        return _as_uf2(stored, settings.uf2_family)
    if settings.drive_format == "hex":
        # Bytes alone: a chip starts from its vector table.
        stored.execution_start_address = None
        return str(stored.as_ihex(number_of_data_bytes=16)).encode()
    if stored.maximum_address - stored.minimum_address > _MOST_BINARY_BYTES:
        raise InputError(f"{image} has parts too far apart for a .bin file.", "Use hex or uf2.")
    return bytes(stored.as_binary())


def _as_uf2(stored: BinFile, family: int | None) -> bytes:
    """Whole, aligned pages, which is all that the RP2040's boot loader takes."""
    # A page that segments share comes once for each, and is whole the last time.
    chunks = stored.segments.chunks(_UF2_PAGE, alignment=_UF2_PAGE, padding=b"\xff")
    pages = {chunk.address: chunk.data for chunk in chunks}
    flags = 0 if family is None else _UF2_HAS_FAMILY
    return b"".join(
        struct.pack(
            "<8I476sI",
            *(0x0A324655, 0x9E5D5157, flags, address, _UF2_PAGE, number, len(pages), family or 0),
            *(page, 0x0AB16F30),
        )
        for number, (address, page) in enumerate(pages.items())
    )
