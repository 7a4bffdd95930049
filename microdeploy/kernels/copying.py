"""The kernel of a slice or a concatenation that is a plain run of bytes."""

from collections.abc import Sequence
from itertools import accumulate

from microdeploy.program import COPY, Kernel, Operand, parameter_names


def copy_kernel(parts: Sequence[Operand]) -> Kernel:
    """A part that already lies at its place in the output is left alone."""
    starts = [0, *accumulate(part.bytes for part in parts)]
    lines = [
        f"md_copy_down((uint8_t *)output + {start}, {name}, {part.bytes});"
        for name, part, start in zip(
            parameter_names("input", len(parts)), parts, starts, strict=False
        )
    ]
    return Kernel(COPY, "\n".join(lines), cycles=2 * starts[-1], leads=tuple(starts[:-1]))
