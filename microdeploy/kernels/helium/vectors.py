"""What Armv8.1-M adds to the assembler: predicates, hardware loops, and short-reaching loads."""

from collections.abc import Sequence

from microdeploy.kernels.assembler import Assembly

VECTOR_BYTES = 16
# The largest immediate offset of a vector load or store of bytes.
REACH = 127
# `le` branches back by less than 4 kB, and an instruction takes at most four bytes.
_LONGEST_HARDWARE_LOOP = 1000
# A vector instruction takes two cycles on Cortex-M55, and overlaps a neighbour of another kind.
CYCLES_PER_INSTRUCTION = 1.5


class VectorAssembly(Assembly):
    taken_branch_cycles = 0

    def _cost(self, mnemonic: str, operands: str) -> float:
        return CYCLES_PER_INSTRUCTION

    def _close(self, label: int, branch: str, counter: str, length: int) -> None:
        if counter == "lr" and length < _LONGEST_HARDWARE_LOOP:
            self(f"le lr, {label}b")
        else:
            super()._close(label, branch, counter, length)

    def first_lanes(self, count: int, bits: int, spare: str) -> None:
        """Make `vpst` enable that many lanes."""
        self.set(spare, count)
        self(f"vctp.{bits} {spare}")

    def masked(self, is_masked: bool, mnemonic: str, operands: str) -> None:
        if is_masked:
            self("vpst", f"{mnemonic.replace('.', 't.')} {operands}")
        else:
            self(f"{mnemonic} {operands}")

    def clamp_bytes(self, vectors: Sequence[str], limits: tuple[float, float], spare: str) -> None:
        for limit, widest, bound in zip(limits, (-128, 127), ("vmax", "vmin"), strict=True):
            if limit != widest:
                self(f"vmov.i8 {spare}, #{int(limit) & 0xFF}")
                self(*(f"{bound}.s8 {q}, {q}, {spare}" for q in vectors))


class Cursor:
    """A pointer register, and how far it has moved from the place that offsets count from."""

    def __init__(self, code: VectorAssembly, register: str = "r0") -> None:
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
