"""Estimated cycles of what the planner adds to the kernels' own work, as on a Cortex-M4."""

# Reading a chain's table, and passing the arguments.
DISPATCH_CYCLES = 30


def move_cycles(size: int, *, by_words: bool = True) -> int:
    """A C library built for size moves one byte at a time."""
    return DISPATCH_CYCLES + 20 + size * (1 if by_words else 6)
