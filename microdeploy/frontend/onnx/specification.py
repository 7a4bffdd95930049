"""What the `onnx` package knows of an operator: its types, its value and its definition."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.operation import Operation, from_proto, renamed, require
from microdeploy.frontend.onnx.tensors import Known

# Shapes, axes and the like are no longer than this, and inference reads nothing else.
_LONGEST_PARAMETER = 64


def schema_of(node: Node) -> Any:
    proto = node.operation.proto
    domain = node.type.rpartition(".")[0]
    try:
        return onnx.defs.get_schema(proto.op_type, node.scope.opsets.get(domain, 1), domain)
    except onnx.defs.SchemaError:
        return None


def evaluator(node: Node, nodes: Any, inputs: Iterable[str], outputs: Iterable[str]) -> Any:
    """ONNX's own interpreter for these nodes, at the opsets of `node`."""
    ends: Any = [list(map(helper.make_empty_tensor_value_info, n)) for n in (inputs, outputs)]
    return ReferenceEvaluator(helper.make_graph(nodes, "part", *ends), opsets=node.scope.opsets)


def evaluate(node: Node, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    """The operator's results for these inputs."""
    proto = _standalone(node.operation)
    feeds = {name: array for name, array in zip(proto.input, arrays, strict=True) if name}
    with np.errstate(all="ignore"):
        results = evaluator(node, [proto], feeds, proto.output).run(None, feeds)
    return [np.asarray(result) for result in results]


def inferred_types(node: Node) -> list[tuple[str | None, tuple[int, ...] | None]]:
    """The type and shape of each output, where ONNX can tell. Raises if the node is malformed."""
    if not node.operation.follows_schema:
        return [(None, None)] * len(node.outputs)
    proto = _standalone(node.operation)
    items = dict(zip(proto.input, node.items, strict=True))
    parameters = {
        name: numpy_helper.from_array(item.array, name)
        for name, item in items.items()
        if isinstance(item, Known) and item.array.size <= _LONGEST_PARAMETER
        # Inference reads a Pad's axes as int64, though the schema allows both.
        if (node.type, item.dtype) != ("Pad", "int32")
    }
    types = onnx.shape_inference.infer_node_outputs(
        schema_of(node),
        proto,
        dict(zip(proto.input, _input_types(node), strict=True)),
        parameters,
        opset_imports=[helper.make_opsetid(*entry) for entry in node.scope.opsets.items()],
    )
    found = [types.get(name, onnx.TypeProto()).tensor_type for name in proto.output]
    return [(dtype_name(ty.elem_type) if ty.elem_type else None, _static(ty)) for ty in found]


def definition(node: Node) -> list[Operation] | None:
    """The simpler operators by which ONNX defines this one, if it does."""
    schema, operation = schema_of(node), node.operation
    if schema is None:
        return None
    if schema.has_function:
        version = _closest(schema.function_opset_versions, node.opset)
        text = schema.get_function_with_opset_version(version)
    elif schema.has_context_dependent_function:
        text = schema.get_context_dependent_function_with_opset_version(
            _closest(schema.context_dependent_function_opset_versions, node.opset),
            operation.proto.SerializeToString(),
            [ty.SerializeToString() for ty in _input_types(node)],
        )
    else:
        return None
    function = onnx.FunctionProto.FromString(text)
    attributes = {name: item.default_value for name, item in schema.attributes.items()}
    attributes |= {item.name: item for item in operation.proto.attribute}
    body = [from_proto(_bound(inner, attributes), operation.source) for inner in function.node]
    names = dict.fromkeys(function.input, "")
    names |= dict(zip(function.input, operation.inputs, strict=False))
    names |= {a: b for a, b in zip(function.output, operation.outputs, strict=False) if b}
    return renamed(body, names, "".join(operation.outputs) + "/") or None


def dtype_name(element_type: int) -> str:
    require(element_type in helper.get_all_tensor_dtypes(), f"there is no type {element_type}")
    return str(helper.tensor_dtype_to_np_dtype(element_type))


def _closest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _bound(node: onnx.NodeProto, attributes: dict[str, Any]) -> onnx.NodeProto:
    """With the caller's values for the attributes that refer to them."""
    for item in list(node.attribute):
        if item.ref_attr_name:
            given, name = attributes[item.ref_attr_name], item.name
            if given.type:
                item.CopyFrom(given)
                item.name = name
            else:
                node.attribute.remove(item)
    return node


def _standalone(operation: Operation) -> onnx.NodeProto:
    proto = onnx.NodeProto()
    proto.CopyFrom(operation.proto)
    proto.domain = operation.type.rpartition(".")[0]
    proto.input[:] = [name and f"x{at}" for at, name in enumerate(operation.inputs)]
    proto.output[:] = [f"y{at}" for at in range(len(operation.outputs))]
    return proto


def _input_types(node: Node) -> list[onnx.TypeProto]:
    def type_of(item: Any) -> onnx.TypeProto:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(item.dtype))
        return helper.make_tensor_type_proto(element_type, item.shape)

    return [onnx.TypeProto() if item is None else type_of(item) for item in node.items]


def _static(tensor_type: Any) -> tuple[int, ...] | None:
    extents = tensor_type.shape.dim
    if tensor_type.HasField("shape") and all(n.HasField("dim_value") for n in extents):
        return tuple(n.dim_value for n in extents)
    return None
