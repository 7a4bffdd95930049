"""Instrumented firmware gets a project of its own, so that the one that ships stays as it is."""

import zlib
from dataclasses import replace

from microdeploy.files.output_folder import OutputFolder
from microdeploy.project.platform import Instruments, Project
from microdeploy.stages.library import Library, files_on_disk


def instrumented_copy(project: Project, library: Library, instruments: Instruments) -> Project:
    """The library is copied as it is on disk, with any edits."""
    path = project.path / instruments.name
    OutputFolder(path / library.path.relative_to(project.path)).write(files_on_disk(library))
    # With a hash of its own, a device that runs it is never taken for one that does not.
    own_hash = zlib.crc32(f"{project.metadata['model_hash']} {instruments.name}".encode())
    hashes = {"model_hash": f"{own_hash:08x}", "library_hash": project.metadata["model_hash"]}
    metadata = project.metadata | hashes
    return replace(
        project, path=path, app="host-driven", metadata=metadata, instruments=instruments
    )
