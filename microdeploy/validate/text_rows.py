"""Splits a text file into rows of cells, and tells numbers from words."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from microdeploy.errors import InputError, suggestion
from microdeploy.files.text_files import read_text
from microdeploy.names import loosely

NUMBER = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
# What a column of labels is usually called, the likeliest first.
LABEL_HEADINGS = ("label", "labels", "class", "class name", "target", "category", "y")
_MISSING = re.compile(r"n/?a|null|none|\?|#[A-Z/0]+[!?]?", re.I)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.I)
# The minus sign, and the full-width forms that East Asian keyboards type.
_AS_ASCII = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}


class NoSuchColumnError(InputError):
    """A file lacks the column that --label-column names."""


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def numbers(self) -> int:
        return sum(1 for cell in self.cells if NUMBER.fullmatch(cell))

    @property
    def words(self) -> int:
        return sum(map(is_word, self.cells))

    def cell(self, position: int) -> str:
        return self.cells[position] if position < len(self.cells) else ""


def is_word(cell: str) -> bool:
    return bool(cell) and not (NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell))


def read_rows(path: Path) -> tuple[list[Row], str]:
    """Those that hold anything, without empty cells at their ends, and their delimiter."""
    text = read_text(path).translate(_AS_ASCII)
    # No-break spaces only ever separate thousands.
    text = re.sub(r"(?<=\d)[\xa0\u202f](?=\d{3}(?!\d))", "", text)
    delimiter = _delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            is_comment = cells and cells[0].startswith("#") and not _MISSING.fullmatch(cells[0])
            if cells and not is_comment:
                rows.append(Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    return rows, delimiter


def named_column(path: Path, rows: Sequence[Row], name: str) -> tuple[int | None, int]:
    """For --label-column: the position of the header, unless `name` is a number, and its own."""
    width = max((len(row.cells) for row in rows), default=0)
    if re.fullmatch(r"-?[0-9]+", name):
        if not 0 < abs(int(name)) <= width:
            message = f"--label-column {name}: {path} has {width} columns."
            raise NoSuchColumnError(message, "The first is 1, and the last is -1.")
        return None, int(name) - 1 if int(name) > 0 else len(rows[-1].cells) + int(name)
    above = rows[: 1 + next((at for at, row in enumerate(rows) if _is_full_of_numbers(row)), 9)]
    for spelling in (str, loosely):
        for at, row in reversed(list(enumerate(above))):
            if spelling(name) in (cells := list(map(spelling, row.cells))):
                return at, cells.index(spelling(name))
    header = max(above, key=lambda row: row.words).cells if above else []
    listed = ", ".join(header[:12]) + "..." * (len(header) > 12)
    hint = f"{suggestion(name, header)}Its columns are: {listed}."
    if not any(map(is_word, header[:-1] or header)):
        hint = "It has no header. Give the column's number: the first is 1, and the last is -1."
    raise NoSuchColumnError(f"--label-column: {path} has no column '{name}'.", hint)


def _is_full_of_numbers(row: Row) -> bool:
    return row.numbers > max(row.words, 1)


def _delimiter(text: str) -> str:
    """From the lines that hold only numbers, since a title may hold anything."""
    if declared := _SEPARATOR_LINE.match(text):
        return declared[1]
    filled = [line.strip() for line in text.split("\n") if re.match(r"(?!\s*#).*\w", line)]
    lines = [line for line in filled if re.search(r"\d", line)]
    plain = [line for line in lines if not re.search(r"[^\W\deE]|[#:]|\d[-/]\d", line)]
    if filled and filled[-1] not in plain[-1:] and 2 * len(plain) < len(filled):
        return _delimiter_among_words([_unquoted(line) for line in filled[-100:]])
    sample = _unquoted("\n".join(plain[:100]))
    for mark in ";\t|":
        # A tab after a comma only lines up the columns.
        if re.search(rf"(?<!,){re.escape(mark)}", sample):
            return mark
    return " " if re.search(r"\d +[+-]?\.?\d", sample) else ","


def _delimiter_among_words(lines: list[str]) -> str:
    """A label may hold anything too, so it takes a mark that the last few lines all have."""
    for count in (len(lines) // 2 + 1, 1):
        for mark in ";\t|,":
            if all(re.search(rf"(?<!,){re.escape(mark)}", line) for line in lines[-count:]):
                return mark
    is_spaced = all(any(map(NUMBER.fullmatch, line.split())) for line in lines[len(lines) // 2 :])
    return " " if is_spaced else ","


def _unquoted(text: str) -> str:
    return re.sub(r'"[^"\n]*"', "0", text)
