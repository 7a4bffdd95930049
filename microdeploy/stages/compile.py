"""Model to C library."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from microdeploy.errors import InputError
from microdeploy.files.output_folder import OutputFolder
from microdeploy.files.text_files import read_text
from microdeploy.metadata import Metadata
from microdeploy.model_files.reading import model_contents
from microdeploy.progress import working_on
from microdeploy.project.platform import Library
from microdeploy.resources import installation_digest
from microdeploy.stages.budgets import check_limits, warn_if_squeezed, with_board_budget
from microdeploy.stages.plugins import warn_of_idle_plugins
from microdeploy.stages.settings import Settings
from microdeploy.stages.tuning_log import announce_choices, with_tuning_log

_log = logging.getLogger(__name__)


def as_compiled(settings: Settings) -> Settings:
    """With what the board's RAM and a tuning log add to the options."""
    settings = replace(settings, options=with_board_budget(settings))
    return replace(settings, options=with_tuning_log(settings))


def compile_library(settings: Settings, path: Path) -> Library:
    with held_library(settings, path) as library:
        return library


@contextmanager
def held_library(settings: Settings, path: Path) -> Iterator[Library]:
    """Up to date, and out of any other build's reach for the length of a `with` block."""
    settings = as_compiled(settings)
    folder, fingerprint = OutputFolder(path), _fingerprint(settings)
    # Before the lock, which would make a folder even for a model that is refused.
    files = None if folder.is_current(fingerprint) else _compile(settings)
    with OutputFolder(settings.out).locked(), folder.locked():
        if not folder.is_current(fingerprint):
            files = files or _compile(settings)
            # A model that was replaced meanwhile must not pass for the one that was there before.
            folder.write(files, fingerprint if _fingerprint(settings) == fingerprint else "")
        yield _checked(settings, folder)


def files_on_disk(library: Library) -> dict[str, str]:
    """The text of each generated file as it is now, with any edits."""
    names = OutputFolder(library.path).generated_files()
    return {name: read_text(library.path / name) for name in names}


def _compile(settings: Settings) -> dict[str, str]:
    with working_on(f"Compiling {settings.model} for {settings.options.cpu.name}"):
        # Importing TVM takes seconds, which a library that is current should not cost.
        from microdeploy.compiler import compile_model

        files = compile_model(settings.model, settings.options)
    check_limits(Metadata.from_json(files["metadata.json"]), settings)
    return files


def _checked(settings: Settings, folder: OutputFolder) -> Library:
    options, path = settings.options, folder.path
    for name in folder.edited_files():
        _log.warning("%s was edited. Delete it to have it generated again.", path / name)
    try:
        metadata = Metadata.from_json((path / "metadata.json").read_bytes())
    except ValueError as error:
        hint = "Delete it, or move it away, to have it generated again."
        raise InputError(f"{path / 'metadata.json'} is damaged.", hint) from error
    check_limits(metadata, settings)
    warn_if_squeezed(metadata, settings)
    announce_choices(metadata, settings)
    warn_of_idle_plugins(metadata, options)
    sources = [name for name in folder.generated_files() if name.endswith((".c", ".S"))]
    return Library(path, metadata, tuple(sorted(sources)))


def _fingerprint(settings: Settings) -> str:
    # A set prints in a different order in each process, and the CPU's name says as much.
    options = replace(settings.options, cpu=replace(settings.options.cpu, features=frozenset()))
    digest = hashlib.sha256(b"".join(model_contents(settings.model)))
    digest.update(f"{options!r} {installation_digest()}".encode())
    return digest.hexdigest()
