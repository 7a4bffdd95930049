"""Decision trees, forests and boosted trees."""

import logging
import math
from typing import Any

import numpy as np

from microdeploy.frontend.onnx.node import Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.scores import (
    as_type,
    best_labels,
    both_classes,
    labels_by,
    rows_of,
    sort_key,
    transform_of,
    transformed,
)
from microdeploy.frontend.onnx.tensors import elementwise
from microdeploy.model_files.limits import check_tensor
from microdeploy.model_files.onnx_trees import Branch, Trees, listed, read_trees
from microdeploy.ops.elements import Element, equal, where
from microdeploy.ops.forest_builder import ForestBuilder
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.graph import Value, constant, dtype_of, shape_of
from microdeploy.ops.trees import Aggregate, key_type, last_keys

_log = logging.getLogger(__name__)

_SWAPPED = (
    "ONNX and ONNX Runtime number LOGISTIC and SOFTMAX the other way round in TreeEnsemble. Its "
    "post_transform %d is taken as %s, as ONNX Runtime does."
)
# In the order of their numbers in `TreeEnsemble`.
_AGGREGATES: dict[str, Aggregate] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}


@converts("ai.onnx.ml.TreeEnsemble", "ai.onnx.ml.TreeEnsembleRegressor")
def regressor(node: Node) -> Value:
    given, targets = node.attribute("aggregate_function", "SUM"), node.attribute("n_targets", 0)
    name = dict(enumerate(_AGGREGATES)).get(given, given)
    require(name in _AGGREGATES, f"there is no aggregate_function {given}")
    require(targets > 0, f"it has {targets} targets")
    trees, base = _trees(node, targets), _base_values(node, targets)
    if targets == 1:
        # ONNX Runtime then reads only the first weight of a leaf, and takes none for 0.
        for at, item in trees.nodes.items():
            trees.nodes[at] = item if isinstance(item, Branch) else item[:1] or [(0, 0.0)]
    scores = _aggregated(node, trees, targets, _AGGREGATES[name])
    if name == "AVERAGE":
        scores = elementwise(node.graph, "average", lambda x: x / float(len(trees.roots)), scores)
    elif name != "SUM":
        none = math.inf if name == "MIN" else -math.inf
        scores = elementwise(node.graph, "or_zero", lambda x: where(equal(x, none), 0, x), scores)
    scores = _plus(node, scores, base)
    if any(base) and _always_scored(trees) != set(range(targets)):
        # ONNX Runtime leaves out the base value of a target that no leaf named.
        scores = _if_scored(node, trees, scores, 0)
    if targets > 1 and node.attribute("post_transform") in (1, 2):
        _log.warning(_SWAPPED, node.attribute("post_transform"), transform_of(node))
    result_type = node.dtype(0) if node.type.endswith("TreeEnsemble") else "float32"
    return as_type(node, transformed(node, scores), result_type)


