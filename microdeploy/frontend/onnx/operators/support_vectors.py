"""Support vector machines."""

from itertools import pairwise
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from microdeploy.frontend.onnx.node import Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.scores import (
    as_type,
    best_labels,
    both_classes,
    labels_by,
    linear_scores,
    matrix_of,
    rows_of,
    transform_of,
    transformed,
)
from microdeploy.frontend.onnx.tensors import elementwise
from microdeploy.model_files.limits import check_tensor
from microdeploy.ops.coupling import Coupling
from microdeploy.ops.dense import emit_float_dense
from microdeploy.ops.elements import Element, cast, clip, libm, where
from microdeploy.ops.floats import logistic
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.graph import Value, constant, shape_of
from microdeploy.ops.reduction import reduced
from microdeploy.ops.selection import selected

# No probability between two classes comes closer than these to 0 or 1.
_PROBABILITIES = (1e-7, 1 - 1e-7)
# Up to this, a whole power is written as products.
_MOST_FACTORS = 5


@converts("ai.onnx.ml.SVMRegressor")
def regressor(node: Node) -> Value:
    """ONNX Runtime applies no `post_transform` here."""
    count, offset = node.attribute("n_supports", 0), matrix_of(node, "rho", 1, 1)[0]
    if count > 0:
        scores = _weighted_kernels(node, matrix_of(node, "coefficients", 1, count), offset)
    else:
        scores = linear_scores(node, 1, offset.tolist())
    if not node.attribute("one_class"):
        return scores
    return elementwise(node.graph, "side", lambda x: cast(x > 0, "float32") * 2 - 1, scores)


@converts("ai.onnx.ml.SVMClassifier")
def classifier(node: Node) -> list[Value]:
    labels, counts = node.attribute("classlabels_ints") or [], node.attribute("vectors_per_class")
    require(len(labels) > 1, f"it needs two classes or more, and has {len(labels)}")
    if not any(counts or ()):
        return _without_vectors(node, labels)
    is_listed = len(counts) == len(labels) and min(counts) >= 0
    require(is_listed, f"its vectors_per_class do not suit its {len(labels)} classes")
    check_tensor("its pairs of classes", (len(labels), len(labels)), 4)
    margins = _margins(node, counts)
    if len(labels) == 2:
        label = labels_by(node, labels[::-1], lambda x: x > 0, margins)
    else:
        label = best_labels(node, labels, _votes(node, margins, len(labels)))
    if node.attribute("prob_a"):
        return [label, transformed(node, _probabilities(node, margins, len(labels)))]
    if len(labels) == 2:
        return [label, both_classes(node, margins, transform_of(node) != "NONE")]
    return [label, transformed(node, margins)]


def _without_vectors(node: Node, labels: list[int]) -> list[Value]:
    """A row of coefficients for each class, and one offset for all."""
    require(node.attribute("rho"), "it has no rho")
    scores = linear_scores(node, len(labels), node.attribute("rho")[:1])
    if len(labels) == 2 and not node.attribute("prob_a"):
        # ONNX Runtime then gives the second label whenever the better score is high enough.
        is_positive = min(node.attribute("coefficients")) >= 0

        def is_second(index: Index, read: Any) -> Element:
            first, second = read(index[0], 0), read(index[0], 1)
            return cast(te.any(second > first, first >= 0.5 if is_positive else first > 0), "int32")

        places = generate(node.graph, "side", (shape_of(scores)[0], 1), is_second, scores)
        return [labels_by(node, labels, lambda place: place, places), transformed(node, scores)]
    return [best_labels(node, labels, scores), transformed(node, scores)]


def _kernel_type(node: Node) -> str:
    kind = node.attribute("kernel_type", "LINEAR")
    require(kind in ("LINEAR", "POLY", "RBF", "SIGMOID"), f"there is no kernel_type {kind}")
    return kind


def _vectors(node: Node, count: int) -> np.ndarray:
    return matrix_of(node, "support_vectors", count, node.shape(0)[-1])


def _weighted_kernels(node: Node, weights: np.ndarray, offsets: np.ndarray) -> Value:
    """`weights` has a row for each result, and a column for each support vector."""
    vectors = _vectors(node, weights.shape[1])
    if _kernel_type(node) == "LINEAR":
        rows = as_type(node, rows_of(node))
        return emit_float_dense(node.graph, rows, weights @ vectors, offsets)
    return emit_float_dense(node.graph, _kernels(node, vectors), weights, offsets)


