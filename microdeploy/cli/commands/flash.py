import shlex
from dataclasses import asdict
from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import PATH, flash_options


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
def command(model: str | None, as_json: bool, dry_run: bool, **flags: Any) -> None:
    """Put the firmware on a board."""
    flashed = microdeploy.Deployment(model).flash(dry_run=dry_run, **flags)
    if as_json:
        console.emit_json({**asdict(flashed), "flashed": bool(flashed.runner) and not dry_run})
    elif flashed.runner is None:
        click.echo(f"{flashed.board} is emulated: `run` and `monitor` start {flashed.image}.")
    elif dry_run:
        click.echo(shlex.join(flashed.command))
    else:
        click.echo(f"Flashed {flashed.image} to {flashed.board}.")
