"""What every Helium kernel tells the planner."""

FEATURES = frozenset({"mve"})
# To call a routine, with its arguments and the registers that it saves.
CALL_INSTRUCTIONS = 24
# A vector instruction takes two cycles on Cortex-M55, and overlaps a neighbour of another kind.
_CYCLES_PER_INSTRUCTION = 1.5


def cycles(instructions: float) -> int:
    return round(instructions * _CYCLES_PER_INSTRUCTION)
