"""C library to Model Library Format archive."""

import os
from contextlib import suppress
from pathlib import Path

from microdeploy.emit.model_library_format import archive_bytes
from microdeploy.files.saving import save_bytes
from microdeploy.project.platform import Library
from microdeploy.stages.compile import files_on_disk


def write_archive(library: Library, path: Path) -> Path:
    """The library goes in as it is on disk, with any edits."""
    files = files_on_disk(library)
    # With a fixed date, `make` would take a newly unpacked model for one that it has built.
    newest = max((library.path / name).stat().st_mtime for name in files)
    epoch = os.environ.get("SOURCE_DATE_EPOCH", "")
    data = archive_bytes(files, int(epoch) if epoch.isdecimal() else int(newest))
    with suppress(OSError):
        if path.is_file() and path.read_bytes() == data:
            return path
    save_bytes(path, data)
    return path
