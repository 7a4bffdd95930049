"""int8 3x3 depthwise convolution that slides along a row, and loads each input column once."""

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.depthwise import can_slide, sliding
from microdeploy.kernels.portable.epilogue import Epilogue
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate, Constant

# Cycles: to start a channel's row, and for an output's products at strides 1 and 2.
_COSTS = {
    "armv6m": (150, 62, 72),
    "thumb2": (75, 40, 46),
    "riscv": (45, 24, 27),
    None: (50, 30, 34),
}


def applies(conv: Conv) -> bool:
    return conv.is_int8 and can_slide(conv)


def variants(conv: Conv, cpu: Cpu) -> list[Candidate]:
    epilogue, columns = Epilogue(conv, cpu), conv.output_shape[2]
    overhangs = (columns - 1) * conv.stride[1] - conv.padding[1] + 2 == conv.input_shape[2]
    start, *products = _COSTS[epilogue.core.isa]
    row = start + columns * (products[conv.stride[1] - 1] + epilogue.cycles)
    micro = epilogue.microkernel(
        epilogue.conv.folded_bias,
        outputs=1 + overhangs,
        name="portable_sliding_depthwise",
        hooks="portable/sliding.j2",
        values={"overhangs": overhangs},
        constants=(Constant("weights", epilogue.conv.weights.numbers, "channel by channel"),),
        tile=columns,
        cycles=conv.output_channels * row,
        code_bytes=650,
    )
    return [sliding(conv, micro)]
