"""Writes despike.tflite: the custom operator MedianFilter, and then a built-in LOGISTIC."""

from pathlib import Path

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers


def tensor(name: str, length: int, scale: float, zero_point: int) -> schema.TensorT:
    result = schema.TensorT()
    result.name, result.shape, result.type = name, [1, length], schema.TensorType.INT8
    result.quantization = schema.QuantizationParametersT()
    result.quantization.scale, result.quantization.zeroPoint = [scale], [zero_point]
    return result


graph, model = schema.SubGraphT(), schema.ModelT()
graph.tensors = [
    tensor("signal", 64, 0.05, 0),
    tensor("filtered", 60, 0.05, 0),
    tensor("level", 60, 1 / 256, -128),
]
graph.inputs, graph.outputs, graph.operators = [0], [2], []
model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
model.operatorCodes = []
for index, builtin in enumerate((schema.BuiltinOperator.CUSTOM, schema.BuiltinOperator.LOGISTIC)):
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode = code.deprecatedBuiltinCode = builtin
    operator.opcodeIndex, operator.inputs, operator.outputs = index, [index], [index + 1]
    model.operatorCodes.append(code)
    graph.operators.append(operator)
model.operatorCodes[0].customCode = "MedianFilter"
graph.operators[0].customOptions = list(flexbuffers.Dumps({"window": 5}))

builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
Path("despike.tflite").write_bytes(builder.Output())
