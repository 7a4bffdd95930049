from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import PATH, clock_option, device_options


@click.command("profile")
@device_options
@clock_option
@click.option(
    "--input", "--data", "data", type=PATH, metavar="FILE", help="Use its first sample as input."
)
@click.option("--no-fuse", is_flag=True, help="Give each operator a function of its own.")
@click.option("--csv", type=PATH, metavar="FILE", help="Write one row for each layer.")
def command(model: str | None, as_json: bool, no_fuse: bool, **flags: Any) -> None:
    """Measure each function on a board."""
    profile = microdeploy.Deployment(model).profile(fuse=not no_fuse, **flags)
    if as_json:
        console.emit_json(profile.document)
    else:
        click.echo(profile.text)
