"""Writes a TFLite file, an operator at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple[int, ...]
    dtype: str


Argument = Tensor | np.ndarray | None


class GraphWriter:
    """The graph has one input and one output."""

    def __init__(self, shape: Sequence[int], dtype: str) -> None:
        self._graph = schema.SubGraphT()
        self._graph.tensors, self._graph.operators = [], []
        self._model = schema.ModelT()
        self._model.version, self._model.subgraphs = 3, [self._graph]
        self._model.operatorCodes, self._model.buffers = [], [schema.BufferT()]
        self.input = self.tensor(shape, dtype)

    def tensor(
        self, shape: Sequence[int], dtype: str, scale: float | None = None, zero_point: int = 0
    ) -> Tensor:
        entry, index = schema.TensorT(), len(self._graph.tensors)
        entry.name, entry.shape = f"tensor{index}", list(shape)
        entry.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            entry.quantization = schema.QuantizationParametersT()
            entry.quantization.scale, entry.quantization.zeroPoint = [scale], [zero_point]
        self._graph.tensors.append(entry)
        return Tensor(index, tuple(shape), dtype)

    def operator(
        self, name: str, inputs: Sequence[Argument], *outputs: Tensor, **options: Any
    ) -> Tensor:
        """Returns the first output. A name that is not built in is a custom operator's."""
        code, entry = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, entry.customOptions = name, list(flexbuffers.Dumps(options))
        elif table := _OPTION_TABLES.get(name):
            entry.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            entry.builtinOptions = getattr(schema, f"{table}T")()
            vars(entry.builtinOptions).update(options)
        entry.opcodeIndex = len(self._model.operatorCodes)
        entry.inputs, entry.outputs = list(map(self._index, inputs)), [t.index for t in outputs]
        self._model.operatorCodes.append(code)
        self._graph.operators.append(entry)
        return outputs[0]

    def each(self, name: str, first: Tensor, *others: Any) -> Tensor:
        """An operator whose result is like its first input. Numbers take that input's type."""
        rest = [x if isinstance(x, Tensor) else np.asarray(x, first.dtype) for x in others]
        return self.operator(name, [first, *rest], self.tensor(first.shape, first.dtype))

    def cast(self, value: Tensor, dtype: str) -> Tensor:
        if value.dtype == dtype:
            return value
        return self.operator("CAST", [value], self.tensor(value.shape, dtype))

    def columns(self, matrix: Tensor, start: int, stop: int) -> Tensor:
        """A vector counts as one row."""
        shape = (*matrix.shape[:-1], stop - start)
        begin, size = integers(0, start)[-len(shape) :], integers(*shape)
        return self.operator("SLICE", [matrix, begin, size], self.tensor(shape, matrix.dtype))

    def side_by_side(self, *parts: Tensor) -> Tensor:
        if len(parts) == 1:
            return parts[0]
        shape = (*parts[0].shape[:-1], sum(part.shape[-1] for part in parts))
        return self.operator("CONCATENATION", parts, self.tensor(shape, parts[0].dtype), axis=-1)

    def dense(self, rows: Tensor, weights: np.ndarray) -> Tensor:
        """`weights` has a row for each result."""
        result = self.tensor((rows.shape[0], len(weights)), "float32")
        return self.operator("FULLY_CONNECTED", [rows, weights.astype(np.float32), None], result)

    def largest(self, matrix: Tensor) -> Tensor:
        result = self.tensor((1, 1), matrix.dtype)
        return self.operator("REDUCE_MAX", [matrix, integers(0, 1)], result, keepDims=True)

    def file(self, output: Tensor) -> bytes:
        self._graph.inputs, self._graph.outputs = [self.input.index], [output.index]
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _index(self, argument: Argument) -> int:
        if argument is None:
            return -1
        if isinstance(argument, Tensor):
            return argument.index
        tensor = self.tensor(argument.shape, str(argument.dtype))
        self._graph.tensors[-1].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT())
        self._model.buffers[-1].data = np.frombuffer(argument.tobytes(), np.uint8)
        return tensor.index


_OPTION_TABLES = {
    "ADD": "AddOptions",
    "CONCATENATION": "ConcatenationOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "MUL": "MulOptions",
    "REDUCE_MAX": "ReducerOptions",
    "SUB": "SubOptions",
}


def integers(*values: int) -> np.ndarray:
    return np.array(values, np.int32)
