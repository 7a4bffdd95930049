import os
from pathlib import Path

import click

from microdeploy.cli import console
from microdeploy.cli.options import PATH, output_options
from microdeploy.errors import InputError


@click.command("init")
@click.argument("model", type=PATH, required=False)
@click.option("--board", default="host", show_default=True, help="The board to build for.")
@click.option("--name", help="The prefix of the library's files and symbols.")
@output_options
def command(model: Path | None, board: str, name: str | None, as_json: bool) -> None:
    """Write a commented microdeploy.toml in this folder."""
    from microdeploy.config.file import FILE_NAME, FORMAT_VERSION
    from microdeploy.files.saving import save_bytes
    from microdeploy.model_files.reading import read_model_file
    from microdeploy.names import library_name
    from microdeploy.project.boards import find_board
    from microdeploy.resources import render

    if model:
        read_model_file(model)
    found = find_board(board, [Path()])
    text = render(
        "microdeploy.toml.j2",
        format_version=FORMAT_VERSION,
        board=board if board.lower().endswith(".toml") else found.name,
        name=library_name(name or (model.stem if model else "model")),
        path=model and model.as_posix(),
    )
    if os.path.lexists(FILE_NAME):
        raise InputError(f"{FILE_NAME} already exists.", "Edit it, or move it away.")
    try:
        save_bytes(Path(FILE_NAME), text.encode())
    except UnicodeEncodeError as error:
        raise InputError("TOML cannot hold a path that is not UTF-8.", "Rename it.") from error
    if as_json:
        console.emit_json({"config": FILE_NAME})
    else:
        step = "run `microdeploy validate`" if model else "name your model in it"
        click.echo(f"Wrote {FILE_NAME}. Next, {step}.")
