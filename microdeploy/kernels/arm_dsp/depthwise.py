"""Depthwise layers of any window: four channels to a word, two taps to a multiply."""

import math

import numpy as np

from microdeploy.kernels.arm_dsp import gather
from microdeploy.kernels.arm_dsp.assembly import Assembly, advancing, at, registers, repeat_step
from microdeploy.kernels.arm_dsp.packing import as_words, byte_pairs, words_constant
from microdeploy.kernels.arm_dsp.requantize import Requantizer
from microdeploy.kernels.arm_dsp.windows import DSP, border_share
from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import with_tame_constant_channels
from microdeploy.program import Constant
from microdeploy.resources import render

_LANES = 4
_MOST_UNROLLED_TAPS = 32
_INPUT, _OUTPUT, _WEIGHTS, _CHANNEL = "r0", "r1", "r2", "r3"
_FIRST, _SECOND, _LOW_WEIGHTS, _HIGH_WEIGHTS, _SPARE = "r4", "r5", "r6", "r7", "r8"
_UNPACKED = "lr"
_SUMS = ("r9", "r10", "r11", "r12")


def has_word_of_channels(conv: Conv) -> bool:
    multiplier = conv.output_channels // conv.groups
    return conv.is_depthwise and _LANES <= conv.groups < 2**16 and multiplier < 2**8


