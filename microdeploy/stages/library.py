"""Model to C library."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from microdeploy.errors import CheckError
from microdeploy.model_file import read_model_file
from microdeploy.options import CompileOptions
from microdeploy.output_folder import OutputFolder
from microdeploy.progress import working_on
from microdeploy.project.footprint import check_fit, describe_peak
from microdeploy.project.platform import Library
from microdeploy.resources import installation_digest
from microdeploy.stages.settings import Settings

_log = logging.getLogger(__name__)


def compile_library(settings: Settings, path: Path) -> Library:
    options, folder = settings.options, OutputFolder(path)
    fingerprint = _fingerprint(settings)
    if not folder.is_current(fingerprint):
        with working_on(f"Compiling {settings.model} for {options.cpu.name}"):
            # Importing TVM takes seconds, which a library that is current should not cost.
            from microdeploy.compiler import compile_model

            files = compile_model(settings.model, options)
        _check_limits(json.loads(files["metadata.json"]), settings)
        folder.write(files, fingerprint)
    for name in folder.edited_files():
        _log.warning("%s was edited. Delete it to have it generated again.", path / name)
    metadata = json.loads((path / "metadata.json").read_text())
    _check_limits(metadata, settings)
    sources = [name for name in folder.generated_files() if name.endswith((".c", ".S"))]
    return Library(path, metadata, tuple(sorted(sources)))


def _fingerprint(settings: Settings) -> str:
    # A set prints in a different order in each process, and the CPU's name says as much.
    options = replace(settings.options, cpu=replace(settings.options.cpu, features=frozenset()))
    digest = hashlib.sha256(read_model_file(settings.model)[0])
    digest.update(f"{options!r} {installation_digest()}".encode())
    return digest.hexdigest()


def _check_limits(metadata: dict[str, Any], settings: Settings) -> None:
    _check_budgets(metadata, settings.options)
    if settings.board:
        check_fit(settings.board, metadata)


def _check_budgets(metadata: dict[str, Any], options: CompileOptions) -> None:
    ram, constants = metadata["memory"]["ram_bytes"], metadata["memory"]["constants_bytes"]
    if options.max_ram is not None and ram > options.max_ram:
        raise CheckError(
            f"{options.name} needs {ram:,} bytes of RAM, and --max-ram allows {options.max_ram:,}.",
            describe_peak(metadata),
        )
    if options.max_flash is not None and constants > options.max_flash:
        raise CheckError(
            f"{options.name} needs {constants:,} bytes of flash for its constants alone, and "
            f"--max-flash allows {options.max_flash:,}."
        )
