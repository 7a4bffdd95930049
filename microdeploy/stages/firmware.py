"""C library to board project to firmware image."""

from dataclasses import dataclass
from pathlib import Path

from microdeploy.errors import CheckError
from microdeploy.output_folder import OutputFolder
from microdeploy.progress import working_on
from microdeploy.project.footprint import Footprint, is_elf, measure
from microdeploy.project.platform import Instruments, Project
from microdeploy.project.platforms import PLATFORMS
from microdeploy.stages.instrumenting import instrumented_copy
from microdeploy.stages.library import compile_library
from microdeploy.stages.settings import Settings


@dataclass(frozen=True)
class Firmware:
    project: Project
    image: Path
    footprint: Footprint | None


def generate_project(settings: Settings, instruments: Instruments | None = None) -> Project:
    assert settings.board is not None
    library = compile_library(settings, settings.out / "model")
    cpu = settings.options.cpu
    project = Project(
        settings.out, settings.board, cpu, settings.app, library.metadata, library.sources
    )
    if instruments:
        project = instrumented_copy(project, library, instruments)
    OutputFolder(project.path).write(PLATFORMS[settings.platform].files(project))
    return project


def build_firmware(settings: Settings, instruments: Instruments | None = None) -> Firmware:
    project = generate_project(settings, instruments)
    with OutputFolder(project.path).locked(), working_on(f"Building for {project.board.name}"):
        image = PLATFORMS[settings.platform].build(project)
    footprint = measure(image) if is_elf(image) else None
    budget = None if instruments else settings.options.max_flash
    if footprint and budget is not None and footprint.flash_bytes > budget:
        needed = footprint.flash_bytes
        raise CheckError(
            f"The firmware takes {needed:,} bytes of flash; --max-flash allows {budget:,}."
        )
    return Firmware(project, image, footprint)
