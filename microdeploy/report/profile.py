"""What each function of a model cost on a board."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

FORMAT_VERSION = 1
Unit = Literal["instructions", "cycles", "ticks", "nanoseconds"]


@dataclass(frozen=True)
class FunctionProfile:
    name: str
    # For one inference, over all of its calls.
    count: int
    calls: int
    estimated_cycles: int | None = None


@dataclass(frozen=True)
class Profile:
    model: str
    model_hash: str
    board: str
    cpu: str
    unit: Unit
    # What was counted and how, as a sentence.
    method: str
    # Hottest first.
    functions: tuple[FunctionProfile, ...]
    # The deepest that `NAME_run` went, where the platform lets that be measured.
    stack_bytes: int | None

    @property
    def total(self) -> int:
        return sum(function.count for function in self.functions)

    @property
    def estimated_cycles(self) -> int | None:
        cycles = [function.estimated_cycles for function in self.functions]
        return sum(filter(None, cycles)) if cycles and None not in cycles else None

    def document(self) -> dict[str, Any]:
        totals = {"total": self.total, "estimated_cycles": self.estimated_cycles}
        return {"format_version": FORMAT_VERSION, **totals, **asdict(self)}
