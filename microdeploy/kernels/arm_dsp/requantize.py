"""TFLite Micro's two roundings in three to eight instructions, by what a layer's scales allow."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from microdeploy.kernels.assembler import Assembly
from microdeploy.kernels.requantization import Scaling, tamed
from microdeploy.ops.conv import Conv

# A sum that comes from `packed` weights is this many bits too high.
PACKED_BITS = 8


def full_range(multiplier: Any) -> Any:
    """For `smmlar`: sum + sum * (2m - 2^32) / 2^32 is sum * m / 2^31, and cannot overflow."""
    return 2 * multiplier - 2**32


def clamp(code: Assembly, value: str, limits: tuple[float, float]) -> None:
    """For a value that is saturated to int8 already."""
    for limit, natural, beyond in zip(map(int, limits), (-128, 127), ("lt", "gt"), strict=True):
        if limit != natural:
            code(f"cmp {value}, #{limit}", f"it {beyond}", f"mov{beyond} {value}, #{limit}")


@dataclass(frozen=True)
class Requantizer:
    """Each channel has two words: a multiplier, and a control word whose low byte is a shift.

    - `merged`: no negative value survives the clamp, so both roundings are half up and merge into
      one addend. The sum is raised until all channels share the last shift, which `ssat` does.
    - `shifted`: the product is rounded by `smmlar`, and the shift by adding its carry.
    - `any`: as `shifted`, for layers in which some channel's scale is a half or more.
    """

    form: Literal["merged", "shifted", "any"]
    scaling: Scaling

    @staticmethod
    def fastest(conv: Conv) -> "Requantizer":
        scaling = tamed(conv)
        merged = Requantizer("merged", scaling)
        if scaling.is_rectified and not scaling.amplifies and merged._common_shift <= 15:
            raises = merged._raises
            if raises.max() <= PACKED_BITS and (scaling.bound << raises).max() < 2**31:
                return merged
        return Requantizer("any" if scaling.amplifies else "shifted", scaling)

    @property
    def conv(self) -> Conv:
        return self.scaling.conv

    @property
    def _common_shift(self) -> int:
        return 1 - int(self.scaling.shifts.min())

    @property
    def _raises(self) -> np.ndarray:
        return self._common_shift + 1 + self.scaling.shifts

    def words(self, is_high: np.ndarray | bool = False) -> np.ndarray:
        """(channels, 2). `is_high` marks the channels whose sums come `PACKED_BITS` too high."""
        multipliers, shifts = self.scaling.multipliers, self.scaling.shifts
        if self.form == "merged":
            raises, common = self._raises, self._common_shift
            addends = (1 << (raises - 2)) + ((2 * self.conv.output_zero_point + 1) << (common - 1))
            control = addends << 8 | np.where(is_high, PACKED_BITS - raises, raises)
            return np.stack([multipliers, control], axis=1)
        control = -shifts
        if self.form == "any":
            control = np.where(shifts < 0, 1 << 31 | -shifts << 8, shifts)
        return np.stack([full_range(multipliers), control], axis=1)

    def prepare(self, code: Assembly, control: str, spare: str) -> None:
        """Once for a channel, after its words are loaded."""
        if self.form == "merged":
            code(f"asr {spare}, {control}, #8")

    def apply(
        self, code: Assembly, total: str, words: tuple[str, str], spare: str, is_high: bool = False
    ) -> None:
        """Turn the sum in `total` into the output."""
        multiplier, control = words
        if self.form == "merged":
            code(f"{'asr' if is_high else 'lsl'} {total}, {total}, {control}")
            code(f"smmla {total}, {total}, {multiplier}, {spare}")
            code(f"ssat {total}, #8, {total}, asr #{self._common_shift}")
        else:
            if is_high:
                code(f"asr {total}, {total}, #{PACKED_BITS}")
            self._scale(code, total, words, spare)
            code(f"adc {total}, {total}, #{self.conv.output_zero_point}")
            code(f"ssat {total}, #8, {total}")
        clamp(code, total, self.conv.clamp)

    def _scale(self, code: Assembly, total: str, words: tuple[str, str], spare: str) -> None:
        """Leaves the bit that rounds in the carry. Taking one off a negative sum rounds it away."""
        multiplier, control = words
        product = f"smmlar {total}, {total}, {multiplier}, {total}"
        if self.form == "any":
            code(f"lsl {total}, {total}, {control}", product, f"and {spare}, {total}, {control}")
            code(f"add {total}, {total}, {spare}, asr #31")
            # This also clears the carry, which a shift of zero would leave alone.
            code(f"lsrs {spare}, {control}, #8", f"asrs {total}, {total}, {spare}")
            return
        code(product)
        if not self.scaling.is_rectified:
            code(f"add {total}, {total}, {total}, asr #31")
        code(f"asrs {total}, {total}, {control}")
