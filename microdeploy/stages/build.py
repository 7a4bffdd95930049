"""Board project to firmware image."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from microdeploy.files.output_folder import OutputFolder
from microdeploy.progress import working_on
from microdeploy.project.footprint import Footprint, measure
from microdeploy.project.platform import Instruments, Project
from microdeploy.stages.budgets import check_limits
from microdeploy.stages.generate import PLATFORMS, held_project
from microdeploy.stages.settings import Settings


@dataclass(frozen=True)
class Firmware:
    project: Project
    image: Path
    footprint: Footprint | None
    digest: str


def build_firmware(settings: Settings, instruments: Instruments | None = None) -> Firmware:
    platform = PLATFORMS[settings.platform]
    with held_project(settings, instruments) as project:
        if not platform.is_built(project):
            with working_on(f"Building for {project.board.name}"):
                platform.build(project)
        image = platform.image(project)
        footprint = measure(image)
        if not instruments:
            check_limits(project.metadata, settings, footprint)
        return Firmware(project, image, footprint, image_digest(image))


@contextmanager
def held_firmware(firmware: Firmware, settings: Settings) -> Iterator[None]:
    """Keeps other builds from its image, which is built again if one has replaced it."""
    with OutputFolder(settings.out).locked():
        if image_digest(firmware.image) != firmware.digest:
            build_firmware(settings, firmware.project.instruments)
        yield


def image_digest(image: Path) -> str:
    return hashlib.sha256(image.read_bytes()).hexdigest() if image.is_file() else ""
