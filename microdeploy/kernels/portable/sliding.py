"""int8 3x3 depthwise convolution that slides along a row, and loads each input column once."""

from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import row_lead
from microdeploy.kernels.portable import source
from microdeploy.kernels.portable.scaling import Scaling
from microdeploy.ops.conv import Conv
from microdeploy.options import CompileOptions
from microdeploy.program import Constant

# Cycles: to start a channel's row, and for an output's products at strides 1 and 2.
_COSTS = {
    "armv6m": (150, 62, 72),
    "thumb2": (75, 40, 46),
    "riscv": (45, 24, 27),
    None: (50, 30, 34),
}


def applies(conv: Conv, options: CompileOptions) -> bool:
    return (
        conv.is_int8
        and conv.is_depthwise
        and options.optimize != "flash"
        and conv.taps == conv.extent == (3, 3)
        and conv.stride[1] <= 2
        and max(conv.padding) <= 1
        and conv.output_shape[2] > 1
    )


def generate(conv: Conv, options: CompileOptions) -> Kernel:
    scaling = Scaling(conv, options)
    conv = scaling.conv
    batch, rows, columns, channels = conv.output_shape
    last_column = (columns - 1) * conv.stride[1] - conv.padding[1] + 2
    start, *products = _COSTS[scaling.core.isa]
    row = start + columns * (products[conv.stride[1] - 1] + scaling.cycles)
    kernel = Kernel(
        "portable_sliding_depthwise",
        source.template(
            "sliding.c", conv=conv, scaling=scaling, overhangs=last_column == conv.input_shape[2]
        ),
        constants=(Constant("weights", conv.weights.numbers),),
        cycles=round(batch * rows * channels * row),
        call_cycles=round(10 * scaling.core.loop),
    )
    return scaling.complete(kernel, conv.folded_bias, row_lead(conv))
