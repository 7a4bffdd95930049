"""Any convolution or dense layer in plain C, with a tile of pixels by channels in registers."""

import math

import numpy as np

from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.kernels.portable import source
from microdeploy.kernels.portable.scaling import Scaling, has_known_arithmetic
from microdeploy.ops.conv import Conv
from microdeploy.options import CompileOptions
from microdeploy.program import Constant


def applies(conv: Conv, _: CompileOptions) -> bool:
    return has_known_arithmetic(conv)


def border_constants(conv: Conv, length: int, is_rolled: bool) -> list[Constant]:
    """What a window reads in place of the input where it hangs over the edge."""
    if not is_rolled and not any(conv.padding):
        return []
    length = length if any(conv.padding) else 1
    return [Constant("border", np.full(length, conv.input_zero_point, conv.dtype))]


def _tile(scaling: Scaling) -> tuple[int, int]:
    """The pixels and channels whose sums stay in registers."""
    conv, cpu = scaling.conv, scaling.options.cpu
    pixels, channels = scaling.core.tile
    if scaling.is_float and not cpu.has("fpu"):
        pixels, channels = 1, 2
    elif scaling.is_float and cpu.architecture != "x86":
        pixels, channels = 4, 4
    elif scaling.sum_type == "int64_t":
        pixels, channels = 1, 4
    available = math.prod(conv.output_shape[1:3])
    outputs = conv.output_channels // conv.groups
    if scaling.options.optimize == "flash":
        return min(pixels, available, 2), math.gcd(outputs, channels)
    if available == 1:
        return 1, min(outputs, 8 if pixels > 2 else channels)
    # As many tiles as the largest would take, with the fewest idle pixels in the last.
    return math.ceil(available / math.ceil(available / pixels)), min(outputs, channels)


def _packed_weights(conv: Conv, width: int) -> np.ndarray:
    """For each block of `width` channels in each group, the taps with their channels together."""
    groups = conv.weights.numbers.reshape(conv.groups, conv.output_channels // conv.groups, -1)
    starts = range(0, groups.shape[1], width)
    return np.concatenate([group[at : at + width].T.ravel() for group in groups for at in starts])


def generate(conv: Conv, options: CompileOptions) -> Kernel:
    scaling = Scaling(conv, options)
    conv, core, (pixels, channels) = scaling.conv, scaling.core, _tile(scaling)
    is_rolled = options.optimize == "flash"
    span, outputs = conv.weights.shape[3], conv.output_channels // conv.groups
    # A float tile of several pixels is large already. Without an FPU, the time goes in calls.
    is_unrolled = not scaling.is_float or (pixels == 1 and options.cpu.has("fpu"))
    steps = math.gcd(span, core.steps) if is_unrolled and not is_rolled else 1
    is_pointwise = conv.is_pointwise and not is_rolled
    body = source.template(
        "tiled.c",
        conv=conv,
        scaling=scaling,
        pixels=pixels,
        block=channels,
        tail=outputs % channels,
        steps=steps,
        is_pointwise=is_pointwise,
        is_padded=is_rolled or any(conv.padding),
    )
    blocks = conv.groups * math.ceil(outputs / channels)
    loads = (blocks * pixels + conv.output_channels) * core.load
    step = loads + conv.output_channels * pixels * scaling.multiply_add_cycles
    step += blocks * (core.loop / steps + (pixels if core.isa != "thumb2" else 1) / steps)
    tap = span * step + (0 if is_pointwise else blocks * pixels * 7 * core.load)
    tile = math.prod(conv.taps) * tap + conv.output_channels * pixels * (scaling.cycles + 4)
    batch, rows, columns, _ = conv.output_shape
    kernel = Kernel(
        "portable_tiled_conv",
        body,
        constants=(
            Constant("weights", _packed_weights(conv, channels)),
            *border_constants(conv, span, is_rolled),
        ),
        cycles=round(batch * math.ceil(rows * columns / pixels) * tile),
        call_cycles=round(10 * core.loop + tile * (-columns % pixels) / pixels),
    )
    lead = pixel_lead(conv) + (pixels - 1) * conv.output_channels * np.dtype(conv.dtype).itemsize
    return scaling.complete(kernel, conv.folded_bias, lead, span=span, group_channels=outputs)
