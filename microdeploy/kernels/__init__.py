"""Tuned alternatives to the layers' plain definitions, by instruction set."""

from collections.abc import Iterator

from microdeploy.cpus import Cpu
from microdeploy.kernels import arm_dsp, helium, portable, recurrent, streaming
from microdeploy.kernels.generator import Generator
from microdeploy.kernels.legacy import as_candidate
from microdeploy.ops.layer import Layer
from microdeploy.options import CompileOptions
from microdeploy.program import Candidate

# Each family with the CPU features that it needs. The first generator that applies wins.
_FAMILIES: tuple[tuple[set[str], tuple[Generator, ...]], ...] = (
    ({"mve"}, helium.GENERATORS),
    ({"dsp"}, arm_dsp.GENERATORS),
    (set(), portable.GENERATORS),
    (set(), streaming.GENERATORS),
    ({"dsp"}, recurrent.DSP_GENERATORS),
    (set(), recurrent.GENERATORS),
)


def candidates(layer: Layer, cpu: Cpu) -> list[Candidate]:
    """The best family first. Empty if there are only plain loops."""
    found: dict[tuple[str, tuple[str, ...], int], Candidate] = {}
    rivals = [
        (rank, generator, options)
        for options in (CompileOptions("", cpu, goal) for goal in ("speed", "ram", "flash"))
        for rank, generator in enumerate(_generators(layer, options))
        if not rank or options.optimize == "speed"
    ]
    for rank, generator, options in sorted(rivals, key=lambda rival: rival[0] > 0):
        kernel = streaming.with_streaming(generator.generate(layer, options), layer)
        key = (kernel.body, tuple(item.text for item in kernel.support), kernel.scratch_bytes)
        found.setdefault(key, as_candidate(kernel, needs_measuring=rank > 0))
    return list(found.values())


def _generators(layer: Layer, options: CompileOptions) -> Iterator[Generator]:
    for features, generators in _FAMILIES:
        if features <= options.cpu.features:
            for generator in generators:
                if isinstance(layer, generator.layer_type) and generator.applies(layer, options):
                    yield generator
