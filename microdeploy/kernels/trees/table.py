"""Packs trees into bytes, which one loop walks.

A node begins with its head, of one byte or two. Numbers are little-endian.

| Head                  | Then                                                                  |
| --------------------- | --------------------------------------------------------------------- |
| Below the ranks' count | A split: the greatest low rank, the distance to the high child, the low |
| From there            | A leaf's target, doubled and odd before another entry if there are any |
| `empty`               | Nothing: a leaf without entries                                       |
| `empty + 1`           | The place of a node that is far or shared, in `JUMP_BYTES`            |

An entry's head is followed by its weight or the weight's place in a palette, unless it is a vote.
"""

from collections.abc import Sequence

import numpy as np

from microdeploy.errors import InputError
from microdeploy.kernels.trees.ranks import Ranking, narrowest
from microdeploy.ops.trees import Forest, Leaf
from microdeploy.program import Constant

JUMP_BYTES = 3
_FURTHEST_CHILD = 255
# A jump to a smaller subtree would cost more time than its bytes are worth.
_LEAST_SHARED_BYTES = 24
_MOST_VOTES = 2**16 - 1


def are_votes(forest: Forest) -> bool:
    """Whether all weights are equal, so that a sum follows from how many it has."""
    is_single = all(len(leaf) <= 1 for leaf in forest.leaves) and len(set(forest.weights)) <= 1
    return is_single and forest.aggregate == "sum" and len(forest.roots) <= _MOST_VOTES


def sums_of_votes(forest: Forest) -> Constant:
    terms = np.resize(forest.weights, len(forest.roots))
    with np.errstate(over="ignore"):
        sums = np.add.accumulate(np.insert(terms, 0, 0))
    return Constant("sums", sums, "what each number of votes adds up to, rounded at every step")


class Table:
    def __init__(self, forest: Forest, ranking: Ranking) -> None:
        self._forest, self._tests = forest, ranking.tests
        self.has_votes = are_votes(forest)
        self.has_lists = any(len(leaf) > 1 for leaf in forest.leaves)
        self.has_empty_leaves = not all(forest.leaves)
        self.first_leaf = ranking.count
        self.empty = self.first_leaf + forest.targets * (1 + self.has_lists)
        self.head_bytes = np.min_scalar_type(self.empty + 1).itemsize
        counts = forest.folded(len, lambda low, high: min(low + high, 2**31))
        entries = sum(counts[root] for root in forest.roots)
        self._palette, size = np.unique(forest.weights), forest.weights.itemsize
        index = np.min_scalar_type(max(len(self._palette) - 1, 0)).itemsize
        self.has_palette = not self.has_votes and self._palette.nbytes < entries * (size - index)
        self.weight_bytes = 0 if self.has_votes else index if self.has_palette else size
        self._split_bytes, self._jump_bytes = self.head_bytes + 2, self.head_bytes + JUMP_BYTES
        self._leaves = list(map(self._packed, forest.leaves))
        # For each node, the most that it takes in place.
        self.sizes = forest.folded(self._leaf_bytes, self._subtree_bytes)

    def _leaf_bytes(self, leaf: Leaf) -> int:
        return len(leaf) * (self.head_bytes + self.weight_bytes) or self.head_bytes

    def _subtree_bytes(self, low: int, high: int) -> int:
        return min(self._split_bytes + low + high, 2**31)

    def _head(self, number: int) -> bytes:
        return number.to_bytes(self.head_bytes, "little")

    def _packed(self, leaf: Leaf) -> bytes:
        parts = []
        for at, (target, weight) in enumerate(leaf, 1):
            code = 2 * target + (at < len(leaf)) if self.has_lists else target
            parts.append(self._head(self.first_leaf + code))
            if self.has_palette:
                index = int(np.searchsorted(self._palette, weight))
                parts.append(index.to_bytes(self.weight_bytes, "little"))
            elif not self.has_votes:
                parts.append(np.array(weight, f"<f{self.weight_bytes}").tobytes())
        return b"".join(parts) or self._head(self.empty)

    def constants(self, roots: Sequence[int]) -> tuple[list[Constant], bool]:
        """Those for these trees, and whether they hold any jump."""
        data, places = bytearray(), dict[int, int]()
        jumps: list[tuple[int, int]] = []
        for root in roots:
            waiting = [root]
            while waiting:
                if (node := waiting.pop()) not in places:
                    known = len(jumps)
                    self._append(node, data, places, jumps)
                    waiting += [target for _, target in jumps[known:]]
        if len(data) >> 8 * JUMP_BYTES:
            raise InputError(f"Its trees take {len(data):,} bytes; the limit is 16 MiB.")
        for at, target in jumps:
            data[at : at + JUMP_BYTES] = places[target].to_bytes(JUMP_BYTES, "little")
        layout = "splits (rank, limit, distance to the high child), each before its low child"
        constants = [
            Constant("roots", narrowest([places[root] for root in roots])),
            Constant("nodes", np.frombuffer(bytes(data), np.uint8), layout),
            *[Constant("palette", self._palette)] * self.has_palette,
        ]
        return constants, bool(jumps)

    def _append(
        self, root: int, data: bytearray, places: dict[int, int], jumps: list[tuple[int, int]]
    ) -> None:
        # A node, whether it must be jumped to, and the split whose high child it is.
        waiting: list[tuple[int, bool, int | None]] = [(root, False, None)]
        while waiting:
            node, is_far, parent = waiting.pop()
            if parent is not None:
                data[parent + self._split_bytes - 1] = len(data) - parent
            if is_far or (node in places and self.sizes[node] >= _LEAST_SHARED_BYTES):
                data += self._head(self.empty + 1) + bytes(JUMP_BYTES)
                jumps.append((len(data) - JUMP_BYTES, node))
                continue
            places[node] = len(data)
            if node < 0:
                data += self._leaves[~node]
                continue
            (slot, limit), split = self._tests[node], self._forest.splits[node]
            is_long = self._split_bytes + self.sizes[split.low] > _FURTHEST_CHILD
            waiting += [(split.high, False, len(data)), (split.low, is_long, None)]
            data += self._head(slot) + bytes([limit, 0])
