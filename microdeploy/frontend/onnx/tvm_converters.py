"""Runs one of TVM's ONNX converters on one operator, and checks what it made."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from onnx import helper
from tvm import relax, tirx
from tvm.relax.frontend.onnx import onnx_frontend

from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.specification import schema_of
from microdeploy.ops.control_flow import module_of, trace
from microdeploy.ops.graph import GraphBuilder, Value, constant, constant_data, tensor_type
from microdeploy.ops.layer import is_call_to

_CONVERTERS = onnx_frontend._get_convert_map()
# TVM keeps ONNX Runtime's own operators under bare names, which ONNX has partly taken since.
_MICROSOFT = """
    Attention BiasGelu EmbedLayerNormalization FastGelu MatMulInteger16 SkipLayerNormalization
"""
# These write wherever their indices say, divide by a variance of zero, and round a small loss to 0.
_FLAWED = ("MaxUnpool", "MeanVarianceNormalization", "SoftmaxCrossEntropyLoss")
_BY_TYPE = {
    f"com.microsoft.{name}" if name in _MICROSOFT.split() else name: converter
    for name, converter in _CONVERTERS.items()
    if name not in _FLAWED
} | {"com.microsoft.Gelu": _CONVERTERS["Gelu"]}
TVM_TYPES = frozenset(_BY_TYPE)

Convert = Callable[[relax.BlockBuilder, list[Value]], Any]
_DYNAMIC = "the shape of its result depends on data, and memory is planned ahead of time"


class _WatchedAttributes(dict[str, Any]):
    """An attribute that a converter never looks at would change nothing, silently."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        # The weights of a convolution say the same.
        self.seen = {"kernel_shape"}

    def __getitem__(self, name: str) -> Any:
        self.seen.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.seen.add(name)
        return super().get(name, default)


