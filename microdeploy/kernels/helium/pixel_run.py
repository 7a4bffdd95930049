"""The frame of a routine that computes a run of output pixels, two at a time where it can."""

from collections.abc import Callable
from dataclasses import dataclass

from microdeploy.kernels.helium.assembly import Assembly
from microdeploy.kernels.helium.requantize import HEADER
from microdeploy.kernels.legacy import Support

# Odd registers, since only even ones can hold the sum of a dot product.
INPUTS = ("r1", "r3")
STREAM = "r5"
OUTPUT = "r7"

_PARAMETERS = "const int8_t *input, int8_t *output, const int32_t *parameters, int32_t pixels"
_SAVED = "r4-r11"


@dataclass(frozen=True)
class PixelRun:
    """Pitches are the bytes from one pixel, or its window, to the next."""

    input_pitch: int
    output_pitch: int
    # The pixels in each block that the routine needs: (2,), (1,) or (2, 1).
    blocks: tuple[int, ...]
    # Whether small code counts for more than speed.
    is_compact: bool


@dataclass(frozen=True)
class Routine:
    support: Support
    instructions_per_pixel: float


def run_routine(stem: str, run: PixelRun, block: Callable[[Assembly, int], None]) -> Routine:
    """`block` emits the code for that many pixels, and moves INPUTS[0] and OUTPUT past them."""
    code = Assembly()
    header = f"r4-r{3 + len(HEADER)}"
    code(f"push {{{_SAVED}, lr}}", "vpush {d8-d15}")
    code.comment("Keep the header, where the weights start, and the last pixel's address.")
    code.set("r4", run.output_pitch)
    code("subs r3, r3, #1", "mla r3, r3, r4, r1", f"ldm r2!, {{{header}}}")
    code("push {r2, r3}", f"push {{{header}}}", f"mov {OUTPUT}, r1", f"mov {INPUTS[0]}, r0")
    costs = []
    for pixels in run.blocks:
        start, test, before = code.new_label(), code.new_label(), code.executed
        code(f"b {test}f")
        code.place(start)
        code.comment("Two pixels." if pixels == 2 else "One pixel.")
        block(code, pixels)
        code.place(test)
        code(f"ldrd {STREAM}, r0, [sp, #{4 * len(HEADER)}]", f"cmp {OUTPUT}, r0")
        code(f"{'blo' if pixels == 2 else 'bls'} {start}b")
        costs.append((code.executed - before) / pixels)
    code(f"add sp, sp, #{4 * len(HEADER) + 8}", "vpop {d8-d15}", f"pop {{{_SAVED}, pc}}")
    return Routine(code.routine(stem, _PARAMETERS), costs[0])
