"""Writes a file that the user asked for by name."""

from pathlib import Path

from microdeploy.errors import InputError


def save_text(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
