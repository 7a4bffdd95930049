"""Reads a table of numbers as spreadsheets, pandas, NumPy and people write it."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError
from microdeploy.files.text_files import read_text

_NUMBER = re.compile(r"[+-]?((\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.I | re.ASCII)
_INTEGER = re.compile(r"[+-]?\d{1,20}")
_MISSING = re.compile(r"n/?a|null|none|\?|#[A-Z/0]+[!?]?", re.I)
# A number with a unit, a currency or a bracket.
_DRESSED_NUMBER = re.compile(r"\W{0,3}\d.*")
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


@dataclass(frozen=True)
class NumberTable:
    # Rows by columns: integers if all are written as such, and else floats.
    values: np.ndarray
    first_line: int
    # What was left out, as a phrase, if anything was.
    skipped: str
    # A warning, if the header had to be guessed and the guess may be wrong.
    doubt: str


def read_table(path: Path, has_header: bool | None = None) -> NumberTable:
    text = read_text(path).translate(_AS_ASCII)
    # No-break spaces only ever separate thousands.
    text = re.sub(r"(?<=\d)[\xa0\u202f](?=\d{3}(?!\d))", "", text)
    delimiter = _delimiter(text)
    rows = _rows(path, text, delimiter)
    first = _first_sample(path, rows, has_header)
    above, body = rows[:first], rows[first:]
    is_headed = has_header or any(len(row.cells) >= len(body[0].cells) for row in above)
    has_index = _has_index(above, body)
    margin = min(next(at for at, cell in enumerate(row.cells) if cell) for row in body)
    body = [_Row(row.line, row.cells[1 if has_index else margin :]) for row in body]
    values = _values(path, body, delimiter, None if is_headed else body[0])
    skipped = [_lines_above(above, body[0])] if above else []
    skipped += ["column 1 as an index"] * has_index
    doubt = _doubt(above, body, values) if has_header is None else ""
    return NumberTable(values, body[0].line, " and ".join(skipped), doubt and f"{path}, {doubt}")


def _values(
    path: Path, rows: list[_Row], delimiter: str, possible_header: _Row | None
) -> np.ndarray:
    for row in rows:
        if row.numbers < len(row.cells):
            column = next(at for at, cell in enumerate(row.cells) if not _NUMBER.fullmatch(cell))
            what = f"'{row.cells[column][:40]}' is not a number"
            what = what if row.cells[column] else "the cell is empty"
            hint = "If that line is a header, give --data-header. If not, leave only its numbers."
            place = f"{path}, line {row.line}, column {column + 1}"
            raise InputError(f"{place}: {what}.", hint * (row is possible_header))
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


def _first_sample(path: Path, rows: list[_Row], has_header: bool | None) -> int:
    """Its position, below any titles and the header."""
    first = next((at for at, row in enumerate(rows) if row.numbers and not row.words), None)
    if first is None:
        first = next((at for at, row in enumerate(rows) if row.numbers > row.words), len(rows))
    if first == len(rows):
        hint = "Remove any column of text, such as file names." * (len(rows) > 1)
        raise InputError(f"{path} has no row of numbers.", hint)
    width = len(rows[first].cells)
    if has_header is False:
        # Titles may still stand above, but a row as wide as the samples is one of them.
        return next(at for at, row in enumerate(rows) if len(row.cells) == width)
    # A row that is mostly numbers is a sample with a mistake, which must not pass for a header.
    first = next(at for at, row in enumerate(rows) if at == first or _is_sample(row, width))
    if has_header is None:
        return 1 if first == 0 and _starts_as_from_pandas(rows) else first
    if first and len(rows[first - 1].cells) == width:
        return first
    if first + 1 == len(rows):
        raise InputError(f"{path} has no row below its header.", "Leave out --data-header.")
    return first + 1


def _is_sample(row: _Row, width: int) -> bool:
    return len(row.cells) == width and row.numbers >= row.words


def _counts_columns(names: list[str]) -> bool:
    """As the header does that pandas gives columns without names."""
    return names == list(map(str, range(len(names))))


def _starts_as_from_pandas(rows: list[_Row]) -> bool:
    names = rows[0].cells
    if len(rows) < 2:
        return False
    if not names[0]:
        return _counts_columns(names[1:]) and bool(rows[1].cells[0])
    return len(names) > 2 and _counts_columns(names) and not _share_of_integers(rows[1:])


def _share_of_integers(rows: list[_Row]) -> float:
    return float(np.mean([bool(_INTEGER.fullmatch(cell)) for row in rows for cell in row.cells]))


def _has_index(above: list[_Row], body: list[_Row]) -> bool:
    """The column without a name that pandas adds."""
    header = above[-1].cells if above else []
    is_unnamed = len(header) == len(body[0].cells) and not header[0]
    return is_unnamed and all(_INTEGER.fullmatch(row.cells[0]) for row in body)


def _lines_above(above: list[_Row], first: _Row) -> str:
    if len(above) > 1:
        return f"lines {above[0].line} to {above[-1].line} as titles or a header"
    is_title = len(above[0].cells) < len(first.cells)
    return f"line {above[0].line} as a {'title' if is_title else 'header'}"


def _doubt(above: list[_Row], body: list[_Row], values: np.ndarray) -> str:
    """About a skipped row that may be a sample, or a first sample that may be a header."""
    width = values.shape[1]
    full = [row for row in above if sum(map(bool, row.cells)) >= width]
    for row in full:
        numeric = [cell for cell in row.cells if _DRESSED_NUMBER.fullmatch(cell)]
        # Pandas leaves the corner empty, which no sample does.
        if row.cells[0] and 2 * len(numeric) >= len(row.cells):
            return (
                f"line {row.line}, is taken as a header, though '{numeric[0][:40]}' may be a "
                "value. Give --data-header if that is right, or else --no-data-header."
            )
    if not full and len(body) > 1 and _first_stands_out(body, values.astype(float)):
        return (
            f"line {body[0].line}, is taken as data, though it looks like a header of numbers. "
            "Give --no-data-header if that is right, or else --data-header."
        )
    return ""


def _first_stands_out(rows: list[_Row], values: np.ndarray) -> bool:
    """As wavelengths, years or channel numbers do. One sign may be chance, so it takes two."""
    names, rest = values[0], values[1:]
    if len(set(names.tolist())) < len(names):
        return False
    with np.errstate(all="ignore"):
        steps, span = np.diff(values), np.ptp(rest)
        is_ordered = np.abs(np.sign(steps).sum(axis=1)) == steps.shape[1]
        is_even = np.asarray(np.isclose(steps, steps[:, :1]).all(axis=1))
        is_apart = ((names > rest.max() + span) | (names < rest.min() - span)).all()
    signs = [
        _counts_columns(rows[0].cells) and (len(names) > 1 or not _share_of_integers(rows[1:])),
        _share_of_integers(rows[:1]) == 1 and _share_of_integers(rows[1:100]) < 0.5,
        is_ordered[0] and is_ordered[1:].mean() < 0.5,
        is_even[0] and not is_even[1:].any(),
        is_apart and rest.size > 1,
    ]
    return sum(map(bool, signs)) >= 2 or (len(names) > 2 and bool(signs[0]))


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
