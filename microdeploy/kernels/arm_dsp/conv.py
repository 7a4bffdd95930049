"""Convolutions, pointwise layers and dense layers."""

import math
from dataclasses import replace

from microdeploy.cpus import Cpu
from microdeploy.kernels.arm_dsp import gather
from microdeploy.kernels.arm_dsp.matmul import (
    BLOCK_PIXELS,
    DENSE_CHANNELS,
    DIRECT_REGISTERS,
    WIDENED_REGISTERS,
    Matmul,
)
from microdeploy.kernels.arm_dsp.packing import can_pack, pack_pairs, step_taps
from microdeploy.kernels.arm_dsp.requantize import Requantizer
from microdeploy.kernels.drivers import gemm
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.kernels.requantization import tail_parameters, tamed
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate, Routine

# Beyond these, the widened inputs take too much RAM, or a store's offset is out of reach.
_DEEPEST_WIDENED_POINTWISE = 1024
_MOST_BLOCKED_CHANNELS = 2047
_PARAMETERS = "const {} *input, const uint32_t *weights, int8_t *output{}"
_CALL_CYCLES = 12


def is_blockable(conv: Conv) -> bool:
    return conv.is_int8 and not conv.is_depthwise and conv.output_channels <= _MOST_BLOCKED_CHANNELS


def is_better_direct(conv: Conv) -> bool:
    """With one pixel there is no load of weights to share, so widening gains nothing."""
    is_single = math.prod(conv.output_shape[:3]) == 1
    is_deep = conv.input_shape[3] > _DEEPEST_WIDENED_POINTWISE
    return conv.is_int8 and conv.is_pointwise and (is_single or is_deep or not is_blockable(conv))


def _matmul(conv: Conv, unroll: int) -> Matmul:
    return Matmul(Requantizer.fastest(conv), can_pack(tamed(conv)), unroll)


def _widest_load(length: int) -> int:
    return 4 if length >= 4 else 2 if length >= 2 else 1


def direct(conv: Conv, unroll: int, _: Cpu) -> Candidate:
    matmul, parameters = _matmul(conv, unroll), _PARAMETERS.format("int8_t", tail_parameters(conv))
    code = matmul.direct(conv.depth)
    micro = Microkernel(
        name="arm_dsp_dense",
        hooks="arm_dsp/dense.j2",
        routines={"dense": code.routine("dot", parameters, DIRECT_REGISTERS)},
        constants=(pack_pairs(matmul.requantizer, conv.depth, DENSE_CHANNELS, matmul.packed),),
        cycles=code.cycles + _CALL_CYCLES,
        call_cycles=25,
        code_bytes=48,
    )
    pitch = conv.depth if math.prod(conv.output_shape[:3]) > 1 else 0
    return gemm.pointwise(conv, micro).with_loads(_widest_load(conv.depth), pitch)


def blocked(conv: Conv, unroll: int, cpu: Cpu) -> Candidate:
    """Gathers and widens three pixels' windows, then multiplies them by all the weights."""
    matmul, groups = _matmul(conv, unroll), conv.groups
    is_contiguous = groups == 1 and (conv.dilation[1] == 1 or conv.taps[1] == 1)
    run_length = conv.depth * (conv.taps[1] if is_contiguous else 1)
    run_steps = len(step_taps(run_length))
    steps = run_steps * math.prod(conv.taps) * conv.depth // run_length
    runs = BLOCK_PIXELS if conv.is_pointwise else conv.taps[0 if is_contiguous else 1]
    run_pitch = 4 if conv.is_pointwise else 4 * BLOCK_PIXELS * run_steps
    by_bytes = conv.depth % 4 != 0 and not cpu.has("unaligned")
    widen, widening = gather.widen(run_length, runs, run_pitch, unroll, by_bytes)
    gathering = (widening + 8) * steps / run_steps / runs

    routines: dict[int | str, Routine] = {"widen": widen}
    if any(conv.padding):
        routines |= {"fill": gather.FILL, "copy": gather.COPY_BYTES if by_bytes else gather.COPY}
    cycles, parameters = {}, _PARAMETERS.format("uint32_t", tail_parameters(conv))
    for pixels in {count * conv.output_shape[2] % BLOCK_PIXELS for count in (1, 2)} - {0} | {3}:
        # A last, smaller tile is rare, so its loops stay short.
        own = matmul if pixels == BLOCK_PIXELS else replace(matmul, unroll=max(unroll // 4, 2))
        code = own.widened(steps, pixels)
        routines[pixels] = code.routine(f"dot{pixels}", parameters, WIDENED_REGISTERS)
        cycles[pixels] = groups * (code.cycles + _CALL_CYCLES + pixels * gathering)
    weights = pack_pairs(matmul.requantizer, run_length, 2, matmul.packed)
    micro = Microkernel(
        name="arm_dsp_conv",
        hooks="arm_dsp/matmul.j2",
        values={"is_contiguous": is_contiguous},
        routines=routines,
        constants=(weights,),
        numbers={
            "groups": groups,
            "group_depth": conv.depth,
            "group_channels": matmul.channels,
            "group_words": BLOCK_PIXELS * steps,
            "group_weights": weights.data.size // groups,
            "row_words": BLOCK_PIXELS * steps // conv.taps[0],
        },
        tile=BLOCK_PIXELS,
        reads_first=True,
        cycles=cycles[BLOCK_PIXELS],
        part_cycles=cycles,
        call_cycles=50,
        code_bytes=110 if conv.is_pointwise else 380,
        scratch_bytes=4 * BLOCK_PIXELS * steps * groups,
    )
    kernel = (gemm.pointwise if conv.is_pointwise else gemm.patched)(conv, micro)
    # A patch is copied in runs of whole pixels.
    copied = run_length * groups if any(conv.padding) else run_length
    return kernel if by_bytes else kernel.with_loads(_widest_load(copied), conv.depth)
