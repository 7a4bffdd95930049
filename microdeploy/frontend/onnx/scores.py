"""What the `ai.onnx.ml` models make of their scores, as ONNX Runtime has it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from tvm import relax, te

from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tensors import elementwise
from microdeploy.ops.dense import emit_float_dense
from microdeploy.ops.elements import Element, cast, equal, libm, type_of, where
from microdeploy.ops.fixed_point import helper
from microdeploy.ops.formulas import Index, as_value, generate
from microdeploy.ops.graph import Value, dtype_of, shape_of
from microdeploy.ops.reduction import over_rows
from microdeploy.ops.trees import key_type

# In the order of their numbers in `TreeEnsemble`, as ONNX Runtime has it.
_TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
# SOFTMAX_ZERO gives no share to a score within this of zero.
_NEARLY_ZERO = 1e-7
# Of Winitzki's approximation to the inverse of erf, which is the one that runtimes use.
_WINITZKI = 0.147


def transform_of(node: Node) -> str:
    given = node.attribute("post_transform", "NONE")
    name = dict(enumerate(_TRANSFORMS)).get(given, given)
    require(name in _TRANSFORMS, f"there is no post_transform {given}")
    return name


def rows_of(node: Node) -> Value:
    """The input, with a row for each sample."""
    shape = node.shape(0)
    require(len(shape) in (1, 2), f"its input has {len(shape)} dimensions, and must have 1 or 2")
    return node.graph.reshape(node.value(0), (math.prod(shape[:-1]), shape[-1]))


def as_type(node: Node, value: Value, dtype: str = "float32") -> Value:
    return value if dtype_of(value) == dtype else node.graph.emit(relax.op.astype(value, dtype))


def matrix_of(node: Node, name: str, rows: int, columns: int) -> np.ndarray:
    values = node.attribute(name) or []
    is_whole = len(values) == rows * columns > 0
    require(is_whole, f"its {name} has {len(values):,} entries, and needs {rows} by {columns}")
    require(np.isfinite(values).all(), f"one of its {name} is not a finite number")
    return np.reshape(values, (rows, columns))


def linear_scores(node: Node, count: int, intercepts: Sequence[float]) -> Value:
    rows = as_type(node, rows_of(node))
    weights = matrix_of(node, "coefficients", count, node.shape(0)[-1])
    require(len(intercepts) in (1, count), f"it has {len(intercepts)} intercepts, for {count}")
    require(np.isfinite(intercepts).all(), "one of its intercepts is not a finite number")
    return emit_float_dense(node.graph, rows, weights, intercepts)


def transformed(node: Node, scores: Value) -> Value:
    """A row of one score takes no transform but PROBIT."""
    name, graph = transform_of(node), node.graph
    if name == "PROBIT":
        return elementwise(graph, "probit", _probit, scores)
    if name == "NONE" or shape_of(scores)[-1] == 1:
        return scores
    if name == "SOFTMAX_ZERO":
        return graph.compute("softmax_zero", _softmax_zero, scores)
    if name == "SOFTMAX" and dtype_of(scores) == "float32":
        return graph.compute("softmax", _softmax, scores)
    return graph.emit((relax.op.nn.softmax if name == "SOFTMAX" else relax.op.sigmoid)(scores))


def both_classes(node: Node, score: Value, is_probability: bool) -> Value:
    """The scores of two classes, from that of the second."""
    name = transform_of(node)
    require(name != "PROBIT", "PROBIT is not defined for two classes with one score")
    if name == "LOGISTIC":
        return node.graph.compute("logistic", _logistic_pair, as_type(node, score))

    def element(index: Index, read: Any) -> Element:
        own = read(index[0], 0)
        return where(equal(index[1], 0), 1.0 - own if is_probability else -own, own)

    return generate(node.graph, "both_classes", (shape_of(score)[0], 2), element, score)


def labels_by(
    node: Node, labels: Sequence[int], pick: Callable[..., Element], data: Value
) -> Value:
    """For each row of `data`, the label at the place that `pick` makes of its first element."""
    table = np.array(labels, np.int64)

    def element(index: Index, read: Any, *tables: Any) -> Element:
        place = cast(pick(read(index[0], 0)), "int32")
        return tables[0](place) if tables else cast(place, "int64")

    tables = [] if np.array_equal(table, np.arange(len(table))) else [table]
    return as_value(generate(node.graph, "label", shape_of(data)[:1], element, data, *tables))


def best_labels(node: Node, labels: Sequence[int], scores: Value) -> Value:
    """Of equal scores, the first wins."""
    places = node.graph.emit(relax.op.argmax(scores, -1, keepdims=True))
    return labels_by(node, labels, lambda place: place, places)


def sort_key(score: Element) -> Element:
    """An integer that sorts as the score does, for a comparison without an FPU. NaN gives 0."""
    dtype = type_of(score)
    return helper(f"sort_key_f{dtype[-2:]}", key_type(dtype), score, 0)


def _logistic_pair(scores: Any) -> Any:
    """Both from one exponential: the odds against the likelier class."""
    rows = scores.shape[0]
    odds = te.compute((rows,), lambda row: helper("decay", "float32", scores(row, 0)), "odds")

    def share(row: Element, column: Element) -> Element:
        likelier = cast(sort_key(scores(row, 0)) > 0, "int32")
        return where(equal(cast(column, "int32"), likelier), 1.0, odds(row)) / (1.0 + odds(row))

    return te.compute((rows, 2), share, "share")


def _softmax(scores: Any) -> Any:
    top = over_rows(scores, te.max, scores, "top")

    def power(row: Element, column: Element) -> Element:
        return helper("decay", "float32", scores(row, column) - top(row))

    powers = te.compute(scores.shape, power, "power")
    total = over_rows(powers, te.sum, powers, "total")
    return te.compute(scores.shape, lambda row, column: powers(row, column) / total(row), "share")


def _probit(share: Element) -> Element:
    x = 2.0 * share - 1.0
    log = libm("log", (1.0 - x) * (1.0 + x))
    middle = 2 / (math.pi * _WINITZKI) + 0.5 * log
    size = libm("sqrt", libm("sqrt", middle * middle - 1 / _WINITZKI * log) - middle)
    return math.sqrt(2) * where(x < 0, -size, size)


def _softmax_zero(scores: Any) -> Any:
    top = over_rows(scores, te.max, scores, "top")

    def power(row: Element, column: Element, of_zero: Callable[[Element], Element]) -> Element:
        score = scores(row, column)
        counts = libm("abs", score) > _NEARLY_ZERO
        return where(counts, libm("exp", score - top(row)), of_zero(score))

    total = over_rows(scores, te.sum, partial(power, of_zero=lambda _: 0), "total")

    def share(row: Element, column: Element) -> Element:
        return power(row, column, lambda score: score * libm("exp", -top(row))) / total(row)

    return te.compute(scores.shape, share, "share")
