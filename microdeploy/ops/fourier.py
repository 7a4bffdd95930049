"""Discrete Fourier transforms. A complex number is two elements: its real and imaginary parts."""

from dataclasses import dataclass
from typing import Literal

from microdeploy.ops.layer import Layer
from microdeploy.program import Shape

# So that a place in a transform fits 16 bits.
LONGEST = 2**16


@dataclass(frozen=True, eq=False, kw_only=True)
class Fourier(Layer):
    """Transforms each row, cut or filled with zeros to `length`. Its definition is its C kernel.

    A real transform has an even length, and its spectrum ends at half the sampling rate. In
    float, the inverse divides by the length. In integers both directions do, and round as TFLite
    Micro does, whose order of stages is therefore part of the meaning.
    """

    signal: Literal["real", "complex"]
    length: int
    inverse: bool = False

    @property
    def label(self) -> str:
        return "i" * self.inverse + ("rfft" if self.signal == "real" else "fft")

    @property
    def points(self) -> int:
        """The length of the complex transform. Two real samples make one point of it."""
        return self.length // 2 if self.signal == "real" else self.length

    @property
    def output_shape(self) -> Shape:
        has_last_bin = self.signal == "real" and not self.inverse
        return (*self.input_shape[:-1], 2 * (self.points + has_last_bin))

    @property
    def parameters(self) -> tuple[tuple[str, Shape], ...]:
        return (("length", (self.length,)),)


def radices(points: int) -> list[int]:
    """The factors of a length, in the order of their stages: odd primes, a two, and then fours."""
    found = []
    for factor in (4, 2, *range(3, points + 1, 2)):
        while points % factor == 0:
            found.append(factor)
            points //= factor
    return found[::-1]
