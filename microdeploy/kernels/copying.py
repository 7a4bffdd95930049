"""The kernel of a slice or a concatenation that is a plain run of bytes."""

from collections.abc import Sequence
from itertools import accumulate

from microdeploy.program import COPY, Candidate, Operand, Scope, parameter_names


def copy_kernel(parts: Sequence[Operand]) -> Candidate:
    """A part that already lies at its place in the output is left alone."""
    *starts, size = accumulate((part.bytes for part in parts), initial=0)
    targets = [f"(uint8_t *)output + {start}" if start else "output" for start in starts]
    copies = list(zip(targets, parameter_names("input", len(parts)), parts, strict=True))

    def render(scope: Scope) -> str:
        return "\n".join(
            f"{scope.helper('copy_down')}({target}, {source}, {part.bytes});"
            for target, source, part in copies
        )

    code = {None: 16 * len(parts), COPY: 160}
    return Candidate(COPY, render, cycles=2 * size, code_bytes=code, leads=tuple(starts))
