"""C library to board project."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from microdeploy.files.output_folder import OutputFolder
from microdeploy.project.arduino import Arduino
from microdeploy.project.baremetal import Baremetal
from microdeploy.project.platform import Instruments, Library, Project
from microdeploy.project.zephyr import Zephyr
from microdeploy.stages.compile import files_on_disk, held_library
from microdeploy.stages.settings import Settings

PLATFORMS = {"baremetal": Baremetal(), "zephyr": Zephyr(), "arduino": Arduino()}


def package_library(library: Library, settings: Settings) -> Path | None:
    """Adds what makes it a Zephyr module or an Arduino library, and returns that folder."""
    packaging = PLATFORMS[settings.platform].packaging(library)
    if packaging is None:
        return None
    folder, files = packaging
    OutputFolder(library.path / folder).write(files)
    return library.path / folder


def generate_project(settings: Settings) -> Project:
    with held_project(settings) as project:
        return project


@contextmanager
def held_project(settings: Settings, instruments: Instruments | None = None) -> Iterator[Project]:
    """Up to date, and out of any other build's reach for the length of a `with` block."""
    path, platform = settings.out, PLATFORMS[settings.platform]
    with held_library(settings, path / "model") as library:
        if instruments:
            # In a project of its own, so that the one that ships stays as it is.
            path /= instruments.name
            OutputFolder(path / "model").write(files_on_disk(library))
            library = replace(library, path=path / "model")
        if settings.platform == "zephyr":
            # The application takes the model in as a module.
            package_library(library, settings)
        project = Project(path, settings.target, library, settings.choices, instruments)
        folder, fingerprint = OutputFolder(path), project.firmware_hash
        is_same_model, had_files = folder.is_current(fingerprint), bool(folder.generated_files())
        if (folder.write(platform.files(project), fingerprint) or not is_same_model) and had_files:
            # Should the next build fail or never come, the old image must not pass for its result.
            platform.image(project).unlink(missing_ok=True)
        yield project
