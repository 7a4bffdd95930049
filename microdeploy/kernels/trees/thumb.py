"""Writes voting trees as Thumb branches, for every Cortex-M. A split is three short instructions.

Each tree is called, and returns in r3 where its vote is counted. Leaves are stubs that do so, which
all branches within reach share.
"""

from collections import Counter

from microdeploy.cpus import Cpu
from microdeploy.kernels.trees.ranks import Ranking
from microdeploy.ops.trees import Forest
from microdeploy.program import Routine
from microdeploy.resources import render

_FREE_REGISTERS = ("r4", "r5", "r6", "r7")
# The ranks that `ldrb` reaches from one register.
_PAGE = 32
# In bytes from the branch itself, in either direction.
_CONDITIONAL_REACH, _REACH = 250, 2040
# Beyond this, a new stub serves the branches after it better than a jump to the old one.
_FRESH = 160
# Of splits. More never fit within a conditional branch, and more than a tree's are shared nodes.
_MOST_SKIPPED, _LARGEST_TREE = 62, 2048
_CALL_BYTES, _ENTRY_BYTES = 10, 24


def applies(forest: Forest, ranking: Ranking, cpu: Cpu) -> bool:
    return cpu.architecture == "arm" and ranking.count <= 256 and 2 * forest.targets < 256


class ThumbTrees:
    def __init__(self, forest: Forest, ranking: Ranking) -> None:
        self._forest, self._tests = forest, ranking.tests
        pages = range(_PAGE, ranking.count, _PAGE)
        self._pages = {0: "r0"} | dict(zip(pages, _FREE_REGISTERS, strict=False))
        spare = _FREE_REGISTERS[len(self._pages) - 1 :]
        busiest = Counter(slot for slot, _ in self._tests).most_common(len(spare))
        self._held = {slot: register for (slot, _), register in zip(busiest, spare, strict=False)}
        self._lines: list[str] = []
        self._end = 0
        # By leaf, the place of its latest stub.
        self._stubs: dict[int, int] = {}
        self._is_out_of_reach = False
        # Positions in the forest.
        self.trees: list[int] = []

    @property
    def bytes(self) -> int:
        return _ENTRY_BYTES + _CALL_BYTES * len(self.trees) + self._end

    def add(self, tree: int, most_bytes: float) -> bool:
        """Unless it is too large for the branches, or takes the routine beyond `most_bytes`."""
        root, before = self._forest.roots[tree], self._mark()
        if self._forest.split_counts[root] > _LARGEST_TREE:
            return False
        self._is_out_of_reach = False
        self._lines.append(f".L@tree{tree}:")
        self._subtree(root, None)
        if self._is_out_of_reach or self.bytes + _CALL_BYTES > most_bytes:
            self._undo(before)
            return False
        self.trees.append(tree)
        return True

    def routine(self, cpu: Cpu) -> Routine:
        text = render(
            "kernels/trees/thumb.S.j2",
            cpu=cpu,
            pages=self._pages,
            held=[(register, *self._address(slot)) for slot, register in self._held.items()],
            trees=self.trees,
            lines=self._lines,
        )
        registers = "r0 ranks, r1 votes, r3 a rank or a vote, r4-r7 further or much used ranks"
        return Routine("vote", "const uint8_t *ranks, uint16_t *votes", text, registers)

    def _mark(self) -> tuple[int, int, dict[int, int]]:
        return len(self._lines), self._end, dict(self._stubs)

    def _undo(self, mark: tuple[int, int, dict[int, int]]) -> None:
        count, self._end, self._stubs = mark
        del self._lines[count:]

    def _emit(self, *instructions: str) -> None:
        self._lines += (f"    {text}" for text in instructions)
        self._end += 2 * len(instructions)

    def _address(self, slot: int) -> tuple[str | None, int]:
        return self._pages.get(slot - slot % _PAGE), slot % _PAGE

    def _stub_within(self, node: int, reach: int) -> str | None:
        is_near = node in self._stubs and self._end - self._stubs[node] <= reach
        return f".L@leaf{self._stubs[node]}" if is_near else None

    def _subtree(self, node: int, loaded: int | None) -> None:
        """`loaded` is the slot that r3 holds. Only the smaller child is a recursive call."""
        counts = self._forest.split_counts
        while node >= 0:
            loaded, split = self._compare(node, loaded), self._forest.splits[node]
            sides = [(split.low, "bls"), (split.high, "bhi")]
            sides.sort(
                key=lambda s: (counts[s[0]], not self._stub_within(s[0], _CONDITIONAL_REACH))
            )
            (small, to_small), (node, to_large) = sides
            if stub := self._stub_within(small, _CONDITIONAL_REACH):
                self._emit(f"{to_small} {stub}")
            else:
                self._skippable(small, loaded, to_small, to_large)
        self._leaf(node)

    def _skippable(self, node: int, loaded: int | None, to_enter: str, to_skip: str) -> None:
        before, start = self._mark(), self._end
        after = f".L@{start}"
        if self._forest.split_counts[node] <= _MOST_SKIPPED:
            self._emit(f"{to_skip} {after}")
            self._subtree(node, loaded)
        if not start < self._end <= start + _CONDITIONAL_REACH:
            self._undo(before)
            self._emit(f"{to_enter} 1f", f"b {after}")
            self._lines.append("1:")
            self._subtree(node, loaded)
            self._is_out_of_reach |= self._end - start > _REACH
        self._lines.append(f"{after}:")

    def _compare(self, node: int, loaded: int | None) -> int | None:
        slot, limit = self._tests[node]
        if slot not in self._held and slot != loaded:
            (page, offset), loaded = self._address(slot), slot
            if page:
                self._emit(f"ldrb r3, [{page}, #{offset}]")
            else:
                self._emit(f"movs r3, #{slot}", "ldrb r3, [r0, r3]")
        self._emit(f"cmp {self._held.get(slot, 'r3')}, #{limit}")
        return loaded

    def _leaf(self, node: int) -> None:
        if stub := self._stub_within(node, _FRESH):
            self._emit(f"b {stub}")
            return
        entries = self._forest.leaves[~node]
        self._stubs[node] = self._end
        self._lines.append(f".L@leaf{self._end}:")
        self._emit(f"movs r3, #{2 * (entries[0][0] if entries else self._forest.targets)}", "bx lr")
