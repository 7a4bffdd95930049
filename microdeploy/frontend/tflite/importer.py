"""Walks a TensorFlow Lite graph and hands each operator to its converter."""

import numpy as np
from tvm import relax

from microdeploy.errors import InputError
from microdeploy.frontend.input_shapes import resolve_input_shapes
from microdeploy.frontend.tflite import operators  # noqa: F401  (registers the converters)
from microdeploy.frontend.tflite.reader import Operator, Subgraph, Tensor, read_subgraphs
from microdeploy.frontend.tflite.registry import CONVERTERS, Node, UnsupportedError, require
from microdeploy.ops.graph import GraphBuilder, Model, Value, constant, shape_of, tensor_type
from microdeploy.program import C_TYPES, Port, Shape, SourceOp


def import_tflite(data: bytes, input_shapes: dict[str, Shape]) -> Model:
    main = read_subgraphs(data)[0]
    declared = [
        (t.name, [None if axis in t.dynamic_axes else n for axis, n in enumerate(t.shape)])
        for t in main.inputs
    ]
    shapes = resolve_input_shapes(declared, input_shapes)
    inputs = tuple(map(_port, main.inputs, shapes))
    parameters = [relax.Var("input", tensor_type(port.shape, port.dtype)) for port in inputs]
    blocks = relax.BlockBuilder()
    with blocks.function("main", parameters):
        with blocks.dataflow():
            results = _convert_graph(main, parameters, blocks)
            result = blocks.emit_output(relax.Tuple(results))
        blocks.emit_func_output(result)
    return Model(
        module=blocks.get(),
        inputs=inputs,
        outputs=tuple(map(_port, main.outputs, map(shape_of, results))),
        source_ops=tuple(SourceOp(op.index, op.type, _name(op)) for op in main.operators),
    )


def _name(operator: Operator) -> str:
    return operator.outputs[0].name if operator.outputs else ""


def _port(tensor: Tensor, shape: Shape) -> Port:
    if tensor.dtype not in C_TYPES:
        raise InputError(f"'{tensor.name}' has the type {tensor.dtype}, which is not supported.")
    if tensor.is_quantized:
        return Port(tensor.name, shape, tensor.dtype, tensor.scale, tensor.zero_point)
    return Port(tensor.name, shape, tensor.dtype)


def _convert_graph(graph: Subgraph, arguments: list[Value], blocks: Value) -> list[Value]:
    values = {tensor.index: value for tensor, value in zip(graph.inputs, arguments, strict=True)}
    refusals = []

    def value_of(tensor: Tensor | None) -> Value:
        if tensor is None:
            return None
        value = values.get(tensor.index, tensor.data)
        require(value is not None, f"nothing writes its input '{tensor.name}'")
        return value

    for operator in graph.operators:
        builder = GraphBuilder(blocks, (operator.index,))
        try:
            results = _convert(Node(operator, tuple(map(value_of, operator.inputs)), builder))
        except UnsupportedError as reason:
            refusals.append(_refusal(operator, str(reason)))
            # Stand-ins let the walk go on, so that one message lists every refusal.
            results = [_stand_in(tensor, builder) for tensor in operator.outputs]
        values.update(zip((tensor.index for tensor in operator.outputs), results, strict=True))
    if refusals:
        raise InputError(
            "these operators cannot be compiled:\n" + "\n".join(refusals),
            "Replace them in the model, or cut them off and do their work in your firmware.",
        )
    try:
        results = [value_of(tensor) for tensor in graph.outputs]
    except UnsupportedError as error:
        raise InputError("an output of the model is never written.") from error
    return [constant(value) if isinstance(value, np.ndarray) else value for value in results]


def _convert(node: Node) -> list[Value]:
    converter = CONVERTERS.get(node.operator.type)
    if converter is None:
        raise UnsupportedError("not supported")
    if converter.dtypes:
        supported = ", ".join(converter.dtypes)
        require(node.tensor(0).dtype in converter.dtypes, f"supported only for {supported}")
    results = converter.convert(node)
    return results if isinstance(results, list) else [results]


def _stand_in(tensor: Tensor, builder: GraphBuilder) -> Value:
    dtype = tensor.dtype if tensor.dtype in C_TYPES else "int32"
    return builder.emit(relax.op.zeros(relax.ShapeExpr(list(tensor.shape)), dtype))


def _refusal(operator: Operator, reason: str) -> str:
    inputs = ", ".join(tensor.dtype for tensor in operator.inputs if tensor)
    outputs = ", ".join(tensor.dtype for tensor in operator.outputs)
    return (
        f"  #{operator.index} {operator.type} '{_name(operator)}' ({inputs} -> {outputs}): {reason}"
    )
