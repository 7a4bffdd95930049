"""The outline of an ONNX graph, and the part of one that a cut leaves."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx
from onnx import helper

from microdeploy.model_files.cuts import Cut
from microdeploy.model_files.onnx_checks import captured, sort_nodes, stored_tensors, subgraphs
from microdeploy.model_files.onnx_file import runtime_inputs
from microdeploy.model_files.outlines import Key, Operator, Outline, Tensor

# ONNX infers nothing for these. Each has the shape that a standard operator gives for some inputs.
_SHAPED_LIKE = {
    **dict.fromkeys(("Binarizer", "Imputer", "Normalizer", "Scaler"), ("Identity", slice(1))),
    **{f"QLinear{name}": ("Identity", slice(1)) for name in ("LeakyRelu", "Sigmoid", "Softmax")},
    **{f"QLinear{name}": (name, slice(1)) for name in ("AveragePool", "GlobalAveragePool")},
    **{f"QLinear{name}": (name, slice(0, 4, 3)) for name in ("Add", "Mul")},
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "QGemm": ("Gemm", slice(0, 4, 3)),
}


def onnx_outline(model: onnx.ModelProto, input_shapes: Mapping[str, Sequence[int]]) -> Outline:
    graph, stored = model.graph, stored_tensors(model.graph)
    operators = [
        Operator(index, node.op_type, _reads(node), tuple(filter(None, node.output)))
        for index, node in enumerate(graph.node)
    ]
    inputs, outputs = (
        tuple(x.name for x in side) for side in (runtime_inputs(graph), graph.output)
    )
    types = _inferred_types(model, input_shapes)
    tensors: dict[Key, Tensor] = {}
    for name in map(
        str, [*inputs, *(x for op in operators for x in (*op.reads, *op.writes)), *outputs]
    ):
        if name not in tensors:
            tensors[name] = _tensor(name, types.get(name, onnx.TypeProto()), name in stored)
    return Outline(tensors, operators, inputs, outputs)


def cut_onnx(model: onnx.ModelProto, cut: Cut) -> onnx.ModelProto:
    """Its nodes keep their order."""
    whole, result = model.graph, onnx.ModelProto()
    result.CopyFrom(model)
    graph, nodes = result.graph, [whole.node[index] for index in cut.operators]
    read = {name for node in nodes for name in _reads(node)} | {x.name for x in cut.outputs}
    inner = {name for node in nodes for name in node.output} - {x.name for x in cut.outputs}
    constants = [tensor for tensor in whole.initializer if tensor.name in read]
    inputs, outputs = ({x.name: x for x in side} for side in (whole.input, whole.output))
    parts = {
        "node": nodes,
        "initializer": constants,
        "input": [
            *(
                inputs.get(x.name) or _declared(x, x.dtype or "float32", x.shape)
                for x in cut.inputs
            ),
            *(inputs[tensor.name] for tensor in constants if tensor.name in inputs),
        ],
        "output": [
            outputs.get(x.name) or _declared(x, x.dtype, x.shape and (None,) * len(x.shape))
            for x in cut.outputs
        ],
        "value_info": [value for value in whole.value_info if value.name in inner],
    }
    for field, items in parts.items():
        graph.ClearField(field)
        getattr(graph, field).extend(items)
    return result


def shapes_within(
    whole: onnx.ModelProto, cut: Cut, input_shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, tuple[int, ...]]:
    """The shape of an input that is cut off has done its work, in those of the cut's inputs."""
    gone = {value.name for value in whole.graph.input} - {tensor.name for tensor in cut.inputs}
    return {name: shape for name, shape in input_shapes.items() if name not in gone}


def _reads(node: onnx.NodeProto) -> tuple[Key, ...]:
    outer = (name for graph in subgraphs(node) for name in captured(graph))
    return tuple(filter(None, (*node.input, *outer)))


def _inferred_types(
    model: onnx.ModelProto, input_shapes: Mapping[str, Sequence[int]]
) -> dict[str, onnx.TypeProto]:
    """For the inputs' shapes that are given, and a batch of 1 where that is open."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    sort_nodes(fixed.graph)
    for node in fixed.graph.node:
        _as_standard(node)
    if all(entry.domain for entry in fixed.opset_import):
        fixed.opset_import.append(helper.make_opsetid("", 13))
    for value in runtime_inputs(fixed.graph):
        extents, given = value.type.tensor_type.shape.dim, input_shapes.get(value.name)
        if given and len(extents) in (0, len(given)):
            dtype = value.type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(dtype, given))
            # They are for the shapes that it was exported with.
            for other in (*fixed.graph.value_info, *fixed.graph.output):
                if other.type.HasField("tensor_type"):
                    other.type.tensor_type.ClearField("shape")
        elif extents and extents[0].dim_value <= 0:
            extents[0].dim_value = 1
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        fixed = onnx.shape_inference.infer_shapes(fixed, data_prop=True)
    graph = fixed.graph
    return {value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)}


def _as_standard(node: onnx.NodeProto) -> None:
    is_channels_last = any(item.name == "channels_last" and item.i for item in node.attribute)
    # Without a scale for its result, QGemm gives floats.
    is_float_gemm = node.op_type == "QGemm" and not any(node.input[7:])
    if node.domain and node.op_type in _SHAPED_LIKE and not (is_channels_last or is_float_gemm):
        standard, inputs = _SHAPED_LIKE[node.op_type]
        if node.op_type in ("Normalizer", "Scaler"):
            standard = "Cast"
            node.attribute.append(helper.make_attribute("to", onnx.TensorProto.FLOAT))
        node.op_type, node.domain, node.input[:] = standard, "", node.input[inputs]


def _tensor(name: str, declared: onnx.TypeProto, is_constant: bool) -> Tensor:
    kind, tensor = declared.WhichOneof("value") or "tensor_type", declared.tensor_type
    dtype = _dtype(tensor.elem_type) if kind == "tensor_type" else kind.removesuffix("_type")
    shape = tuple(extent.dim_value if extent.dim_value > 0 else None for extent in tensor.shape.dim)
    return Tensor(name, name, dtype, shape if tensor.HasField("shape") else None, "", is_constant)


def _dtype(number: int) -> str:
    if number not in helper.get_all_tensor_dtypes():
        return ""
    return helper.tensor_dtype_to_np_dtype(number).name.replace("object", "string")


def _declared(
    tensor: Tensor, dtype: str, shape: Sequence[int | None] | None
) -> onnx.ValueInfoProto:
    numbers = {_dtype(number): number for number in helper.get_all_tensor_dtypes()}
    if dtype not in numbers:
        return helper.make_empty_tensor_value_info(tensor.name)
    return helper.make_tensor_value_info(tensor.name, numbers[dtype], shape)
