"""Gathers what is known about a compiled model, from its metadata, its firmware and a profile."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from microdeploy.errors import CheckError, ToolError
from microdeploy.report import findings, profile
from microdeploy.report.built_sizes import measure_model
from microdeploy.report.document import report_document
from microdeploy.report.wording import Entry
from microdeploy.stages.firmware import Firmware, build_firmware
from microdeploy.stages.library import compile_library
from microdeploy.stages.settings import Settings


def report_model(
    settings: Settings, max_ram: int | None = None, max_flash: int | None = None
) -> Entry:
    """The budgets given here are only checked. What does not fit is reported, under `failures`."""
    options, board = settings.options, settings.board
    max_ram = options.max_ram if max_ram is None else max_ram
    max_flash = options.max_flash if max_flash is None else max_flash
    failures: list[str] = []
    warnings: list[str] = []
    try:
        metadata = _compile(settings)
    except CheckError:
        settings = replace(settings, options=replace(options, max_ram=None, max_flash=None))
        metadata = _compile(settings)
    firmware: Firmware | None = None
    try:
        firmware = build_firmware(settings) if board else None
    except CheckError as error:
        failures.append(" ".join(error.message.splitlines()))
    except ToolError as error:
        if max_flash is not None:
            raise
        warnings.append(f"Code and stack are unknown without a build. {error.message} {error.hint}")
    footprint = firmware.footprint if firmware else None
    built = None
    if firmware and footprint:
        built = measure_model(firmware.image, metadata, firmware.project.board.is_native)
    document = report_document(metadata, board, built, footprint, _profile(settings.out, metadata))
    if max_flash is not None and not board:
        warnings.append("Without --board, --max-flash checks the constants but not the code.")
    return {
        **document,
        "float_fallbacks": findings.float_fallbacks(document),
        "warnings": findings.warnings(document) + warnings,
        "failures": failures + findings.budget_failures(document, max_ram, max_flash),
    }


def _compile(settings: Settings) -> Entry:
    """Without its board, which would refuse a model that does not fit."""
    path = settings.out / "model" if settings.board else settings.out
    return compile_library(replace(settings, board=None), path).metadata


def _profile(folder: Path, metadata: Entry) -> Entry | None:
    """The last one that was taken, if it was of this very library."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads((folder / profile.FILE_NAME).read_text())
        expected = (profile.FORMAT_VERSION, metadata["model_hash"])
        if (saved["format_version"], saved["model_hash"]) == expected:
            return saved
    return None
