"""Shares the blocks out among the pools, the busiest to the fastest."""

from collections.abc import Sequence

import numpy as np

from microdeploy.memory.packing import Block
from microdeploy.memory.segments import overlap_saving
from microdeploy.options import Pool

# A pool, its blocks, and the most bytes of them in use at once, with every overlap taken.
Share = tuple[Pool, list[Block], int]


def share_out(
    blocks: Sequence[Block], traffic: dict[str, int], pools: Sequence[Pool]
) -> list[Share] | None:
    """`pools` are in order of speed, and `traffic` measures how much each block is accessed."""
    busiest = sorted(blocks, key=lambda block: -traffic.get(block.name, 0) / block.bytes)
    largest = sorted(blocks, key=lambda block: -block.bytes)
    # Small busy blocks can take the only pool that a large one would fit.
    return _fill(busiest, pools) or _fill(largest, pools)


def _fill(blocks: Sequence[Block], pools: Sequence[Pool]) -> list[Share] | None:
    moments = max((block.last for block in blocks), default=0) + 1
    partners: dict[str, list[tuple[Block, int, int]]] = {block.name: [] for block in blocks}
    by_name = {block.name: block for block in blocks}
    for block in blocks:
        for name, lead in block.leads.items():
            saving = overlap_saving(by_name[name].bytes, block.bytes, lead)
            partners[name].append((block, block.first, saving))
            partners[block.name].append((by_name[name], block.first, saving))
    shares = []
    for pool in pools:
        totals, savings = np.zeros(moments, np.int64), np.zeros(moments, np.int64)
        taken: dict[Block, None] = {}
        for block in blocks:
            span = slice(block.first, block.last + 1)
            saved = savings[span].copy()
            for partner, moment, saving in partners[block.name]:
                if partner in taken:
                    saved[moment - block.first] = max(saved[moment - block.first], saving)
            if pool.size is None or (totals[span] - saved).max() + block.bytes <= pool.size:
                totals[span] += block.bytes
                savings[span] = saved
                taken[block] = None
        shares.append((pool, list(taken), int((totals - savings).max())))
        blocks = [block for block in blocks if block not in taken]
    return None if blocks else shares
