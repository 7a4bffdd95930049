"""Cycles of executed Thumb code, from the timings in each core's Technical Reference Manual.

Memory has no wait states. Where a manual gives a range, the model takes its middle.
"""

from dataclasses import dataclass

from microdeploy.device.thumb import Instruction, Kind

# What a jump adds, to refill the pipeline.
JUMP_CYCLES = 2
_SINGLE_ACCESSES = (Kind.LOAD, Kind.STORE, Kind.STORE_INDEXED)


@dataclass(frozen=True)
class Timings:
    # Any other kind takes one cycle. Each word of a transfer adds one.
    cycles: dict[Kind, int]
    # Whether some pairs of instructions share a cycle.
    overlaps: bool

    def straight_cycles(self, block: list[Instruction]) -> int:
        """Of one pass through a block, without a jump at its end."""
        total = sum(self.cycles.get(item.kind, 1) + item.words for item in block)
        return total - (sum(map(_overlap, block, block[1:])) if self.overlaps else 0)


def _overlap(before: Instruction, item: Instruction) -> bool:
    """An access overlaps the load before it, and IT folds into a narrow instruction."""
    if item.kind is Kind.IF_THEN:
        return before.bytes == 2
    return before.kind is Kind.LOAD and item.kind in _SINGLE_ACCESSES


_ARMV7 = {Kind.LOAD: 2, Kind.STORE_INDEXED: 2, Kind.TABLE_BRANCH: 2, Kind.DIVIDE: 7}
_M3_MULTIPLIER = {Kind.MULTIPLY_ADD: 2, Kind.MULTIPLY_LONG: 4, Kind.MULTIPLY_ADD_LONG: 5}
_M4_FPU = {Kind.FLOAT_MULTIPLY_ADD: 3, Kind.FLOAT_DIVIDE: 14, Kind.FLOAT_MOVE_PAIR: 2}

TIMINGS = {
    # With the single-cycle multiplier.
    "cortex-m0": Timings({**dict.fromkeys(_SINGLE_ACCESSES, 2), Kind.CALL: 2}, overlaps=False),
    "cortex-m3": Timings(_ARMV7 | _M3_MULTIPLIER, overlaps=True),
    "cortex-m4": Timings(_ARMV7 | _M4_FPU, overlaps=True),
}
