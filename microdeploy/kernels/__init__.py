"""Tuned alternatives to the layers' plain definitions, by instruction set."""

from microdeploy.kernels import arm_dsp, helium, portable, streaming
from microdeploy.kernels.generator import Generator
from microdeploy.ops.layer import Layer
from microdeploy.options import CompileOptions

# Each family with the CPU features that it needs. The first generator that applies wins.
_FAMILIES: tuple[tuple[set[str], tuple[Generator, ...]], ...] = (
    ({"mve"}, helium.GENERATORS),
    ({"dsp"}, arm_dsp.GENERATORS),
    (set(), portable.GENERATORS),
    (set(), streaming.GENERATORS),
)


def find_generator(layer: Layer, options: CompileOptions) -> Generator | None:
    for features, generators in _FAMILIES:
        if features <= options.cpu.features:
            for generator in generators:
                if isinstance(layer, generator.layer_type) and generator.applies(layer, options):
                    return generator
    return None
