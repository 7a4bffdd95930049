"""Writes Thumb-2 routines, and adds up their cycles on a Cortex-M4 as it goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from microdeploy.kernels.listing import Listing

LARGEST_OFFSET = 4095
_TAKEN_BRANCH_CYCLES = 2


class Assembly(Listing):
    def __init__(self) -> None:
        super().__init__()
        self._runs = 1.0
        self._after_load = False
        self.cycles = 0.0

    def __call__(self, mnemonic: str, *operands: str | int) -> None:
        """One instruction. An integer is an immediate."""
        text = ", ".join(f"#{item}" if isinstance(item, int) else item for item in operands)
        self._lines.append(f"    {mnemonic:<7} {text}".rstrip())
        is_load = mnemonic.startswith("ldr")
        # Loads that follow one another overlap, which is why the kernels group them.
        cost = 2 if is_load and not self._after_load else 1
        if mnemonic in ("push", "pop", "ldm"):
            cost += text.partition("{")[2].count(",") + 1
        if mnemonic in ("b", "bx") or "pc" in text:
            cost += _TAKEN_BRANCH_CYCLES
        self.cycles += cost * self._runs
        self._after_load = is_load

    @contextmanager
    def counted(self, runs: float) -> Iterator[None]:
        """Code that runs `runs` times for each run of the code around it."""
        outer = self._runs
        self._runs *= runs
        yield
        self._runs = outer

    @contextmanager
    def loop(self, trips: int, branch: str = "bne") -> Iterator[int]:
        """The body must end by setting the flags for `branch`."""
        label = self.new_label()
        self.place(label)
        with self.counted(trips):
            yield label
            self(branch, f"{label}b")
        self.cycles += self._runs * (trips - 1) * _TAKEN_BRANCH_CYCLES

    def add(self, target: str, source: str, amount: int) -> None:
        """Any amount, in as many instructions as it takes. The flags stay."""
        mnemonic, rest = ("add", amount) if amount >= 0 else ("sub", -amount)
        while rest > LARGEST_OFFSET:
            dropped = rest.bit_length() - 8
            self(mnemonic, target, source, rest >> dropped << dropped)
            source, rest = target, rest & ((1 << dropped) - 1)
        if rest:
            self(mnemonic, target, source, rest)
        elif target != source:
            self("mov", target, source)

    def load_all(self, mnemonic: str, base: str, loads: list[tuple[str, int]]) -> None:
        """Loads of (register, offset), kept together even when an offset is out of reach."""
        for register, offset in loads:
            if offset > LARGEST_OFFSET:
                self.add(register, base, offset & ~LARGEST_OFFSET)
        for register, offset in loads:
            start = register if offset > LARGEST_OFFSET else base
            self(mnemonic, register, at(start, offset & LARGEST_OFFSET))


def at(base: str, offset: int = 0) -> str:
    return f"[{base}, #{offset}]" if offset else f"[{base}]"


def advancing(base: str, step: int = 4) -> str:
    return f"[{base}], #{step}"


def registers(first: int, last: int, *more: str) -> str:
    return "{" + ", ".join([*(f"r{number}" for number in range(first, last + 1)), *more]) + "}"


def repeat_step(code: Assembly, step: Callable[[], None], count: int, unroll: int) -> None:
    """`step`, `count` times, in a loop on `lr` whose first trip starts part-way in."""
    if count <= unroll:
        for _ in range(count):
            step()
        return
    trips = -(-count // unroll)
    length = -(-count // trips)
    skipped, entry = trips * length - count, code.new_label()
    code("movw", "lr", trips)
    if skipped:
        code("b", f"{entry}f")
    with code.loop(trips):
        with code.counted((trips - 1) / trips):
            for _ in range(skipped):
                step()
        code.place(entry)
        for _ in range(length - skipped):
            step()
        code("subs", "lr", "lr", 1)
