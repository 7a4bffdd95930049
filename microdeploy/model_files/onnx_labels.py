"""Restates a classifier whose labels are strings, so that each label is the number of its class."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from microdeploy.errors import InputError
from microdeploy.model_files.onnx_checks import node_order, stored_tensors

Names = tuple[str, ...]

_ML = "ai.onnx.ml"
# The attribute for labels that are numbers.
_NUMBERED = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
    "ZipMap": "classlabels_int64s",
}
_PICKS = ("ArrayFeatureExtractor", "Gather")
# Their result holds elements of their first input.
_MOVES = (*_PICKS, "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
# What a label encoder gives for a key that it lacks.
_NO_CLASS = -1


@dataclass
class ClassNames:
    """By tensor."""

    labels: dict[str, Names] = field(default_factory=dict)
    # Those that are computed from a score for each class.
    scores: dict[str, Names] = field(default_factory=dict)

    def of(self, tensor: str, shape: tuple[int, ...], dtype: str) -> Names:
        scored = self.scores.get(tensor, ())
        has_scores = "float" in dtype and shape[-1:] == (len(scored),)
        return self.labels.get(tensor, scored if has_scores else ())


def number_labels(graph: onnx.GraphProto) -> ClassNames:
    """Changes `graph`, whose nodes keep their places."""
    names = ClassNames()
    for name, tensor in stored_tensors(graph).items():
        if tensor.data_type == TensorProto.STRING:
            names.labels[name] = _number_tensor(tensor)
    nodes = [(at, graph.node[at]) for at in node_order(graph) if graph.node[at].output]
    for index, node in nodes:
        _number_node(index, node, names)
    _follow_scores([node for _, node in nodes], names)
    for value in (*graph.input, *graph.output, *graph.value_info):
        if value.name in names.labels and value.type.tensor_type.elem_type == TensorProto.STRING:
            value.type.tensor_type.elem_type = TensorProto.INT64
        if (maps := value.type.sequence_type.elem_type).HasField("map_type"):
            maps.map_type.key_type = TensorProto.INT64
    return names


def _decoded(strings: Iterable[bytes]) -> Names:
    return tuple(text.decode(errors="replace") for text in strings)


def _numbered(strings: Iterable[bytes]) -> tuple[Names, list[int]]:
    numbers: dict[bytes, int] = {}
    places = [numbers.setdefault(text, len(numbers)) for text in strings]
    return _decoded(numbers), places


def _number_tensor(tensor: TensorProto) -> Names:
    names, numbers = _numbered(tensor.string_data)
    array = np.array(numbers, np.int64).reshape(tensor.dims)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return names


def _number_node(index: int, node: onnx.NodeProto, names: ClassNames) -> None:
    attributes, result = {item.name: item for item in node.attribute}, node.output[0]

    def replace(old: str, new: str, value: object) -> None:
        kept = [item for item in node.attribute if item.name not in (old, new)]
        node.ClearField("attribute")
        node.attribute.extend([*kept, helper.make_attribute(new, value)])

    def strings(name: str) -> list[bytes]:
        return list(attributes[name].strings) if name in attributes else []

    read = [names.labels.get(name) for name in node.input]
    if any(read):
        is_cast = node.op_type == "Cast" and node.attribute[:1] == [_to_string()]
        is_moved = node.op_type in _MOVES and not any(read[1:])
        if not (is_cast or is_moved or (node.op_type == "Concat" and len(set(read)) == 1)):
            raise InputError(
                f"#{index} {node.op_type} '{node.name or result}' computes with strings, which "
                "can only be the labels of classes.",
                "Cut it off, or encode the strings as numbers before training.",
            )
        names.labels[result] = read[0] or ()
        if is_cast:
            replace("to", "to", TensorProto.INT64)
    elif node.domain == _ML and node.op_type in _NUMBERED:
        classes, numbered = _decoded(strings("classlabels_strings")), _NUMBERED[node.op_type]
        count = len(classes)
        if node.op_type == "ZipMap":
            # ONNX Runtime sorts a map by its labels, and the scores must stay in the file's order.
            count = count or len(attributes[numbered].ints if numbered in attributes else ())
            if not count:
                message = f"#{index} ZipMap '{node.name or result}' has no class labels."
                raise InputError(message, "Export the model again.")
        elif classes:
            names.labels[result] = classes
        if count:
            replace("classlabels_strings", numbered, range(count))
        if classes:
            names.scores[node.output[-1]] = classes
    elif node.domain == _ML and node.op_type == "LabelEncoder" and strings("values_strings"):
        names.labels[result], numbers = _numbered(strings("values_strings"))
        replace("values_strings", "values_int64s", numbers)
        replace("default_string", "default_int64", _NO_CLASS)


def _to_string() -> onnx.AttributeProto:
    return helper.make_attribute("to", TensorProto.STRING)


def _follow_scores(nodes: list[onnx.NodeProto], names: ClassNames) -> None:
    writers = {node.output[0]: node for node in nodes}
    for node in nodes:
        if node.op_type in _PICKS and len(node.input) == 2 and node.input[0] in names.labels:
            chooser = writers.get(node.input[1])
            if chooser and chooser.op_type == "ArgMax" and chooser.input:
                names.scores[chooser.input[0]] = names.labels[node.input[0]]
    of_pairs: set[str] = set()
    for node in nodes:
        if _scores_pairs(node) or (node.op_type == "Identity" and of_pairs.issuperset(node.input)):
            of_pairs.add(node.output[-1])
        if len(read := {names.scores[name] for name in node.input if name in names.scores}) == 1:
            names.scores.setdefault(node.output[0], *read)
    for name in of_pairs:
        names.scores.pop(name, None)


def _scores_pairs(node: onnx.NodeProto) -> bool:
    """Without probabilities, an SVM scores each pair of classes. Three classes have three."""
    attributes = {item.name: item for item in node.attribute}
    counts, slopes = attributes.get("vectors_per_class"), attributes.get("prob_a")
    return bool(counts and len(counts.ints) > 2 and not (slopes and slopes.floats))
