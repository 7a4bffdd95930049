"""The stages read files, so what a caller holds in memory is lent to them as a file."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from microdeploy.errors import InputError, MicrodeployError
from microdeploy.files.saving import save_arrays
from microdeploy.model_files import relax_file

PathLike: TypeAlias = str | os.PathLike[str]
# A data file, or what it would hold: an array, or arrays by the names of the inputs.
Data: TypeAlias = PathLike | ArrayLike | Mapping[str, ArrayLike]


@contextmanager
def lending_folder() -> Iterator[Path]:
    """Errors name its files without it, since it is gone by the time that they are read."""
    with tempfile.TemporaryDirectory(prefix="microdeploy-") as folder:
        try:
            yield Path(folder)
        except MicrodeployError as error:
            prefix = folder + os.sep
            error.message, error.hint = (t.replace(prefix, "") for t in (error.message, error.hint))
            error.args = (str(error).replace(prefix, ""),)
            raise


def kept_model(model: Any) -> str | bytes | None:
    """A module is kept as its bytes, so that neither side can change the other's."""
    if model is None or isinstance(model, str | os.PathLike):
        return None if model is None else os.fspath(model)
    if relax_file.is_module(model):
        return relax_file.module_bytes(model)
    raise InputError(
        f"A model is a path or a Relax module, not {type(model).__name__}.",
        "Save it as a .tflite, .onnx or .pt2 file, and give that file's path.",
    )


def model_file(kept: str | bytes | None, folder: Path) -> str | None:
    if not isinstance(kept, bytes):
        return kept
    path = folder / "model.relax"
    path.write_bytes(kept)
    return str(path)


def data_file(data: Any, stem: Path) -> Path:
    """`data` if it is a path, or else a new file that holds it."""
    if isinstance(data, str | os.PathLike):
        return Path(data)
    try:
        if isinstance(data, Mapping):
            save_arrays(stem.with_suffix(".npz"), data)
            return stem.with_suffix(".npz")
        np.save(stem.with_suffix(".npy"), np.asarray(data), allow_pickle=False)
        return stem.with_suffix(".npy")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"`{stem.name}` is neither a path, an array nor a dictionary of arrays: {error}"
        ) from error
