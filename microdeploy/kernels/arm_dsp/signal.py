"""int16 signals, with two samples or both parts of a complex number in a word."""

import math
from collections.abc import Sequence
from functools import partial

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.butterflies import Arithmetic, Number
from microdeploy.kernels.drivers.fourier import Transform
from microdeploy.kernels.portable.fourier import Parts
from microdeploy.ops.fourier import Fourier
from microdeploy.ops.layer import Layer
from microdeploy.program import Candidate, Scope

# By label, the cycles for each sample, and the leads.
_SAMPLE_LOOPS = {"window": (5.7, (0,)), "headroom": (2.7, ()), "amplify": (2.7, (0,))}
_INSTRUCTIONS = {"shrink": 3, "multiply": 4}


def has_pairs(layer: Layer) -> bool:
    return layer.dtype == "int16" and layer.input_shape[-1] > 1


def samples(layer: Layer, _: Cpu) -> list[Candidate]:
    each, leads = _SAMPLE_LOOPS[layer.label]

    def render(scope: Scope) -> str:
        return scope.render("kernels/arm_dsp/samples.c.j2", layer=layer)

    name, cycles = f"arm_dsp_{layer.label}", round(each * math.prod(layer.input_shape))
    return [Candidate(name, render, cycles=cycles, code_bytes={None: 160}, leads=leads)]


def transforms(layer: Fourier, cpu: Cpu) -> list[Candidate]:
    plain = partial(Parts, dtype="int16", cpu=cpu)
    return [Transform(layer, plain, Pairs).candidate("arm_dsp_fft")]


class Pairs(Arithmetic):
    """A complex number is a word. Its halves wrap, as the reference's int16 parts do."""

    def load(self, name: str, array: str, index: str, present: Sequence[str] = ("", "")) -> Number:
        if present[0] == "0":
            return self._declare(name, "0")
        word = self._call("load", f"&{array}[{index}]")
        return self._declare(name, f"{present[0]} ? {word} : 0" if present[0] else word)

    def store(self, array: str, index: int, value: Number) -> None:
        self._count(1)
        self.lines.append(self.call("dsp_store", f"&{array}[{index}]", value) + ";")

    def sums(self, names: str, a: Number, b: Number, turned: bool = False) -> list[Number]:
        return [
            self._declare(name, self._call(verb + "_turned" * turned, a, b))
            for name, verb in zip(names.split(), ("add", "subtract"), strict=True)
        ]

    def product(self, name: str, a: Number, twiddle: int) -> Number:
        return self._declare(name, self._call("multiply", a, self._call("load", f"&w[{twiddle}]")))

    def shrunk(self, name: str, a: Number, radix: int) -> Number:
        return self._declare(name, self._call("shrink", a, 2 * (32767 // radix)))

    def conjugate(self, name: str, a: Number) -> Number:
        return self._declare(name, self._call("join", a, self._call("subtract", 0, a)))

    def halves(self, names: str, a: Number, b: Number) -> list[Number]:
        lower, upper = names.split()
        gaps = self._call("half_subtract", a, b), self._call("half_subtract", b, a)
        self._declare(lower, self._call("half_add", a, b))
        return [lower, self._declare(upper, self._call("join", *gaps))]

    def _declare(self, name: str, value: str) -> Number:
        self.lines.append(f"const uint32_t {name} = {value};")
        return name

    def _call(self, verb: str, *arguments: object) -> str:
        self._count(_INSTRUCTIONS.get(verb, 1))
        return self.call(f"pair_{verb}", *arguments)

    def _count(self, instructions: int) -> None:
        self.cycles += instructions
        self.instructions += instructions
