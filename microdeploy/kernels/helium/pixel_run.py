"""The frame of a routine that computes a run of output pixels, two at a time where it can."""

from collections.abc import Callable
from dataclasses import dataclass

from microdeploy.kernels.helium.requantize import HEADER, OUTPUT, STREAM, Requantizer
from microdeploy.kernels.helium.vectors import VectorAssembly
from microdeploy.kernels.requantization import tail_parameters
from microdeploy.program import Routine

# Odd registers, since only even ones can hold the sum of a dot product.
INPUTS = ("r1", "r3")

_PARAMETERS = "const int8_t *input, int8_t *output, const uint32_t *parameters, int32_t pixels"


@dataclass(frozen=True)
class PixelRun:
    """Pitches are the bytes from one pixel, or its window, to the next."""

    input_pitch: int
    output_pitch: int
    # The pixels in each block that the routine needs: (2,), (1,) or (2, 1).
    blocks: tuple[int, ...]
    # Whether small code counts for more than speed.
    is_compact: bool
    requantizer: Requantizer

    def routine(
        self, stem: str, registers: str, block: Callable[[VectorAssembly, int], None]
    ) -> tuple[Routine, float]:
        """With its cycles for a pixel. `block` also moves INPUTS[0] and OUTPUT past its pixels."""
        code, header = VectorAssembly(), f"{{r4-r{3 + len(HEADER)}}}"
        code("push {r4-r11, lr}", "vpush {d8-d15}")
        code.comment("Keep the header, where the weights start, and the last pixel's address.")
        code.set("r4", self.output_pitch)
        code("subs r3, r3, #1", "mla r3, r3, r4, r1", f"ldm r2!, {header}")
        code.add("r2", len(self.requantizer.header()) - 4 * len(HEADER))
        code("push {r2, r3}", f"push {header}", f"mov {OUTPUT}, r1", f"mov {INPUTS[0]}, r0")
        costs = []
        for pixels in self.blocks:
            start, test, before = code.new_label(), code.new_label(), code.cycles
            code(f"b {test}f")
            code.place(start)
            code.comment("Two pixels." if pixels == 2 else "One pixel.")
            block(code, pixels)
            code.place(test)
            code(f"ldrd {STREAM}, r0, [sp, #{4 * len(HEADER)}]", f"cmp {OUTPUT}, r0")
            code(f"{'blo' if pixels == 2 else 'bls'} {start}b")
            costs.append((code.cycles - before) / pixels)
        code(f"add sp, sp, #{4 * len(HEADER) + 8}", "vpop {d8-d15}", "pop {r4-r11, pc}")
        parameters = _PARAMETERS + tail_parameters(self.requantizer.scaling.conv)
        registers = f"r1 and r3 inputs, {STREAM} parameters, {OUTPUT} output, {registers}"
        return code.routine(stem, parameters, registers), costs[0]
