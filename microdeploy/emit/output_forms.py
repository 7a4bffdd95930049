"""How an output of a model names a class: by its largest score, a threshold, or a number."""

import math
from pathlib import Path
from typing import Literal

import numpy as np

from microdeploy.metadata import Function, Metadata, Port
from microdeploy.model_files.reading import read_model_file

# Source operators of every format, in small letters and without underscores.
_CONVERSIONS = {
    *("cast", "dequantize", "dequantizelinear", "quantize", "quantizelinear"),
    *("expanddims", "flatten", "identity", "reshape", "squeeze", "unsqueeze"),
}
_WEIGHTED_SUMS = {"fullyconnected", "gemm", "matmul", "matmulinteger", "linear", "conv", "conv2d"}
_POSITIONS = {"argmax", "argmin", "topk", "topkv2"}

# A "score" is a lone one, whose values will show whether it is a probability.
Form = Literal["scores", "class", "logit", "score"]


def form_of(metadata: Metadata, index: int, model: Path) -> tuple[Form, tuple[int, ...] | None]:
    """With the classes in the order of the scores, or None if the model does not tell them."""
    port = metadata.outputs[index]
    size, (operators, function) = math.prod(port.shape), _last_step(metadata, port.buffer)
    is_position = bool(operators) and operators[-1] in _POSITIONS
    is_plain_integer = np.dtype(port.dtype).kind in "biu" and port.scale is None
    if function and function.kernel == "detect":
        holds_classes = port.buffer == function.outputs[1].place.buffer
        return "class", tuple(range(function.parameters["classes"][0] * holds_classes))
    if suppression := _suppressions(metadata).get(port.buffer):
        is_count = any(other.count_output == index for other in metadata.outputs)
        # Boxes, their scores and their count have no classes, whatever their shape.
        if is_count or not is_plain_integer:
            return "class", ()
        if operators and operators[-1].startswith("nonmaxsuppression"):
            classes = suppression.parameters["classes"][0] if has_class_column(port) else 1
            return "class", tuple(range(classes)) if classes > 1 else ()
        return "class", None if max(port.shape, default=1) == size else ()
    if function and operators in (["argmax"], ["argmin"]):
        return "class", tuple(range(math.prod(function.inputs[0].shape) // size))
    if size > 1:
        return ("class", None) if is_position and is_plain_integer else ("scores", (*range(size),))
    if _WEIGHTED_SUMS & set(operators) and set(operators) <= {*_WEIGHTED_SUMS, "add"}:
        return "logit", (0, 1)
    if is_position or is_plain_integer:
        return "class", _listed_classes(model, port.name)
    return "score", (0, 1)


def has_class_column(port: Port) -> bool:
    """Whether it has the rows of ONNX's suppression: an image, a class and a box."""
    return port.count_output is not None and port.count_axis == 0 and port.shape[1:] == [3]


def _suppressions(metadata: Metadata) -> dict[str | None, Function]:
    """For each buffer that is computed from a non-maximum suppression: the latest such."""
    found: dict[str | None, Function] = {}
    for function in metadata.functions:
        before = (found[x.place.buffer] for x in function.inputs if x.place.buffer in found)
        if source := function if function.kernel.startswith("suppress") else next(before, None):
            found |= {output.place.buffer: source for output in function.outputs}
    return found


def _last_step(metadata: Metadata, buffer: str | None) -> tuple[list[str], Function | None]:
    """The operators that compute a buffer, less those that only change its type or shape."""
    for function in reversed(metadata.functions):
        if buffer in (output.place.buffer for output in function.outputs):
            in_order = sorted(function.source_ops, key=lambda operator: operator.index)
            names = (operator.type.lower().replace("_", "") for operator in in_order)
            if operators := [name for name in names if name not in _CONVERSIONS]:
                return operators, function if function.inputs else None
            buffer = function.inputs[0].place.buffer if function.inputs else None
    return [], None


def _listed_classes(model: Path, output: str) -> tuple[int, ...] | None:
    """A classifier from scikit-learn lists its classes, in an attribute or in a table."""
    data, model_format = read_model_file(model)
    if model_format != "onnx":
        return None
    import onnx

    from microdeploy.model_files.onnx_file import load_onnx

    graph = load_onnx(model, data).graph
    for node in reversed(graph.node):
        if output not in node.output:
            continue
        if node.op_type.lower() in _CONVERSIONS:
            output = node.input[0]
        elif node.op_type in ("ArrayFeatureExtractor", "Gather"):
            tables = (item for item in graph.initializer if item.name == node.input[0])
            return next(
                (tuple(onnx.numpy_helper.to_array(t).ravel().tolist()) for t in tables), None
            )
        else:
            lists = (
                item.ints for item in node.attribute if item.name.startswith("classlabels_int")
            )
            return next(map(tuple, lists), None)
    return None
