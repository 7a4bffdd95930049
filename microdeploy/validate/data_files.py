"""Reads samples from the files that `--input` and `--data` name."""

import csv
import math
import zipfile
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError
from microdeploy.text_files import read_text
from microdeploy.validate.samples import Port, Sample, split_samples

# In a `.npz` file, beside the inputs.
LABELS_ARRAY = "labels"
_IMAGES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def read_samples(paths: list[Path], ports: list[Port]) -> list[Sample]:
    """A model with several inputs takes `.npz` files, or one file for each input."""
    if len(ports) > 1 and len(paths) == len(ports) and all(_suffix(p) != ".npz" for p in paths):
        return _zipped([_read(path, [port])[0] for path, port in zip(paths, ports, strict=True)])
    return [sample for path in paths for sample in _zipped(_read(path, ports))]


def write_outputs(path: Path, results: list[Sample], ports: list[Port]) -> None:
    """One array for each output. Several samples add a leading axis."""
    names = [port["name"] or f"output{index}" for index, port in enumerate(ports)]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not `np.savez`, whose keyword arguments would clash with an output named `file`.
        with zipfile.ZipFile(path, "w") as archive:
            for index, name in enumerate(names):
                arrays = np.stack([result[index] for result in results])
                label = f"{name}_{index}" if name in names[:index] else name
                with archive.open(f"{label}.npy", "w") as member:
                    np.save(member, arrays if len(results) > 1 else arrays[0])
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _suffix(path: Path) -> str:
    return path.suffix.lower()


def _zipped(columns: list[list[np.ndarray]]) -> list[Sample]:
    counts = [len(column) for column in columns]
    if len(set(counts)) > 1:
        raise InputError(f"The inputs have different numbers of samples: {counts}.")
    return [list(sample) for sample in zip(*columns, strict=True)]


def _read(path: Path, ports: list[Port]) -> list[list[np.ndarray]]:
    try:
        arrays = _read_npz(path, ports) if _suffix(path) == ".npz" else [_read_array(path, ports)]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from error
    return [
        split_samples(array, port, str(path)) for array, port in zip(arrays, ports, strict=True)
    ]


def _read_array(path: Path, ports: list[Port]) -> np.ndarray:
    if len(ports) != 1:
        raise InputError(
            f"The model has {len(ports)} inputs, and {path} holds one array.",
            "Give a .npz file, or one file for each input.",
        )
    if _suffix(path) == ".npy":
        return np.asarray(np.load(path))
    if _suffix(path) == ".bin":
        return _read_raw(path, ports[0])
    if _suffix(path) == ".csv":
        return _read_csv(path, ports[0])
    if _suffix(path) in _IMAGES:
        return _read_image(path, ports[0])
    raise InputError(f"{path} is not a .npy, .npz, .bin, .csv or image file.")


def _read_npz(path: Path, ports: list[Port]) -> list[np.ndarray]:
    names = [port["name"] for port in ports]
    with zipfile.ZipFile(path), np.load(path) as archive:
        unlabelled = [key for key in archive.files if key != LABELS_ARRAY]
        keys = names if set(names) <= set(archive.files) else unlabelled
        if len(keys) != len(ports) or (keys is not names and set(keys) & set(names)):
            raise InputError(
                f"{path} holds the arrays {keys}, and the model's inputs are {names}.",
                "Name each array after its input, or give exactly one for each, in order.",
            )
        return [archive[key] for key in keys]


def _read_raw(path: Path, port: Port) -> np.ndarray:
    data = path.read_bytes()
    if not data or len(data) % port["bytes"]:
        raise InputError(f"{path} has {len(data):,} bytes, and one sample has {port['bytes']:,}.")
    return np.frombuffer(data, port["dtype"]).reshape(-1, *port["shape"])


def _read_csv(path: Path, port: Port) -> np.ndarray:
    text = read_text(path)
    delimiter = next((mark for mark in ";\t" if mark in text), ",")
    rows: list[list[int | float]] = []
    for line, cells in enumerate(csv.reader(text.splitlines(), delimiter=delimiter), 1):
        while cells and not cells[-1].strip():
            cells.pop()
        numbers = [_number(cell if delimiter == "," else cell.replace(",", ".")) for cell in cells]
        values = [number for number in numbers if number is not None]
        if not values and not (rows and cells):
            continue
        if len(values) < len(cells):
            raise InputError(
                f"{path}, line {line}: '{cells[numbers.index(None)]}' is not a number."
            )
        if rows and len(values) != len(rows[0]):
            raise InputError(
                f"{path}, line {line}: {len(values)} values, after rows of {len(rows[0])}."
            )
        rows.append(values)
    array = np.array(rows)
    is_column = (
        array.ndim == 2 and array.shape[1] == 1 and array.size % math.prod(port["shape"]) == 0
    )
    return array.reshape(-1, *port["shape"]) if is_column else array


def _number(cell: str) -> int | float | None:
    for kind in (int, float):
        try:
            return kind(cell)
        except ValueError:
            continue
    return None


def _read_image(path: Path, port: Port) -> np.ndarray:
    """Pixels span an integer input's whole range, and 0 to 1 for a float input."""
    from PIL import Image

    shape = list(port["shape"])
    shape = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape
    shape = [*shape, 1] if len(shape) == 2 else shape
    channels_first = len(shape) == 3 and shape[2] not in (1, 3)
    if len(shape) != 3 or shape[0 if channels_first else 2] not in (1, 3):
        raise InputError(
            f"{path} is an image, and the input '{port['name']}' {port['shape']} is not."
        )
    height, width, channels = [*shape[1:], shape[0]] if channels_first else shape
    with Image.open(path) as image:
        resized = image.convert("RGB" if channels == 3 else "L").resize((width, height))
    pixels = np.asarray(resized).reshape(height, width, channels)
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    if np.dtype(port["dtype"]).kind not in "iu":
        return pixels / np.float32(255)
    limits = np.iinfo(port["dtype"])
    return pixels.astype(np.int64) * ((limits.max - limits.min) // 255) + limits.min
