"""int8 dense layers, where each weight is used once and so its load counts."""

import math
from collections.abc import Iterator

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.gemm import pointwise
from microdeploy.kernels.portable.cores import core_of
from microdeploy.kernels.portable.epilogue import Epilogue
from microdeploy.kernels.portable.routines import MAX_PADDING_BYTES, sums_routine
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate, Constant, align_up

_PARAMETERS = "const int8_t *input, const int8_t *end, const int8_t *weights, uint32_t *sums"
# Cycles: to fetch an input, for a word of four weights, for the loop, and for a call.
_COSTS = {"armv6m": (3, 12, 4, 85), "thumb2": (2, 12, 4, 50), "riscv": (1, 12, 3, 40)}


def _width(conv: Conv) -> int:
    """The channels that meet each input: one word of weights, or two."""
    return 8 if align_up(conv.output_channels, 4) % 8 == 0 or conv.output_channels > 64 else 4


def applies(conv: Conv) -> bool:
    padding = -conv.output_channels % _width(conv) * conv.depth
    return conv.is_int8 and conv.is_pointwise and padding <= MAX_PADDING_BYTES


def _packed_weights(conv: Conv, width: int) -> Constant:
    weights = np.pad(conv.weights.numbers[:, 0, 0], ((0, -conv.output_channels % width), (0, 0)))
    ordered = weights.reshape(-1, width, conv.depth).transpose(0, 2, 1) ^ np.int8(-128)
    return Constant("weights", ordered, f"by {width} channels, tap by tap, plus 128")


def variants(conv: Conv, cpu: Cpu) -> Iterator[Candidate]:
    core, width, depth = core_of(cpu), _width(conv), conv.depth
    for epilogue in Epilogue.both(conv, cpu) if core.isa else ():
        steps = 1 if epilogue.is_generic else math.gcd(depth, 4 if core.isa == "armv6m" else 8)
        fetch, word, loop, call = _COSTS[str(core.isa)]
        block = depth * (fetch + width // 4 * word + loop / steps) + call
        pixel = -(-conv.output_channels // width) * block + depth * (1 + core.load + core.loop)
        micro = epilogue.microkernel(
            epilogue.conv.folded_bias,
            outputs=1,
            name="portable_dense",
            hooks="portable/dense.j2",
            values={"words": width // 4},
            constants=(_packed_weights(epilogue.conv, width),),
            cycles=pixel + conv.output_channels * (epilogue.cycles + 6 * core.load + core.loop),
            code_bytes=200,
            **sums_routine("dense", _PARAMETERS, cpu, words=width // 4, steps=steps),
        )
        yield pointwise(conv, micro)
