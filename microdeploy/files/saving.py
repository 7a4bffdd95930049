"""Writes files so that an interruption or a full disk never leaves half of one."""

import errno
import io
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile

import numpy as np
from numpy.typing import ArrayLike

from microdeploy.errors import InputError, MicrodeployError, ToolError

# The machine's trouble, as against a path that cannot be written to.
_MACHINE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


def check_writable(*paths: Path | None) -> None:
    """Before the work whose results these files are to hold. It leaves nothing behind."""
    for path in filter(None, paths):
        try:
            if path.is_dir():
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
            if path.is_file() or not path.exists():
                _try_folder(Path(os.path.realpath(path)).parent)
        except OSError as error:
            raise cannot_write(path, error) from error


def check_writable_folder(path: Path) -> None:
    try:
        _try_folder(path.absolute())
    except OSError as error:
        raise cannot_write(path, error) from error


def _try_folder(path: Path) -> None:
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    tempfile.TemporaryFile(dir=nearest).close()


def save_text(path: Path, text: str) -> None:
    save_bytes(path, text.encode(errors="replace"))


def save_bytes(path: Path, data: bytes) -> None:
    """For a file that the user asked for by name, which may be a link, a pipe or a device."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)
        else:
            replace_file(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise cannot_write(path, error) from error


def save_arrays(path: Path, arrays: Mapping[str, ArrayLike], compression: int = ZIP_STORED) -> None:
    """Not by `np.savez`, whose keyword arguments would clash with an array named `file`."""
    data = io.BytesIO()
    with ZipFile(data, "w", compression) as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.asarray(values), allow_pickle=False)
    save_bytes(path, data.getvalue())


def replace_file(path: Path, data: bytes) -> None:
    partial = path.with_name(f".{path.name[:64]}.{os.getpid()}.part")
    try:
        write_through(partial, data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_through(path: Path, data: bytes) -> None:
    """Some file systems report a full disk only when the data reach it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def cannot_write(path: Path, error: OSError) -> MicrodeployError:
    if error.errno in _MACHINE_ERRORS:
        return ToolError(f"Cannot write {path}: {error.strerror}.", "Make room, and run again.")
    is_blocked = error.errno in (errno.EEXIST, errno.ENOTDIR)
    reason = "a file is in the way" if is_blocked else error.strerror or error
    return InputError(f"Cannot write {path}: {reason}.")
