"""Fourier transforms in plain C, with a variable for each part of a complex number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.butterflies import Number, OddArithmetic
from microdeploy.kernels.drivers.fourier import Transform
from microdeploy.kernels.portable.cores import core_of
from microdeploy.literals import c_literal
from microdeploy.ops.fourier import Fourier
from microdeploy.program import Candidate

_PARTS = ("re", "im")
# By type, the instructions of a rounded product.
_PRODUCT_INSTRUCTIONS = {"int16": 2, "int32": 5, "float32": 1}
# With eight registers, nearly half of the time goes to moves and spills.
_FEW_REGISTERS = 1.9


def variants(layer: Fourier, cpu: Cpu) -> list[Candidate]:
    return [Transform(layer, partial(Parts, dtype=layer.dtype, cpu=cpu)).candidate("fft")]


@dataclass(kw_only=True)
class Parts(OddArithmetic):
    """int16 parts are held in 32 bits, and wrapped only where a sum can leave their range."""

    dtype: str
    cpu: Cpu

    def load(self, name: str, array: str, index: str, present: Sequence[str] = ("", "")) -> Number:
        base, plus, offset = index.rpartition("+ ")
        after = f"{base}{plus}{int(offset) + 1}" if offset.isdigit() else f"{index} + 1"
        parts = (
            "0" if test == "0" else f"{test} ? {array}[{at}] : 0" if test else f"{array}[{at}]"
            for at, test in zip((index, after), present, strict=True)
        )
        self._count(accesses=2)
        return self._declare(name, *parts)

    def store(self, array: str, index: int, value: Number) -> None:
        self._count(accesses=2)
        for offset, part in enumerate(_PARTS):
            self.lines.append(f"{array}[{index + offset}] = {self._wrapped(f'{value}_{part}')};")

    def sums(self, names: str, a: Number, b: Number, turned: bool = False) -> list[Number]:
        others = [(-1, f"{b}_im"), (1, f"{b}_re")] if turned else [(1, f"{b}_{p}") for p in _PARTS]
        pairs = list(zip(_PARTS, others, strict=True))
        return [
            self._declare(name, *(self._sum(f"{a}_{p}", sign * own, x) for p, (own, x) in pairs))
            for name, sign in zip(names.split(), (1, -1), strict=True)
        ]

    def product(self, name: str, a: Number, twiddle: int) -> Number:
        wide = "(int64_t)" * (self.dtype == "int32")
        re, im, cos, sin = f"{wide}{a}_re", f"{wide}{a}_im", f"w[{twiddle}]", f"w[{twiddle + 1}]"
        self._count(accesses=2, operations=4)
        parts = f"{re} * {cos} - {im} * {sin}", f"{re} * {sin} + {im} * {cos}"
        return self._declare(name, *map(self._rounded, parts))

    def shrunk(self, name: str, a: Number, radix: int) -> Number:
        if self.dtype == "float32":
            return a
        return self.mixed(name, (1, a, int(np.iinfo(self.dtype).max) // radix))

    def conjugate(self, name: str, a: Number) -> Number:
        negated = self._sum("0", -1, f"{a}_im") if self.dtype == "int32" else f"-{a}_im"
        return self._declare(name, f"{a}_re", self._wrapped(negated))

    def halves(self, names: str, a: Number, b: Number) -> list[Number]:
        b_re, b_im = (self._wrapped(f"{b}_{part}") for part in _PARTS)
        lower = self._sum(f"{a}_re", 1, b_re), self._sum(f"{a}_im", 1, b_im)
        upper = self._sum(f"{a}_re", -1, b_re), self._sum(b_im, -1, f"{a}_im")
        return [
            self._declare(name, *(self._half(f"({part})") for part in parts))
            for name, parts in zip(names.split(), (lower, upper), strict=True)
        ]

    def halved(self, name: str, a: Number) -> Number:
        return self._declare(name, *(self._half(f"{a}_{part}") for part in _PARTS))

    def mixed(self, name: str, *terms: tuple[int, Number, float | None]) -> Number:
        def total(part: str) -> str:
            text = ""
            for sign, number, factor in terms:
                term = f"{number}_{part}"
                term = term if factor is None else self._times(term, factor)
                text = self._sum(text, sign, term) if text else term
            return text

        return self._declare(name, *map(total, _PARTS))

    def ends(self, last: int, is_inverse: bool) -> None:
        if is_inverse:
            sums = (self._sum("input[0]", sign, f"input[{last}]") for sign in (1, -1))
            first = self._declare("first", *(self._wrapped(f"({text})") for text in sums))
            self.store("output", 0, self.shrunk("less", first, 2))
            return
        first = self.shrunk("less", self.load("first", "output", "0"), 2)
        for name, sign, index in (("lowest", 1, 0), ("highest", -1, last)):
            end = self._declare(name, self._sum(f"{first}_re", sign, f"{first}_im"), "0")
            self.store("output", index, end)

    def _declare(self, name: str, re: str, im: str) -> Number:
        head = f"const {'float' if self.dtype == 'float32' else 'int32_t'} {name}"
        is_short = len(re) + len(im) + 2 * len(name) < 58
        joint = f", {name}" if is_short else f";\n{head}"
        self.lines.append(f"{head}_re = {re}{joint}_im = {im};")
        return name

    def _sum(self, a: str, sign: int, b: str) -> str:
        self._count(operations=1)
        if self.dtype == "int32":
            return self.call("wrapping_add" if sign > 0 else "wrapping_subtract", a, b)
        # `int` may have 16 bits.
        wide = "(int32_t)" * (self.dtype == "int16" and a.startswith("input"))
        return f"{wide}{a} {'+' if sign > 0 else '-'} {b}"

    def _times(self, part: str, factor: float) -> str:
        wide = "(int64_t)" * (self.dtype == "int32")
        return self._rounded(f"{wide}{part} * {c_literal(factor, self.dtype)}")

    def _rounded(self, product: str) -> str:
        self._count(operations=_PRODUCT_INSTRUCTIONS[self.dtype])
        if self.dtype == "float32":
            return product
        return self.call("round_q15" if self.dtype == "int16" else "round_q31", product)

    def _half(self, value: str) -> str:
        self._count(operations=1)
        return f"{value} * 0.5f" if self.dtype == "float32" else f"{value} >> 1"

    def _wrapped(self, value: str) -> str:
        return f"(int16_t){value}" if self.dtype == "int16" else value

    def _count(self, accesses: int = 0, operations: int = 0) -> None:
        core = core_of(self.cpu)
        each = core.float_multiply_add(self.cpu) / 2 if self.dtype == "float32" else 1
        spills = _FEW_REGISTERS if core.isa == "armv6m" and each == 1 else 1
        self.cycles += spills * (accesses * core.load + operations * max(each, 1))
        self.instructions += accesses + operations
