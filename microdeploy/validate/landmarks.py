"""The values of each feature at which a classical model's answer changes.

Features come in their own units, so noise about zero reaches one leaf of every tree. Thresholds,
categories and support vectors say where they really lie, and are traced back to the inputs.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from microdeploy.metadata import Port
from microdeploy.model_files.onnx_checks import node_order, stored_tensors
from microdeploy.model_files.onnx_file import load_onnx
from microdeploy.model_files.onnx_trees import TREE_OPERATORS, Branch, listed, read_trees
from microdeploy.validate.search import Landmarks

_KEEPING = ("Cast", "Flatten", "Identity", "Imputer", "Reshape", "Squeeze", "Unsqueeze")
_REARRANGING = ("ArrayFeatureExtractor", "Concat", "FeatureVectorizer", "Gather")
# Where scaled features mostly lie.
_SCALED = np.linspace(-2, 2, 41)


class _Column(NamedTuple):
    """A column of a tensor that is `gain` times one of an input, plus `bias`."""

    port: int
    place: int
    gain: float = 1
    bias: float = 0

    def scaled(self, gain: float, bias: float) -> "_Column":
        return self._replace(gain=self.gain * gain, bias=self.bias * gain + bias)


_Columns = list[_Column | None]
# By input and column.
_Found = defaultdict[tuple[int, int], list[float]]


def find_landmarks(path: Path, data: bytes, ports: Sequence[Port]) -> Landmarks:
    """`data` is the content of `path`, an ONNX model that has compiled."""
    graph = onnx.shape_inference.infer_shapes(load_onnx(path, data)).graph
    tracer = _Tracer(graph, ports)
    for at in node_order(graph):
        # They only help a search, which can do without those behind an unusual operator.
        with suppress(LookupError, ValueError, ZeroDivisionError):
            tracer.follow(graph.node[at])
    return tracer.landmarks()


class _Tracer:
    def __init__(self, graph: onnx.GraphProto, ports: Sequence[Port]) -> None:
        self._ports, self._stored = ports, stored_tensors(graph)
        self._columns: dict[str, _Columns] = {
            port.name: [
                _Column(at, place) for place in range(math.prod(port.shape[1:] or port.shape))
            ]
            for at, port in enumerate(ports)
        }
        self._widths = {
            value.name: math.prod(n.dim_value for n in value.type.tensor_type.shape.dim[1:])
            for value in graph.value_info
        }
        self._categories: _Found = defaultdict(list)
        self._thresholds: _Found = defaultdict(list)
        self._ranges: _Found = defaultdict(list)

    def landmarks(self) -> Landmarks:
        result: Landmarks = {}
        # Each kind displaces those before it.
        for found in (self._ranges, self._thresholds, self._categories):
            for (port, place), values in found.items():
                if (usable := _usable(np.array(values), self._ports[port].dtype)).size:
                    result.setdefault(port, {})[place] = usable
        return result

    def follow(self, node: onnx.NodeProto) -> None:
        attributes = {
            item.name: _plain(helper.get_attribute_value(item)) for item in node.attribute
        }
        if any(name in self._columns for name in node.input):
            self._note(node.op_type, attributes, self._columns.get(node.input[0], []))
            self._columns.setdefault(node.output[0], self._result(node, attributes))

    def _result(self, node: onnx.NodeProto, attributes: dict[str, Any]) -> _Columns:
        kind, first = node.op_type, self._columns.get(node.input[0], [])
        if kind in _KEEPING:
            return first
        if kind in ("Concat", "FeatureVectorizer"):
            return [column for name in node.input for column in self._of(name)]
        if kind == "Scaler":
            gains = np.array(attributes.get("scale", 1.0))
            return self._scaled(first, gains, -gains * attributes.get("offset", 0.0))
        if kind == "OneHotEncoder":
            return [None] * (len(first) * len(attributes["cats_int64s"]))
        if len(node.input) == 2 and node.input[1] in self._stored:
            values = numpy_helper.to_array(self._stored[node.input[1]]).ravel()
            if kind in ("ArrayFeatureExtractor", "Gather"):
                return [first[at] for at in values]
            if kind in ("Add", "Sub"):
                return self._scaled(first, 1, values if kind == "Add" else -values)
            if kind in ("Mul", "Div") and values.all():
                return self._scaled(first, values if kind == "Mul" else 1 / values, 0)
        return [None] * (self._widths.get(node.output[0]) or len(first))

    def _of(self, name: str) -> _Columns:
        return self._columns.get(name) or [None] * self._widths[name]

    def _scaled(self, columns: _Columns, gains: Any, biases: Any) -> _Columns:
        terms = (np.broadcast_to(item, len(columns)).tolist() for item in (gains, biases))
        return [x and x.scaled(*pair) for x, *pair in zip(columns, *terms, strict=True)]

    def _note(self, kind: str, attributes: dict[str, Any], columns: _Columns) -> None:
        if kind in TREE_OPERATORS:
            self._note_trees(kind, attributes, columns)
        elif kind in ("OneHotEncoder", "LabelEncoder"):
            names = ("cats_int64s", "keys_int64s", "keys_floats", "keys_tensor")
            keys = [key for name in names for key in listed(attributes, name)]
            for column in columns:
                _add(self._categories, column, keys)
        elif attributes.get("support_vectors") and columns:
            vectors = np.reshape(attributes["support_vectors"], (-1, len(columns)))
            for column, values in zip(columns, vectors.T, strict=True):
                _add(self._ranges, column, values)
        elif kind not in (*_KEEPING, *_REARRANGING, "Add", "Div", "Mul", "Sub", "Scaler"):
            for column in filter(_is_scaled, columns):
                _add(self._ranges, column, _SCALED)

    def _note_trees(self, kind: str, attributes: dict[str, Any], columns: _Columns) -> None:
        trees = read_trees(kind, attributes, 2**63, 2**63)
        by_feature: defaultdict[int, list[Branch]] = defaultdict(list)
        for branch in (item for item in trees.nodes.values() if isinstance(item, Branch)):
            by_feature[branch.feature].append(branch)
        for feature, branches in by_feature.items():
            values = np.unique([value for branch in branches for value in branch.values])
            values = values[np.isfinite(values)]
            column, reach = columns[feature], np.ptp(values) / 4 or abs(values[0]) / 4 or 1
            _add(self._thresholds, column, [values[0] - reach, values[-1] + reach])
            _add(self._thresholds, column, (values[1:] + values[:-1]) / 2)
            # After arithmetic, a right device might round to the other side of a threshold.
            if not _is_scaled(column):
                _add(self._thresholds, column, values)
                _add(self._thresholds, column, np.nextafter(np.float32(values), np.float32("inf")))
            if any(branch.is_true_for_nan for branch in branches):
                _add(self._thresholds, column, [math.nan])


def _is_scaled(column: _Column | None) -> bool:
    return column is not None and (column.gain, column.bias) != (1, 0)


def _plain(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    is_text = isinstance(value, list) and value and isinstance(value[0], bytes)
    return [item.decode(errors="replace") for item in value] if is_text else value


def _add(found: _Found, column: _Column | None, values: Iterable[float]) -> None:
    if column is not None:
        found[column.port, column.place] += [(float(x) - column.bias) / column.gain for x in values]


def _usable(values: np.ndarray, dtype: str) -> np.ndarray:
    """NaN goes in the middle, since a search dwells at the ends."""
    is_float = np.dtype(dtype).kind == "f"
    limit = min(float(np.finfo(dtype).max), 1e30) if is_float else 2.0**62
    numbers = values[np.abs(values) < limit]
    if not is_float:
        return np.unique(np.append(np.floor(numbers), np.ceil(numbers)).astype(int).astype(dtype))
    numbers = np.unique(numbers.astype(dtype))
    gaps = [math.nan] * (bool(np.isnan(values).any()) * (1 + len(numbers) // 16))
    return np.insert(numbers, len(numbers) // 2, gaps)
