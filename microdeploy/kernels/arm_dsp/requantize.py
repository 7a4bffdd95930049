"""TFLite Micro's two roundings in three to eight instructions, by what a layer's scales allow."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from microdeploy.kernels.arm_dsp.assembly import Assembly
from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import accumulator_bound

# A sum that comes from `packed` weights is this many bits too high.
PACKED_BITS = 8


@dataclass(frozen=True)
class Requantizer:
    """Each channel has two words: a multiplier, and a control word whose low byte is a shift.

    - `merged`: no negative value survives the clamp, so both roundings are half up and merge into
      one addend. The sum is raised until all channels share the last shift, which `ssat` does.
    - `shifted`: the product is rounded by `smmlar`, and the shift by adding its carry.
    - `any`: as `shifted`, for layers in which some channel's scale is a half or more.
    """

    form: Literal["merged", "shifted", "any"]
    conv: Conv

    @staticmethod
    def fastest(conv: Conv) -> "Requantizer":
        general = Requantizer.general(conv)
        merged = Requantizer("merged", conv)
        if general.form == "shifted" and general._is_rectified and merged._common_shift <= 15:
            raises = merged._raises
            if raises.max() <= PACKED_BITS and (accumulator_bound(conv) << raises).max() < 2**31:
                return merged
        return general

    @staticmethod
    def general(conv: Conv) -> "Requantizer":
        return Requantizer("shifted" if conv.requantization[1].max() < 0 else "any", conv)

    @property
    def _is_rectified(self) -> bool:
        return self.conv.clamp[0] >= self.conv.output_zero_point

    @property
    def _common_shift(self) -> int:
        return 1 - int(self.conv.requantization[1].min())

    @property
    def _raises(self) -> np.ndarray:
        return self._common_shift + 1 + self.conv.requantization[1]

    def words(self, is_high: np.ndarray | bool = False) -> np.ndarray:
        """(channels, 2). `is_high` marks the channels whose sums come `PACKED_BITS` too high."""
        multipliers, shifts = self.conv.requantization
        if self.form == "merged":
            raises, common = self._raises, self._common_shift
            addends = (1 << (raises - 2)) + ((2 * self.conv.output_zero_point + 1) << (common - 1))
            control = addends << 8 | np.where(is_high, PACKED_BITS - raises, raises)
            return np.stack([multipliers, control], axis=1)
        control = -shifts
        if self.form == "any":
            control = np.where(shifts < 0, 1 << 31 | -shifts << 8, shifts)
        # sum + sum * (2m - 2^32) / 2^32 is sum * m / 2^31, with no doubling that could overflow.
        return np.stack([2 * multipliers - 2**32, control], axis=1)

    def prepare(self, code: Assembly, control: str, spare: str) -> None:
        """Once for a channel, after its words are loaded."""
        if self.form == "merged":
            code("asr", spare, control, 8)

    def apply(
        self, code: Assembly, total: str, words: tuple[str, str], spare: str, is_high: bool = False
    ) -> None:
        """Turn the sum in `total` into the output."""
        multiplier, control = words
        if self.form == "merged":
            code("asr" if is_high else "lsl", total, total, control)
            code("smmla", total, total, multiplier, spare)
            code("ssat", total, 8, total, f"asr #{self._common_shift}")
        else:
            if is_high:
                code("asr", total, total, PACKED_BITS)
            self._scale(code, total, words, spare)
            code("adc", total, total, self.conv.output_zero_point)
            code("ssat", total, 8, total)
        for limit, natural, beyond in zip(self.conv.clamp, (-128, 127), ("lt", "gt"), strict=True):
            if limit != natural:
                code("cmp", total, int(limit))
                code("it", beyond)
                code(f"mov{beyond}", total, int(limit))

    def _scale(self, code: Assembly, total: str, words: tuple[str, str], spare: str) -> None:
        """Leaves the bit that rounds in the carry. Taking one off a negative sum rounds it away."""
        multiplier, control = words
        if self.form == "any":
            code("lsl", total, total, control)
            code("smmlar", total, total, multiplier, total)
            code("and", spare, total, control)
            code("add", total, total, spare, "asr #31")
            # This also clears the carry, which a shift of zero would leave alone.
            code("lsrs", spare, control, 8)
            code("asrs", total, total, spare)
            return
        code("smmlar", total, total, multiplier, total)
        if not self._is_rectified:
            code("add", total, total, total, "asr #31")
        code("asrs", total, total, control)
