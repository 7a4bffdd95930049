"""Estimates of what the planner adds to the kernels' own time and flash, as on a Cortex-M4."""

from collections.abc import Collection

from microdeploy.program import Candidate

# Reading a chain's table, and passing the arguments.
DISPATCH_CYCLES = 30
# Of flash: the entry points, a call or a move with its arguments, and a row of a chain's table.
ENTRY_BYTES, CALL_BYTES, TURN_BYTES = 160, 32, 4


def move_cycles(size: int, *, by_words: bool = True) -> int:
    """A C library built for size moves one byte at a time."""
    return DISPATCH_CYCLES + 20 + size * (1 if by_words else 6)


def kernel_flash(kernels: Collection[Candidate]) -> int:
    shared = {key: n for kernel in kernels for key, n in kernel.code_bytes.items() if key}
    own = (kernel.constant_bytes + kernel.code_bytes.get(None, 0) for kernel in kernels)
    return sum(shared.values()) + sum(own)
