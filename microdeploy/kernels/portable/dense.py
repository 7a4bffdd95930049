"""int8 dense layers, where each weight is used once and so its load counts."""

import math

import numpy as np

from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.kernels.portable import source
from microdeploy.kernels.portable.cores import core_of
from microdeploy.kernels.portable.scaling import Scaling
from microdeploy.ops.conv import Conv
from microdeploy.options import CompileOptions
from microdeploy.program import Constant

_PARAMETERS = "const int8_t *input, const int8_t *end, const int8_t *weights, uint32_t *sums"
# Cycles: to fetch an input, for a word of four weights, for the loop, and for a call.
_COSTS = {"armv6m": (3, 12, 4, 85), "thumb2": (2, 12, 4, 50), "riscv": (1, 12, 3, 40)}


def _words(conv: Conv) -> int:
    """The words of weights, four channels each, that meet each input."""
    return (
        2 if source.round_up(conv.output_channels, 4) % 8 == 0 or conv.output_channels > 64 else 1
    )


def applies(conv: Conv, options: CompileOptions) -> bool:
    padding = -conv.output_channels % (4 * _words(conv)) * conv.input_shape[3]
    return (
        conv.is_int8
        and conv.is_pointwise
        and core_of(options.cpu).isa in _COSTS
        and padding <= source.MAX_PADDING_BYTES
    )


def _packed_weights(conv: Conv, channels: int, width: int) -> np.ndarray:
    weights = np.zeros((channels, conv.input_shape[3]), np.int8)
    weights[: conv.output_channels] = conv.weights.numbers[:, 0, 0]
    return weights.reshape(-1, width, conv.input_shape[3]).transpose(0, 2, 1) ^ np.int8(-128)


def generate(conv: Conv, options: CompileOptions) -> Kernel:
    scaling = Scaling(conv, options)
    conv, core, words, depth = scaling.conv, scaling.core, _words(conv), conv.input_shape[3]
    channels = source.round_up(conv.output_channels, 4 * words)
    steps = 1 if options.optimize == "flash" else math.gcd(depth, 4 if core.isa == "armv6m" else 8)
    routine = source.assembly(
        "dense", f"{4 * words}x{steps}", _PARAMETERS, options.cpu, words=words, steps=steps
    )
    fetch, word, loop, call = _COSTS[str(core.isa)]
    block = depth * (fetch + words * word + loop / steps) + call
    pixel = channels // (4 * words) * block + depth * (1 + core.load + core.loop)
    pixel += conv.output_channels * (scaling.cycles + 6 * core.load + core.loop)
    kernel = Kernel(
        "portable_dense",
        source.template("dense.c", scaling=scaling, routine=routine.symbol, words=words),
        constants=(Constant("weights", _packed_weights(conv, channels, 4 * words)),),
        support=(routine,),
        cycles=round(math.prod(conv.output_shape[:3]) * pixel),
        call_cycles=round(8 * core.loop),
        features=source.assembly_features(options.cpu),
    )
    return scaling.complete(kernel, conv.folded_bias, pixel_lead(conv))
