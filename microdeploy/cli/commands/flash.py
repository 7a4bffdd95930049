import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from microdeploy.cli import console
from microdeploy.cli.options import PATH, flash_options
from microdeploy.errors import InputError


@click.command("flash")
@flash_options
@click.option("--image", type=PATH, metavar="FILE.elf", help="Flash this, and build nothing.")
@click.option("--dry-run", is_flag=True, help="Print the command, and touch no board.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="The time that flashing may take.  [default: 120]",
)
def command(
    model: str | None,
    as_json: bool,
    image: Path | None,
    dry_run: bool,
    timeout: float | None,
    **flags: Any,
) -> None:
    """Put the firmware on a board."""
    from microdeploy.stages.flashing import flash_file, flash_model
    from microdeploy.stages.settings import resolve_board, resolve_settings

    if image:
        del flags["name"]
        board, choices = resolve_board(**flags)
        if board is None:
            raise InputError("--image needs the board to put it on.", "Name it with --board.")
        flashed = flash_file(image, board, choices, dry_run, timeout)
    else:
        flashed = flash_model(resolve_settings(model, needs_board=True, **flags), dry_run, timeout)
    if as_json:
        console.emit_json({**asdict(flashed), "flashed": bool(flashed.runner) and not dry_run})
    elif flashed.runner is None:
        click.echo(f"{flashed.board} is emulated: `run` and `monitor` start {flashed.image}.")
    elif dry_run:
        click.echo(shlex.join(flashed.command))
    else:
        click.echo(f"Flashed {flashed.image} to {flashed.board}.")
