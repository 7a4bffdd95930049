"""Chooses which layers run whole and which in chains: a shortest path over the steps.

Scheduling every possible chain would take too long. So the path is found over optimistic
estimates, the chains on it are scheduled, and the search repeats until it meets no estimate.
"""

import math
from collections.abc import Callable
from operator import add

import numpy as np

from microdeploy.memory.segments import BATCHES, LONGEST_CHAIN, Segment, Segments

# A chain by its last step, its length less one and the index of its batch; or None for one step.
_Choice = tuple[int, int, int] | None
_Path = list[tuple[int, _Choice]]
# Bounds on one search, so that its time grows only in proportion to the number of layers.
_MOST_ROUNDS = 60
_MOST_TURNS = 100_000
_FEWEST_ROUNDS = 4


class Search:
    def __init__(self, segments: Segments) -> None:
        self.segments = segments
        count = len(segments.program.steps)
        self._whole = [segments.whole(at) for at in range(count)]
        self._peaks = np.full((count, LONGEST_CHAIN, len(BATCHES)), math.inf)
        self._cycles, self._known_peaks = self._peaks.copy(), self._peaks.copy()
        self._known: dict[tuple[int, int, int], Segment] = {}
        for last in range(count):
            for first, peaks, cycles in segments.estimates(last):
                self._peaks[last, last - first], self._cycles[last, last - first] = peaks, cycles
        self._may_be_whole = [True] * count
        if segments.must_stream and (span := segments.spans.get(segments.frame)):
            self._keep_streaming(*span)

    def _keep_streaming(self, receiver: int, last_reader: int) -> None:
        """Rules out the plans in which a streamed input lies whole, if there are any others."""
        lasts, reaches = np.indices(self._peaks.shape[:2])
        has_receiver = (lasts - reaches <= receiver) & (receiver <= lasts)
        streams = (lasts >= last_reader)[..., None] & self.segments.streaming_batches()
        if self._peaks[has_receiver[..., None] & streams].min(initial=math.inf) < math.inf:
            self._peaks[has_receiver[..., None] & ~streams] = math.inf
            self._may_be_whole[receiver] = False

    def fastest(self, budget: int) -> list[Segment] | None:
        """What adds the least time within `budget` bytes."""
        if budget < self.segments.port_bytes:
            return None
        return self._settle(lambda peaks: self._shortest_path(peaks, budget)[1])

    def smallest(self, allowance: float) -> list[Segment]:
        """What needs the fewest bytes while adding at most `allowance` cycles."""

        def choose(peaks: np.ndarray) -> _Path | None:
            wholes = [segment.peak for segment in self._whole]
            budgets = np.unique([*wholes, self.segments.port_bytes, *peaks[peaks < math.inf]])
            budgets = budgets[budgets >= self.segments.port_bytes]
            low, high = 0, int(np.searchsorted(budgets, max(wholes, default=0)))
            if not all(self._may_be_whole) and not self._shortest_path(peaks, budgets[high])[1]:
                high = len(budgets) - 1
            while low < high:
                middle = (low + high) // 2
                cycles, path = self._shortest_path(peaks, budgets[middle])
                fits = path is not None and cycles <= allowance
                low, high = (low, middle) if fits else (middle + 1, high)
            return self._shortest_path(peaks, budgets[high])[1]

        return self._settle(choose) or self._whole

    def _settle(self, choose: Callable[[np.ndarray], _Path | None]) -> list[Segment] | None:
        turns = 0
        for round_number in range(_MOST_ROUNDS):
            path = choose(self._peaks)
            unknown = [choice for _, choice in path or () if choice and choice not in self._known]
            if not unknown:
                break
            turns += sum(map(self._schedule, unknown))
            if turns > _MOST_TURNS and round_number + 1 >= _FEWEST_ROUNDS:
                break
        if unknown:
            path = choose(self._known_peaks)
        if path is None:
            return None
        return [self._known[choice] if choice else self._whole[at] for at, choice in path]

    def _schedule(self, choice: tuple[int, int, int]) -> int:
        last, reach, batch = choice
        segment, turns = self.segments.chain(last - reach, last, int(BATCHES[batch]))
        self._known[choice], self._known_peaks[choice] = segment, segment.peak
        self._peaks[choice], self._cycles[choice] = segment.peak, segment.cycles
        return turns

    def _shortest_path(self, peaks: np.ndarray, budget: float) -> tuple[float, _Path | None]:
        allowed = np.where(peaks <= budget, self._cycles, math.inf)
        # The fewest cycles of the steps before each step, latest first.
        before: list[float] = [0]
        reaches: list[int | None] = []
        steps = zip(self._whole, self._may_be_whole, allowed.min(axis=2).tolist(), strict=True)
        for whole, may_be_whole, chains in steps:
            totals = list(map(add, before, chains))
            best = min(totals)
            if may_be_whole and whole.peak <= budget and before[0] <= best:
                best = before[0]
                reaches.append(None)
            else:
                reaches.append(totals.index(best))
            before = [best, *before[: LONGEST_CHAIN - 1]]
        if before[0] == math.inf:
            return math.inf, None
        path: _Path = []
        last = len(reaches) - 1
        while last >= 0:
            reach = reaches[last]
            choice = None if reach is None else (last, reach, int(allowed[last, reach].argmin()))
            path.append((last, choice))
            last -= 1 + (reach or 0)
        return before[0], path[::-1]
