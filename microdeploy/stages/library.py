"""Model to C library."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path

from microdeploy.model_file import model_contents
from microdeploy.output_folder import OutputFolder
from microdeploy.progress import working_on
from microdeploy.project.platform import Library
from microdeploy.resources import installation_digest
from microdeploy.stages.budgets import check_limits, warn_if_squeezed, with_board_budget
from microdeploy.stages.plugins import warn_of_idle_plugins
from microdeploy.stages.settings import Settings
from microdeploy.stages.tuning_log import announce_choices, with_tuning_log

_log = logging.getLogger(__name__)


def compile_library(settings: Settings, path: Path) -> Library:
    settings = replace(settings, options=with_board_budget(settings))
    settings = replace(settings, options=with_tuning_log(settings))
    options, folder = settings.options, OutputFolder(path)
    fingerprint = _fingerprint(settings)
    if not folder.is_current(fingerprint):
        with working_on(f"Compiling {settings.model} for {options.cpu.name}"):
            # Importing TVM takes seconds, which a library that is current should not cost.
            from microdeploy.compiler import compile_model

            files = compile_model(settings.model, options)
        check_limits(json.loads(files["metadata.json"]), settings)
        folder.write(files, fingerprint)
    for name in folder.edited_files():
        _log.warning("%s was edited. Delete it to have it generated again.", path / name)
    metadata = json.loads((path / "metadata.json").read_text())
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
