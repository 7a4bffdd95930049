"""int8 kernels for the Arm DSP extension of Cortex-M4, M7 and M33."""

from collections.abc import Callable

from microdeploy.kernels.arm_dsp import conv, depthwise, depthwise_3x3, pool_and_add
from microdeploy.kernels.generator import Generator
from microdeploy.kernels.legacy import Kernel
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.pool import Pool
from microdeploy.options import CompileOptions

# Multiply steps in a loop's body. The default keeps a loop within a flash cache of 1 kB.
_UNROLLS = {"": 16, "_rolled": 4, "_unrolled": 64}


def _variants(
    name: str, takes: Callable[[Conv], bool], generate: Callable[[Conv, str, int], Kernel]
) -> list[Generator]:
    """The first serves by default, and the rolled one for small flash. Tuning tries them all."""

    def variant(suffix: str) -> Generator:
        def applies(layer: Conv, options: CompileOptions) -> bool:
            is_wanted = options.optimize != "flash" or suffix == "_rolled"
            # This one stores its weights in halfwords, so they may have had a zero point.
            fits = layer.is_int8 or (
                name == "depthwise_3x3"
                and layer.is_requantized
                and layer.dtype == layer.output_dtype == "int8"
            )
            return is_wanted and fits and layer.input_shape[0] == 1 and takes(layer)

        full_name = f"arm_dsp_{name}{suffix}"
        return Generator(
            Conv, applies, lambda layer, _: generate(layer, full_name, _UNROLLS[suffix])
        )

    return [variant(suffix) for suffix in _UNROLLS]


GENERATORS = (
    *_variants("dense", conv.is_better_direct, conv.direct_kernel),
    *_variants("conv", conv.is_blockable, conv.blocked_kernel),
    *_variants("depthwise_3x3", depthwise_3x3.is_sliding_3x3, depthwise_3x3.sliding_kernel),
    *_variants("depthwise", depthwise.has_word_of_channels, depthwise.word_kernel),
    Generator(
        Pool, lambda p, _: pool_and_add.fills_a_word(p), lambda p, _: pool_and_add.pool_kernel(p)
    ),
    Generator(
        Add, lambda a, _: pool_and_add.is_plain_add(a), lambda a, _: pool_and_add.add_kernel(a)
    ),
)
