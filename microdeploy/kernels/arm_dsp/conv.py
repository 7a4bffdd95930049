"""Convolutions, pointwise layers and dense layers."""

import math

from microdeploy.kernels.arm_dsp import gather
from microdeploy.kernels.arm_dsp.matmul import BLOCK_PIXELS, DENSE_CHANNELS, Matmul
from microdeploy.kernels.arm_dsp.packing import can_pack, pack_pairs, step_taps
from microdeploy.kernels.arm_dsp.requantize import Requantizer
from microdeploy.kernels.arm_dsp.windows import DSP, border_share
from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import with_tame_constant_channels
from microdeploy.resources import render

# Beyond these, the widened inputs take too much RAM, or a store's offset is out of reach.
_DEEPEST_WIDENED_POINTWISE = 1024
_MOST_BLOCKED_CHANNELS = 2047
_MATMUL_PARAMETERS = "const {} *input, const uint32_t *weights, int8_t *output"


def is_blockable(conv: Conv) -> bool:
    return not conv.is_depthwise and conv.output_channels <= _MOST_BLOCKED_CHANNELS


def is_better_direct(conv: Conv) -> bool:
    """With one pixel there is no load of weights to share, so widening gains nothing."""
    is_single = math.prod(conv.output_shape[:3]) == 1
    is_deep = conv.input_shape[3] > _DEEPEST_WIDENED_POINTWISE
    return conv.is_pointwise and (is_single or is_deep or not is_blockable(conv))


def _matmul(conv: Conv, unroll: int) -> Matmul:
    tame = with_tame_constant_channels(conv)
    return Matmul(Requantizer.fastest(tame), can_pack(tame), unroll)


def direct_kernel(conv: Conv, name: str, unroll: int) -> Kernel:
    matmul, depth = _matmul(conv, unroll), conv.input_shape[3]
    code = matmul.direct(depth)
    routine = code.routine(f"dense_{depth}x{matmul.channels}", _MATMUL_PARAMETERS.format("int8_t"))
    return Kernel(
        name=name,
        body=render("kernels/arm_dsp/dense.c.j2", conv=conv, routine=routine.symbol),
        constants=(pack_pairs(matmul.requantizer, depth, DENSE_CHANNELS, matmul.packed),),
        support=(routine,),
        macs=conv.macs,
        cycles=round(math.prod(conv.output_shape[:3]) * (code.cycles + 12)) + 20,
        call_cycles=30,
        window=conv.row_window,
        leads=(pixel_lead(conv),),
        features=DSP,
    )


def blocked_kernel(conv: Conv, name: str, unroll: int) -> Kernel:
    """Gathers and widens three pixels' windows, then multiplies them by all the weights."""
    matmul = _matmul(conv, unroll)
    _, rows, columns, _ = conv.output_shape
    is_contiguous = conv.groups == 1 and (conv.dilation[1] == 1 or conv.taps[1] == 1)
    run_length = conv.weights.shape[3] * (conv.taps[1] if is_contiguous else 1)
    run_steps = len(step_taps(run_length))
    steps = run_steps * conv.weights.numbers[0].size // run_length
    runs = BLOCK_PIXELS if conv.is_pointwise else conv.taps[0 if is_contiguous else 1]
    run_pitch = 4 if conv.is_pointwise else 4 * BLOCK_PIXELS * run_steps
    widening = gather.widen(run_length, runs, run_pitch, unroll)
    widen = widening.routine(f"widen_{run_length}", gather.WIDEN_PARAMETERS)

    # Any range of rows may be asked for, so any remainder may occur. Those loops stay short.
    codes = {BLOCK_PIXELS: matmul.widened(steps, BLOCK_PIXELS)}
    for pixels in sorted({count * columns % BLOCK_PIXELS for count in range(rows + 1)[:3]} - {0}):
        short = Matmul(matmul.requantizer, matmul.packed, max(unroll // 4, 2))
        codes[pixels] = short.widened(steps, pixels)
    parameters = _MATMUL_PARAMETERS.format("uint32_t")
    routines = {
        pixels: code.routine(f"matmul_{pixels}x{2 * steps}x{matmul.channels}", parameters)
        for pixels, code in codes.items()
    }
    weights = pack_pairs(matmul.requantizer, run_length, 2, matmul.packed)
    borders = border_share(conv)
    patch_blocks = -(-conv.weights.numbers[0].size * conv.groups // 16) if borders else 0
    body = render(
        f"kernels/arm_dsp/{'pointwise' if conv.is_pointwise else 'conv'}.c.j2",
        conv=conv,
        widen=widen.symbol,
        matmuls={pixels: routine.symbol for pixels, routine in routines.items()},
        is_contiguous=is_contiguous,
        group_words=BLOCK_PIXELS * steps,
        group_weights=weights.data.size // conv.groups,
        patch_blocks=patch_blocks,
        has_inner_pixels=borders < 1,
        border_word=gather.repeated_byte(conv.input_zero_point),
    )

    def multiply_cycles(pixels: int) -> float:
        blocks, rest = divmod(pixels, BLOCK_PIXELS)
        tail = codes[rest].cycles if rest else 0
        return conv.groups * (blocks * (codes[BLOCK_PIXELS].cycles + 12) + tail)

    gathering = (widening.cycles + 8) * steps / run_steps / runs * conv.groups
    if not conv.is_pointwise:
        gathering += 14 + borders * (40 + 32 * conv.taps[0] + 20 * patch_blocks)
    # What a row on its own costs beyond its share of whole blocks.
    split_cost = multiply_cycles(columns) - columns * multiply_cycles(BLOCK_PIXELS) / BLOCK_PIXELS
    return Kernel(
        name=name,
        body=body,
        constants=(weights,),
        support=(widen, *routines.values(), *((gather.FILL, gather.COPY) if borders else ())),
        scratch_bytes=4 * BLOCK_PIXELS * steps * conv.groups + 16 * patch_blocks,
        macs=conv.macs,
        cycles=round(multiply_cycles(rows * columns) + rows * columns * gathering) + 50,
        call_cycles=50 + round(max(split_cost, 0)),
        window=conv.row_window,
        leads=(pixel_lead(conv, gathers_first=True),),
        features=DSP,
    )
