"""The steps of a Fourier transform, written once for every kind of complex number.

Each rounds where TFLite Micro does, and adds floats in its order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

# The name of a complex number in C.
Number = str
# A root of unity as it is stored: its real and its imaginary part.
Root = tuple[float, float]


@dataclass
class Arithmetic(ABC):
    """Writes straight C. A method declares the number `name`, and returns that name."""

    lines: list[str] = field(default_factory=list)
    helpers: set[str] = field(default_factory=set)
    # Estimated.
    cycles: float = 0
    instructions: float = 0

    def call(self, helper: str, *arguments: object) -> str:
        self.helpers.add(helper)
        return f"md_{helper}({', '.join(map(str, arguments))})"

    @abstractmethod
    def load(self, name: str, array: str, index: str, present: Sequence[str] = ("", "")) -> Number:
        """For each part, `present` is a condition without which it is zero: always so if "0"."""

    @abstractmethod
    def store(self, array: str, index: int, value: Number) -> None: ...

    @abstractmethod
    def sums(self, names: str, a: Number, b: Number, turned: bool = False) -> list[Number]:
        """Under two names, `a + b` and `a - b`. If `turned`, `b` is first multiplied by i."""

    @abstractmethod
    def product(self, name: str, a: Number, twiddle: int) -> Number:
        """Times the number at that index of `w`."""

    @abstractmethod
    def shrunk(self, name: str, a: Number, radix: int) -> Number:
        """Integers are divided by the radix, so that their sum stays in range."""

    @abstractmethod
    def conjugate(self, name: str, a: Number) -> Number: ...

    @abstractmethod
    def halves(self, names: str, a: Number, b: Number) -> list[Number]:
        """Under two names, `(a + b) / 2` and the conjugate of `(a - b) / 2`, each rounded down."""


class OddArithmetic(Arithmetic):
    """What only the radices 3 and 5, and the ends of a real spectrum, need."""

    @abstractmethod
    def mixed(self, name: str, *terms: tuple[int, Number, float | None]) -> Number:
        """The sum of terms: a sign, a number, and a part of a `Root` to multiply it by."""

    @abstractmethod
    def halved(self, name: str, a: Number) -> Number: ...

    @abstractmethod
    def ends(self, last: int, is_inverse: bool) -> None:
        """Between the first point and a real spectrum's ends, whose indices are 0 and `last`."""


def butterfly(
    math: Arithmetic, load: Callable[[int], Number], span: int, roots: Sequence[Root]
) -> None:
    """Stores a transform of as many legs as there are `roots` in `x`, `span` points apart."""
    radix = len(roots)

    def term(leg: int) -> Number:
        """Each is read only when it is needed, which spares registers."""
        value = math.shrunk(f"less{leg}", load(leg), radix) if radix > 1 else load(leg)
        return math.product(f"term{leg}", value, 2 * leg - 2) if leg and span > 1 else value

    if radix == 4:
        bins = _of_four(math, term, is_inverse=roots[1][1] > 0)
    elif radix == 2:
        bins = math.sums("bin0 bin1", term(0), term(1))
    elif radix == 1:
        bins = [term(0)]
    else:
        assert isinstance(math, OddArithmetic)
        bins = (_of_three if radix == 3 else _of_five)(math, list(map(term, range(radix))), roots)
    for bin, value in enumerate(bins):
        math.store("x", 2 * span * bin, value)


def _of_four(math: Arithmetic, term: Callable[[int], Number], is_inverse: bool) -> list[Number]:
    odd_sum, odd_gap = math.sums("odd_sum odd_gap", term(1), term(3))
    even_sum, even_gap = math.sums("even_sum even_gap", term(0), term(2))
    math.sums("bin0 bin2", even_sum, odd_sum)
    math.sums("bin1 bin3" if is_inverse else "bin3 bin1", even_gap, odd_gap, turned=True)
    return [f"bin{bin}" for bin in range(4)]


def _of_three(math: OddArithmetic, legs: list[Number], roots: Sequence[Root]) -> list[Number]:
    total, gap = math.sums("sum gap", legs[1], legs[2])
    middle = math.mixed("middle", (1, legs[0], None), (-1, math.halved("half", total), None))
    side = math.mixed("side", (1, gap, roots[1][1]))
    first = math.mixed("bin0", (1, legs[0], None), (1, total, None))
    return [first, *math.sums("bin1 bin2", middle, side, turned=True)]


def _of_five(math: OddArithmetic, legs: list[Number], roots: Sequence[Root]) -> list[Number]:
    (cos1, sin1), (cos2, sin2), start = roots[1], roots[2], (1, legs[0], None)
    sum1, gap1 = math.sums("sum1 gap1", legs[1], legs[4])
    sum2, gap2 = math.sums("sum2 gap2", legs[2], legs[3])
    math.mixed("bin0", (1, sum1, None), (1, sum2, None), start)
    middle = math.mixed("middle1", start, (1, sum1, cos1), (1, sum2, cos2))
    side = math.mixed("side1", (1, gap1, sin1), (1, gap2, sin2))
    math.sums("bin1 bin4", middle, side, turned=True)
    middle = math.mixed("middle2", start, (1, sum1, cos2), (1, sum2, cos1))
    side = math.mixed("side2", (1, gap1, sin2), (-1, gap2, sin1))
    math.sums("bin2 bin3", middle, side, turned=True)
    return [f"bin{bin}" for bin in range(5)]


def mirrored_bins(math: Arithmetic, is_inverse: bool) -> None:
    """Takes the points `low` and `high` to a real spectrum, or from one to `x` and `y`."""
    low, high = math.load("a", "low", "0"), math.load("b", "high", "0")
    pair = math.shrunk("a_less", low, 2), math.shrunk("b_less", math.conjugate("mirror", high), 2)
    even, gap = math.sums("even gap", *pair)
    odd = math.product("odd", gap, 0)
    if is_inverse:
        low, high = math.sums("lower upper", even, odd)
        high = math.conjugate("mirrored", high)
    else:
        low, high = math.halves("lower upper", even, odd)
    math.store("x" if is_inverse else "low", 0, low)
    math.store("y" if is_inverse else "high", 0, high)
