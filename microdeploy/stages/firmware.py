"""C library to board project to firmware image."""

from dataclasses import dataclass, replace
from pathlib import Path

from microdeploy.errors import CheckError
from microdeploy.output_folder import OutputFolder
from microdeploy.progress import working_on
from microdeploy.project.footprint import Footprint, is_elf, measure
from microdeploy.project.platform import Instruments, Library, Project
from microdeploy.project.platforms import PLATFORMS
from microdeploy.stages.instrumenting import instrumented_copy
from microdeploy.stages.library import compile_library
from microdeploy.stages.settings import Settings


@dataclass(frozen=True)
class Firmware:
    project: Project
    image: Path
    footprint: Footprint | None


def package_library(library: Library, settings: Settings) -> Path | None:
    """Adds what makes it a Zephyr module or an Arduino library, and returns that folder."""
    packaging = PLATFORMS[settings.platform].packaging(library)
    if packaging is None:
        return None
    folder, files = packaging
    OutputFolder(library.path / folder).write(files)
    return library.path / folder


def generate_project(settings: Settings, instruments: Instruments | None = None) -> Project:
    assert settings.board is not None
    library = compile_library(settings, settings.out / "model")
    cpu = settings.options.cpu
    project = Project(
        settings.out,
        settings.board,
        cpu,
        settings.app,
        library.metadata,
        library.sources,
        options=settings.firmware,
    )
    if instruments:
        project = instrumented_copy(project, library, instruments)
    if settings.platform == "zephyr":
        # The application takes the model in as a module.
        package_library(replace(library, path=project.path / "model"), settings)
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
