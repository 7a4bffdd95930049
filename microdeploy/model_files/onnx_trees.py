"""Reads the attributes of ONNX's tree ensembles into one form, and refuses damaged trees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from microdeploy.errors import InputError

TREE_OPERATORS = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
# In the order of their numbers in `TreeEnsemble`.
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")

Attributes = Mapping[str, Any]


class Branch(NamedTuple):
    mode: str
    feature: int
    # The threshold, or the members of a set.
    values: Sequence[float]
    is_true_for_nan: bool
    if_true: int
    if_false: int


# A leaf is the target and the weight of each of its entries.
TreeNode = Branch | list[tuple[int, float]]


@dataclass(frozen=True)
class Trees:
    # By number, and each after its children.
    nodes: dict[int, TreeNode]
    roots: list[int]
    # Of all the file's entries, even those that no root reaches.
    targets: list[int]
    weights: list[float]


def read_trees(operator: str, attributes: Attributes, features: int, targets: int) -> Trees:
    """Tensors among the `attributes` are arrays. The error is a phrase about the operator."""
    if operator == "TreeEnsemble":
        trees, names = _separate_leaves(attributes)
    else:
        kind = "class" if operator == "TreeEnsembleClassifier" else "target"
        trees, names = _mixed_nodes(attributes, kind)
    _require(trees.roots, "it has no trees")
    for target in set(trees.targets):
        _require(0 <= target < targets, f"a leaf has a weight for target {target}, of {targets}")
    for at, node in trees.nodes.items():
        if isinstance(node, Branch) and not 0 <= node.feature < features:
            raise InputError(f"{names[at]} tests feature {node.feature}, of {features}")
    return Trees(_children_first(trees, names), trees.roots, trees.targets, trees.weights)


def listed(attributes: Attributes, name: str) -> list[Any]:
    """An attribute that may be a list or a tensor."""
    value = attributes.get(f"{name}_as_tensor", attributes.get(name, []))
    return value if isinstance(value, list) else np.ravel(value).tolist()


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise InputError(reason)


def _columns(attributes: Attributes, prefix: str, names: str) -> list[list[Any]]:
    first, *others = (f"{prefix}_{name}" for name in names.split())
    columns = [listed(attributes, first)]
    for name in others:
        column, count = listed(attributes, name), len(columns[0])
        columns.append(column or [0] * count * name.endswith("tracks_true"))
        reason = f"its {name} has {len(column):,} entries, and its {first} has {count:,}"
        _require(len(columns[-1]) == count, reason)
    return columns


def _mixed_nodes(attributes: Attributes, kind: str) -> tuple[Trees, list[str]]:
    fields = "treeids nodeids modes featureids values missing_value_tracks_true"
    trees, ids, *rest = _columns(attributes, "nodes", f"{fields} truenodeids falsenodeids")
    names = [f"node {node} of tree {tree}" for tree, node in zip(trees, ids, strict=True)]
    places: dict[tuple[int, int], int] = {}
    for at, place in enumerate(zip(trees, ids, strict=True)):
        if places.setdefault(place, at) != at:
            raise InputError(f"it has {names[at]} twice")
    nodes: dict[int, TreeNode] = {}
    for at, (mode, feature, value, missing, *children) in enumerate(zip(*rest, strict=True)):
        if mode == "LEAF":
            nodes[at] = []
            continue
        short = mode.removeprefix("BRANCH_")
        _require(short != mode and short in _MODES[:-1], f"{names[at]} has the mode '{mode}'")
        for child in children:
            _require((trees[at], child) in places, f"{names[at]} leads to the missing node {child}")
        if_true, if_false = (places[trees[at], child] for child in children)
        nodes[at] = Branch(short, feature, (value,), missing == 1, if_true, if_false)
    entries = _columns(attributes, kind, "treeids nodeids ids weights")
    for tree, node, target, weight in zip(*entries, strict=True):
        if (tree, node) not in places:
            raise InputError(f"it has a weight for the missing node {node} of tree {tree}")
        # Old converters gave weights to branches too.
        if isinstance(leaf := nodes[places[tree, node]], list):
            leaf.append((target, weight))
    roots = [next(run) for _, run in groupby(range(len(trees)), trees.__getitem__)]
    _require(len(roots) == len(set(trees)), "the nodes of one of its trees do not stand together")
    return Trees(nodes, roots, *entries[2:]), names


def _separate_leaves(attributes: Attributes) -> tuple[Trees, list[str]]:
    fields = "modes featureids splits missing_value_tracks_true"
    columns = _columns(
        attributes, "nodes", f"{fields} truenodeids trueleafs falsenodeids falseleafs"
    )
    targets, weights = _columns(attributes, "leaf", "targetids weights")
    count, members = len(columns[0]), iter(listed(attributes, "membership_values"))
    names = [f"node {at}" for at in range(count)]

    def found(number: int, is_leaf: int, source: str) -> int:
        kind, total = ("leaf", len(weights)) if is_leaf else ("node", count)
        _require(0 <= number < total, f"{source} leads to the missing {kind} {number}")
        return number + count * bool(is_leaf)

    nodes: dict[int, TreeNode] = {}
    for at, (mode, feature, value, missing, *links) in enumerate(zip(*columns, strict=True)):
        _require(mode in range(len(_MODES)), f"{names[at]} has the mode {mode}")
        mode, values = _MODES[int(mode)], [value]
        if mode == "MEMBER":
            values = []
            while not np.isnan(member := next(members, np.nan)):
                values.append(member)
        if_true, if_false = (found(links[k], links[k + 1], names[at]) for k in (0, 2))
        nodes[at] = Branch(mode, feature, values, missing == 1, if_true, if_false)
    nodes |= {at: [entry] for at, entry in enumerate(zip(targets, weights, strict=True), count)}
    roots = [found(root, False, "a root") for root in listed(attributes, "tree_roots")]
    return Trees(nodes, roots, targets, weights), names


def _children_first(trees: Trees, names: list[str]) -> dict[int, TreeNode]:
    ordered: dict[int, TreeNode] = {}
    entered, waiting = set(), trees.roots[::-1]
    while waiting:
        node = trees.nodes[at := waiting[-1]]
        if at in entered or not isinstance(node, Branch):
            ordered[waiting.pop()] = node
            continue
        entered.add(at)
        for child in (node.if_false, node.if_true):
            if child in entered and child not in ordered:
                raise InputError(f"{names[at]} leads back to {names[child]}, in a cycle")
            waiting.append(child)
    return ordered
