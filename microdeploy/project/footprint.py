"""How much memory firmware takes, and whether a board has it."""

from dataclasses import dataclass
from pathlib import Path

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from microdeploy.errors import CheckError
from microdeploy.metadata import Metadata, labels
from microdeploy.project.boards import Board

# The application's and the C library's static data, generously.
_FIRMWARE_STATIC_BYTES = 256


class FlashOverflowError(CheckError):
    needed: int


@dataclass(frozen=True)
class Footprint:
    flash_bytes: int
    # Static data and the reserved stack.
    ram_bytes: int


def measure(image: Path) -> Footprint | None:
    if not is_elf(image):
        return None
    flash = ram = 0
    with image.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                is_stored = section["sh_type"] != "SHT_NOBITS"
                flash += section["sh_size"] * is_stored
                ram += section["sh_size"] * bool(section["sh_flags"] & SH_FLAGS.SHF_WRITE)
    return Footprint(flash, ram)


def is_elf(path: Path) -> bool:
    """A native build on macOS is not."""
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def firmware_ram_bytes(board: Board) -> int:
    """What the firmware takes for itself, beside the model."""
    return board.baremetal.stack_size + _FIRMWARE_STATIC_BYTES


def describe_peak(metadata: Metadata) -> str:
    name = metadata.memory.peak_function
    peak = metadata.function(name)
    sources = labels(peak.source_ops if peak else [])
    return f"The peak is at the layer {name}" + (f" ({sources})." if sources else ".")


def check_fit(board: Board, metadata: Metadata) -> None:
    """What can be refused before anything is built."""
    elsewhere = sum(pool.bytes for pool in metadata.memory.external_pools if pool.section)
    needed = metadata.memory.ram_bytes - elsewhere
    if board.ram and needed > (available := board.ram.size - firmware_ram_bytes(board)):
        raise CheckError(
            f"{metadata.name} does not fit {board.name}: it needs {needed:,} bytes of RAM, and "
            f"{available:,} are available ({board.ram.size:,} less the firmware's own).\n"
            + describe_peak(metadata),
            "No plan is smaller. Make that layer's tensors smaller, or take a board with more RAM.",
        )
    check_flash(board, metadata, metadata.memory.constants_bytes)


def check_flash(board: Board, metadata: Metadata, needed: int) -> None:
    # Only the linker knows where a section of the user's own goes.
    if board.flash and needed > board.flash.size and not metadata.memory.constants_section:
        largest = max(metadata.functions, key=lambda entry: entry.constants_bytes)
        error = FlashOverflowError(
            f"{metadata.name} does not fit {board.name}: it needs at least {needed:,} bytes of "
            f"flash, and {board.flash.size:,} are available.\nThe layer with the most weights is "
            f"{largest.name}, with {largest.constants_bytes:,} bytes.",
            "Use fewer weights, or take a board with more flash.",
        )
        error.needed = needed
        raise error
