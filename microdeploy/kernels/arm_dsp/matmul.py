"""The inner loops of convolutions and dense layers: dot products, then requantisation."""

from collections.abc import Callable
from dataclasses import dataclass

from microdeploy.kernels.arm_dsp.assembly import (
    Assembly,
    advancing,
    at,
    registers,
    repeat_step,
)
from microdeploy.kernels.arm_dsp.requantize import Requantizer

# Pixels that share each load of weights. Their widened inputs are interleaved word by word.
BLOCK_PIXELS = 3
DENSE_CHANNELS = 4

_INPUT, _WEIGHTS, _OUTPUT = "r0", "r1", "r2"


@dataclass(frozen=True)
class Matmul:
    requantizer: Requantizer
    packed: bool
    # The most multiply steps in a loop's body.
    unroll: int

    @property
    def channels(self) -> int:
        conv = self.requantizer.conv
        return conv.output_channels // conv.groups

    def widened(self, steps: int, pixels: int) -> Assembly:
        """All channels, two at a time, for pixels whose inputs are widened to 16 bits."""
        code = Assembly()
        inputs, word = ["r3", "r4", "r5"][:pixels], "r6"
        sums = [[f"r{7 + 2 * pixel + channel}" for pixel in range(pixels)] for channel in (0, 1)]
        pitch = 4 * BLOCK_PIXELS

        def step(is_first: bool = False) -> None:
            code("ldr", word, advancing(_WEIGHTS))
            for pixel in range(1, pixels):
                code("ldr", inputs[pixel], at(_INPUT, 4 * pixel))
            code("ldr", inputs[0], advancing(_INPUT, pitch))
            if not self.packed:
                code("sxtb16", word, word, "ror #8")
            for channel in (1, 0):
                if channel == 0:
                    if not self.packed:
                        code("ldr", word, at(_WEIGHTS, -4))
                    code("sxtb16", word, word)
                for total, value in zip(sums[channel], inputs, strict=True):
                    code("smlad", total, value, word, sums[channel][-1] if is_first else total)

        def dot_products() -> None:
            code.comment("The biases start in the last pixel's sums")
            for channel in sums:
                code("ldr", channel[-1], advancing(_WEIGHTS))
            step(is_first=True)
            repeat_step(code, step, steps - 1, self.unroll)
            code.add(_INPUT, _INPUT, -steps * pitch)

        self._over_channels(code, sums, dot_products, uses_counter=steps - 1 > self.unroll)
        return code

    def direct(self, depth: int) -> Assembly:
        """All channels, four at a time, for one pixel that is read where it lies."""
        code = Assembly()
        inputs, words = ["r3", "r4"], ["r5", "r6", "r7", "r8"]
        sums = ["r9", "r10", "r11", "r12"]

        def multiply(value: str, pair: int, word: str, words_back: int) -> None:
            low, high = sums[2 * pair : 2 * pair + 2]
            if not self.packed:
                code("sxtb16", word, word, "ror #8")
            code("smlad", high, value, word, high)
            if not self.packed:
                code("ldr", word, at(_WEIGHTS, -4 * words_back))
            code("sxtb16", word, word)
            code("smlad", low, value, word, low)

        def step(size: int = 4) -> None:
            used = words if size == 4 else words[:2]
            code({4: "ldr", 2: "ldrh", 1: "ldrsb"}[size], inputs[0], advancing(_INPUT, size))
            for word in used:
                code("ldr", word, advancing(_WEIGHTS))
            if size == 4:
                code("sxtb16", inputs[1], inputs[0], "ror #8")
            if size == 2:
                code("orr", inputs[0], inputs[0], inputs[0], "lsl #8")
            if size > 1:
                code("sxtb16", inputs[0], inputs[0])
            for index, word in enumerate(used):
                multiply(inputs[index // 2], index % 2, word, len(used) - index)

        unroll = max(self.unroll * 3 // 4, 1)

        def dot_products() -> None:
            code("ldm", f"{_WEIGHTS}!", registers(9, 12))
            repeat_step(code, step, depth // 4, unroll)
            for size in (2, 1):
                if depth & size:
                    step(size)
            code.add(_INPUT, _INPUT, -depth)

        self._over_channels(code, [[total] for total in sums], dot_products, depth // 4 > unroll)
        return code

    def _over_channels(
        self,
        code: Assembly,
        sums: list[list[str]],
        dot_products: Callable[[], None],
        uses_counter: bool,
    ) -> None:
        """`sums` has a list for each channel of a block, with a register for each pixel."""
        block, done = len(sums), code.new_label()
        code("push", registers(3, 11, "lr"))
        end = "r3" if uses_counter else "lr"
        code.add(end, _OUTPUT, self.channels)
        if uses_counter:
            code("str", end, at("sp"))

        def compare_with_end() -> None:
            if uses_counter:
                code("ldr", end, at("sp"))
            code("cmp", _OUTPUT, end)

        with code.loop(-(-self.channels // block)):
            dot_products()
            if self.packed:
                for low, high in zip(sums[0::2], sums[1::2], strict=True):
                    for alone, both in zip(low, high, strict=True):
                        code("sub", both, both, alone)
            for index, channel in enumerate(sums):
                self._store(code, channel, is_high=self.packed and index % 2 == 1)
                if index + 1 == self.channels % block:
                    compare_with_end()
                    code("beq", f"{done}f")
            compare_with_end()
        code.place(done)
        code("pop", registers(3, 11, "pc"))

    def _store(self, code: Assembly, totals: list[str], is_high: bool) -> None:
        words, spare = ("r4", "r5"), "r6"
        for register in words:
            code("ldr", register, advancing(_WEIGHTS))
        self.requantizer.prepare(code, words[1], spare)
        for pixel, total in reversed(list(enumerate(totals))):
            self.requantizer.apply(code, total, words, spare, is_high)
            pixel_offset = pixel * self.requantizer.conv.output_channels
            code("strb", total, at(_OUTPUT, pixel_offset) if pixel else advancing(_OUTPUT, 1))
