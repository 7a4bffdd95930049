"""Ensembles of decision trees, whose every test is restated on integers.

A feature's *key* is an integer that sorts as the feature does. An integer is its own key. A float's
is its bits, negated if its sign is set, so that both zeros have the key 0.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from microdeploy.ops.layer import Layer
from microdeploy.program import Shape

Aggregate = Literal["sum", "min", "max"]
# The target and the weight of each of its entries.
Leaf = tuple[tuple[int, float], ...]
_T = TypeVar("_T")


class Test(IntEnum):
    """When a split takes its high child."""

    # The key is above the bound, or the feature is NaN.
    ABOVE_OR_NAN = 0
    ABOVE = 1
    # The key is above an odd number of the edges of a set. NaN is above them all.
    IN_SET = 2


class Split(NamedTuple):
    feature: int
    test: int
    # A key, or the number of a set.
    bound: int
    # A node is the number of an earlier split, or the complement of that of a leaf.
    low: int
    high: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Forest(Layer):
    """For each row and target, the aggregate of the weights in the leaves that the row reaches.

    Sums are rounded after each addition, in the order of the trees. A minimum of no weights is
    infinity, and a maximum minus infinity. Trees may share nodes.
    """

    targets: int
    aggregate: Aggregate
    root_nodes: np.ndarray
    # A row for each `Split`.
    split_rows: np.ndarray
    # The edges of all sets end to end, and where each set ends. Likewise the entries of leaves.
    edges: np.ndarray
    set_ends: np.ndarray
    entry_targets: np.ndarray
    weights: np.ndarray
    leaf_ends: np.ndarray

    label = "trees"

    @property
    def output_shape(self) -> Shape:
        return self.input_shape[0], self.targets

    @property
    def output_dtype(self) -> str:
        return str(self.weights.dtype)

    @property
    def parameters(self) -> tuple[tuple[str, Shape], ...]:
        return ("trees", (len(self.root_nodes),)), ("splits", (len(self.split_rows),))

    @cached_property
    def roots(self) -> list[int]:
        return self.root_nodes.tolist()

    @cached_property
    def splits(self) -> list[Split]:
        return list(map(Split._make, self.split_rows.tolist()))

    @cached_property
    def sets(self) -> list[list[int]]:
        return _parts(self.edges.tolist(), self.set_ends)

    @cached_property
    def leaves(self) -> list[Leaf]:
        entries = list(zip(self.entry_targets.tolist(), self.weights.tolist(), strict=True))
        return list(map(tuple, _parts(entries, self.leaf_ends)))

    def folded(self, of_leaf: Callable[[Leaf], _T], join: Callable[[_T, _T], _T]) -> list[_T]:
        """A value for each node, from those of its children. Nodes index the list."""
        values = [of_leaf(leaf) for leaf in reversed(self.leaves)]
        values = [values[0]] * len(self.splits) + values
        for node, split in enumerate(self.splits):
            values[node] = join(values[split.low], values[split.high])
        return values

    @cached_property
    def split_counts(self) -> list[int]:
        """For each node, with what is shared counted every time."""
        return self.folded(lambda _: 0, lambda low, high: min(low + high + 1, 2**31))


def _parts(items: list[_T], ends: np.ndarray) -> list[list[_T]]:
    stops = ends.tolist()
    return [items[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def key_type(dtype: str) -> str:
    return f"int{8 * np.dtype(dtype).itemsize}"


def key_limits(dtype: str) -> tuple[int, int]:
    """The keys of the least and the greatest number."""
    if np.dtype(dtype).kind != "f":
        return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    infinity = int(np.array(np.inf, dtype).view(key_type(dtype)))
    return -infinity, infinity


def numbers_of(keys: np.ndarray, dtype: str) -> np.ndarray:
    if np.dtype(dtype).kind != "f":
        return keys.astype(dtype)
    magnitudes = np.abs(keys).astype(key_type(dtype)).view(dtype)
    return np.where(keys < 0, -magnitudes, magnitudes)


def last_keys(holds: Callable[[np.ndarray], np.ndarray], count: int, dtype: str) -> list[int]:
    """By bisection, the greatest key of a number for which each of `count` tests `holds`.

    Each test must hold for all numbers up to some point. If for none, its key is below them all.
    """
    least, greatest = key_limits(dtype)
    low, high = np.full(count, least), np.full(count, greatest)
    while np.any(low < high):
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
        is_held = holds(numbers_of(middle, dtype))
        low, high = np.where(is_held, middle, low), np.where(is_held, high, middle - (middle > low))
    found = zip(low.tolist(), holds(numbers_of(low, dtype)).tolist(), strict=True)
    return [key if is_held else least - 1 for key, is_held in found]