def _kernels(node: Node, vectors: np.ndarray) -> Value:
    """Between each row and each support vector."""
    rows, kind, graph = as_type(node, rows_of(node)), _kernel_type(node), node.graph
    parameters = node.attribute("kernel_params") or [0.0] * 3
    require(len(parameters) == 3, f"it has {len(parameters)} kernel_params, and takes 3")
    require(np.isfinite(parameters).all(), "one of its kernel_params is not a finite number")
    gamma, offset, degree = parameters
    if kind == "RBF":

        def definition(data: Any, centres: Any) -> Any:
            k, shape = te.reduce_axis((0, vectors.shape[1]), "k"), (data.shape[0], len(vectors))

            def distance(row: Element, vector: Element) -> Element:
                step = data(row, k) - centres(vector, k)
                return te.sum(step * step, k)

            distances = te.compute(shape, distance, "distance")
            return te.compute(shape, lambda *at: libm("exp", -gamma * distances(*at)), "kernel")

        return graph.compute("rbf", definition, rows, constant(vectors.astype(np.float32)))

    def bent(x: Element) -> Element:
        if kind == "SIGMOID":
            return libm("tanh", x)
        if degree not in range(1, _MOST_FACTORS + 1):
            return libm("pow", x, degree)
        return np.prod([x] * int(degree))

    products = emit_float_dense(graph, rows, gamma * vectors, offset)
    return elementwise(graph, kind.lower(), bent, products)


def _margins(node: Node, counts: list[int]) -> Value:
    """For each pair of classes, how far a row lies on the side of the first."""
    classes, graph = len(counts), node.graph
    first, second = np.triu_indices(classes, 1)
    offsets = matrix_of(node, "rho", 1, len(first))[0]
    # A vector has a coefficient against each class but its own.
    coefficients = matrix_of(node, "coefficients", classes - 1, sum(counts))
    if classes == 2:
        return _weighted_kernels(node, coefficients, offsets)
    vectors, ends = _vectors(node, sum(counts)), np.cumsum([0, *counts]).tolist()
    spans = [slice(*pair) for pair in pairwise(ends)]
    # Where each pair's two parts are, in the sums of every class against every other.
    parts = first * (classes - 1) + second - 1, second * (classes - 1) + first
    if _kernel_type(node) == "LINEAR":
        planes = np.vstack([coefficients[:, span] @ vectors[span] for span in spans])
        rows = as_type(node, rows_of(node))
        return emit_float_dense(graph, rows, planes[parts[0]] + planes[parts[1]], offsets)
    kernels, sums = _kernels(node, vectors), []
    for span in spans:
        if span.start == span.stop:
            sums.append(constant(np.zeros((shape_of(kernels)[0], classes - 1), np.float32)))
            continue
        own = selected(graph, "vectors", kernels, {1: np.arange(span.start, span.stop)})
        sums.append(emit_float_dense(graph, own, coefficients[:, span]))

    def margin(index: Index, read: Any, one: Any, other: Any, offset: Any) -> Element:
        row, pair = index
        return read(row, one(pair)) + read(row, other(pair)) + offset(pair)

    tables = (*(part.astype(np.int32) for part in parts), offsets.astype(np.float32))
    shape = shape_of(kernels)[0], len(first)
    return generate(graph, "margins", shape, margin, graph.emit(relax.op.concat(sums, 1)), *tables)


def _votes(node: Node, margins: Value, classes: int) -> Value:
    first, second = np.triu_indices(classes, 1)
    # For each class, its pairs: those in which it is the second, and then the first.
    places = [np.flatnonzero((first == own) | (second == own)) for own in range(classes)]
    pairs = np.array(places, np.int32)

    def wins(index: Index, read: Any, pair: Any) -> Element:
        row, own, rival = index
        first_wins = cast(read(row, pair(own, rival)) > 0, "int32")
        return where(rival < own, 1 - first_wins, first_wins)

    won = generate(node.graph, "wins", (shape_of(margins)[0], *pairs.shape), wins, margins, pairs)
    return reduced(node.graph, "sum", won, (2,))


def _probabilities(node: Node, margins: Value, classes: int) -> Value:
    count = shape_of(margins)[1]
    terms = (constant(matrix_of(node, f"prob_{x}", 1, count).astype(np.float32)) for x in "ab")

    def probability(margin: Element, slope: Element, offset: Element) -> Element:
        share = logistic(-(margin * slope + offset))
        # A clamp would make a verdict of NaN, which is to leave every class as likely.
        return where(tirx.isnan(share), share, clip(share, *_PROBABILITIES))

    shares = elementwise(node.graph, "pair_probability", probability, margins, *terms)
    layer = Coupling(input_shape=shape_of(shares), dtype="float32", classes=classes)
    return layer.emit(node.graph, shares)
