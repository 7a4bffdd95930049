"""Folds a chain's actions into a few cases, and a table of what differs between turns."""

import math
from dataclasses import dataclass, replace

from microdeploy.memory.plan import Chain, Move, Pause, Rows
from microdeploy.memory.streaming import is_receiver


@dataclass(frozen=True)
class Value:
    """A number in C: `base`, plus `factor` times a column of the current turn."""

    base: int
    column: int = 0
    factor: int = 0

    @property
    def divisor(self) -> int:
        return math.gcd(self.base, self.factor)

    def __add__(self, number: int) -> "Value":
        return replace(self, base=self.base + number)

    def __mul__(self, number: int) -> "Value":
        return Value(self.base * number, self.column, self.factor * number)

    def __floordiv__(self, number: int) -> "Value":
        return Value(self.base // number, self.column, self.factor // number)

    def __str__(self) -> str:
        if not self.column:
            return str(self.base)
        term = f"turn[{self.column}]" + (f" * {self.factor}" if self.factor != 1 else "")
        return f"{self.base} + {term}" if self.base else term


class ChainTable:
    """Column 0 of `rows` is the case."""

    def __init__(self, chain: Chain) -> None:
        turns: dict[tuple[type, str], list[int]] = {}
        for at, action in enumerate(chain.actions):
            name = action.call.name if isinstance(action, Rows) else getattr(action, "target", "")
            turns.setdefault((type(action), name), []).append(at)
        # Each with its first action, and the values of its `_numbers`.
        self.cases: list[tuple[Rows | Move | Pause, list[Value]]] = []
        self.rows: list[list[int]] = [[] for _ in chain.actions]
        for case, positions in enumerate(turns.values()):
            columns: list[tuple[int, ...]] = []
            series = zip(*(_numbers(chain.actions[at]) for at in positions), strict=True)
            values = [_value(numbers, columns) for numbers in series]
            self.cases.append((chain.actions[positions[0]], values))
            for index, at in enumerate(positions):
                self.rows[at] = [case, *(column[index] for column in columns)]
        width = max(map(len, self.rows))
        self.rows = [row + [0] * (width - len(row)) for row in self.rows]
        largest = max(map(max, self.rows))
        self.c_type = "uint8_t" if largest < 2**8 else "int16_t" if largest < 2**15 else "int32_t"


def _numbers(action: Rows | Move | Pause) -> tuple[int, ...]:
    if isinstance(action, Pause):
        return ()
    if isinstance(action, Move):
        return action.source_offset, action.target_offset, action.bytes
    if is_receiver(action.call):
        return action.row_count, action.offsets[-1]
    return action.first_row, action.row_count, *action.columns, *action.offsets


def _value(numbers: tuple[int, ...], columns: list[tuple[int, ...]]) -> Value:
    base = min(numbers)
    factor = math.gcd(*(number - base for number in numbers))
    if not factor:
        return Value(base)
    column = tuple((number - base) // factor for number in numbers)
    if column not in columns:
        columns.append(column)
    return Value(base, 1 + columns.index(column), factor)
