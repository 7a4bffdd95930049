"""Reads an ONNX file with its external data, for the compiler, the quantiser and the reference."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from microdeploy.errors import InputError, concerning
from microdeploy.model_files.limits import check_file_bytes
from microdeploy.model_files.onnx_checks import check_contents, check_structure, messages_in
from microdeploy.model_files.onnx_domains import settle_domains

_EXPORT_AGAIN = "Copy or export the model again."


def load_onnx(path: Path, data: bytes) -> onnx.ModelProto:
    """`data` is the content of `path`. The result refers to no other file."""
    model = _parse(path, data)
    size = len(data)
    for tensor in _external_tensors(model):
        tensor.raw_data = raw = _external_bytes(path, tensor)
        size += len(raw)
        check_file_bytes(f"{path}, with its external data,", size)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    with concerning(path):
        check_contents(model)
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
        raise InputError(
            f"{path} is truncated or damaged, or not an ONNX model.", _EXPORT_AGAIN
        ) from error
    if not model.graph.output or not model.opset_import:
        raise InputError(f"{path} is truncated, or not an ONNX model.", _EXPORT_AGAIN)
    with concerning(path):
        check_structure(model)
        settle_domains(model)
    return model


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = (item for item in messages_in(model) if isinstance(item, onnx.TensorProto))
    return [tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL]


def _location(path: Path, tensor: onnx.TensorProto) -> Path:
    name = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    file = path.parent / name
    if "\0" in name or not Path(os.path.realpath(file)).is_relative_to(path.parent.resolve()):
        raise InputError(
            f"{path} keeps '{tensor.name}' in {name!r}, outside the model's own folder.",
            "Export the model with its data file beside it.",
        )
    # Unlike `Path.is_file`, this answers for a name that is too long.
    if not os.path.isfile(file):  # noqa: PTH113
        raise InputError(
            f"{path} keeps its weights in {file}, which is missing.",
            "Copy that file along with the model.",
        )
    return file


def _external_bytes(path: Path, tensor: onnx.TensorProto) -> bytes:
    file = _location(path, tensor)
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if not all(entries.get(key, "0").strip().isdecimal() for key in ("offset", "length")):
        message = f"{path} gives no valid place for '{tensor.name}' in {file}."
        raise InputError(message, _EXPORT_AGAIN)
    try:
        size = file.stat().st_size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ValueError("the file is too short")
        check_file_bytes(str(file), size)
        with file.open("rb") as stream:
            if stream.read(23) == b"version https://git-lfs":
                raise InputError(f"{file} is a Git LFS pointer.", "Fetch it with: git lfs pull")
            stream.seek(offset)
            return stream.read(length)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"Cannot read '{tensor.name}' from {file}: {reason}."
        raise InputError(message, _EXPORT_AGAIN) from error
