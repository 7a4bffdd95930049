"""Any depthwise convolution or pooling: a few channels at a time over the taps inside the input."""

import math
from collections.abc import Iterator

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.depthwise import clipped
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.kernels.portable.cores import core_of
from microdeploy.kernels.portable.epilogue import Epilogue, has_known_arithmetic
from microdeploy.ops.conv import Conv
from microdeploy.ops.layer import SlidingLayer
from microdeploy.ops.pool import Pool
from microdeploy.program import Candidate, Constant


def takes_depthwise(conv: Conv) -> bool:
    return conv.is_depthwise and has_known_arithmetic(conv)


def takes_pool(pool: Pool) -> bool:
    return pool.dtype in ("int8", "uint8", "int16", "float32")


def _pixel_cycles(layer: SlidingLayer, loop: float, block: int, tap: float, output: float) -> float:
    """`tap` and `output` are the costs for one channel."""
    rows, columns = (layer.taps[axis] - layer.taps_on_border(axis).mean() for axis in (0, 1))
    window = 2 * loop + rows * (1.5 * loop + columns * (block * tap + loop + 1)) + block * output
    return float(6 * loop + math.ceil(layer.output_channels / block) * window)


def depthwise(conv: Conv, cpu: Cpu) -> Iterator[Candidate]:
    core, repeats = core_of(cpu), conv.output_channels // conv.groups
    for epilogue in Epilogue.both(conv, cpu):
        tame, is_generic = epilogue.conv, epilogue.is_generic
        widest = 2 if is_generic or core.isa == "armv6m" or epilogue.sum_type == "int64_t" else 4
        # A block reads either as many input channels as it writes, or just one.
        block = min(widest, conv.output_channels) if repeats == 1 else math.gcd(repeats, widest)
        # Skipping the border takes the zero point out of each input. With no border the bias does.
        centres = conv.dtype == "int8" and (any(conv.padding) or is_generic)
        loads = 2 if repeats == 1 else 1 + 1 / block
        tap = epilogue.multiply_add_cycles + centres + core.load * loads
        loop = core.loop * (1.5 if is_generic else 1)
        weights = tame.weights.numbers.transpose(1, 2, 3, 0)
        micro = epilogue.microkernel(
            tame.bias if centres else tame.folded_bias,
            outputs=block,
            name="portable_depthwise",
            hooks="portable/depthwise.j2",
            values={"centres": centres},
            constants=(Constant("weights", weights, "tap by tap, with the channels together"),),
            numbers={"repeats": repeats},
            cycles=_pixel_cycles(conv, loop, block, tap, epilogue.cycles + 3 * core.load),
            code_bytes=(560 if is_generic else 300) + 30 * block,
        )
        yield clipped(conv, micro, block)


def pool(layer: Pool, cpu: Cpu) -> Iterator[Candidate]:
    """Never generic: a function that knows its shape is so small that sharing seldom pays."""
    core, is_float, is_max = core_of(cpu), layer.dtype == "float32", layer.kind == "max"
    step = core.float_multiply_add(cpu) / 2 if is_float else 1 + 2 * is_max
    divide = 0 if is_max else 8 * step if is_float else 2 * core.rescale
    for block in dict.fromkeys((min(4, layer.output_channels), 1)):
        micro = Microkernel(
            name="portable_pool",
            hooks="portable/pool.j2",
            cycles=_pixel_cycles(layer, core.loop, block, core.load + step, divide + 4 * core.load),
            call_cycles=10 * core.loop,
            code_bytes=120 + 50 * block,
        )
        yield clipped(layer, micro, block)
