"""Reports are lists of blocks, which print as plain columns or as Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_NUMBER = re.compile(r"[-+]?[\d,.]*%?|\?")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def numeric_columns(self) -> list[bool]:
        columns = ([row[index] for row in self.rows] for index in range(len(self.header)))
        return [any(cells) and all(map(_NUMBER.fullmatch, cells)) for cells in columns]


# A string is a paragraph.
Block = Table | str


def as_text(blocks: Sequence[Block]) -> str:
    """Never wrapped, so that a pipe into grep keeps whole rows."""
    return "\n\n".join(
        _columns(block) if isinstance(block, Table) else printable(block) for block in blocks
    )


def as_markdown(blocks: Sequence[Block]) -> str:
    return "\n\n".join(
        _pipes(block) if isinstance(block, Table) else _escaped(block) for block in blocks
    )


def printable(text: str) -> str:
    """Names come from the model file, and must not move a terminal's cursor."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _escaped(text: str) -> str:
    # An underscore inside a word marks nothing. `#1` and `@name` would become links on a forge.
    marked = re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))
    return re.sub(r"([#@])(?=\w)", r"\1<!-- -->", marked)


def _columns(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    justify = [str.rjust if numeric else str.ljust for numeric in table.numeric_columns]
    return "\n".join(
        "  ".join(justify[index](cell, widths[index]) for index, cell in enumerate(row)).rstrip()
        for row in rows
    )


def _pipes(table: Table) -> str:
    rule = ["---:" if numeric else "---" for numeric in table.numeric_columns]
    header, *rows = (list(map(_escaped, row)) for row in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
