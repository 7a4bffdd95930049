"""Reads samples from the files that `--input` and `--data` name."""

import logging
import math
import tokenize
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from microdeploy.config.options import Choices, ValueKind
from microdeploy.errors import InputError, reading, suggestion
from microdeploy.files.saving import save_arrays
from microdeploy.names import unique
from microdeploy.validate.number_tables import read_table
from microdeploy.validate.samples import (
    Port,
    Sample,
    is_quantized,
    real_range,
    split_samples,
    value_kind,
)
from microdeploy.validate.sound_files import is_bare_sound, open_sound, sound_samples
from microdeploy.validate.table_columns import assign_columns

_log = logging.getLogger(__name__)

# In a `.npz` file, beside the inputs.
LABELS_ARRAY = "labels"
_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_KINDS = {
    **{suffix: suffix for suffix in (".npy", ".npz", ".bin")},
    **dict.fromkeys((".csv", ".tsv", ".txt"), ".csv"),
    **dict.fromkeys(_IMAGES, "image"),
    **dict.fromkeys((".wav", ".wave", ".flac"), "sound"),
}
# What NumPy, zipfile and Pillow raise for a damaged file.
_DAMAGE = (
    *(ValueError, EOFError, OverflowError, NotImplementedError),
    *(zipfile.BadZipFile, zlib.error, tokenize.TokenError),
)
_DEFAULTS = Choices()


@dataclass(frozen=True)
class DataFile:
    """Read as far as it can be without the model, so that a bad one costs no compile."""

    path: Path
    kind: str
    # An array, a `NumberTable`, bytes, a picture, a sound, or the names of an archive's arrays.
    content: Any
    choices: Choices

    def array(self, name: str) -> np.ndarray:
        """Of an archive, which may hold others that nobody needs."""
        with reading(self.path, *_DAMAGE), zipfile.ZipFile(self.path) as archive:
            member = archive.getinfo(f"{name}.npy")
            return _load_array(archive.open(member), member.file_size)


def open_data(path: Path, choices: Choices = _DEFAULTS) -> DataFile:
    kind = kind_of(path)
    if kind is None:
        raise InputError(f"{path} is not a .npy, .npz, .bin, .csv, image or WAV file.")
    with reading(path, *_DAMAGE):
        return DataFile(path, kind, _content(path, kind, choices), choices)


def samples_in(files: list[DataFile], ports: Sequence[Port]) -> list[Sample]:
    """A model with several inputs takes `.npz` files, or one file for each input."""
    if len(ports) > 1 and len(files) == len(ports) and all(f.kind != ".npz" for f in files):
        return _zipped([_read(file, [port])[0] for file, port in zip(files, ports, strict=True)])
    return [sample for file in files for sample in _zipped(_read(file, ports))]


def announce(path: Path, count: int, noun: str, *phrases: str) -> None:
    """The one line that says how a file was read."""
    text = "; ".join([f"{count:,} {noun}{'s' * (count != 1)}", *phrases])
    _log.info("%s: %s.", path, text, extra={"phrases": phrases})


def write_outputs(path: Path, results: list[Sample], names: list[str]) -> None:
    """One array for each output. Several samples add a leading axis."""
    arrays, taken = {}, set[str]()
    for index, given in enumerate(names):
        column = np.stack([result[index] for result in results])
        name = unique(given.replace("\0", "_")[:1000] or f"output{index}", taken)
        arrays[name] = column if len(results) > 1 else column[0]
    save_arrays(path, arrays)


def kind_by_suffix(path: Path) -> str | None:
    return _KINDS.get(path.suffix.lower())


def kind_of(path: Path) -> str | None:
    """`.npy`, `.npz`, `.bin`, `.csv`, `image` or `sound`. NumPy's files show in their content."""
    with reading(path, *_DAMAGE), path.open("rb") as file:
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
    kind = kind_by_suffix(path)
    if kind in (".npy", ".npz"):
        raise InputError(f"{path} is truncated, or is not a file that NumPy saved.")
    return kind


def _zipped(columns: list[list[np.ndarray]]) -> list[Sample]:
    counts = [len(column) for column in columns]
    if len(set(counts)) > 1:
        raise InputError(f"The inputs have different numbers of samples: {counts}.")
    return [list(sample) for sample in zip(*columns, strict=True)]


def _content(path: Path, kind: str, choices: Choices) -> Any:
    if kind == ".npy":
        return _load_array(path.open("rb"), path.stat().st_size)
    if kind == ".npz":
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"its array {damaged} is damaged")
            return [name.removesuffix(".npy") for name in archive.namelist()]
    if kind == ".csv":
        return read_table(path, choices.data_header, choices.label_column)
    if kind == "image":
        from microdeploy.validate.images import open_image

        return open_image(path)
    return open_sound(path) if kind == "sound" else path.read_bytes()


