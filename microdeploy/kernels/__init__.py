"""Tuned alternatives to the layers' plain definitions, by instruction set."""

from collections.abc import Iterator

from microdeploy.kernels import arm_dsp, helium, portable, recurrent, streaming
from microdeploy.kernels.generator import Generator
from microdeploy.ops.layer import Layer
from microdeploy.options import CompileOptions
from microdeploy.program import Kernel

# Each family with the CPU features that it needs. The first generator that applies wins.
_FAMILIES: tuple[tuple[set[str], tuple[Generator, ...]], ...] = (
    ({"mve"}, helium.GENERATORS),
    ({"dsp"}, arm_dsp.GENERATORS),
    (set(), portable.GENERATORS),
    (set(), streaming.GENERATORS),
    ({"dsp"}, recurrent.DSP_GENERATORS),
    (set(), recurrent.GENERATORS),
)


def find_generator(layer: Layer, options: CompileOptions) -> Generator | None:
    return next(_generators(layer, options), None)


def kernels_for(layer: Layer, options: CompileOptions) -> Iterator[Kernel]:
    """Every kernel that can compute the layer, the default first."""
    return (generator.generate(layer, options) for generator in _generators(layer, options))


def chosen_kernel(layer: Layer, options: CompileOptions) -> Kernel:
    """The one that tuning chose, if it can compute this layer, and else the default."""
    wanted = dict(options.kernel_choices).get(layer.workload)
    kernels = kernels_for(layer, options)
    default = next(kernels)
    if wanted in (None, default.name):
        return default
    return next((kernel for kernel in kernels if kernel.name == wanted), default)


def _generators(layer: Layer, options: CompileOptions) -> Iterator[Generator]:
    for features, generators in _FAMILIES:
        if features <= options.cpu.features:
            for generator in generators:
                if isinstance(layer, generator.layer_type) and generator.applies(layer, options):
                    yield generator
