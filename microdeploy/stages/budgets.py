"""What a board and the options allow a model, and what to say when that matters."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from microdeploy.errors import CheckError
from microdeploy.metadata import Metadata
from microdeploy.options import CompileOptions
from microdeploy.project.footprint import Footprint, check_fit, describe_peak, firmware_ram_bytes
from microdeploy.stages.settings import Settings

_log = logging.getLogger(__name__)


def with_board_budget(settings: Settings) -> CompileOptions:
    board = settings.board
    if board is None or board.ram is None:
        return settings.options
    return replace(settings.options, board_ram=board.ram.size - firmware_ram_bytes(board))


def check_limits(metadata: Metadata, settings: Settings) -> None:
    """The planner gives the least that is possible where it cannot meet a budget."""
    options, memory = settings.options, metadata.memory
    if options.max_ram is not None and memory.ram_bytes > options.max_ram:
        raise CheckError(
            f"{metadata.name} needs at least {memory.ram_bytes:,} bytes of RAM, and --max-ram "
            f"allows {options.max_ram:,}.",
            describe_peak(metadata),
        )
    if options.flash_correction is None:
        check_least_flash(metadata, options, memory.estimated_flash_bytes, "the code is estimated")
    if settings.board:
        check_fit(settings.board, metadata)


def check_least_flash(metadata: Metadata, options: CompileOptions, least: int, rest: str) -> None:
    if options.max_flash is not None and least > options.max_flash:
        within = "" if options.max_ram is None else f" within --max-ram {options.max_ram:,}"
        raise CheckError(
            f"{metadata.name} needs at least {least:,} bytes of flash{within}, and --max-flash "
            f"allows {options.max_flash:,}.",
            f"Its constants take {metadata.memory.constants_bytes:,} of them, and {rest}.",
        )


def over_budget(
    metadata: Metadata, firmware: Footprint | None, max_ram: int | None, max_flash: int | None
) -> Iterator[CheckError]:
    """For limits that only check. Without firmware, only the constants are known of the flash."""
    name, ram = metadata.name, metadata.memory.ram_bytes
    if max_ram is not None and ram > max_ram:
        message = f"{name} needs {ram:,} bytes of RAM, and --max-ram allows {max_ram:,}."
        yield CheckError(message, describe_peak(metadata))
    flash = firmware.flash_bytes if firmware else metadata.memory.constants_bytes
    if max_flash is not None and flash > max_flash:
        what = "The firmware takes" if firmware else f"The constants of {name} alone take"
        yield CheckError(f"{what} {flash:,} bytes of flash, and --max-flash allows {max_flash:,}.")


def warn_if_squeezed(metadata: Metadata, settings: Settings) -> None:
    memory, options = metadata.memory, settings.options
    if not (usual := memory.without_budget):
        return
    limits = []
    if options.max_ram is not None and usual.ram_bytes > options.max_ram:
        limits.append(f"--max-ram {options.max_ram:,}")
    flash = usual.estimated_flash_bytes + (options.flash_correction or 0)
    if options.max_flash is not None and flash > options.max_flash:
        limits.append(f"--max-flash {options.max_flash:,}")
    board = settings.board
    place = f"the RAM of {board.name}" if board and not options.pools else "its pools"
    added = metadata.estimated_cycles / max(usual.estimated_cycles, 1) - 1
    _log.warning(
        f"To fit {' and '.join(limits) or place}, {options.name} takes {memory.ram_bytes:,} bytes "
        f"of RAM instead of {usual.ram_bytes:,}, and about {memory.estimated_flash_bytes:,} of "
        f"flash instead of {usual.estimated_flash_bytes:,}, at an estimated cost of "
        f"{max(added, 0):.1%} in time."
    )
