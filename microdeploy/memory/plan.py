"""Where everything lives in RAM, and in which order it is computed."""

from dataclasses import dataclass

from microdeploy.program import Call, Control, Program

# The members of `NAME_t`. The user's own pools lie outside it, and take the place of the arena.
ARENA = "arena"
STATE = "state"
PORTS = "io"
OWN_POOLS = (ARENA, STATE, PORTS)


@dataclass(frozen=True)
class Placement:
    """Bytes of a pool, in use from the step `first` of the program to the step `last`.

    A tensor inside a chain has fewer bytes than its shape says: only a few rows exist at a time.
    """

    pool: str
    offset: int
    bytes: int
    first: int
    last: int


@dataclass(frozen=True)
class Move:
    """Bytes go to the start of `target`, as by `memmove`."""

    source: str
    source_offset: int
    target: str
    bytes: int
    reason: str


@dataclass(frozen=True)
class Rows:
    """A call for some of its rows."""

    call: Call
    first_row: int
    row_count: int
    # For each operand, the bytes from its start to where its pointer goes.
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class Chain:
    """Layers that take turns, a few rows at a time."""

    calls: tuple[Call, ...]
    actions: tuple[Rows | Move, ...]


Action = Call | Control | Move | Chain


@dataclass(frozen=True)
class Plan:
    # Its steps are in order of first call, and a buffer that has been moved goes by a new name.
    program: Program
    schedule: tuple[Action, ...]
    # By buffer name, or by `scratch_name` of a call.
    placements: dict[str, Placement]
    pool_bytes: dict[str, int]
    # `NAME_t` and the pools outside it.
    ram_bytes: int
    alignment: int
    # The call during which the most bytes are in use.
    peak_call: str
    whole_tensor_peak_bytes: int
    # Estimated: code and constants.
    flash_bytes: int
    # Estimated, on top of the kernels' own: for moves, and for calls split into rows.
    extra_cycles: int = 0
    # The plan of the goal, if a budget ruled that out.
    usual: "Plan | None" = None


def scratch_name(call: Call) -> str:
    return f"{call.name}.scratch"
