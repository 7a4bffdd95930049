"""Instrumented firmware gets a project of its own, so that the one that ships stays as it is."""

from dataclasses import replace

from microdeploy.files.output_folder import OutputFolder
from microdeploy.project.platform import Instruments, Project
from microdeploy.stages.compile import Library, files_on_disk


def instrumented_copy(project: Project, library: Library, instruments: Instruments) -> Project:
    """The library is copied as it is on disk, with any edits."""
    path = project.path / instruments.name
    OutputFolder(path / library.path.relative_to(project.path)).write(files_on_disk(library))
    return replace(project, path=path, app="host-driven", instruments=instruments)
