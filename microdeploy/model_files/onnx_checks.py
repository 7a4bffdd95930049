"""What must hold of a whole ONNX model before ONNX's own tools, or ours, work on it."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from microdeploy.errors import DamagedModelError
from microdeploy.model_files import limits
from microdeploy.model_files.graph_order import Wiring, running_order

# Which inputs of an operator are scales. Other QLinear operators have them at 1 and 3.
_SCALES = {
    "QuantizeLinear": (1,),
    "DequantizeLinear": (1,),
    "QGemm": (1, 4, 7),
    "QLinearWhere": (2, 5, 7),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QLinearAdd", "QLinearMul"), (1, 4, 6)),
}


def messages_in(message: Any) -> Iterator[Any]:
    """`message` and all that it holds, at any depth."""
    yield message
    for field in message.DESCRIPTOR.fields:
        if field.message_type is not None:
            value = getattr(message, field.name)
            is_single = isinstance(value, Message)
            for child in [value] * message.HasField(field.name) if is_single else value:
                yield from messages_in(child)


def check_structure(model: onnx.ModelProto) -> None:
    """All that needs no external data."""
    functions = {(item.domain, item.name, item.overload): item for item in model.functions}
    _expansion(model.graph, functions, (), {})
    for message in messages_in(model):
        _check_text(message)
        if isinstance(message, onnx.TensorProto):
            _check_declaration(message)
        elif isinstance(message, onnx.AttributeProto) and message.type == message.TENSOR:
            if not (message.HasField("t") or message.ref_attr_name):
                raise DamagedModelError(f"the attribute '{message.name}' lacks its tensor")
        elif isinstance(message, onnx.OperatorSetIdProto) and not 0 < message.version < 2**31:
            raise DamagedModelError(f"it asks for the opset {message.version}")
    for message in messages_in(model.graph):
        if isinstance(message, onnx.AttributeProto) and message.ref_attr_name:
            raise DamagedModelError(f"the attribute '{message.name}' refers to no function's")
    names = [value.name for value in model.graph.input]
    if "" in names or len(set(names)) < len(names):
        raise DamagedModelError(f"its inputs need distinct names, and have {names}")


def check_contents(model: onnx.ModelProto) -> None:
    messages = list(messages_in(model))
    for tensor in (item for item in messages if isinstance(item, onnx.TensorProto)):
        _check_data(tensor)
    for graph in (item for item in messages if isinstance(item, onnx.GraphProto)):
        _check_scales(graph)
        node_order(graph)


def sort_nodes(graph: onnx.GraphProto) -> None:
    """ONNX asks for a running order, but ONNX Runtime does not, so some tools write none."""
    for node in graph.node:
        for inner in subgraphs(node):
            sort_nodes(inner)
    if (order := node_order(graph)) != sorted(order):
        nodes = [graph.node[position] for position in order]
        del graph.node[:]
        graph.node.extend(nodes)


def captured(graph: onnx.GraphProto) -> list[str]:
    """The tensors that a subgraph takes from outside."""
    own = {value.name for value in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in _reads(node)]
    return [name for name in (*read, *(value.name for value in graph.output)) if name not in own]


def stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Its initialisers, and the tensors of its Constant nodes."""
    nodes = (n for n in graph.node if n.op_type == "Constant" and n.output and n.attribute)
    stored = {node.output[0]: node.attribute[0].t for node in nodes}
    stored |= {tensor.name: tensor for tensor in graph.initializer}
    return {name: tensor for name, tensor in stored.items() if tensor.data_type}


def scale_positions(node: onnx.NodeProto) -> tuple[int, ...]:
    """Where its scales would be among its inputs. That of a quantised result comes last."""
    if node.op_type == "QLinearConcat":
        return (*range(3, len(node.input), 3), 0)
    return _SCALES.get(node.op_type, (1, 3) if node.op_type.startswith("QLinear") else ())


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [g for item in node.attribute for g in ([item.g] * item.HasField("g") or item.graphs)]


def _expansion(
    body: Any, functions: dict[Any, Any], path: tuple[Any, ...], known: dict[Any, tuple[int, int]]
) -> tuple[int, int]:
    """The operators and the depth of a graph or function, with every call written out."""
    limits.check_subgraph_depth(len(path))
    limits.check_operator_count(len(body.node))
    inner = []
    for node in body.node:
        inner += [_expansion(g, functions, (*path, None), known) for g in subgraphs(node)]
        if (key := (node.domain, node.op_type, node.overload)) in functions:
            if key in path:
                raise DamagedModelError(f"its function '{node.op_type}' calls itself in a cycle")
            if key not in known:
                known[key] = _expansion(functions[key], functions, (*path, key), known)
            inner.append(known[key])
    count = len(body.node) + sum(count for count, _ in inner)
    depth = max((depth + 1 for _, depth in inner), default=0)
    limits.check_operator_count(count)
    limits.check_subgraph_depth(depth)
    return count, depth


def _check_text(message: Any) -> None:
    """Protobuf hands out as bytes what it cannot decode."""
    for field in message.DESCRIPTOR.fields:
        if field.type == field.TYPE_STRING and field.name != "doc_string":
            value = getattr(message, field.name)
            for text in [value] if isinstance(value, str | bytes) else value:
                if isinstance(text, bytes):
                    raise DamagedModelError(f"the {field.name} {text[:40]!r} is not UTF-8 text")


def _check_declaration(tensor: onnx.TensorProto) -> None:
    what = f"the tensor '{tensor.name}'"
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise DamagedModelError(f"{what} has the unknown type {tensor.data_type}")
    element_bytes = helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    limits.check_tensor(what, tensor.dims, element_bytes)
    if min(tensor.dims, default=0) < 0:
        raise DamagedModelError(f"{what} has the shape {list(tensor.dims)}")


def _check_data(tensor: onnx.TensorProto) -> None:
    try:
        numpy_helper.to_array(tensor)
    except ValueError as error:
        raise DamagedModelError(
            f"the data of the tensor '{tensor.name}' are not the {math.prod(tensor.dims):,} "
            f"elements of its shape {list(tensor.dims)}"
        ) from error


def _check_scales(graph: onnx.GraphProto) -> None:
    stored = stored_tensors(graph)
    for node in graph.node:
        for name in (node.input[at] for at in scale_positions(node) if at < len(node.input)):
            if name in stored and stored[name].data_type == onnx.TensorProto.FLOAT:
                scales = numpy_helper.to_array(stored[name]).ravel()
                if (unusable := scales[~np.isfinite(scales) | (scales == 0)]).size:
                    scale = f"{unusable[0]:g}".replace("nan", "NaN")
                    raise DamagedModelError(
                        f"the scale '{name}' of {node.op_type} is {scale}",
                        "Quantise the model again, and check that its calibration data is finite "
                        "and varies.",
                    )


def _reads(node: onnx.NodeProto) -> list[str]:
    outer = [name for graph in subgraphs(node) for name in captured(graph)]
    return [*filter(None, node.input), *outer]


def node_order(graph: onnx.GraphProto) -> list[int]:
    wiring = [
        Wiring(f"#{index} {node.op_type}", _reads(node), list(filter(None, node.output)))
        for index, node in enumerate(graph.node)
    ]
    return running_order(wiring, [item.name for item in (*graph.input, *graph.initializer)])
