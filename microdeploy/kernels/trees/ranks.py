"""Reduces each feature once to a byte, its rank, so that a split compares two bytes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from microdeploy.ops.trees import Forest, Test, key_type
from microdeploy.program import Constant

_MOST_BOUNDS = 255
# Estimated cycles: for a rank on the grid, for one that is searched, and for each halving.
_GRID_CYCLES, _SEARCH_CYCLES, _STEP_CYCLES = 22, 50, 6


class Slot(NamedTuple):
    """A rank: how many of the `bounds` a feature's key is above, or for a set whether odd."""

    feature: int
    test: int
    bounds: Sequence[int]

    @property
    def bytes(self) -> int:
        """A rank that needs several fills one after the other."""
        return 1 if self.test == Test.IN_SET else -(-len(self.bounds) // _MOST_BOUNDS)


class Grid(NamedTuple):
    """Evenly spaced keys, among which a shift finds the rank. Small integers have such bounds."""

    first: int
    shift: int

    @classmethod
    def through(cls, bounds: set[int]) -> "Grid | None":
        first = min(bounds)
        step = math.gcd(*(bound - first for bound in bounds)) or 1
        shift = (step & -step).bit_length() - 1
        return cls(first, shift) if max(bounds) - first >> shift < _MOST_BOUNDS else None


@dataclass(frozen=True)
class Ranking:
    # The slots on the grid come first.
    grid: Grid | None
    on_grid: list[Slot]
    searched: list[Slot]
    # For each split: its byte of the ranks, and the greatest value that goes to its low child.
    tests: list[tuple[int, int]]
    key_type: str

    @classmethod
    def of(cls, forest: Forest) -> "Ranking":
        grid, on_grid, searched = _slots(forest)
        places: dict[tuple[int, int, int], tuple[int, int]] = {}
        numbers = {tuple(edges): number for number, edges in enumerate(forest.sets)}
        slots = [*on_grid, *searched]
        starts = accumulate((slot.bytes for slot in slots), initial=0)
        for at, (feature, test, bounds) in zip(starts, slots, strict=False):
            if test == Test.IN_SET:
                places[feature, test, numbers[tuple(bounds)]] = at, 0
                continue
            for rank, bound in enumerate(bounds):
                limit = bound - grid.first >> grid.shift if grid and at < len(on_grid) else rank
                places[feature, test, bound] = at + limit // _MOST_BOUNDS, limit % _MOST_BOUNDS
        tests = [places[split.feature, split.test, split.bound] for split in forest.splits]
        return cls(grid, on_grid, searched, tests, key_type(forest.dtype))

    @property
    def count(self) -> int:
        """Of bytes."""
        return len(self.on_grid) + sum(slot.bytes for slot in self.searched)

    @property
    def has_long_ranks(self) -> bool:
        return any(slot.bytes > 1 for slot in self.searched)

    @property
    def kinds(self) -> list[Test]:
        return sorted({Test(slot.test) for slot in self.searched})

    @property
    def most_steps(self) -> int:
        return max(map(_steps, self.searched), default=0)

    @property
    def cycles(self) -> int:
        searches = sum(_SEARCH_CYCLES + _STEP_CYCLES * _steps(slot) for slot in self.searched)
        return _GRID_CYCLES * len(self.on_grid) + searches

    @property
    def constants(self) -> list[Constant]:
        features = [slot.feature for slot in self.on_grid]
        constants = [Constant("features", narrowest(features))] if features else []
        if not self.searched:
            return constants
        rows = [
            [slot.feature, _steps(slot), len(slot.bounds) - 2 ** _steps(slot) + 1, slot.test]
            for slot in self.searched
        ]
        has_kinds = len(self.kinds) > 1
        layout = (
            "for each rank: its feature, n, its bounds beyond 2^n - 1" + ", its test" * has_kinds
        )
        bounds = np.array([key for slot in self.searched for key in slot.bounds], self.key_type)
        return [
            *constants,
            Constant("searches", narrowest([row[: 3 + has_kinds] for row in rows]), layout),
            Constant("bounds", bounds, "for each rank, its thresholds as keys, in rising order"),
        ]


def narrowest(numbers: Sequence[int] | Sequence[Sequence[int]]) -> np.ndarray:
    array = np.array(numbers)
    return array.astype(np.min_scalar_type(array.max()))


def _steps(slot: Slot) -> int:
    """The halvings of a search, after its first comparison."""
    return len(slot.bounds).bit_length() - 1


def _slots(forest: Forest) -> tuple[Grid | None, list[Slot], list[Slot]]:
    bounds: defaultdict[tuple[int, int], set[int]] = defaultdict(set)
    for split in forest.splits:
        bounds[split.feature, split.test].add(split.bound)
    slots = []
    for (feature, test), own in sorted(bounds.items()):
        keys = sorted(own)
        if test == Test.IN_SET:
            slots += [Slot(feature, test, forest.sets[number]) for number in keys]
        else:
            slots.append(Slot(feature, test, keys))
    grid, keys_on_grid, fitting = None, set[int](), set()
    for at, slot in sorted(enumerate(slots), key=lambda item: -len(item[1].bounds)):
        wider = keys_on_grid.union(slot.bounds)
        if slot.test == Test.ABOVE_OR_NAN and (found := Grid.through(wider)):
            grid, keys_on_grid = found, wider
            fitting.add(at)
    # A few would not pay for the second loop.
    if len(fitting) < min(len(slots), 4):
        return None, [], slots
    on_grid = [slots[at] for at in sorted(fitting)]
    return grid, on_grid, [slot for at, slot in enumerate(slots) if at not in fitting]
