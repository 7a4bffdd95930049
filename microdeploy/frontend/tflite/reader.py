"""Reads a TensorFlow Lite flatbuffer into plain data."""

import logging
import math
import re
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import tflite

from microdeploy.errors import DamagedModelError, InputError
from microdeploy.frontend.tflite.sparse import expanded
from microdeploy.model_files import limits
from microdeploy.ops.elements import Element, cast, saturate
from microdeploy.program import Shape, size_in_bytes

_log = logging.getLogger(__name__)

_Item = TypeVar("_Item")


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
    # Its own name, where `name` is the signature's.
    stored_name: str = ""

    @property
    def is_quantized(self) -> bool:
        return self.scales.size > 0 and self.dtype != "float32"

    @property
    def is_scaled(self) -> bool:
        """Whether integers stand for real numbers in arithmetic. Wide ones never do."""
        return self.is_quantized and self.dtype in ("int8", "uint8", "int16")

    @property
    def scale(self) -> float:
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        return int(self.zero_points[0]) if self.zero_points.size else 0

    def centered(self, value: Element) -> Element:
        """A quantised element less its zero point, as int32."""
        return cast(value, "int32") - self.zero_point

    def stored(self, steps: Element) -> Element:
        """The quantised element `steps` from the zero point, or the nearest that exists."""
        return saturate(steps + self.zero_point, self.dtype)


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

    @cached_property
    def producers(self) -> dict[int, Operator]:
        return {tensor.index: op for op in self.operators for tensor in op.outputs}

    def inputs_of(self, tensor: Tensor | None, kind: str, count: int) -> list[Tensor]:
        """The inputs of the operator that writes `tensor`, if it is of that kind."""
        operator = self.producers.get(tensor.index) if tensor else None
        inputs = [t for t in operator.inputs if t] if operator and operator.type == kind else []
        return inputs if len(inputs) == count else []


class _WholeBytes(bytes):
    """The flatbuffers package slices strings, and would not notice one that is cut off."""

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice) and place.stop > len(self):
            raise IndexError("past the end")
        return super().__getitem__(place)


def read_subgraphs(data: bytes) -> tuple[Subgraph, ...]:
    """The main graph comes first. Its inputs and outputs carry the signature's names."""
    try:
        return _subgraphs(_WholeBytes(data))
    except (struct.error, IndexError, ValueError, TypeError) as error:
        # These are how the flatbuffers package says that an offset leads outside the file.
        hint = "Copy, download or convert it again."
        raise InputError("the TensorFlow Lite file is truncated or damaged.", hint) from error


def _subgraphs(data: bytes) -> tuple[Subgraph, ...]:
    model = tflite.Model.GetRootAsModel(data, 0)
    tables = _each(model, "Subgraphs")
    if not tables:
        raise DamagedModelError("it holds no graph")
    limits.check_operator_count(sum(table.OperatorsLength() for table in tables))
    # Every tensor takes some bytes, unless damage has made several tables one.
    if sum(table.TensorsLength() for table in tables) > len(data) // 4:
        raise IndexError("tensors")
    model.Description()
    buffers = [_buffer(data, buffer) for buffer in _each(model, "Buffers")]
    types = [_operator_type(code) for code in _each(model, "OperatorCodes")]
    graphs = [_subgraph(table, buffers, types) for table in tables]
    return (_with_signature_names(graphs[0], model), *graphs[1:])


def _buffer(data: bytes, buffer: Any) -> bytes:
    if buffer.Offset() > 1:
        return data[buffer.Offset() : buffer.Offset() + buffer.Size()]
    return _vector(buffer, "Data", np.uint8).tobytes()


def _item(items: Sequence[_Item], index: int, user: str, kind: str) -> _Item:
    if not 0 <= index < len(items):
        count = f"there {'is' if len(items) == 1 else 'are'} {len(items)}"
        raise DamagedModelError(f"{user} has the {kind} index {index}, out of range: {count}")
    return items[index]


def _each(table: Any, name: str) -> list[Any]:
    item: Callable[[int], Any] = getattr(table, name)
    count = getattr(table, f"{name}Length")()
    if count:
        # A length that is damaged shows at once in the last item.
        item(count - 1)
    return [item(index) for index in range(count)]


def _vector(table: Any, name: str, dtype: type) -> np.ndarray:
    if table is None or getattr(table, f"{name}IsNone")():
        return np.zeros(0, dtype)
    return np.asarray(getattr(table, f"{name}AsNumpy")(), dtype)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


@cache
def _enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


