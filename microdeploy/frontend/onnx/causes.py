"""Says in the model's terms why an operator failed, where its converter did not."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper

from microdeploy.errors import InputError
from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.specification import inferred_types, schema_of
from microdeploy.frontend.unexplained import UNEXPLAINED

_PARAMETER = onnx.defs.OpSchema.FormalParameterOption
# The inputs that hold one number, which ONNX's own check of shapes overlooks.
_SCALARS = {"Clip": (1, 2), "CumSum": (1,), "Dropout": (1, 2), "Pad": (2,), "Trilu": (1,)}


def cause_of(node: Node, error: Exception) -> str:
    if isinstance(error, InputError):
        return error.message.rstrip(".")
    schema = schema_of(node)
    if schema and (misfit := next(misfits(node, schema), "")):
        return misfit
    if misfit := next(_shape_misfits(node), ""):
        return misfit
    inputs = ", ".join(f"{item.dtype}{list(item.shape)}" for item in _tensors(node).values())
    if schema and (objection := _objection(node)):
        return f"ONNX does not allow it on {inputs or 'no input'}: {objection}"
    if not schema and onnx.defs.has(node.type):
        return f"opset {node.opset} does not have it"
    options = [f"{n}={v}" for n, v in node.operation.attributes.items() if _is_short(v)]
    return ", ".join([f"on {inputs or 'no input'}", *options, UNEXPLAINED])


def misfits(node: Node, schema: Any) -> Iterator[str]:
    """The ways in which a node departs from its operator's schema."""
    if schema.deprecated:
        yield f"ONNX has withdrawn it since opset {schema.since_version}"
    for side, count in (("input", node.count), ("output", len(node.outputs))):
        least, most = getattr(schema, f"min_{side}"), getattr(schema, f"max_{side}")
        if not least <= count <= most:
            limit = f"at least {least}" if count < least else f"at most {most}"
            yield f"it has {count} {side}{'s' * (count != 1)}, and takes {limit}"
    yield from _attribute_misfits(node.operation.proto, schema)
    yield from _input_misfits(node, schema)


def _attribute_misfits(proto: onnx.NodeProto, schema: Any) -> Iterator[str]:
    counts = Counter(item.name for item in proto.attribute)
    for item in proto.attribute:
        if item.name not in schema.attributes:
            yield f"it takes no attribute '{item.name}'"
        elif counts[item.name] > 1:
            yield f"it has the attribute '{item.name}' twice"
        else:
            wanted = schema.attributes[item.name].type.name
            given = AttributeProto.AttributeType.Name(item.type)
            if given != wanted:
                yield f"its attribute '{item.name}' is {given}, and must be {wanted}"
            if item.name in ("to", "dtype") and item.i not in helper.get_all_tensor_dtypes():
                yield f"there is no type {item.i}"
    for name, declared in schema.attributes.items():
        if declared.required and name not in counts:
            yield f"its attribute '{name}' is missing"


def _input_misfits(node: Node, schema: Any) -> Iterator[str]:
    tensors, firsts = _tensors(node), dict[str, int]()
    for at, name in enumerate(node.operation.inputs if schema.inputs else ()):
        formal = schema.inputs[min(at, len(schema.inputs) - 1)]
        if not name and formal.option != _PARAMETER.Optional:
            yield f"input {at} is missing"
        if at in tensors:
            dtype = tensors[at].dtype
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            what = f"input {at} ('{name}') is {dtype}"
            if f"tensor({TensorProto.DataType.Name(code).lower()})" not in formal.types:
                yield f"{what}, which ONNX does not allow for its {formal.name}"
            first = firsts.setdefault(formal.type_str, at) if formal.is_homogeneous else at
            if tensors[first].dtype != dtype:
                yield f"{what}, and must be {tensors[first].dtype} like input {first}"


def _shape_misfits(node: Node) -> Iterator[str]:
    shapes = {at: tuple(item.shape) for at, item in _tensors(node).items()}
    for at in shapes.keys() & _SCALARS.get(node.type, ()):
        if (count := math.prod(shapes[at])) != 1:
            yield f"input {at} must hold one number, and has {count}"
    if node.type == "Gemm" and len(shapes) == 3 and len(shapes[0]) == len(shapes[1]) == 2:
        rows = shapes[0][bool(node.attribute("transA"))]
        result = [rows, shapes[1][not node.attribute("transB")]]
        pairs = zip(reversed(shapes[2]), reversed(result), strict=False)
        if len(shapes[2]) > 2 or any(extent not in (1, wanted) for extent, wanted in pairs):
            yield f"its bias {list(shapes[2])} does not match its result {result}"


def _objection(node: Node) -> str:
    """What ONNX's own check of shapes says, if it finds fault."""
    try:
        inferred_types(Node(replace(node.operation, follows_schema=True), node.scope))
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return re.sub(r"^\[\w+\] ", "", str(error).strip().partition("\n")[0])[:200].rstrip(".")
    except Exception:
        return ""
    return ""


def _tensors(node: Node) -> dict[int, Any]:
    items = node.scope.items
    return {at: items[name] for at, name in enumerate(node.operation.inputs) if name in items}


def _is_short(value: Any) -> bool:
    return isinstance(value, int | float | str | list) and len(str(value)) < 40
