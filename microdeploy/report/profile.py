"""What each function of a model cost on a board."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

FORMAT_VERSION = 1
# In the project's folder, where `report` finds it.
FILE_NAME = "profile.json"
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
    # Of the library that was measured.
    metadata: dict[str, Any] = field(repr=False)

    @property
    def total(self) -> int:
        return sum(function.count for function in self.functions)

    @property
    def estimated_cycles(self) -> int | None:
        cycles = [function.estimated_cycles for function in self.functions]
        return sum(filter(None, cycles)) if cycles and None not in cycles else None

    @property
    def cycles(self) -> int | None:
        """Measured, or else estimated."""
        return self.total if self.unit == "cycles" else self.estimated_cycles

    def document(self, clock: float | None = None) -> dict[str, Any]:
        entries = {entry["name"]: entry for entry in self.metadata["functions"]}
        document = {"format_version": FORMAT_VERSION, "total": self.total, **asdict(self)}
        del document["metadata"]
        for function in document["functions"]:
            function |= {key: entries[function["name"]][key] for key in ("source_ops", "macs")}
        document["estimated_cycles"] = self.estimated_cycles
        if clock and self.cycles is not None:
            key = "milliseconds" if self.unit == "cycles" else "estimated_milliseconds"
            document |= {"clock_hz": clock, key: self.cycles / clock * 1000}
        return document