@converts("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(node: Node) -> list[Value]:
    labels = node.attribute("classlabels_int64s") or []
    require(len(labels) > 1, f"it needs two classes or more, and has {len(labels)}")
    trees = _trees(node, len(labels))
    if len(labels) == 2:
        label, scores = _two_classes(node, trees, labels)
        return [label, as_type(node, scores)]
    count, base = len(labels), _base_values(node, len(labels))
    scores = _plus(node, _aggregated(node, trees, count, "sum"), base)
    keys = elementwise(node.graph, "key", sort_key, scores)
    if not (base or _always_scored(trees) == set(range(count)) or _has_positive_best(trees)):
        # A class that no leaf named cannot win, though its sum of 0 may be the greatest.
        keys = _if_scored(node, trees, keys, int(np.iinfo(dtype_of(keys)).min) + 1)
    return [best_labels(node, labels, keys), as_type(node, transformed(node, scores))]


def _two_classes(node: Node, trees: Trees, labels: list[int]) -> tuple[Value, Value]:
    """ONNX leaves these cases open. Converters write one sum, for the second class."""
    named, base = set(trees.targets), _base_values(node, 1, 2)
    is_single = len(named) == 1
    is_probability = is_single and min(trees.weights) >= 0
    has_second = 1 in named
    # Otherwise ONNX Runtime's scores change their meaning from one input to the next.
    is_steady = not (has_second or base) or named <= _always_scored(trees)
    require(is_steady, "with two classes, some tree must weigh the same ones in all its leaves")
    if not has_second and len(base) < 2:
        deciding = _plus(node, _aggregated(node, trees, 1, "sum"), base)
        scores = both_classes(node, deciding, is_probability)
    else:
        sums = _aggregated(node, trees, 2, "sum")
        first, second = [*base, 0.0, 0.0][:2]

        def element(index: Index, read: Any) -> Element:
            own, other, is_first = read(index[0], 0), read(index[0], 1), equal(index[1], 0)
            if has_second and len(base) == 2:
                return where(is_first, -(own + second), own + second)
            if is_single and has_second:
                return where(is_first, 0, other)
            return where(is_first, own + first, other)

        pair = generate(node.graph, "both_classes", shape_of(sums), element, sums)
        deciding = generate(
            node.graph,
            "deciding",
            (shape_of(pair)[0], 1),
            lambda index, read: read(index[0], int(has_second)),
            pair,
        )
        scores = transformed(node, pair)
    dtype = dtype_of(deciding)
    bound = int(np.array(0.5 * is_probability, dtype).view(key_type(dtype)))
    label = labels_by(
        node, labels if is_single else [0, 1], lambda x: sort_key(x) > bound, deciding
    )
    return label, scores


def _trees(node: Node, targets: int) -> Trees:
    rows, features = shape_of(rows_of(node))
    check_tensor("its result", (rows, targets), 4)
    trees = read_trees(node.operation.proto.op_type, node.operation.attributes, features, targets)
    require(np.isfinite(trees.weights).all(), "a leaf has a weight that is not a finite number")
    return trees


def _base_values(node: Node, *counts: int) -> list[float]:
    base = listed(node.operation.attributes, "base_values")
    require(len(base) in (0, *counts), f"it has {len(base)} base values for {counts[-1]} targets")
    require(np.isfinite(base).all(), "a base value is not a finite number")
    return base


def _plus(node: Node, scores: Value, base: list[float]) -> Value:
    if not any(base):
        return scores
    values = constant(np.array(base, dtype_of(scores)))
    return elementwise(node.graph, "base", lambda x, start: x + start, scores, values)


def _if_scored(node: Node, trees: Trees, values: Value, other: int) -> Value:
    """`other` for each target that has no entry in the leaves that a row reaches."""

    def chosen(value: Element, most: Element) -> Element:
        return where(equal(most, -math.inf), other, value)

    greatest = _aggregated(node, trees, shape_of(values)[1], "max")
    return elementwise(node.graph, "scored", chosen, values, greatest)


def _in_every_leaf(trees: Trees, of_leaf: Any) -> set[Any]:
    """What all leaves of some tree have, where `of_leaf` gives a set for the entries of one."""
    common: dict[int, set[Any]] = {}
    for at, item in trees.nodes.items():
        if isinstance(item, Branch):
            common[at] = common[item.if_true] & common[item.if_false]
        else:
            common[at] = of_leaf(item)
    return set().union(*(common[root] for root in trees.roots))


def _always_scored(trees: Trees) -> set[int]:
    return _in_every_leaf(trees, lambda leaf: {target for target, _ in leaf})


def _has_positive_best(trees: Trees) -> bool:
    is_positive = _in_every_leaf(trees, lambda leaf: {weight > 0 for _, weight in leaf})
    return True in is_positive and min(trees.weights) >= 0


def _aggregated(node: Node, trees: Trees, targets: int, aggregate: Aggregate) -> Value:
    rows = rows_of(node)
    dtype = dtype_of(rows)
    # ONNX Runtime compares an integer as the float that is nearest to it.
    real = "float64" if dtype == "float64" else "float32"
    branches = [item for item in trees.nodes.values() if isinstance(item, Branch)]
    values = np.array([value for branch in branches for value in branch.values], np.float64)
    below = last_keys(lambda x: x.astype(real) < values, len(values), dtype)
    up_to = last_keys(lambda x: x.astype(real) <= values, len(values), dtype)
    ranges = iter(zip(below, up_to, strict=True))
    builder, built = ForestBuilder(dtype, aggregate), dict[int, int]()
    for at, item in trees.nodes.items():
        if isinstance(item, Branch):
            own = [next(ranges) for _ in item.values]
            built[at] = _split(builder, item, own, built[item.if_true], built[item.if_false])
        else:
            built[at] = builder.leaf(item)
    roots = [built[root] for root in trees.roots]
    return builder.forest(roots, shape_of(rows), targets, real).emit(node.graph, rows)


def _split(
    builder: ForestBuilder, branch: Branch, ranges: list[tuple[int, int]], true: int, false: int
) -> int:
    """For each value of the branch, `ranges` has the last keys below it and not above it."""
    mode, feature, takes_nan = branch.mode, branch.feature, branch.is_true_for_nan
    if mode == "NEQ":
        return builder.within(feature, ranges, False, true, false)
    if mode in ("EQ", "MEMBER") or math.isnan(branch.values[0]):
        return builder.within(feature, ranges, takes_nan, false, true)
    bound = ranges[0][mode in ("LEQ", "GT")]
    if mode in ("LEQ", "LT"):
        return builder.above(feature, bound, not takes_nan, true, false)
    return builder.above(feature, bound, takes_nan, false, true)
