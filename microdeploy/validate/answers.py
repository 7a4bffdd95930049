"""How an output of a model names a class: by its largest score, a threshold, or a number."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from microdeploy.errors import InputError
from microdeploy.metadata import Function, Metadata, Port
from microdeploy.model_files.reading import read_model_file

# Source operators of every format, in small letters and without underscores.
_CONVERSIONS = {
    *("cast", "dequantize", "dequantizelinear", "quantize", "quantizelinear"),
    *("expanddims", "flatten", "identity", "reshape", "squeeze", "unsqueeze"),
}
_WEIGHTED_SUMS = {"fullyconnected", "gemm", "matmul", "matmulinteger", "linear", "conv", "conv2d"}
_POSITIONS = {"argmax", "argmin", "topk", "topkv2"}


@dataclass(frozen=True)
class Answer:
    # The output's position.
    index: int
    port: Port
    # A "score" is a lone one, whose values will show whether it is a probability.
    form: Literal["scores", "class", "logit", "score"]
    # In the order of the scores. None if the model does not tell.
    classes: tuple[int, ...] | None

    def __str__(self) -> str:
        what = {"scores": "the largest score", "class": "the class number"}
        return f"{what.get(self.form, 'the lone score')} in '{self.port.name}'"

    def real_values(self, results: list[list[np.ndarray]]) -> np.ndarray:
        """A row for each sample."""
        stored = np.array([result[self.index].ravel() for result in results], np.float64)
        return (stored - (self.port.zero_point or 0)) * (self.port.scale or 1)


def answer_of(metadata: Metadata, index: int, model: Path) -> Answer:
    port = metadata.outputs[index]
    size, (operators, function) = math.prod(port.shape), _last_step(metadata, port.buffer)
    is_position = bool(operators) and operators[-1] in _POSITIONS
    is_plain_integer = np.dtype(port.dtype).kind in "biu" and port.scale is None
    if size > 1 and is_position and is_plain_integer:
        raise InputError(
            f"The output '{port.name}' holds {size} class numbers, and a sample has one label.",
            "Name an output of scores with --labels-output, or leave out the labels.",
        )
    if size > 1:
        return Answer(index, port, "scores", tuple(range(size)))
    if function and operators in (["argmax"], ["argmin"]):
        return Answer(index, port, "class", tuple(range(math.prod(function.inputs[0].shape))))
    if _WEIGHTED_SUMS & set(operators) and set(operators) <= {*_WEIGHTED_SUMS, "add"}:
        return Answer(index, port, "logit", (0, 1))
    if is_position or is_plain_integer:
        return Answer(index, port, "class", _listed_classes(model, port.name))
    return Answer(index, port, "score", (0, 1))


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
