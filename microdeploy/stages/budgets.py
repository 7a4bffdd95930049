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


def check_limits(metadata: Metadata, settings: Settings, firmware: Footprint | None = None) -> None:
    options = settings.options
    for error in over_budget(metadata, firmware, options.max_ram, options.max_flash):
        raise error
    if settings.board:
        check_fit(settings.board, metadata)


def over_budget(
    metadata: Metadata, firmware: Footprint | None, max_ram: int | None, max_flash: int | None
) -> Iterator[CheckError]:
    """Without firmware, only the constants are known of the flash."""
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
    if options.max_ram is not None and usual.ram_bytes > options.max_ram:
        limit = f"--max-ram {options.max_ram:,}"
    elif options.pools or settings.board is None:
        limit = "its pools"
    else:
        limit = f"the RAM of {settings.board.name}"
    own = sum(function.estimated_cycles for function in metadata.functions)
    added = max(memory.estimated_extra_cycles - usual.estimated_extra_cycles, 0)
    _log.warning(
        "To fit %s, %s takes %s bytes instead of %s, at an estimated cost of %.1f%% in time.",
        limit,
        options.name,
        f"{memory.ram_bytes:,}",
        f"{usual.ram_bytes:,}",
        100 * added / max(own + usual.estimated_extra_cycles, 1),
    )
