"""The RAM that a model needs whatever its plan: for its inputs, its outputs and its state."""

from collections.abc import Iterable
from dataclasses import dataclass

# Each input or output as the buffer that it lies in, and its own bytes.
Ports = Iterable[tuple[str, int]]


@dataclass(frozen=True)
class Floor:
    # Such as "its input".
    parts: str
    bytes: int

    def __str__(self) -> str:
        verb = "needs" if self.parts in ("its input", "its output", "its state") else "need"
        return f"{self.parts} alone {verb} {self.bytes:,} bytes of RAM"


def floor_above(
    budget: int, inputs: Ports, outputs: Ports, state_bytes: int = 0, are_apart: bool = False
) -> Floor | None:
    """The fewest parts that exceed `budget`. Outputs may take the inputs' bytes unless apart."""
    inputs, outputs = list(inputs), list(outputs)
    sides = {
        f"{role}{'s' * (len(ports) > 1)}": ports
        for role, ports in (("input", inputs), ("output", outputs))
    }
    sizes = {name: _bytes(ports) for name, ports in sides.items()}
    if are_apart:
        sizes[" and ".join(sides)] = _bytes([*inputs, *outputs])
    with_state = {f"state and {name}": state_bytes + size for name, size in sizes.items()}
    floors = (sizes | {"state": state_bytes} | with_state).items()
    return next((Floor(f"its {name}", size) for name, size in floors if size > budget), None)


def _bytes(ports: list[tuple[str, int]]) -> int:
    """Those in one buffer may overlap, so only the largest of them counts."""
    return sum(dict(sorted(ports)).values())
