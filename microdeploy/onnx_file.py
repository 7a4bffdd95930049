"""Reads an ONNX file with its external data, for the compiler, the quantiser and the reference."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from microdeploy.errors import InputError

_EXPORT_AGAIN = "Copy or export the model again."


def load_onnx(path: Path, data: bytes) -> onnx.ModelProto:
    """`data` is the content of `path`. The result refers to no other file."""
    model = _parse(path, data)
    for tensor in _external_tensors(model):
        tensor.raw_data = _external_bytes(path, tensor)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def external_files(path: Path, data: bytes) -> list[Path]:
    return sorted({_location(path, tensor) for tensor in _external_tensors(_parse(path, data))})


def runtime_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older exporters list the initialisers among the inputs."""
    stored = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in stored]


def _parse(path: Path, data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError as error:
        raise InputError(f"{path} is damaged, or not an ONNX model.", _EXPORT_AGAIN) from error
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} is cut short, or not an ONNX model.", _EXPORT_AGAIN)
    return model


def _external_tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _external_tensors(child)


def _location(path: Path, tensor: onnx.TensorProto) -> Path:
    name = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    file = path.parent / name
    if "\0" in name or not file.resolve().is_relative_to(path.parent.resolve()):
        raise InputError(
            f"{path} keeps '{tensor.name}' in {name!r}, outside the model's own folder.",
            "Export the model with its data file beside it.",
        )
    if not file.is_file():
        raise InputError(
            f"{path} keeps its weights in {file}, which is missing.",
            "Copy that file along with the model.",
        )
    return file


def _external_bytes(path: Path, tensor: onnx.TensorProto) -> bytes:
    file = _location(path, tensor)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    try:
        size = file.stat().st_size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ValueError("the file is too short")
        with file.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"Cannot read '{tensor.name}' from {file}: {reason}."
        raise InputError(message, _EXPORT_AGAIN) from error
