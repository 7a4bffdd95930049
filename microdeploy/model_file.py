"""Reads a model file and tells its format from its content."""

import io
import zipfile
from pathlib import Path

from microdeploy.errors import InputError

# The tags of the fields with which an ONNX file can begin: mostly its IR version.
_ONNX_TAGS = b"\x08\x12\x1a\x3a\x42"
# Heads the file that stands for a Relax module given to the Python API.
RELAX_MAGIC = b"microdeploy Relax module\n"


def read_model_file(path: Path) -> tuple[bytes, str]:
    """The format is `tflite`, `onnx`, `pt2` or `relax`."""
    data = _read(path, "the model")
    if data[4:8] == b"TFL3":
        return data, "tflite"
    if data.startswith(RELAX_MAGIC):
        return data, "relax"
    if data.startswith(b"PK"):
        if _is_exported_program(data):
            return data, "pt2"
        raise InputError(
            f"{path} is an archive, but not one that torch.export.save wrote.",
            "Save a PyTorch model with torch.export.save or torch.onnx.export, and convert a "
            "Keras model to .tflite.",
        )
    if data and data[0] in _ONNX_TAGS:
        return data, "onnx"
    what = "is not a TensorFlow Lite, ONNX or PyTorch model" if data else "is empty"
    raise InputError(f"{path} {what}.", "Give a .tflite, .onnx or .pt2 file.")


def model_contents(path: Path) -> list[bytes]:
    """The bytes of the model file, and of every file that it keeps weights in."""
    data, model_format = read_model_file(path)
    # Only ONNX has such files, and names each under this key. Most models need not be parsed.
    if model_format != "onnx" or b"location" not in data:
        return [data]
    from microdeploy.onnx_file import external_files

    return [data, *(_read(file, "the weights in") for file in external_files(path, data))]


def _read(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {what} {path}: {error.strerror}.") from error


def _is_exported_program(data: bytes) -> bool:
    try:
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    except zipfile.BadZipFile:
        return False
    return any(name.endswith(("/archive_format", "exported_program.json")) for name in names)
