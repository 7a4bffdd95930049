"""Reads samples from the files that `--input` and `--data` name."""

import math
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError, reading, suggestion
from microdeploy.files.saving import save_arrays
from microdeploy.names import unique
from microdeploy.validate.number_tables import read_table
from microdeploy.validate.samples import Port, Sample, split_samples

# In a `.npz` file, beside the inputs.
LABELS_ARRAY = "labels"
_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_KINDS = {
    **{suffix: suffix for suffix in (".npy", ".npz", ".bin")},
    **dict.fromkeys((".csv", ".tsv", ".txt"), ".csv"),
    **dict.fromkeys(_IMAGES, "image"),
}
# What NumPy, zipfile and Pillow raise for a damaged file, or for a header that claims terabytes.
DAMAGE = (
    *(ValueError, EOFError, MemoryError, OverflowError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)


def read_samples(paths: list[Path], ports: Sequence[Port]) -> list[Sample]:
    """A model with several inputs takes `.npz` files, or one file for each input."""
    if len(ports) > 1 and len(paths) == len(ports) and ".npz" not in map(kind_of, paths):
        return _zipped([_read(path, [port])[0] for path, port in zip(paths, ports, strict=True)])
    return [sample for path in paths for sample in _zipped(_read(path, ports))]


def write_outputs(path: Path, results: list[Sample], names: list[str]) -> None:
    """One array for each output. Several samples add a leading axis."""
    arrays, taken = {}, set[str]()
    for index, given in enumerate(names):
        column = np.stack([result[index] for result in results])
        name = unique(given.replace("\0", "_")[:1000] or f"output{index}", taken)
        arrays[name] = column if len(results) > 1 else column[0]
    save_arrays(path, arrays)


def kind_of(path: Path) -> str | None:
    """`.npy`, `.npz`, `.bin`, `.csv` or `image`. NumPy's files show in their content."""
    with reading(path, *DAMAGE), path.open("rb") as file:
        start = file.read(64)
        if start.startswith(b"\x93NUMPY"):
            return ".npy"
        if start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(file):
            if all(name.endswith(".npy") for name in zipfile.ZipFile(file).namelist()):
                return ".npz"
            hint = "From a spreadsheet, save it as CSV."
            raise InputError(f"{path} is a workbook or a zip archive, not NumPy arrays.", hint)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer.", "Fetch it with: git lfs pull")
    kind = _KINDS.get(path.suffix.lower())
    if kind in (".npy", ".npz"):
        raise InputError(f"{path} is truncated, or is not a file that NumPy saved.")
    return kind


def _zipped(columns: list[list[np.ndarray]]) -> list[Sample]:
    counts = [len(column) for column in columns]
    if len(set(counts)) > 1:
        raise InputError(f"The inputs have different numbers of samples: {counts}.")
    return [list(sample) for sample in zip(*columns, strict=True)]


def _read(path: Path, ports: Sequence[Port]) -> list[list[np.ndarray]]:
    kind = kind_of(path)
    with reading(path, *DAMAGE):
        arrays = _read_npz(path, ports) if kind == ".npz" else [_read_array(path, kind, ports)]
    return [
        split_samples(array, port, str(path)) for array, port in zip(arrays, ports, strict=True)
    ]


def _read_array(path: Path, kind: str | None, ports: Sequence[Port]) -> np.ndarray:
    if len(ports) != 1:
        raise InputError(
            f"The model has {len(ports)} inputs, and {path} holds one array.",
            "Give a .npz file, or one file for each input.",
        )
    if kind == ".npy":
        return np.asarray(np.load(path))
    if kind == ".bin":
        return _read_raw(path, ports[0])
    if kind == ".csv":
        return _read_csv(path, ports[0])
    if kind == "image":
        from microdeploy.validate.images import read_image

        return read_image(path, ports[0])
    raise InputError(f"{path} is not a .npy, .npz, .bin, .csv or image file.")


def _read_npz(path: Path, ports: Sequence[Port]) -> list[np.ndarray]:
    names = [port.name for port in ports]
    are_distinct = len(set(names)) == len(names)
    with np.load(path) as archive:
        unlabelled = [key for key in archive.files if key != LABELS_ARRAY]
        keys = names if are_distinct and set(names) <= set(archive.files) else unlabelled
        is_partly_named = are_distinct and keys is not names and set(keys) & set(names)
        if len(keys) != len(ports) or is_partly_named:
            hints = (suggestion(key, set(names) - set(keys)) for key in keys if key not in names)
            raise InputError(
                f"{path} holds the arrays {keys}, and the model's inputs are {names}.",
                f"{next(filter(None, hints), '')}Name each array after its input, or give exactly "
                "one for each, in order.",
            )
        return [np.asarray(archive[f"{key}.npy"]) for key in keys]


def _read_raw(path: Path, port: Port) -> np.ndarray:
    data = path.read_bytes()
    size = math.prod(port.shape) * np.dtype(port.dtype).itemsize
    if not data or len(data) % size:
        raise InputError(f"{path} has {len(data):,} bytes, and one sample has {size:,}.")
    stored = "uint8" if port.dtype == "bool" else port.dtype
    return np.frombuffer(data, stored).reshape(-1, *port.shape)


def _read_csv(path: Path, port: Port) -> np.ndarray:
    table, size = read_table(path), math.prod(port.shape)
    rows, columns = table.shape
    if columns == 1 and rows % size == 0:
        return table.reshape(-1, *port.shape)
    extents = [extent for extent in port.shape if extent != 1]
    if columns == size or (rows * columns == size and extents == [rows, columns]):
        return table
    hint = "A row holds one sample, and nothing else."
    if columns == size + 1:
        hint = "Remove any column of labels, times or row numbers. Labels go in --labels FILE."
    if columns == 2 * size or (columns == 2 and rows % size == 0):
        hint = "If its commas are decimal commas, separate the values by semicolons."
    raise InputError(
        f"{path} has the shape {table.shape}, with {columns} values a row, and the input "
        f"'{port.name}' {tuple(port.shape)} takes {size}.",
        hint,
    )
