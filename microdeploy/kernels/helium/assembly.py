"""Writes Armv8.1-M assembly: loops, large immediates, and addresses beyond a load's reach."""

from collections.abc import Iterator
from contextlib import contextmanager

from microdeploy.kernels.listing import Listing

VECTOR_BYTES = 16
# The largest immediate offset of a vector load or store of bytes.
REACH = 127
# `le` branches back by less than 4 kB, and an instruction takes at most four bytes.
_LONGEST_HARDWARE_LOOP = 1000


class Assembly(Listing):
    symbol_prefix = "md_mve"

    def __init__(self) -> None:
        super().__init__()
        # Instructions on one pass through all the code so far, with counted loops run out.
        self.executed = 0

    def __call__(self, *instructions: str) -> None:
        self._lines += [f"    {instruction}" for instruction in instructions]
        self.executed += len(instructions)

    def set(self, register: str, value: int) -> None:
        self(f"movw {register}, #{value & 0xFFFF}")
        if value >> 16:
            self(f"movt {register}, #{value >> 16}")

    def add(self, register: str, amount: int, source: str = "") -> None:
        """`register = source + amount`, in pieces that need no spare register and set no flag."""
        source, verb = source or register, "add" if amount > 0 else "sub"
        if not amount and source != register:
            self(f"mov {register}, {source}")
        for mask in (0xFFF, 0xFF000, 0xFF00000, 0xF0000000):
            if piece := abs(amount) & mask:
                self(f"{verb}{'w' if mask == 0xFFF else ''} {register}, {source}, #{piece}")
                source = register

    def first_lanes(self, count: int, bits: int, spare: str) -> None:
        """Make `vpst` enable that many lanes."""
        self.set(spare, count)
        self(f"vctp.{bits} {spare}")

    def masked(self, is_masked: bool, mnemonic: str, operands: str) -> None:
        if is_masked:
            self("vpst", f"{mnemonic.replace('.', 't.')} {operands}")
        else:
            self(f"{mnemonic} {operands}")

    @contextmanager
    def repeat(self, count: int, counter: str) -> Iterator[None]:
        """Run the block `count` times, at least once. Counting in `lr` costs no cycles."""
        if count == 1:
            yield
            return
        self.set(counter, count)
        before = self.executed
        with self.count_down(counter):
            yield
        self.executed += (self.executed - before) * (count - 1)

    @contextmanager
    def count_down(self, counter: str) -> Iterator[None]:
        """Run the block as often as `counter` says, which is at least once."""
        label, start = self.new_label(), len(self._lines)
        self.place(label)
        yield
        if counter == "lr" and len(self._lines) - start < _LONGEST_HARDWARE_LOOP:
            self(f"le lr, {label}b")
        else:
            self(f"subs {counter}, {counter}, #1", f"bne {label}b")


class Cursor:
    """A pointer register, and how far it has moved from the place that offsets count from."""

    def __init__(self, code: Assembly, register: str) -> None:
        self._code, self.register, self.position = code, register, 0

    def seek(self, offset: int) -> None:
        self._code.add(self.register, offset - self.position)
        self.position = offset

    def rebase(self, offset: int, position: int = 0) -> None:
        """Count from `offset` from now on, and stand at `position` from there."""
        self.seek(offset + position)
        self.position = position

    def peek(self, offset: int) -> str:
        """An address that moves the register only if it must."""
        if abs(offset - self.position) > REACH:
            self.seek(offset)
        return f"[{self.register}, #{offset - self.position}]"

    def follow(self, offset: int) -> str:
        """An address that draws the register along, for reads that mostly move forward."""
        step = offset - self.position
        if abs(step) > REACH:
            self.seek(offset + REACH)
        elif step:
            self.position = offset
            return f"[{self.register}, #{step}]!"
        return self.peek(offset)

    def take(self, offset: int) -> str:
        """The address of a whole vector, which leaves the register just after it."""
        self.seek(offset)
        self.position += VECTOR_BYTES
        return f"[{self.register}], #{VECTOR_BYTES}"
