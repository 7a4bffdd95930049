"""Reads a table of numbers as spreadsheets, pandas, NumPy and people write it."""

import csv
import io
import logging
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError
from microdeploy.files.text_files import read_text

_log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,20}")
_MISSING = re.compile(r"n/?a|null|none|\?|#[A-Z/0]+[!?]?", re.I)
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n', re.I)
# The minus sign, and the full-width forms that East Asian keyboards type.
_AS_ASCII = {0x2212: "-"} | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_SAVE_PLAIN = "Save the numbers with a decimal point, and without separators of thousands."


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]

    @property
    def numbers(self) -> int:
        return sum(1 for cell in self.cells if _NUMBER.fullmatch(cell))

    @property
    def words(self) -> int:
        others = (cell for cell in self.cells if cell and not _NUMBER.fullmatch(cell))
        return sum(1 for cell in others if not _MISSING.fullmatch(cell))


def read_table(path: Path) -> np.ndarray:
    """Rows by columns: integers if all are written as such, and else floats."""
    text = read_text(path).translate(_AS_ASCII)
    # No-break spaces only ever separate thousands.
    text = re.sub(r"(?<=\d)[\xa0\u202f](?=\d{3}(?!\d))", "", text)
    delimiter = _delimiter(text)
    rows = _without_margins(path, _rows(path, text, delimiter))
    for row in rows:
        if row.numbers < len(row.cells):
            column = next(at for at, cell in enumerate(row.cells) if not _NUMBER.fullmatch(cell))
            what = f"'{row.cells[column][:40]}' is not a number"
            what = what if row.cells[column] else "the cell is empty"
            raise InputError(f"{path}, line {row.line}, column {column + 1}: {what}.")
        if len(row.cells) != len(rows[0].cells):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} values, after rows of "
                f"{len(rows[0].cells)}.",
                "With decimal commas, separate the values by semicolons." * (delimiter == ","),
            )
    if all(_INTEGER.fullmatch(cell) for row in rows for cell in row.cells):
        integers = np.array([list(map(int, row.cells)) for row in rows])
        return integers if integers.dtype.kind in "iu" else integers.astype(float)
    mark = _decimal_mark(path, rows, delimiter)
    return np.array([[_float(path, row, cell, mark) for cell in row.cells] for row in rows])


def _delimiter(text: str) -> str:
    """From the lines that hold only numbers, since a title may hold anything."""
    if declared := _SEPARATOR_LINE.match(text):
        return declared[1]
    lines = [line for line in text.split("\n") if re.search(r"\d", line)]
    plain = [line for line in lines if not re.search(r"[^\W\deE]|#", line)] or lines[-1:]
    sample = re.sub(r'"[^"\n]*"', "0", "\n".join(line.strip() for line in plain[:100]))
    for mark in ";\t|":
        # A tab after a comma only lines up the columns.
        if re.search(rf"(?<!,){re.escape(mark)}", sample):
            return mark
    return " " if re.search(r"\d +[+-]?\.?\d", sample) else ","


def _rows(path: Path, text: str, delimiter: str) -> list[_Row]:
    """Those that hold anything, without empty cells at their ends."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            is_comment = cells and cells[0].startswith("#") and not _MISSING.fullmatch(cells[0])
            if cells and not is_comment:
                rows.append(_Row(reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    return rows


def _without_margins(path: Path, rows: list[_Row]) -> list[_Row]:
    """Without titles, a header, empty columns on the left, and the index that pandas adds."""
    first = next((at for at, row in enumerate(rows) if row.numbers and not row.words), None)
    if first is None:
        first = next((at for at, row in enumerate(rows) if row.numbers > row.words), len(rows))
    if first == len(rows):
        hint = "Remove any column of text, such as file names." * (len(rows) > 1)
        raise InputError(f"{path} has no row of numbers.", hint)
    width = len(rows[first].cells)
    # A row that is mostly numbers is a sample with a mistake, which must not pass for a header.
    first = next(at for at, row in enumerate(rows) if at == first or _is_sample(row, width))
    header, body = rows[first - 1] if first else None, rows[first:]
    if first > 1:
        _log.info("%s: the numbers start at line %d.", path, body[0].line)
    if header is None and _counts_columns(path, body):
        header, body = body[0], body[1:]
    margin = min(next(at for at, cell in enumerate(row.cells) if cell) for row in body)
    is_unnamed = header and len(header.cells) == width and not header.cells[0]
    if is_unnamed and all(_INTEGER.fullmatch(row.cells[0]) for row in body):
        margin = 1
    return [_Row(row.line, row.cells[margin:]) for row in body]


def _is_sample(row: _Row, width: int) -> bool:
    return len(row.cells) == width and row.numbers >= row.words


def _counts_columns(path: Path, rows: list[_Row]) -> bool:
    """Whether the first row is the header `0,1,2...` that pandas gives columns without names."""
    has_index = not rows[0].cells[0]
    names = rows[0].cells[has_index:]
    if len(rows) < 2 or names != list(map(str, range(len(names)))):
        return False
    if has_index:
        return bool(rows[1].cells[0])
    if len(names) < 3:
        return False
    is_header = not any(_INTEGER.fullmatch(cell) for row in rows[1:] for cell in row.cells)
    _log.warning(
        "%s, line %d, counts its columns, as a header from pandas does. It is taken as %s.",
        path,
        rows[0].line,
        "a header" if is_header else "data: remove it if it is a header",
    )
    return is_header


def _is_grouped(cell: str, separator: str) -> bool:
    return bool(re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{separator}\d{{3}})+", cell))


def _decimal_mark(path: Path, rows: list[_Row], delimiter: str) -> str:
    cells = [(row.line, cell) for row in rows for cell in row.cells]
    marked = [
        (line, cell, marks[-1]) for line, cell in cells if (marks := re.findall("[.,]", cell))
    ]
    certain = next((mark for _, cell, mark in marked if not _is_grouped(cell, mark)), None)
    if certain or not marked:
        return certain or "."
    # Each mark may separate thousands. It is taken as decimal where its delimiter goes with that.
    line, cell, mark = marked[0]
    is_usual = (mark == ",") == (delimiter == ";")
    if len({mark for *_, mark in marked}) == 1 and (is_usual or len(marked) == len(cells)):
        return mark
    raise InputError(
        f"{path}, line {line}: '{cell}' is ambiguous. Its '{mark}' may be a decimal mark, or "
        "may separate thousands.",
        _SAVE_PLAIN,
    )


def _float(path: Path, row: _Row, cell: str, mark: str) -> float:
    whole, _, fraction = cell.partition(mark)
    other = "." if mark == "," else ","
    if other in whole and _is_grouped(whole, other) and fraction:
        whole = whole.replace(other, "")
    try:
        return float(f"{whole}.{fraction}" if mark in cell else whole.replace(other, "?"))
    except ValueError:
        raise InputError(
            f"{path}, line {row.line}: '{cell}' is not a number with the decimal mark '{mark}', "
            "which other values have.",
            _SAVE_PLAIN,
        ) from None
