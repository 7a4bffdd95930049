"""Restates a model so that LiteRT reads it as TFLite Micro does. No weight or scale changes."""

import copy
import math
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_CODES, _TYPES = schema.BuiltinOperator, schema.TensorType
_BYTES = (_TYPES.INT8, _TYPES.UINT8)
# Operators with hybrid kernels, and the position of weights that tell.
_WEIGHTS_AT = {
    _CODES.BATCH_MATMUL: 1,
    _CODES.CONV_2D: 1,
    _CODES.DEPTHWISE_CONV_2D: 1,
    _CODES.FULLY_CONNECTED: 1,
    _CODES.SVDF: 1,
    _CODES.TRANSPOSE_CONV: 1,
    _CODES.UNIDIRECTIONAL_SEQUENCE_LSTM: 2,
}


class LitertModel:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._model = schema.ModelT.InitFromPackedBuf(data, 0)
        main = self._model.subgraphs[0]
        self.stored_sizes = [math.prod(_list(tensor.shape)) for tensor in main.tensors]
        self.operator_outputs = [
            [i for i in _list(operator.outputs) if main.tensors[i].type != _TYPES.RESOURCE]
            for operator in main.operators or []
        ]
        operators = [(graph, op) for graph in self._model.subgraphs for op in graph.operators or []]
        self.is_hybrid = any(self._is_hybrid(*item) for item in operators)
        self.has_integer_lstm = any(
            self._code(operator) == _CODES.UNIDIRECTIONAL_SEQUENCE_LSTM
            and graph.tensors[operator.outputs[0]].type != _TYPES.FLOAT32
            for graph, operator in operators
        )

    def adjusted(self) -> bytes:
        inline_buffers(self._model, self._data)
        for graph in self._model.subgraphs:
            for tensor in graph.tensors or []:
                # Old converters gave a bias the axis of its weights, which LiteRT refuses.
                if tensor.quantization and len(_list(tensor.shape)) == 1:
                    tensor.quantization.quantizedDimension = 0
            graph.operators = [
                new for old in graph.operators or [] for new in self._rounding_twice(graph, old)
            ]
        builder = flatbuffers.Builder(len(self._data))
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _code(self, operator: Any) -> int:
        code = self._model.operatorCodes[operator.opcodeIndex]
        return max(code.builtinCode, code.deprecatedBuiltinCode)

    def _is_hybrid(self, graph: Any, operator: Any) -> bool:
        position = _WEIGHTS_AT.get(self._code(operator))
        return (
            position is not None
            and graph.tensors[operator.outputs[0]].type == _TYPES.FLOAT32
            and graph.tensors[operator.inputs[position]].type != _TYPES.FLOAT32
        )

    def _rounding_twice(self, graph: Any, dense: Any) -> list[Any]:
        """An 8-bit dense layer as the 1x1 convolution that it equals.

        LiteRT's dense kernel rounds once where its convolution and TFLite Micro round twice. One
        step in a logit becomes dozens after a softmax, which no useful tolerance would cover.
        """
        if self._code(dense) != _CODES.FULLY_CONNECTED:
            return [dense]
        source, weights_at, bias = [*_list(dense.inputs), -1][:3]
        data, weights, output = (graph.tensors[i] for i in (source, weights_at, dense.outputs[0]))
        options = dense.builtinOptions or schema.FullyConnectedOptionsT()
        is_constant = self._model.buffers[weights.buffer].data is not None
        is_plain = is_constant and not options.weightsFormat and weights.sparsity is None
        if not (is_plain and data.type in _BYTES and data.type == weights.type == output.type):
            return [dense]
        units, depth = _list(weights.shape)
        shape = [-1, units]
        if options.keepNumDims:
            shape = _list(output.shapeSignature) or [-1, *_list(output.shape)[1:]]
        is_offset = data.type == _TYPES.INT8 and any(_list(weights.quantization.zeroPoint))
        if is_offset or shape.count(-1) > 1:
            return [dense]
        pixels = _add_like(graph, data, [1, 1, 1, depth])
        filters = _add_like(graph, weights, [units, 1, 1, depth], weights.buffer)
        result = _add_like(graph, output, [1, 1, 1, units])
        if bias < 0:
            bias = self._add_constant(graph, [0] * units)
            scales = np.float32(weights.quantization.scale) * data.quantization.scale[0]
            quantization = graph.tensors[bias].quantization = schema.QuantizationParametersT()
            quantization.scale, quantization.zeroPoint = scales, [0] * len(scales)
        convolution = self._operator(_CODES.CONV_2D, [pixels, filters, bias], result)
        convolution.builtinOptionsType = schema.BuiltinOptions.Conv2DOptions
        window = convolution.builtinOptions = schema.Conv2DOptionsT()
        window.strideH = window.strideW = 1
        window.fusedActivationFunction = options.fusedActivationFunction
        before, after = (self._add_constant(graph, item) for item in ([-1, 1, 1, depth], shape))
        return [
            self._operator(_CODES.RESHAPE, [source, before], pixels),
            convolution,
            self._operator(_CODES.RESHAPE, [result, after], dense.outputs[0]),
        ]

    def _operator(self, builtin: int, inputs: list[int], output: int) -> Any:
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = builtin
        operator.opcodeIndex = len(self._model.operatorCodes)
        operator.inputs, operator.outputs = inputs, [output]
        self._model.operatorCodes.append(code)
        return operator

    def _add_constant(self, graph: Any, values: list[int]) -> int:
        buffer, tensor = schema.BufferT(), schema.TensorT()
        buffer.data = np.array(values, "<i4").view(np.uint8)
        tensor.type = _TYPES.INT32
        self._model.buffers.append(buffer)
        return _add_like(graph, tensor, [len(values)], len(self._model.buffers) - 1)


def inline_buffers(model: Any, data: bytes) -> None:
    """Those that lie after the flatbuffer would be lost when it is packed again."""
    for buffer in model.buffers:
        if buffer.offset > 1:
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0


def _add_like(graph: Any, original: Any, shape: list[int], buffer: int = 0) -> int:
    tensor = copy.copy(original)
    tensor.shape, tensor.shapeSignature, tensor.buffer = shape, None, buffer
    tensor.name, tensor.isVariable = f"added{len(graph.tensors)}", False
    graph.tensors.append(tensor)
    return len(graph.tensors) - 1


def _list(vector: Any) -> list[int]:
    return [] if vector is None else [int(item) for item in vector]