def _subgraph(graph: Any, buffers: list[bytes], types: list[str]) -> Subgraph:
    tensors = [_tensor(buffers, *item) for item in enumerate(_each(graph, "Tensors"))]

    def named(index: int, user: str) -> Tensor:
        return _item(tensors, index, user, "tensor")

    def operator(index: int, table: Any) -> Operator:
        kind = _item(types, table.OpcodeIndex(), f"operator #{index}", "operator code")
        user = f"#{index} {kind}"
        return Operator(
            index,
            kind,
            tuple(None if i == -1 else named(i, user) for i in _each(table, "Inputs")),
            tuple(named(i, user) for i in _each(table, "Outputs")),
            _options(table),
            _vector(table, "CustomOptions", np.uint8).tobytes(),
        )

    return Subgraph(
        tuple(named(i, "an input of the graph") for i in _each(graph, "Inputs")),
        tuple(named(i, "an output of the graph") for i in _each(graph, "Outputs")),
        tuple(operator(*item) for item in enumerate(_each(graph, "Operators"))),
    )


def _operator_type(code: Any) -> str:
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    name = _enum_names(tflite.BuiltinOperator).get(number, f"BUILTIN_{number}")
    return f"CUSTOM:{_text(code.CustomCode())}" if name == "CUSTOM" else name


def _tensor(buffers: list[bytes], index: int, tensor: Any) -> Tensor:
    name = _text(tensor.Name())
    what = f"the tensor '{name}'"
    dtype = _enum_names(tflite.TensorType).get(tensor.Type(), f"type {tensor.Type()}").lower()
    shape = tuple(_vector(tensor, "Shape", np.int64).tolist())
    quantization = tensor.Quantization()
    raw = _item(buffers, tensor.Buffer(), what, "buffer") if tensor.Buffer() or buffers else b""
    if raw:
        limits.check_tensor(what, shape)
    if dtype == "int4" and raw:
        dtype, raw = "int8", _unpacked_int4(raw)[: math.prod(shape)]
    readable = raw and dtype in np.sctypeDict
    signature = _vector(tensor, "ShapeSignature", np.int64)[: len(shape)]
    is_open = [*np.flatnonzero(signature < 0), *np.flatnonzero(np.less(shape, 0))]
    return Tensor(
        index=index,
        name=name,
        shape=shape,
        dtype=dtype,
        scales=_vector(quantization, "Scale", np.float32),
        zero_points=_vector(quantization, "ZeroPoint", np.int64),
        quantized_axis=quantization.QuantizedDimension() if quantization else 0,
        data=_array(what, raw, shape, dtype, tensor.Sparsity()) if readable else None,
        dynamic_axes=tuple(sorted(set(is_open))),
        is_variable=bool(tensor.IsVariable()),
    )


def _array(what: str, raw: bytes, shape: Shape, dtype: str, sparsity: Any) -> np.ndarray:
    if sparsity is not None:
        raw = expanded(np.frombuffer(raw, dtype), shape, sparsity).tobytes()
    if min(shape, default=0) < 0 or len(raw) != size_in_bytes(shape, dtype):
        raise DamagedModelError(f"{what} is {dtype}{list(shape)}, and has {len(raw):,} bytes")
    array = np.frombuffer(raw, dtype).reshape(shape)
    return array.view(np.uint8) != 0 if dtype == "bool" and shape else array


def _unpacked_int4(raw: bytes) -> bytes:
    """Each byte holds two values, the first in its low half."""
    packed = np.frombuffer(raw, np.int8)
    return np.stack([packed << 4 >> 4, packed >> 4], axis=1).tobytes()


def _options(operator: Any) -> dict[str, Any]:
    table = operator.BuiltinOptions()
    kind = _enum_names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE")
    if table is None or not hasattr(tflite, kind):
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
    signatures = _each(model, "SignatureDefs")
    signature = next((s for s in signatures if s.SubgraphIndex() == 0), None)
    if signature is None:
        return graph
    if others := [repr(_text(s.SignatureKey())) for s in signatures if s.SubgraphIndex()]:
        _log.warning(
            "Only the model's first signature, %r, is compiled, and not %s. For another, convert "
            "the model with signature_keys=[NAME].",
            _text(signature.SignatureKey()),
            ", ".join(others),
        )

    def renamed(tensors: tuple[Tensor, ...], side: str) -> tuple[Tensor, ...]:
        names = {entry.TensorIndex(): _text(entry.Name()) for entry in _each(signature, side)}
        return tuple(
            replace(t, name=names.get(t.index) or t.name, stored_name=t.name) for t in tensors
        )

    inputs, outputs = renamed(graph.inputs, "Inputs"), renamed(graph.outputs, "Outputs")
    return replace(graph, inputs=inputs, outputs=outputs)