def word_kernel(conv: Conv, name: str, unroll: int) -> Kernel:
    """Inner pixels are read at fixed offsets, and border pixels through a table of pointers."""
    requantizer = Requantizer.fastest(with_tame_constant_channels(conv))
    taps, multiplier = math.prod(conv.taps), conv.output_channels // conv.groups
    tabled = border_share(conv) if taps <= min(_MOST_UNROLLED_TAPS, 2 * unroll) else 1.0
    shares = {"direct": 1 - tabled, "tabled": tabled}
    codes = {way: _pixel(requantizer, way == "tabled", unroll) for way in shares if shares[way]}
    routines = {
        way: code.routine(
            f"depthwise_{way}_{taps}x{conv.groups}",
            "const void *input, int8_t *output, const uint32_t *weights",
        )
        for way, code in codes.items()
    }
    weights = _pack(requantizer)
    border_blocks = -(-conv.groups // 16) if any(conv.padding) else 0
    body = render(
        "kernels/arm_dsp/depthwise.c.j2",
        conv=conv,
        routines={way: routine.symbol for way, routine in routines.items()},
        pass_words=weights.data.size // multiplier,
        border_blocks=border_blocks,
        border_word=gather.repeated_byte(conv.input_zero_point),
    )
    per_pixel = sum(shares[way] * (code.cycles + 8) * multiplier for way, code in codes.items())
    return Kernel(
        name=name,
        body=body,
        constants=(weights,),
        support=(*routines.values(), *([gather.FILL] if border_blocks and tabled else [])),
        scratch_bytes=4 * taps + 16 * border_blocks if tabled else 0,
        macs=conv.macs,
        cycles=round(math.prod(conv.output_shape[:3]) * (per_pixel + 12 + tabled * 12 * taps)),
        call_cycles=45 + 8 * border_blocks,
        window=conv.row_window,
        leads=(pixel_lead(conv),),
        features=DSP,
    )


def _pack(requantizer: Requantizer) -> Constant:
    """For each word of channels: biases, two words for each pair of taps, then the scales."""
    conv = requantizer.conv
    multiplier = conv.output_channels // conv.groups
    # The last word steps back to end with the channels, so that nothing beyond them is read.
    starts = np.minimum(np.arange(0, conv.groups, _LANES), conv.groups - _LANES)
    inputs = starts[:, None] + np.arange(_LANES)
    channels = (inputs * multiplier + np.arange(multiplier)[:, None, None]).reshape(-1, _LANES)
    weights = conv.weights.numbers.reshape(conv.output_channels, -1).astype(np.int64)[channels]
    count, _, taps = weights.shape
    halves = byte_pairs(weights[:, 0::2], weights[:, 1::2])
    paired = as_words(halves[..., : taps - taps % 2].reshape(count, 2, taps // 2, 2))
    parts = [conv.folded_bias[channels], paired.transpose(0, 2, 1)]
    parts += [as_words(halves[..., -1])] * (taps % 2) + [requantizer.words()[channels]]
    return words_constant(np.hstack([part.reshape(count, part.size // count) for part in parts]))


def _pixel(requantizer: Requantizer, is_tabled: bool, unroll: int) -> Assembly:
    code, conv = Assembly(), requantizer.conv
    channels, taps = conv.groups, math.prod(conv.taps)
    multiplier = conv.output_channels // channels
    offsets = [
        (row * conv.dilation[0] * conv.input_shape[2] + column * conv.dilation[1]) * channels
        for row, column in np.ndindex(*conv.taps)
    ]

    def load(*values: str) -> None:
        if is_tabled:
            for value in values:
                code("ldr", value, advancing(_INPUT))
            for value in values:
                code("ldr", value, f"[{value}, {_CHANNEL}]")
        else:
            code.load_all("ldr", _INPUT, [(value, offsets.pop(0)) for value in values])
        for word in (_LOW_WEIGHTS, _HIGH_WEIGHTS)[: len(values)]:
            code("ldr", word, advancing(_WEIGHTS))

    def two_taps() -> None:
        load(_FIRST, _SECOND)
        code("pkhbt", _SPARE, _FIRST, _SECOND, "lsl #16")
        code("pkhtb", _SECOND, _SECOND, _FIRST, "asr #16")
        for lane, pair, word in ((0, _SPARE, _LOW_WEIGHTS), (2, _SECOND, _HIGH_WEIGHTS)):
            code("sxtb16", _FIRST, pair)
            code("sxtb16", _UNPACKED, word)
            code("smlad", _SUMS[lane], _FIRST, _UNPACKED, _SUMS[lane])
            code("sxtb16", pair, pair, "ror #8")
            code("sxtb16", word, word, "ror #8")
            code("smlad", _SUMS[lane + 1], pair, word, _SUMS[lane + 1])

    def last_tap() -> None:
        load(_FIRST)
        for lane, rotation in enumerate(([], ["ror #8"])):
            code("sxtb16", _SECOND, _FIRST, *rotation)
            code("sxtb16", _SPARE, _LOW_WEIGHTS, *rotation)
            code("smlabb", _SUMS[lane], _SECOND, _SPARE, _SUMS[lane])
            code("smlatt", _SUMS[lane + 2], _SECOND, _SPARE, _SUMS[lane + 2])

    def two_taps_in_a_loop() -> None:
        """A loop counts in the register that unpacking needs."""
        code("str", _UNPACKED, at("sp"))
        two_taps()
        code("ldr", _UNPACKED, at("sp"))

    def advance(count: int) -> None:
        code.add(_CHANNEL, _CHANNEL, count)
        if not is_tabled:
            code.add(_INPUT, _INPUT, count)

    code("push", registers(3, 11, "lr"))
    code("mov", _CHANNEL, 0)
    with code.loop(-(-channels // _LANES), "bpl") as again:
        code("ldm", f"{_WEIGHTS}!", registers(9, 12))
        if is_tabled and taps // 2 > unroll:
            repeat_step(code, two_taps_in_a_loop, taps // 2, max(unroll // 4, 1))
        else:
            repeat_step(code, two_taps, taps // 2, taps)
        if taps % 2:
            last_tap()
        for total in _SUMS:
            for register in (_FIRST, _SECOND):
                code("ldr", register, advancing(_WEIGHTS))
            requantizer.prepare(code, _SECOND, _SPARE)
            requantizer.apply(code, total, (_FIRST, _SECOND), _SPARE)
            code("strb", total, advancing(_OUTPUT, multiplier))
        code.add(_INPUT, _INPUT, -4 * taps if is_tabled else 0)
        advance(_LANES)
        code("movw", _SPARE, channels - _LANES)
        code("subs", _SPARE, _SPARE, _CHANNEL)
    if back := -channels % _LANES:
        code.comment("The last word overlaps the one before it")
        advance(-back)
        code.add(_OUTPUT, _OUTPUT, -back * multiplier)
        code("cmn", _SPARE, _LANES)
        code("bne", f"{again}b")
    code("pop", registers(3, 11, "pc"))
    return code
