"""Reads a model file and tells its format from its content."""

from pathlib import Path

from microdeploy.errors import InputError


def read_model_file(path: Path) -> tuple[bytes, str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
    if data[4:8] == b"TFL3":
        return data, "tflite"
    what = "is not a TensorFlow Lite model" if data else "is empty"
    raise InputError(f"{path} {what}.", "Give a .tflite file.")
