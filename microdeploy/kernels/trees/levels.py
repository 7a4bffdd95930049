"""Stores shallow trees as if each were full, so that they need no links and no loop.

A leaf above the last level is repeated below. Each target's trees stand together, in their order.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from microdeploy.kernels.trees.ranks import Ranking, narrowest
from microdeploy.ops.trees import Forest
from microdeploy.program import Constant

_DEEPEST = 8
# No rank is above it.
_ALWAYS_LOW = 255


@dataclass(frozen=True)
class Levels:
    forest: Forest
    ranking: Ranking
    depth: int
    # For each target, the roots of its trees.
    groups: list[list[int]]

    @classmethod
    def of(cls, forest: Forest, ranking: Ranking) -> "Levels | None":
        """If each tree adds to one target."""
        depths = forest.folded(lambda _: 0, lambda low, high: max(low, high) + 1)
        depth = max(depths[root] for root in forest.roots)
        is_plain = forest.aggregate == "sum" and all(len(leaf) <= 1 for leaf in forest.leaves)
        if not (is_plain and 0 < depth <= _DEEPEST and ranking.count <= 256):
            return None
        targets = forest.folded(lambda leaf: set(dict(leaf)), lambda low, high: low | high)
        if any(len(targets[root]) > 1 for root in forest.roots):
            return None
        groups: list[list[int]] = [[] for _ in range(forest.targets)]
        for root in forest.roots:
            for target in targets[root]:
                groups[target].append(root)
        return cls(forest, ranking, depth, groups) if any(groups) else None

    @property
    def trees(self) -> int:
        return sum(map(len, self.groups))

    @cached_property
    def palette(self) -> np.ndarray | None:
        """The distinct weights, if a place among them for each leaf takes fewer bytes."""
        weights = self.forest.weights
        distinct = np.unique(np.append(weights, weights.dtype.type(0)))
        saving = weights.itemsize - narrowest([len(distinct) - 1]).itemsize
        return distinct if distinct.nbytes < saving * self.trees * 2**self.depth else None

    @cached_property
    def constants(self) -> list[Constant]:
        tests, weights = [], []
        waiting = [(root, self.depth) for group in self.groups for root in group][::-1]
        while waiting:
            node, height = waiting.pop()
            if height == 0:
                weights.append(sum(weight for _, weight in self.forest.leaves[~node]))
                continue
            tests.append(self.ranking.tests[node] if node >= 0 else (0, _ALWAYS_LOW))
            waiting += [(child, height - 1) for child in reversed(self._children(node))]
        leaves = np.array(weights, self.forest.output_dtype)
        if self.palette is not None:
            leaves = narrowest(np.searchsorted(self.palette, leaves).tolist())
        layout = "splits (rank, limit), each before its low subtree and then its high one"
        return [
            Constant("counts", narrowest([len(group) for group in self.groups])),
            Constant("splits", np.array(tests, np.uint8), layout),
            Constant("leaves", leaves),
            *([] if self.palette is None else [Constant("palette", self.palette)]),
        ]

    def _children(self, node: int) -> tuple[int, int]:
        return self.forest.splits[node][-2:] if node >= 0 else (node, node)
