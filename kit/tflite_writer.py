"""Writes TensorFlow Lite files with LiteRT's own schema classes."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


@dataclass(frozen=True)
class Tensor:
    index: int
    shape: tuple
    dtype: str
    scale: object = None
    zero_point: object = 0


def options(table, **fields):
    """An operator's options, such as `options("Conv2DOptions", strideH=2)`."""
    result = getattr(schema, f"{table}T")()
    for name, value in fields.items():
        assert hasattr(result, name), f"{table} has no field {name}"
        setattr(result, name, value)
    return result


class Graph:
    """The main graph of a new file, or with `parent`, a further subgraph of its file."""

    def __init__(self, parent=None):
        self.model = parent.model if parent else _empty_model()
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype, scale=None, zero_point=0, *, axis=0, data=None, **fields):
        """`fields` are those of the schema's tensor, such as `name` or `isVariable`."""
        index = len(self.graph.tensors)
        tensor = schema.TensorT()
        tensor.name = f"t{index}"
        tensor.shape = [int(extent) for extent in shape]
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.atleast_1d(scale).astype(np.float32)
            zero_points = np.broadcast_to(zero_point, np.size(scale))
            tensor.quantization.zeroPoint = zero_points.astype(np.int64)
            tensor.quantization.quantizedDimension = axis
        if data is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data.tobytes(), np.uint8)
        for name, value in fields.items():
            setattr(tensor, name, value)
        self.graph.tensors.append(tensor)
        return Tensor(index, tuple(tensor.shape), dtype, scale, zero_point)

    def input(self, shape, dtype, scale=None, zero_point=0, **fields):
        tensor = self.tensor(shape, dtype, scale, zero_point, **fields)
        self.graph.inputs.append(tensor.index)
        return tensor

    def constant(self, data, scale=None, zero_point=0, axis=0):
        return self.tensor(data.shape, str(data.dtype), scale, zero_point, axis=axis, data=data)

    def operator(self, name, inputs, outputs, settings=None):
        """Returns `outputs`, which is one tensor or a list. An absent input is None."""
        code = schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode = name
        operator = schema.OperatorT()
        operator.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        operator.inputs = [tensor.index if tensor else -1 for tensor in inputs]
        operator.outputs = [t.index for t in (outputs if isinstance(outputs, list) else [outputs])]
        if settings is not None:
            table = type(settings).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = settings
        self.graph.operators.append(operator)
        return outputs

    def returns(self, *outputs):
        self.graph.outputs = [tensor.index for tensor in outputs]

    def sign(self, key, inputs=(), outputs=()):
        """Adds a signature for this graph, with these names for its inputs and outputs."""

        def entries(names, indices):
            pairs = zip(names, indices, strict=False)
            return [options("TensorMap", name=name, tensorIndex=index) for name, index in pairs]

        signature = options("SignatureDef", signatureKey=key, subgraphIndex=self.index)
        signature.inputs = entries(inputs, self.graph.inputs)
        signature.outputs = entries(outputs, self.graph.outputs)
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), signature]

    def save(self, path, *outputs):
        self.returns(*outputs)
        path.write_bytes(packed(self.model))
        return path


def packed(model):
    builder = flatbuffers.Builder(1024)
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def _empty_model():
    model = schema.ModelT()
    model.version = 3
    model.subgraphs, model.operatorCodes, model.buffers = [], [], [schema.BufferT()]
    return model
