"""Reads a table of numbers as spreadsheets, pandas, NumPy and people write it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError
from microdeploy.names import loosely
from microdeploy.validate.text_rows import (
    LABEL_HEADINGS,
    NUMBER,
    Row,
    is_word,
    named_column,
    read_rows,
)

_INTEGER = re.compile(r"[+-]?\d{1,20}")
# A number with a unit, a currency or a bracket.
_DRESSED_NUMBER = re.compile(r"\W{0,3}\d.*")
# "y" may as well be an axis, or stand for yes.
_SURE_HEADINGS = set(LABEL_HEADINGS) - {"y"}
_SAVE_PLAIN = "Save the numbers with a decimal point, and without separators of thousands."


@dataclass(frozen=True, eq=False)
class Column:
    # In the file, from 1.
    number: int
    # Empty without a header.
    name: str
    # Integers if all are written as such, or floats, or text.
    cells: np.ndarray

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind == "U"

    def __str__(self) -> str:
        return f"column '{self.name[:40]}'" if self.name else f"column {self.number}"


@dataclass(frozen=True)
class NumberTable:
    columns: list[Column]
    # The one that --label-column names.
    label: Column | None
    # In the file, of each row.
    lines: list[int]
    # What was left out, as a phrase, if anything was.
    skipped: str
    # A warning, if the header had to be guessed and the guess may be wrong.
    doubt: str


def stacked(columns: Sequence[Column]) -> np.ndarray:
    """Rows by columns: integers if all are written as such, and else floats."""
    return np.stack([column.cells for column in columns], axis=1)


def read_table(
    path: Path, has_header: bool | None = None, label_column: str | None = None
) -> NumberTable:
    whole, delimiter = read_rows(path)
    header_at, label = named_column(path, whole, label_column) if label_column else (None, None)
    if header_at is None and has_header is not False:
        header_at = _header_with_labels(whole)
    texts = _text_positions(whole, header_at, label)
    rows = [_without(row, texts) for row in whole]
    first = _first_sample(path, rows, has_header, header_at)
    above, body = rows[:first], rows[first:]
    is_headed = has_header or any(len(row.cells) >= len(body[0].cells) for row in above)
    has_index = _has_index(above, body)
    starts = (at for row in body for at, cell in enumerate(row.cells) if cell)
    margin = 1 if has_index else min(starts)
    body = [Row(row.line, row.cells[margin:]) for row in body]
    width = max(len(row.cells) for row in whole[first:])
    positions = [at for at in range(width) if at not in texts][margin:]
    _check_cells(path, body, positions, delimiter, None if is_headed else body[0])
    numbers = _numbers(path, body, delimiter)
    cells = dict(zip(positions, numbers, strict=False))
    cells |= {at: np.array([row.cell(at) for row in whole[first:]]) for at in texts}
    # A row of units may lie below the names.
    headers = [row for row in whole[header_at or 0 : first] if len(row.cells) == width]
    columns = [Column(at + 1, headers[0].cell(at) if headers else "", cells[at]) for at in cells]
    skipped = [_lines_above(whole[:first], whole[first])] if above else []
    skipped += ["column 1 as an index"] * has_index
    is_open = has_header is None and header_at is None
    doubt = _doubt(above, body, np.stack(numbers, axis=1)) if is_open else ""
    chosen = next((column for column in columns if column.number - 1 == label), None)
    if label_column and chosen is None:
        raise InputError(f"--label-column {label_column}: that column of {path} holds no labels.")
    return NumberTable(
        sorted(columns, key=lambda column: column.number),
        chosen,
        [row.line for row in body],
        " and ".join(skipped),
        doubt and f"{path}, {doubt}",
    )


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in reversed(rows) if row.numbers)
    return widths.most_common(1)[0][0] if widths else 0


def _header_with_labels(rows: list[Row]) -> int | None:
    """A row that names a column of labels is the header, even if its other names are numbers."""
    width = _usual_width(rows)
    at = next((at for at, row in enumerate(rows[:-1]) if len(row.cells) == width > 1), None)
    if at is None:
        return None
    headings = {cell for cell in rows[at].cells if loosely(cell) in _SURE_HEADINGS}
    # A class may be called "target" too, and then it comes again.
    is_header = headings and all(headings.isdisjoint(row.cells) for row in rows[at + 1 :])
    return at if is_header else None


def _text_positions(rows: list[Row], header_at: int | None, label: int | None) -> list[int]:
    """The columns without a number, and that of the labels if any of them is a word."""
    width = _usual_width(rows)
    below = rows if header_at is None else rows[header_at + 1 :]
    samples = [row for row in below if len(row.cells) == width and row.numbers]
    if header_at is not None:
        names = map(loosely, rows[header_at].cells)
        labels = {at for at, name in enumerate(names) if name in _SURE_HEADINGS} | {label}
    else:
        labels = {label}

    def is_text(at: int) -> bool:
        cells = [row.cells[at] for row in samples]
        if at in labels:
            # A header that was not recognised may be the first.
            return not all(map(NUMBER.fullmatch, cells[header_at is None and len(cells) > 1 :]))
        return not any(map(NUMBER.fullmatch, cells)) and any(map(is_word, cells))

    texts = [at for at in range(width) if is_text(at)]
    return texts if len(texts) < width else []


def _without(row: Row, positions: list[int]) -> Row:
    return Row(row.line, [cell for at, cell in enumerate(row.cells) if at not in positions] or [""])


def _check_cells(
    path: Path, rows: list[Row], positions: list[int], delimiter: str, possible_header: Row | None
) -> None:
    for row in rows:
        if row.numbers < len(row.cells):
            column = next(at for at, cell in enumerate(row.cells) if not NUMBER.fullmatch(cell))
            what = f"'{row.cells[column][:40]}' is not a number"
            what = what if row.cells[column] else "the cell is empty"
            hint = "If that line is a header, give --data-header. If not, leave only its numbers."
            place = f"{path}, line {row.line}, column {positions[column] + 1}"
            raise InputError(f"{place}: {what}.", hint * (row is possible_header))
        if len(row.cells) != len(rows[0].cells):
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} values, after rows of "
                f"{len(rows[0].cells)}.",
                "With decimal commas, separate the values by semicolons." * (delimiter == ","),
            )


def _numbers(path: Path, rows: list[Row], delimiter: str) -> list[np.ndarray]:
    """Of each column."""
    mark, columns = _decimal_mark(path, rows, delimiter), []
    for cells in zip(*(row.cells for row in rows), strict=True):
        if all(map(_INTEGER.fullmatch, cells)):
            integers = np.array(list(map(int, cells)))
            columns.append(integers if integers.dtype.kind in "iu" else integers.astype(float))
        else:
            pairs = zip(rows, cells, strict=True)
            columns.append(np.array([_float(path, row, cell, mark) for row, cell in pairs]))
    return columns


def _first_sample(
    path: Path, rows: list[Row], has_header: bool | None, header_at: int | None
) -> int:
    """Its position, below any titles and the header."""
    if header_at is not None:
        below = (at for at in range(header_at + 1, len(rows)) if rows[at].numbers)
        if (first := next(below, None)) is None:
            raise InputError(f"{path} has no row of numbers below its header.")
        return first
    first = next((at for at, row in enumerate(rows) if row.numbers and not row.words), None)
    if first is None:
        first = next((at for at, row in enumerate(rows) if row.numbers > row.words), len(rows))
    if first == len(rows):
        raise InputError(f"{path} has no row of numbers.")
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


def _is_sample(row: Row, width: int) -> bool:
    return len(row.cells) == width and row.numbers >= row.words


def _counts_columns(names: list[str]) -> bool:
    """As the header does that pandas gives columns without names."""
    return names == list(map(str, range(len(names))))


def _starts_as_from_pandas(rows: list[Row]) -> bool:
    names = rows[0].cells
    if len(rows) < 2:
        return False
    if not names[0]:
        return _counts_columns(names[1:]) and bool(rows[1].cells[0])
    return len(names) > 2 and _counts_columns(names) and not _share_of_integers(rows[1:])


def _share_of_integers(rows: list[Row]) -> float:
    return float(np.mean([bool(_INTEGER.fullmatch(cell)) for row in rows for cell in row.cells]))


def _has_index(above: list[Row], body: list[Row]) -> bool:
    """The column without a name that pandas adds."""
    header = above[-1].cells if above else []
    is_unnamed = len(header) == len(body[0].cells) and not header[0]
    return is_unnamed and all(_INTEGER.fullmatch(row.cells[0]) for row in body)


def _lines_above(above: list[Row], first: Row) -> str:
    if len(above) > 1:
        return f"lines {above[0].line} to {above[-1].line} as titles or a header"
    is_title = len(above[0].cells) < len(first.cells)
    return f"line {above[0].line} as a {'title' if is_title else 'header'}"


def _doubt(above: list[Row], body: list[Row], values: np.ndarray) -> str:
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


def _first_stands_out(rows: list[Row], values: np.ndarray) -> bool:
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


def _decimal_mark(path: Path, rows: list[Row], delimiter: str) -> str:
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


def _float(path: Path, row: Row, cell: str, mark: str) -> float:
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
