from pathlib import Path

import click

from microdeploy.cli import console
from microdeploy.cli.options import output_options
from microdeploy.sizes import format_size

_LEVELS = """
emulator: run in an emulator.  built: built only.  generated: generated only.
Nothing here has been run on hardware."""


@click.command("boards")
@output_options
def command(as_json: bool) -> None:
    """List the boards, and how far each was checked."""
    from microdeploy.project.boards import all_boards
    from microdeploy.stages.config import find_config

    config = find_config(Path.cwd())
    boards = all_boards(config.parent if config else Path())
    if as_json:
        console.emit_json(
            [
                {
                    "name": board.name,
                    "aliases": board.aliases,
                    "cpu": board.cpu,
                    "ram_bytes": board.ram and board.ram.size,
                    "flash_bytes": board.flash and board.flash.size,
                    "is_hardware": board.is_hardware,
                    "platforms": {name: table.support for name, table in board.platforms.items()},
                    "description": board.description,
                }
                for board in boards
            ]
        )
        return
    rows = []
    for board in boards:
        sizes = [format_size(region.size) if region else "-" for region in (board.ram, board.flash)]
        levels = ", ".join(f"{name}: {table.support}" for name, table in board.platforms.items())
        rows.append([board.name, board.cpu, *sizes, levels, board.description])
    console.emit_table(["Board", "CPU", "RAM", "Flash", "Support", "Description"], rows)
    click.echo(_LEVELS)
