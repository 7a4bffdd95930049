"""C library to board project to firmware image."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from microdeploy.errors import CheckError
from microdeploy.files.output_folder import OutputFolder
from microdeploy.progress import working_on
from microdeploy.project.footprint import Footprint, is_elf, measure
from microdeploy.project.platform import Instruments, Library, Project
from microdeploy.project.platforms import PLATFORMS
from microdeploy.stages.compile import held_library
from microdeploy.stages.instrumenting import instrumented_copy
from microdeploy.stages.settings import Settings


@dataclass(frozen=True)
class Firmware:
    project: Project
    image: Path
    footprint: Footprint | None
    digest: str = ""


def package_library(library: Library, settings: Settings) -> Path | None:
    """Adds what makes it a Zephyr module or an Arduino library, and returns that folder."""
    packaging = PLATFORMS[settings.platform].packaging(library)
    if packaging is None:
        return None
    folder, files = packaging
    OutputFolder(library.path / folder).write(files)
    return library.path / folder


def generate_project(settings: Settings, instruments: Instruments | None = None) -> Project:
    with held_library(settings, settings.out / "model") as library:
        return _write_project(settings, library, instruments)


def _write_project(
    settings: Settings, library: Library, instruments: Instruments | None
) -> Project:
    assert settings.board is not None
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
    platform, folder = PLATFORMS[settings.platform], OutputFolder(project.path)
    fingerprint = project.firmware_hash
    is_same_model = folder.is_current(fingerprint)
    had_files = bool(folder.generated_files())
    if (folder.write(platform.files(project), fingerprint) or not is_same_model) and had_files:
        # Should the next build fail or never come, the old image must not pass for its result.
        platform.image(project).unlink(missing_ok=True)
    return project


def build_firmware(settings: Settings, instruments: Instruments | None = None) -> Firmware:
    with held_library(settings, settings.out / "model") as library:
        return _build(settings, _write_project(settings, library, instruments))


@contextmanager
def held_firmware(firmware: Firmware, settings: Settings) -> Iterator[None]:
    """Keeps other builds from its image, which is built again if one has replaced it."""
    with OutputFolder(settings.out).locked():
        if image_digest(firmware.image) != firmware.digest:
            build_firmware(settings, firmware.project.instruments)
        yield


def image_digest(image: Path) -> str:
    return hashlib.sha256(image.read_bytes()).hexdigest() if image.is_file() else ""


def _build(settings: Settings, project: Project) -> Firmware:
    platform = PLATFORMS[settings.platform]
    image = platform.image(project)
    if not platform.is_built(project):
        with working_on(f"Building for {project.board.name}"):
            image = platform.build(project)
    footprint = measure(image) if is_elf(image) else None
    budget = None if project.instruments else settings.options.max_flash
    if footprint and budget is not None and footprint.flash_bytes > budget:
        needed = footprint.flash_bytes
        raise CheckError(
            f"The firmware takes {needed:,} bytes of flash; --max-flash allows {budget:,}."
        )
    return Firmware(project, image, footprint, image_digest(image))
