"""The steps that follow requantisation, on results that are still in registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from microdeploy.kernels.arm_dsp.requantize import clamp, full_range
from microdeploy.kernels.assembler import Assembly, at, registers
from microdeploy.kernels.requantization import HALF, Addition, addition_of
from microdeploy.ops.conv import Conv
from microdeploy.ops.epilogue import Residual


@dataclass(frozen=True)
class Frame:
    """The stack of a routine with three parameters, and then one for each step of a tail."""

    conv: Conv
    # The words from `sp` up that the routine keeps its own values in.
    slots: int

    @property
    def _first(self) -> int:
        """Saving registers that need no saving makes the slots, and keeps the fourth argument."""
        return 4 - self.slots - bool(self.conv.tail)

    def enter(self, code: Assembly) -> None:
        code(f"push {registers(self._first, 11, 'lr')}")

    def leave(self, code: Assembly) -> None:
        code(f"pop {registers(self._first, 11, 'pc')}")

    def tail(
        self, code: Assembly, output: str, results: dict[str, int], free: Sequence[str]
    ) -> None:
        """`results` are registers, with their offsets from `output`. `free` are one more."""
        spare, *others = free

        def holder(multiplier: int) -> str:
            code.set(spare, multiplier)
            return spare

        for step, word in zip(self.conv.tail, (3, 13), strict=False):
            code(f"ldr {spare}, {at('sp', 4 * (word - self._first))}")
            if isinstance(step, Residual):
                code.comment("Add the residual")
                code(f"add {spare}, {spare}, {output}")
                code.load_all("ldrsb", spare, list(zip(others, results.values(), strict=False)))
                pairs = list(zip(results, others, strict=False))
                add_pairs(code, addition_of(step), pairs, holder)
            else:
                code.comment("Look the result up in the table")
                code.add(spare, 128)
                code(*(f"ldrsb {result}, [{spare}, {result}]" for result in results))


def add_pairs(
    code: Assembly, addition: Addition, pairs: list[tuple[str, str]], holder: Callable[[int], str]
) -> None:
    """Leaves each sum in the first of its pair. `holder` gives a register with a multiplier."""
    step, (multiplier, shift) = addition.step, addition.fine_factor
    is_halved = addition.fine_factor == HALF
    factor = "" if is_halved else holder(multiplier)
    for pair in pairs:
        fine, coarse = pair[addition.fine], pair[addition.coarse]
        for register, zero_point in zip(pair, step.zero_points, strict=False):
            code.add(register, -zero_point)
        code(f"lsl {fine}, {fine}, #{step.headroom + (-1 if is_halved else 1)}")
        if not is_halved:
            code(f"smmulr {fine}, {fine}, {factor}")
        if shift:
            _shift_to_carry(code, fine, shift, addition.ties[0])
        verb = "adc" if shift else "add"
        if step.subtracts:
            verb = "rsb" if addition.fine else "sub"
            if shift:
                code(f"adc {fine}, {fine}, #0")
        code(f"{verb} {pair[0]}, {fine}, {coarse}, lsl #{step.headroom - 1}")
    factor = holder(full_range(addition.sum_factor[0]))
    for total, _ in pairs:
        code(f"smmlar {total}, {total}, {factor}, {total}")
        _shift_to_carry(code, total, addition.sum_factor[1], addition.ties[1])
        code(f"adc {total}, {total}, #{step.zero_points[2]}", f"ssat {total}, #8, {total}")
        clamp(code, total, step.clamp)


def _shift_to_carry(code: Assembly, value: str, shift: int, rounds_away: bool) -> None:
    if rounds_away:
        code(f"add {value}, {value}, {value}, asr #31")
    code(f"asrs {value}, {value}, #{-shift}")
