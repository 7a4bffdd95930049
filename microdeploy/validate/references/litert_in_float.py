"""Quantised operators restated in float, for sums that overflow the references' 32 bits."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from microdeploy.validate.references.litert_operators import Writer, code_of, listed

_CODES, _TYPES = schema.BuiltinOperator, schema.TensorType
_DTYPES = {number: name.lower() for name, number in vars(_TYPES).items()}
# The positions of the data, the weights and the bias.
_PRODUCTS = dict.fromkeys(
    (_CODES.CONV_2D, _CODES.DEPTHWISE_CONV_2D, _CODES.FULLY_CONNECTED), (0, 1, 2)
)
_PRODUCTS[_CODES.TRANSPOSE_CONV] = (2, 1, 3)


def restate_in_float(model: Any, indices: frozenset[int]) -> None:
    graph = model.subgraphs[0]
    writer = Writer(model, graph)
    for index, operator in enumerate(graph.operators or []):
        if index not in indices:
            writer.operators.append(operator)
            continue
        target = operator.outputs[0]
        special = {_CODES.SVDF: _svdf, _CODES.MEAN: _reduction, _CODES.SUM: _reduction}
        restate = special.get(code_of(model, operator), _with_real_tensors)
        result = restate(writer, copy.copy(operator))
        # QUANTIZE overflows too, far outside its range.
        for code, sign in ((_CODES.MINIMUM, 1), (_CODES.MAXIMUM, -1)):
            limit = writer.constant(sign * 2**17 * writer.scale(target), "float32")
            result = writer.add(code, [result, limit], writer.like(result))
        writer.add(_CODES.QUANTIZE, [result], target)
    graph.operators = writer.operators


def _with_real_tensors(writer: Writer, operator: Any) -> int:
    inputs = listed(operator.inputs)
    if (places := _PRODUCTS.get(code_of(writer.model, operator))) and max(places) < len(inputs):
        data, weights, bias = (inputs[at] for at in places)
        if bias >= 0:
            # The references never read a bias's own scale.
            coding = copy.copy(writer.tensors[weights].quantization)
            coding.scale = np.float64(coding.scale) * writer.scale(data)
            coding.zeroPoint, coding.quantizedDimension = [0] * len(coding.scale), 0
            stored = writer.tensors[bias].buffer
            inputs[places[-1]] = writer.like(bias, buffer=stored, quantization=coding)
    operator.inputs = [_real(writer, index) for index in inputs]
    operator.outputs = [writer.plain(operator.outputs[0], _TYPES.FLOAT32)]
    writer.operators.append(operator)
    return operator.outputs[0]


def _reduction(writer: Writer, operator: Any) -> int:
    """About a first estimate of the mean, since a long sum in float32 drifts by steps of int16."""
    (source, axes), target = listed(operator.inputs), operator.outputs[0]
    code, real = code_of(writer.model, operator), _real(writer, source)
    keeps = bool(operator.builtinOptions and operator.builtinOptions.keepDims)
    sizes = [int(np.prod(writer.tensors[index].shape)) for index in (source, target)]

    def add(builtin: int, inputs: list[int], table: str, **own: Any) -> int:
        return writer.add(builtin, inputs, writer.plain(target, _TYPES.FLOAT32), table, **own)

    centre = add(_CODES.MEAN, [real, axes], "ReducerOptions", keepDims=True)
    rest = writer.add(_CODES.SUB, [real, centre], writer.like(real), "SubOptions")
    rough = add(_CODES.MEAN, [real, axes], "ReducerOptions", keepDims=keeps)
    if code == _CODES.SUM:
        count = writer.constant(sizes[0] // sizes[1], "float32")
        rough = add(_CODES.MUL, [rough, count], "MulOptions")
    correction = add(code, [rest, axes], "ReducerOptions", keepDims=keeps)
    return add(_CODES.ADD, [rough, correction], "AddOptions")


def _svdf(writer: Writer, operator: Any) -> int:
    """The operator still keeps its integer state. Only the sum over time is done again."""
    _, _, weights, bias, state = listed(operator.inputs)
    target = operator.outputs[0]
    operator.outputs = [writer.like(target)]
    # LiteRT's integer kernel asks for this, and ignores it.
    operator.builtinOptions.fusedActivationFunction = schema.ActivationFunctionType.RELU
    writer.operators.append(operator)
    batch, units = listed(writer.tensors[target].shape)

    def by_unit(index: int, rows: int) -> int:
        real = _real(writer, index)
        shape = [rows, units, int(np.prod(writer.tensors[real].shape)) // rows // units]
        return writer.add(_CODES.RESHAPE, [real, writer.constant(shape)], writer.like(real, shape))

    history = by_unit(state, batch)
    terms = writer.add(
        _CODES.MUL, [history, by_unit(weights, 1)], writer.like(history), "MulOptions"
    )
    total = writer.plain(target, _TYPES.FLOAT32)
    writer.add(_CODES.SUM, [terms, writer.constant([2])], total, "ReducerOptions")
    if bias < 0:
        return total
    return writer.add(_CODES.ADD, [total, _real(writer, bias)], writer.like(total), "AddOptions")


def _real(writer: Writer, index: int) -> int:
    tensor = writer.tensors[index]
    if index < 0 or not (tensor.quantization and listed(tensor.quantization.scale)):
        return index
    data, coding = writer.model.buffers[tensor.buffer].data, tensor.quantization
    if data is None or tensor.isVariable:
        return writer.add(_CODES.DEQUANTIZE, [index], writer.plain(index, _TYPES.FLOAT32))
    values = np.frombuffer(data, _DTYPES[tensor.type]).reshape(listed(tensor.shape))
    along = [-1 if axis == coding.quantizedDimension else 1 for axis in range(values.ndim)]
    scales, zeros = (np.reshape(listed(x) or [0], along) for x in (coding.scale, coding.zeroPoint))
    return writer.constant((values.astype(np.float64) - zeros) * scales, "float32")
