from dataclasses import asdict

import click

import microdeploy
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
    boards = microdeploy.list_boards()
    if as_json:
        console.emit_json([asdict(board) for board in boards])
        return
    rows = []
    for board in boards:
        sizes = [format_size(n) if n else "-" for n in (board.ram_bytes, board.flash_bytes)]
        levels = ", ".join(f"{name}: {level}" for name, level in board.platforms.items())
        rows.append([board.name, board.cpu, *sizes, levels, board.description])
    console.emit_table(["Board", "CPU", "RAM", "Flash", "Support", "Description"], rows)
    click.echo(_LEVELS)
