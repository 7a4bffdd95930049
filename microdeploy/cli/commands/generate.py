from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import project_options


@click.command("generate")
@project_options
def command(model: str | None, as_json: bool, **flags: Any) -> None:
    """Write a board project that builds without microdeploy."""
    project = microdeploy.Deployment(model).generate(**flags)
    if as_json:
        target = {"board": project.board, "platform": project.platform}
        console.emit_json({"project": project.path, **target})
    else:
        click.echo(f"Project: {project.path}")
