"""Stores shallow boosted trees as if each were full, so that they need no links and no branches.

Node `n` has the children `2n` and `2n + 1`. Each target's trees stand together, in their order.
"""

from dataclasses import dataclass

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
        targets = forest.folded(lambda leaf: frozenset(dict(leaf)), frozenset.union)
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

    @property
    def bytes(self) -> int:
        leaves = 2**self.depth
        return self.trees * (2 * (leaves - 1) + leaves * self.forest.weights.itemsize)

    @property
    def constants(self) -> list[Constant]:
        tests, weights = [], []
        for level in ([root] for group in self.groups for root in group):
            for _ in range(self.depth):
                tests += [self.ranking.tests[n] if n >= 0 else (0, _ALWAYS_LOW) for n in level]
                level = [child for node in level for child in self._children(node)]
            weights += [sum(weight for _, weight in self.forest.leaves[~node]) for node in level]
        return [
            Constant("counts", narrowest([len(group) for group in self.groups])),
            Constant(
                "splits", np.array(tests, np.uint8), "by tree and level: a rank, and its limit"
            ),
            Constant("weights", np.array(weights, self.forest.output_dtype)),
        ]

    def _children(self, node: int) -> tuple[int, int]:
        return self.forest.splits[node][-2:] if node >= 0 else (node, node)
