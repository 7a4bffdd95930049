"""Gathers what is known about a compiled model, from its metadata, its firmware and a profile."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from microdeploy.errors import CheckError, ToolError
from microdeploy.metadata import Metadata
from microdeploy.project.footprint import flash_over_budget, ram_over_budget
from microdeploy.report import profile
from microdeploy.report.built_sizes import measure_model
from microdeploy.report.document import Report, report_document
from microdeploy.stages.build import build_firmware
from microdeploy.stages.compile import as_compiled, compile_library
from microdeploy.stages.settings import Settings


def report_model(
    settings: Settings, max_ram: int | None = None, max_flash: int | None = None
) -> Report:
    """The budgets given here are only checked. What does not fit is reported, under `failures`."""
    board = settings.board
    errors: list[CheckError | None] = []
    warnings: list[str] = []
    firmware = metadata = None
    try:
        firmware = build_firmware(settings) if board else None
        metadata = (
            firmware.project if firmware else compile_library(settings, settings.out)
        ).metadata
    except CheckError as error:
        errors.append(error)
    except ToolError as error:
        if not board or max_flash is not None or settings.options.max_flash is not None:
            raise
        warnings.append(f"Code and stack are unknown without a build. {error.message} {error.hint}")
        metadata = compile_library(settings, settings.out / "model").metadata
    metadata = metadata or _describe_refused(settings)
    footprint = firmware.footprint if firmware else None
    built = measure_model(firmware.image, firmware.project) if firmware and footprint else None
    document = report_document(metadata, board, built, footprint, _profile(settings.out, metadata))
    if max_flash is not None and not board:
        warnings.append("Without --board, --max-flash checks the constants but not the code.")
    errors += [
        ram_over_budget(metadata, max_ram),
        flash_over_budget(metadata, footprint, max_flash),
    ]
    failures = [" ".join(str(error).splitlines()) for error in errors if error]
    return document.model_copy(
        update={"warnings": document.warnings + warnings, "failures": failures}
    )


def _describe_refused(settings: Settings) -> Metadata:
    """A library that breaks a limit may never have been written."""
    from microdeploy.compiler import compile_model

    return Metadata.from_json(
        compile_model(settings.model, as_compiled(settings).options)["metadata.json"]
    )


def _profile(folder: Path, metadata: Metadata) -> dict[str, Any] | None:
    """The last one that was taken, if it was of this very library."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads((folder / profile.FILE_NAME).read_text())
        expected = (profile.FORMAT_VERSION, metadata.model_hash)
        if (saved["format_version"], saved["model_hash"]) == expected:
            return saved
    return None
