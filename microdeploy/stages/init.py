"""A commented `microdeploy.toml` to start from."""

import os
from pathlib import Path

from microdeploy.config.file import FILE_NAME, FORMAT_VERSION
from microdeploy.errors import InputError
from microdeploy.files.saving import save_text
from microdeploy.model_files.reading import read_model_file
from microdeploy.names import library_name
from microdeploy.project.boards import find_board
from microdeploy.resources import render


def write_config(model: Path | None, board: str = "host", name: str | None = None) -> str:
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
        # Where the locale is ASCII, a path in UTF-8 comes as escaped bytes.
        save_text(Path(FILE_NAME), text.encode(errors="surrogateescape").decode())
    except UnicodeError as error:
        raise InputError("TOML cannot hold a path that is not UTF-8.", "Rename it.") from error
    return FILE_NAME
