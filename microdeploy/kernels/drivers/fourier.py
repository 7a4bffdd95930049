"""A fast Fourier transform, with a loop for each factor of its length.

The first loop reads the input and writes each result where the later stages want it. Those work
in place in the output, so only a prime factor above 5 needs scratch.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from microdeploy.kernels.drivers.butterflies import (
    Arithmetic,
    Number,
    OddArithmetic,
    Root,
    butterfly,
    mirrored_bins,
)
from microdeploy.literals import times
from microdeploy.ops.fourier import Fourier, radices
from microdeploy.program import (
    C_TYPES,
    Candidate,
    Constant,
    Routine,
    RowWindow,
    Scope,
    size_in_bytes,
)

_LARGEST_BUTTERFLY = 5
_CALL_CYCLES = 40
_LOOP_CYCLES, _LOOP_BYTES, _BYTES_PER_INSTRUCTION = 4, 30, 3.4


class Transform:
    """The steps of one layer. `plain` makes any arithmetic, and `packed` a faster, partial one."""

    def __init__(
        self,
        layer: Fourier,
        plain: Callable[[], OddArithmetic],
        packed: Callable[[], Arithmetic] | None = None,
    ) -> None:
        self.layer, self.plain, self.packed = layer, plain, packed or plain
        self.type, self.points = C_TYPES[layer.dtype], layer.points
        # Each a macro of `fourier.j2`, and its arguments.
        self.steps: list[tuple[str, dict[str, Any]]] = []
        # The parts of complex numbers, in the order that they are read.
        self.twiddles: list[float] = []
        self.helpers: set[str] = set()
        self.cycles = self.code_bytes = 0.0
        self.scratch_bytes = 0

    def candidate(self, name: str) -> Candidate:
        layer, places = self.layer, self._add_steps()
        *outer, _ = layer.input_shape
        # With frames along its second axis, it can take turns with its neighbours.
        is_row_kernel = len(outer) > 1 and outer[0] == 1 and outer[1] > 1
        rows = times("row_count", math.prod(outer[2:])) if is_row_kernel else str(math.prod(outer))
        constants = [Constant("places", places.astype(np.min_scalar_type(places.max())))]
        if self.twiddles:
            constants.append(Constant("twiddles", np.array(self.twiddles, layer.dtype)))
        if layer.signal == "real" and layer.inverse and self.points == 1:
            constants = []

        def render(scope: Scope) -> str:
            for constant in constants:
                scope.constant(constant)
            for helper in sorted(self.helpers):
                scope.helper(helper)
            steps = [(step, _with_symbols(scope, values)) for step, values in self.steps]
            return scope.render("kernels/drivers/fourier.c.j2", layer=layer, rows=rows, steps=steps)

        return Candidate(
            name,
            render,
            cycles=round(math.prod(outer) * self.cycles),
            call_cycles=_CALL_CYCLES,
            scratch_bytes=self.scratch_bytes,
            constant_bytes=sum(constant.data.nbytes for constant in constants),
            constants=tuple(constants),
            code_bytes={None: round(self.code_bytes)},
            windows=(RowWindow(),) * is_row_kernel,
            leads=(_lead(layer),),
            uses_float=layer.dtype == "float32",
        )

    def _add_steps(self) -> np.ndarray:
        """Returns the table of places that they read."""
        layer, factors, span = self.layer, radices(self.points), 1
        places = _places(factors)
        if layer.signal == "real" and layer.inverse:
            self._join()
        else:
            span = factors.pop(0) if factors and factors[0] <= _LARGEST_BUTTERFLY else 1
            places = places[: self.points // span]
            self.gather(span)
        for radix in factors:
            (self.stage if radix <= _LARGEST_BUTTERFLY else self._prime_stage)(radix, span)
            span *= radix
        if layer.signal == "real" and not layer.inverse:
            self._ends()
            self.separate()
        if layer.inverse and layer.dtype == "float32":
            self.steps.append(("dividing", {"points": self.points, "length": layer.length}))
        return places

    def gather(self, radix: int) -> None:
        groups, count = self.points // radix, self.layer.input_shape[-1]
        numbers = (self.plain if radix % 2 or count % 2 else self.packed)()

        def load(leg: int) -> Number:
            start = 2 * leg * groups
            # For each part, how many groups have it in the input.
            reaches = (-((start + part - count) // 2) for part in (0, 1))
            present = ["" if n >= groups else f"i < {n}" if n > 0 else "0" for n in reaches]
            index = f"2 * i + {start}" if start else "2 * i"
            return numbers.load(f"leg{leg}", "input", index, present)

        butterfly(numbers, load, 1, self._roots(range(radix), radix))
        self._loop("gathering", numbers, groups, groups=groups, radix=radix)

    def stage(self, radix: int, span: int) -> None:
        numbers = (self.plain if radix % 2 else self.packed)()

        def load(leg: int) -> Number:
            return numbers.load(f"leg{leg}", "x", str(2 * span * leg))

        butterfly(numbers, load, span, self._roots(range(radix), radix))
        sizes = {"points": self.points, "radix": radix, "span": span}
        first = self.stored(self.stage_twiddles(radix, span))
        self._loop("stage", numbers, self.points // radix, **sizes, first=first)

    def separate(self) -> None:
        if twiddles := self.mirror_twiddles():
            mirrored_bins(numbers := self.packed(), is_inverse=False)
            first = self.stored(twiddles) - 2
            self._loop("separating", numbers, len(twiddles), points=self.points, first=first)

    def _join(self) -> None:
        self._ends()
        if twiddles := self.mirror_twiddles():
            mirrored_bins(numbers := self.packed(), is_inverse=True)
            self.stored(twiddles)
            self._loop("joining", numbers, len(twiddles), points=self.points)

    def _ends(self) -> None:
        (numbers := self.plain()).ends(2 * self.points, self.layer.inverse)
        self._loop("ends", numbers, 1)

    def _prime_stage(self, radix: int, span: int) -> None:
        first = self.stored(self.stage_twiddles(radix, span))
        roots = self.stored(self._roots(range(radix), radix))
        sizes = {"points": self.points, "radix": radix, "span": span}
        self.steps.append(("prime_stage", {**sizes, "first": first, "roots": roots}))
        term = self.plain()
        term.sums("sum gap", "total", term.product("term", term.load("leg", "x", "0"), 0))
        self.cycles += self.points * radix * (term.cycles + _LOOP_CYCLES)
        self.code_bytes += 8 * _LOOP_BYTES
        self.scratch_bytes = max(self.scratch_bytes, 8 * radix)

    def _loop(self, macro: str, numbers: Arithmetic, turns: int, **values: int) -> None:
        self.steps.append((macro, {"body": "\n".join(numbers.lines), "type": self.type, **values}))
        self.helpers |= numbers.helpers
        self.cycles += turns * (numbers.cycles + _LOOP_CYCLES)
        self.code_bytes += _LOOP_BYTES + _BYTES_PER_INSTRUCTION * numbers.instructions

    def stored(self, roots: Iterable[Root]) -> int:
        """Appends them to the twiddles, and returns the index of the first."""
        first = len(self.twiddles)
        self.twiddles += [part for root in roots for part in root]
        return first

    def stage_twiddles(self, radix: int, span: int) -> list[Root]:
        """For each butterfly of a group, those of its later legs. At a span of 1 all are 1."""
        powers = (k * leg for k in range(span) for leg in range(1, radix))
        return self._roots(powers, radix * span) if span > 1 else []

    def mirror_twiddles(self) -> list[Root]:
        bins = range(1, self.points // 2 + 1)
        return [self._root(-math.pi * (k / self.points + 0.5)) for k in bins]

    def _roots(self, powers: Iterable[int], order: int) -> list[Root]:
        # A cosine of one half is a tie in integers, so its angle is rounded as the reference's is.
        stride = self.points // order
        return [self._root(-2 * math.pi * (power * stride) / self.points) for power in powers]

    def _root(self, angle: float) -> Root:
        re, im = math.cos(angle), math.sin(-angle if self.layer.inverse else angle)
        if self.layer.dtype == "float32":
            return re, im
        one = int(np.iinfo(self.layer.dtype).max)
        return math.floor(one * re + 0.5), math.floor(one * im + 0.5)


def _lead(layer: Fourier) -> int:
    """A transform may overwrite the frames before its own."""
    frames, read, written = (
        math.prod(layer.input_shape[:-1]),
        layer.input_shape[-1],
        layer.output_shape[-1],
    )
    return size_in_bytes((written + (frames - 1) * max(written - read, 0),), layer.dtype)


def _places(factors: list[int]) -> np.ndarray:
    """Where each point lies before the first stage: its digits, by the factors, reversed."""
    return np.arange(math.prod(factors)).reshape(factors[::-1]).T.ravel()


def _with_symbols(scope: Scope, values: dict[str, Any]) -> dict[str, Any]:
    return {
        name: scope.routine(value) if isinstance(value, Routine) else value
        for name, value in values.items()
    }