def through_tvm(node: Node, values: Sequence[Value | None]) -> list[Value]:
    proto = node.operation.proto
    given = {item.name: helper.get_attribute_value(item) for item in proto.attribute}
    attributes = _WatchedAttributes(
        {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    )
    attributes["tvm_custom"] = {"name": proto.name, "num_outputs": len(node.outputs)}

    def convert(blocks: relax.BlockBuilder, inputs: list[Value]) -> Any:
        converter = _BY_TYPE[node.type].get_converter(node.opset)
        with warnings.catch_warnings(action="ignore"):
            result = converter(blocks, onnx_frontend.onnx_input(inputs), attributes, [{}, {}])
        _require_defaults(node, {n: v for n, v in given.items() if n not in attributes.seen})
        return result

    return emit_checked(node.graph, convert, values)


def emit_checked(
    graph: GraphBuilder, convert: Convert, values: Sequence[Value | None]
) -> list[Value]:
    """Let `convert` work in a function of its own, and copy that over if it can be compiled."""
    inputs = [relax.Var("input", v.ty) if isinstance(v, relax.Var) else v for v in values]
    arguments = {a: b for a, b in zip(inputs, values, strict=True) if isinstance(a, relax.Var)}
    module = _as_module(convert, inputs)
    _require_static_loops(module)
    return list(_copy(graph, module, arguments))


def computed_by_tvm(convert: Convert, arrays: Sequence[np.ndarray]) -> list[np.ndarray | None]:
    """What the code of `convert` gives for these inputs, where TVM can work that out."""
    inputs = [relax.Var("input", tensor_type(array.shape, str(array.dtype))) for array in arrays]
    module = _as_module(convert, inputs)
    module["main"] = module["main"].bind_params(
        dict(zip(inputs, map(constant, arrays), strict=True))
    )
    module = relax.transform.FoldConstant()(relax.transform.DecomposeOpsForInference()(module))
    return [constant_data(field) for field in getattr(_bindings(module)[-1].value, "fields", ())]


def _as_module(convert: Convert, inputs: list[Value]) -> tvm.IRModule:
    blocks = relax.BlockBuilder()
    body = trace(GraphBuilder(blocks), lambda: _fields(blocks, convert(blocks, inputs)))
    parameters = [value for value in inputs if isinstance(value, relax.Var)]
    return relax.transform.DeadCodeElimination()(module_of(blocks, body, parameters))


def _fields(blocks: relax.BlockBuilder, result: Any) -> list[Value]:
    result = blocks.normalize(relax.Tuple(result) if isinstance(result, list | tuple) else result)
    if isinstance(result, tvm.ir.Tuple):
        return list(result.fields)
    if isinstance(result.ty, tvm.ir.TupleType):
        result = blocks.emit(result)
        return [blocks.emit(relax.TupleGetItem(result, at)) for at in range(len(result.ty.fields))]
    return [result]


def _bindings(module: tvm.IRModule) -> list[Any]:
    return [binding for block in module["main"].body.blocks for binding in block.bindings]


def _require_static_loops(module: tvm.IRModule) -> None:
    def is_static(ty: Any) -> bool:
        if isinstance(ty, tvm.ir.TupleType):
            return all(map(is_static, ty.fields))
        shape = ty.shape if isinstance(ty, relax.TensorType) else None
        return isinstance(shape, relax.ShapeExpr) and all(isinstance(n, tirx.IntImm) for n in shape)

    require(all(is_static(binding.var.ty) for binding in _bindings(module)), _DYNAMIC)
    lowered = _legalized(relax.transform.DecomposeOpsForInference()(module))
    for binding in _bindings(lowered):
        if isinstance(binding.value, tvm.ir.Call):
            require(is_call_to(binding.value, "relax.call_tir"), "it needs TVM's runtime")
    for _, function in lowered.functions_items():
        if isinstance(function, tirx.PrimFunc):
            require("call_packed" not in function.script(), "it needs TVM's runtime")


def _legalized(module: tvm.IRModule) -> tvm.IRModule:
    """An exception that crosses TVM's pass makes it print a warning, so each is raised after."""
    failures: list[Exception] = []

    def guarded(blocks: relax.BlockBuilder, call: Any) -> Value:
        try:
            return call.op.get_attr("FLegalize")(blocks, call)
        except Exception as error:
            failures.append(error)
            return call

    calls = (item.value for item in _bindings(module) if isinstance(item.value, tvm.ir.Call))
    names = [call.op.name for call in calls if _has_legalization(call.op)]
    lowered = relax.transform.LegalizeOps(dict.fromkeys(names, guarded))(module)
    if failures:
        raise failures[0]
    return lowered


def _has_legalization(callee: Any) -> bool:
    return isinstance(callee, tvm.ir.Op) and callee.get_attr("FLegalize") is not None


def _copy(graph: GraphBuilder, module: tvm.IRModule, known: dict[Any, Any]) -> Any:
    def copied(value: Value) -> Any:
        if isinstance(value, tvm.ir.GlobalVar):
            return graph.blocks.add_func(module[value], value.name_hint)
        if isinstance(value, relax.Var):
            return known[value]
        if isinstance(value, tvm.ir.Tuple):
            return [copied(field) for field in value.fields]
        if isinstance(value, tvm.ir.TupleGetItem):
            whole = copied(value.tuple_value)
            if isinstance(whole, list):
                return whole[value.index]
            return graph.emit(relax.TupleGetItem(whole, value.index))
        if isinstance(value, tvm.ir.Call):
            items = [relax.Tuple(a) if isinstance(a, list) else a for a in map(copied, value.args)]
            return graph.emit(tvm.ir.Call(value.op, items, value.attrs, value.ty_args))
        return value

    for binding in _bindings(module):
        known[binding.var] = copied(binding.value)
    return copied(module["main"].body.body)


def _require_defaults(node: Node, attributes: dict[str, Any]) -> None:
    schema = schema_of(node)
    for name, value in attributes.items():
        declared: Any = schema.attributes.get(name) if schema else None
        is_given = declared is not None and declared.default_value.type
        default: Any = helper.get_attribute_value(declared.default_value) if is_given else None
        require(np.array_equal(value, default), f"{name}={node.attribute(name)} is not supported")