def _load_array(file: IO[bytes], size: int) -> np.ndarray:
    with file:
        try:
            return np.lib.format.read_array(file)
        except MemoryError as error:
            if math.prod(getattr(error, "shape", ())) <= size:
                raise
            raise ValueError("its header claims more values than the file holds") from None


def _read(file: DataFile, ports: Sequence[Port]) -> list[list[np.ndarray]]:
    """The samples of each input."""
    path, kind, phrases = file.path, file.choices.data_values, []
    if file.kind == ".npz":
        arrays = list(map(file.array, _array_names(file, ports)))
    elif file.kind == ".csv":
        if file.content.doubt:
            _log.warning("%s", file.content.doubt)
        assignment = assign_columns(path, file.content, ports)
        arrays, phrases = assignment.arrays, assignment.phrases
    elif len(ports) != 1:
        raise InputError(
            f"The model has {len(ports)} inputs, and {path} holds one array.",
            "Give a .npz file, or one file for each input.",
        )
    elif file.kind == "image":
        from microdeploy.validate.images import image_sample

        array, how = image_sample(file.content, path, ports[0], file.choices.data_pixels)
        column = split_samples(array, ports[0], str(path))
        announce(path, 1, "sample", how)
        return [column]
    elif file.kind == "sound" or (file.choices.frontend and is_bare_sound(file.content, ports[0])):
        column, how = sound_samples(file.content, path, ports[0], file.choices.frontend)
        announce(path, len(column), "sample", how)
        return [column]
    elif file.kind == ".bin":
        arrays, kind = [_read_raw(path, file.content, ports[0])], "stored"
    else:
        arrays = [file.content]
    columns = []
    for array, port in zip(arrays, ports, strict=True):
        columns.append(split_samples(array, port, str(path), kind))
        if is_quantized(port):
            phrases.append(_meaning(kind or _guess_kind(file, array, port), port, len(ports) > 1))
    announce(path, len(columns[0]) if columns else 0, "sample", *phrases)
    return columns


def _meaning(kind: ValueKind, port: Port, is_one_of_several: bool) -> str:
    text = "real numbers, quantised to {}" if kind == "real" else "stored {} values"
    return text.format(port.dtype) + f" for '{port.name}'" * is_one_of_several


def _guess_kind(file: DataFile, array: np.ndarray, port: Port) -> ValueKind:
    """Text has no type, and neither had a list that NumPy turned into 64-bit integers."""
    kind, limits = value_kind(array), np.iinfo(port.dtype)
    if kind == "stored":
        low, high = real_range(port)
        is_open = array.dtype != port.dtype
    else:
        low, high = limits.min, limits.max
        is_open = file.kind == ".csv" and np.array_equal(array, np.round(array))
    scale, zero_point = port.scale or 1, port.zero_point or 0
    fits_both = is_open and low - scale <= array.min() and array.max() <= high + scale
    if fits_both and np.any(np.rint(array / scale) + zero_point != array):
        _log.warning(
            f"{file.path} holds whole numbers, which may be stored values or real numbers for the "
            f"input '{port.name}'. They are taken as {kind}, since "
            f"{'none has' if kind == 'stored' else 'some have'} a decimal point. "
            "Give --data-values stored or --data-values real."
        )
    return kind


def _array_names(file: DataFile, ports: Sequence[Port]) -> list[str]:
    names, held = [port.name for port in ports], file.content
    are_distinct = len(set(names)) == len(names)
    unlabelled = [key for key in held if key != LABELS_ARRAY]
    keys = names if are_distinct and set(names) <= set(held) else unlabelled
    is_partly_named = are_distinct and keys is not names and set(keys) & set(names)
    if len(keys) != len(ports) or is_partly_named:
        hints = (suggestion(key, set(names) - set(keys)) for key in keys if key not in names)
        raise InputError(
            f"{file.path} holds the arrays {keys}, and the model's inputs are {names}.",
            f"{next(filter(None, hints), '')}Name each array after its input, or give exactly "
            "one for each, in order.",
        )
    return keys


def _read_raw(path: Path, data: bytes, port: Port) -> np.ndarray:
    size = math.prod(port.shape) * np.dtype(port.dtype).itemsize
    if not data or len(data) % size:
        raise InputError(f"{path} has {len(data):,} bytes, and one sample has {size:,}.")
    stored = "uint8" if port.dtype == "bool" else port.dtype
    return np.frombuffer(data, stored).reshape(-1, *port.shape)
