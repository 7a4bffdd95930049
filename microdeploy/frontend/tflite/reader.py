"""Reads a TensorFlow Lite flatbuffer into plain data."""

import math
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import tflite

from microdeploy.errors import InputError
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    # As stored. It can be stale for an intermediate tensor.
    shape: Shape
    dtype: str
    # Empty unless the tensor is quantised.
    scales: np.ndarray
    zero_points: np.ndarray
    quantized_axis: int
    data: np.ndarray | None
    dynamic_axes: tuple[int, ...]
    is_variable: bool
    is_sparse: bool = False
    # Its own name, where `name` is the signature's.
    stored_name: str = ""

    @property
    def is_quantized(self) -> bool:
        return self.scales.size > 0 and self.dtype != "float32"

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if self.zero_points.size else 0


@dataclass(frozen=True, eq=False)
class Operator:
    index: int
    type: str
    # None stands for an optional input that is absent.
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    # By the schema's field names, such as `stride_w`.
    options: dict[str, Any]
    custom_options: bytes = b""

    @property
    def name(self) -> str:
        """Operators have no names of their own."""
        return self.outputs[0].name if self.outputs else ""


@dataclass(frozen=True, eq=False)
class Subgraph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]


def read_subgraphs(data: bytes) -> tuple[Subgraph, ...]:
    """The main graph comes first. Its inputs and outputs carry the signature's names."""
    try:
        model = tflite.Model.GetRootAsModel(data, 0)
        graphs = [_subgraph(data, model, graph) for graph in _each(model, "Subgraphs")]
        return (_with_signature_names(graphs[0], model), *graphs[1:])
    except (struct.error, LookupError, ValueError, TypeError, AttributeError) as error:
        hint = "Copy, download or convert it again."
        raise InputError("the TensorFlow Lite file is truncated or damaged.", hint) from error


def _each(table: Any, name: str) -> list[Any]:
    item: Callable[[int], Any] = getattr(table, name)
    return [item(index) for index in range(getattr(table, f"{name}Length")())]


def _vector(table: Any, name: str, dtype: type) -> np.ndarray:
    if table is None or getattr(table, f"{name}IsNone")():
        return np.zeros(0, dtype)
    return np.asarray(getattr(table, f"{name}AsNumpy")(), dtype)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


@cache
def _enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


def _subgraph(data: bytes, model: Any, graph: Any) -> Subgraph:
    tensors = dict(
        enumerate(_tensor(data, model, *item) for item in enumerate(_each(graph, "Tensors")))
    )
    types = [_operator_type(code) for code in _each(model, "OperatorCodes")]
    operators = tuple(
        Operator(
            index,
            types[operator.OpcodeIndex()],
            tuple(None if i == -1 else tensors[i] for i in _each(operator, "Inputs")),
            tuple(tensors[i] for i in _each(operator, "Outputs")),
            _options(operator),
            _vector(operator, "CustomOptions", np.uint8).tobytes(),
        )
        for index, operator in enumerate(_each(graph, "Operators"))
    )
    inputs, outputs = (tuple(tensors[i] for i in _each(graph, s)) for s in ("Inputs", "Outputs"))
    return Subgraph(inputs, outputs, operators)


def _operator_type(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = _enum_names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}")
    return f"CUSTOM:{_text(code.CustomCode())}" if name == "CUSTOM" else name


def _tensor(data: bytes, model: Any, index: int, tensor: Any) -> Tensor:
    dtype = _enum_names(tflite.TensorType)[tensor.Type()].lower()
    shape = tuple(int(extent) for extent in _vector(tensor, "Shape", np.int64))
    quantization = tensor.Quantization()
    if not 0 <= tensor.Buffer() < model.BuffersLength():
        raise IndexError("buffer")
    buffer = model.Buffers(tensor.Buffer())
    raw = _vector(buffer, "Data", np.uint8).tobytes()
    if buffer.Offset() > 1:
        raw = data[buffer.Offset() : buffer.Offset() + buffer.Size()]
    if dtype == "int4" and raw:
        dtype, raw = "int8", _unpacked_int4(raw)[: math.prod(shape)]
    is_sparse = tensor.Sparsity() is not None
    readable = raw and dtype in np.sctypeDict and not is_sparse
    return Tensor(
        index=index,
        name=_text(tensor.Name()),
        shape=shape,
        dtype=dtype,
        scales=_vector(quantization, "Scale", np.float32),
        zero_points=_vector(quantization, "ZeroPoint", np.int64),
        quantized_axis=quantization.QuantizedDimension() if quantization else 0,
        data=np.frombuffer(raw, dtype).reshape(shape) if readable else None,
        dynamic_axes=tuple(np.flatnonzero(_vector(tensor, "ShapeSignature", np.int64) < 0)),
        is_variable=bool(tensor.IsVariable()),
        is_sparse=is_sparse,
    )


def _unpacked_int4(raw: bytes) -> bytes:
    """Each byte holds two values, the first in its low half."""
    packed = np.frombuffer(raw, np.int8)
    return np.stack([packed << 4 >> 4, packed >> 4], axis=1).tobytes()


def _options(operator: Any) -> dict[str, Any]:
    table = operator.BuiltinOptions()
    kind = _enum_names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE")
    if table is None or kind == "NONE":
        return {}
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    values = {}
    for name in vars(type(options)):
        if re.search(r"^_|^Init$|^GetRootAs|(Identifier|Length|IsNone|AsNumpy)$", name):
            continue
        is_vector = hasattr(options, f"{name}Length")
        value = _each(options, name) if is_vector else getattr(options, name)()
        values[re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()] = value
    return values


def _with_signature_names(graph: Subgraph, model: Any) -> Subgraph:
    signature = next((s for s in _each(model, "SignatureDefs") if s.SubgraphIndex() == 0), None)
    if signature is None:
        return graph

    def renamed(tensors: tuple[Tensor, ...], side: str) -> tuple[Tensor, ...]:
        names = {entry.TensorIndex(): _text(entry.Name()) for entry in _each(signature, side)}
        return tuple(
            replace(t, name=names.get(t.index) or t.name, stored_name=t.name) for t in tensors
        )

    inputs, outputs = renamed(graph.inputs, "Inputs"), renamed(graph.outputs, "Outputs")
    return replace(graph, inputs=inputs, outputs=outputs)
