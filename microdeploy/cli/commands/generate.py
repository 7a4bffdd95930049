from typing import Any

import click

from microdeploy.cli import console
from microdeploy.cli.options import project_options


@click.command("generate")
@project_options
def command(model: str | None, as_json: bool, **flags: Any) -> None:
    """Write a board project that builds without microdeploy."""
    from microdeploy.stages.firmware import generate_project
    from microdeploy.stages.settings import resolve_settings

    settings = resolve_settings(model, needs_board=True, **flags)
    project = generate_project(settings)
    if as_json:
        board = project.board.name
        console.emit_json({"project": project.path, "board": board, "platform": settings.platform})
    else:
        click.echo(f"Project: {project.path}")
