"""Builds a `Forest` from the leaves up. Equal nodes become one, and idle tests go."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain

import numpy as np

from microdeploy.ops.trees import Aggregate, Forest, Leaf, Split, Test, key_limits
from microdeploy.program import Shape

Edges = tuple[int, ...]
# So that joining a long chain of tests does not take quadratic time.
_MOST_JOINED_EDGES = 255


class ForestBuilder:
    """Its methods return nodes."""

    def __init__(self, dtype: str, aggregate: Aggregate) -> None:
        self._dtype, self._aggregate = dtype, aggregate
        self._has_nan = np.dtype(dtype).kind == "f"
        self._least, self._greatest = key_limits(dtype)
        self._leaves: dict[Leaf, int] = {}
        # The feature, the edges, whether NaN goes high, and the children.
        self._splits: list[tuple[int, Edges, bool, int, int]] = []
        self._numbers: dict[tuple[int, Edges, bool, int, int], int] = {}

    def leaf(self, entries: Iterable[tuple[int, float]]) -> int:
        kept = tuple(entry for entry in entries if entry[1] or self._aggregate != "sum")
        return ~self._leaves.setdefault(kept, len(self._leaves))

    def above(self, feature: int, bound: int, takes_nan: bool, low: int, high: int) -> int:
        """A split that goes `high` if the feature's key is above `bound`."""
        return self._split(feature, (bound,), takes_nan, low, high)

    def within(
        self, feature: int, ranges: Iterable[tuple[int, int]], takes_nan: bool, low: int, high: int
    ) -> int:
        """One that goes `high` if the key is above the start of a range, and not above its end."""
        edges: set[int] = set()
        for start, end in set(ranges):
            edges ^= {start} ^ {end}
        if takes_nan and self._has_nan:
            edges ^= {self._greatest}
        ordered = tuple(sorted(edges))
        if low >= 0:
            # Converters write a set as a chain of tests for one member each.
            other, more, nan_goes_high, rest, chosen = self._splits[low]
            is_link = (other, nan_goes_high, chosen) == (feature, True, high)
            if is_link and 1 < len(more) < _MOST_JOINED_EDGES:
                ordered, low = _union(ordered, more), rest
        return self._split(feature, ordered, True, low, high)

    def _split(self, feature: int, edges: Edges, takes_nan: bool, low: int, high: int) -> int:
        if not self._has_nan:
            takes_nan = True
            if edges and edges[0] < self._least:
                edges, low, high = edges[1:], high, low
        if low == high or not edges:
            return low
        split = (feature, edges, takes_nan, low, high)
        if split not in self._numbers:
            self._numbers[split] = len(self._splits)
            self._splits.append(split)
        return self._numbers[split]

    def forest(self, roots: Sequence[int], shape: Shape, targets: int, weight_type: str) -> Forest:
        reached = set(roots)
        for node in reversed(range(len(self._splits))):
            if node in reached:
                reached.update(self._splits[node][-2:])
        kept = sorted(node for node in reached if node >= 0)
        leaves = {~at: leaf for leaf, at in self._leaves.items() if ~at in reached}
        new = {node: at for at, node in enumerate(kept)}
        new |= {node: ~at for at, node in enumerate(leaves)}
        sets: dict[Edges, int] = {}
        splits = []
        for feature, edges, takes_nan, low, high in map(self._splits.__getitem__, kept):
            test, bound = Test.ABOVE_OR_NAN if takes_nan else Test.ABOVE, edges[0]
            if len(edges) > 1:
                test, bound = Test.IN_SET, sets.setdefault(edges, len(sets))
            splits.append(Split(feature, test, bound, new[low], new[high]))
        entries = list(chain(*leaves.values()))
        return Forest(
            input_shape=shape,
            dtype=self._dtype,
            targets=targets,
            aggregate=self._aggregate,
            root_nodes=_integers(new[root] for root in roots),
            split_rows=np.array(splits, np.int64).reshape(-1, len(Split._fields)),
            edges=_integers(chain(*sets)),
            set_ends=_integers(accumulate(map(len, sets))),
            entry_targets=_integers(target for target, _ in entries),
            weights=np.array([weight for _, weight in entries], weight_type),
            leaf_ends=_integers(accumulate(map(len, leaves.values()))),
        )


def _integers(numbers: Iterable[int]) -> np.ndarray:
    return np.fromiter(numbers, np.int64)


def _union(first: Edges, second: Edges) -> Edges:
    def holds(key: int) -> int:
        return (bisect_left(first, key) | bisect_left(second, key)) & 1

    return tuple(edge for edge in sorted({*first, *second}) if holds(edge) != holds(edge + 1))
