import click

from microdeploy.cli import console
from microdeploy.cli.options import output_options
from microdeploy.sizes import format_size


@click.command("boards")
@output_options
def command(as_json: bool) -> None:
    """List the boards."""
    from microdeploy.project.boards import board_names, find_board

    boards = [find_board(name) for name in board_names()]
    if as_json:
        console.emit_json(
            [
                {
                    "name": board.name,
                    "cpu": board.cpu,
                    "ram_bytes": board.ram and board.ram.size,
                    "flash_bytes": board.flash and board.flash.size,
                    "description": board.description,
                }
                for board in boards
            ]
        )
        return
    rows = []
    for board in boards:
        sizes = [format_size(region.size) if region else "-" for region in (board.ram, board.flash)]
        rows.append([board.name, board.cpu, *sizes, board.description])
    console.emit_table(["Board", "CPU", "RAM", "Flash", "Description"], rows)
