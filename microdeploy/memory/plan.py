"""Where everything lives in RAM."""

from dataclasses import dataclass

from microdeploy.program import Call, Program

ARENA = "arena"
STATE = "state"


@dataclass(frozen=True)
class Placement:
    """Bytes of a pool, in use from the step `first` to the step `last`."""

    pool: str
    offset: int
    bytes: int
    first: int
    last: int

    @property
    def end(self) -> int:
        return self.offset + self.bytes


@dataclass(frozen=True)
class Plan:
    program: Program
    # By buffer name, or by `scratch_name` of a call.
    placements: dict[str, Placement]
    pool_bytes: dict[str, int]
    alignment: int
    # The call during which the most bytes are in use.
    peak_call: str
    whole_tensor_peak_bytes: int

    @property
    def ram_bytes(self) -> int:
        return sum(self.pool_bytes.values())


def scratch_name(call: Call) -> str:
    return f"{call.name}.scratch"


def align_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
