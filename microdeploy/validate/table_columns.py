"""Decides which columns of a table go to which input, and which holds the labels."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError, suggestion
from microdeploy.names import identifier, loosely
from microdeploy.validate.number_tables import Column, NumberTable, stacked
from microdeploy.validate.samples import Port
from microdeploy.validate.text_rows import LABEL_HEADINGS

_log = logging.getLogger(__name__)

# Columns that say which row it is. They are left out where the rest then fit.
_ROW_NAMES = re.compile(r"id|index|row|unnamed: 0|(time|timestamp)\b.*")


@dataclass(frozen=True)
class Assignment:
    # For each input.
    arrays: list[np.ndarray]
    # On how the file was read.
    phrases: list[str]


def assign_columns(path: Path, table: NumberTable, ports: Sequence[Port]) -> Assignment:
    groups, is_by_name = _groups(path, table, ports)
    taken = [column for group in groups for column in group]
    suspect = None if is_by_name or table.label else _headed_as_labels(taken)
    if suspect and loosely(suspect.name) != "y":
        message = "%s: its %s is taken as an input, since the rest are too few. Is one missing?"
        _log.warning(message, path, suspect)
    others = _others(table, groups)
    label = table.label or _label_among(others)
    left_out = [str(column) for column in others if column is not label]
    left_out = [f"{len(left_out)} other columns"] if len(left_out) > 3 else left_out
    skipped = " and ".join(filter(None, (table.skipped, *left_out)))
    phrases = [f"skipped {skipped}"] * bool(skipped) + [f"labels in {label}"] * bool(label)
    if len(ports) > 1 or is_by_name:
        phrases.append(f"columns matched to the inputs {'by name' if is_by_name else 'in order'}")
    return Assignment(list(map(_array, groups, ports)), phrases)


def label_column(path: Path, table: NumberTable, ports: Sequence[Port]) -> Column | None:
    return table.label or _label_among(_others(table, _groups(path, table, ports)[0]))


def _others(table: NumberTable, groups: list[list[Column]]) -> list[Column]:
    taken = {table.label, *(column for group in groups for column in group)}
    return [column for column in table.columns if column not in taken]


def _groups(
    path: Path, table: NumberTable, ports: Sequence[Port]
) -> tuple[list[list[Column]], bool]:
    """The columns of each input, and whether their names chose them."""
    rest = [column for column in table.columns if column is not table.label]
    numbers = [column for column in rest if not column.is_text]
    groups = _by_name(numbers, ports)
    # One input that the table fits as it is takes the columns in the file's order.
    is_by_name = all(groups) and (len(ports) > 1 or not _fits(numbers, ports))
    if not is_by_name:
        if any(groups) and len(ports) > 1:
            raise _unmatched(path, rest, [p for p, g in zip(ports, groups, strict=True) if not g])
        groups = _in_order(path, table, numbers, ports)
    return groups, is_by_name


def _by_name(columns: list[Column], ports: Sequence[Port]) -> list[list[Column]]:
    """For each input, the column of its name, or those such as `x0`, `x_1` or `x[2]`."""
    groups = []
    # A converter makes identifiers of the names of a data frame's columns.
    keys = [_key(column.name) for column in columns]
    for port in ports:
        size, pattern = math.prod(port.shape), re.compile(rf"{re.escape(_key(port.name))}_?(\d+)")
        same = [column for column in columns if column.name == port.name]
        same = same or [c for c, key in zip(columns, keys, strict=True) if key == _key(port.name)]
        numbered = sorted(
            (int(found[1]), at) for at, key in enumerate(keys) if (found := pattern.fullmatch(key))
        )
        candidates = same, [columns[at] for _, at in numbered]
        groups.append(next((group for group in candidates if len(group) == size and port.name), []))
    taken = [column for group in groups for column in group]
    return groups if len(set(taken)) == len(taken) else [[] for _ in ports]


def _key(name: str) -> str:
    return identifier(name).lower() if name.isascii() else loosely(name).replace(" ", "_")


def _unmatched(path: Path, columns: list[Column], missing: list[Port]) -> InputError:
    name, size = missing[0].name, math.prod(missing[0].shape)
    if texts := [c for c in columns if c.is_text and _key(c.name) == _key(name)]:
        return InputError(f"{path}: {texts[0]} holds text, and the input '{name}' takes numbers.")
    wanted = (
        f"no column '{name}'" if size == 1 else f"not the {size} columns '{name}0', '{name}1'..."
    )
    close = suggestion(name, [column.name for column in columns if column.name != name])
    return InputError(
        f"{path} names some of the model's inputs, and has {wanted}.",
        f"{close}The inputs without columns are: {', '.join(port.name for port in missing)}.",
    )


def _in_order(
    path: Path, table: NumberTable, numbers: list[Column], ports: Sequence[Port]
) -> list[list[Column]]:
    """All the numbers, or else all but those whose names say that they are no input."""
    label = None if table.label else _headed_as_labels(numbers)
    unlabelled = [column for column in numbers if column is not label]
    plain = [column for column in unlabelled if not _ROW_NAMES.fullmatch(loosely(column.name))]
    columns = next((x for x in (numbers, unlabelled, plain) if _fits(x, ports)), None)
    if columns is None:
        raise _misfit(path, table, numbers, ports)
    if len(ports) == 1:
        return [columns]
    ends = np.cumsum([math.prod(port.shape) for port in ports]).tolist()
    return [columns[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _headed_as_labels(columns: list[Column]) -> Column | None:
    names = {loosely(column.name): column for column in reversed(columns)}
    if "y" in names and (names["y"] not in (columns[0], columns[-1]) or "x" in names):
        del names["y"]
    return next((names[heading] for heading in LABEL_HEADINGS if heading in names), None)


def _label_among(others: list[Column]) -> Column | None:
    """By its heading, or else the one column of text whose values do not just name the rows."""
    texts = [c for c in others if c.is_text and not _ROW_NAMES.fullmatch(loosely(c.name))]
    if len(texts) > 1:
        texts = [column for column in texts if len(set(column.cells)) < len(column.cells)]
    return _headed_as_labels(others) or (texts[0] if len(texts) == 1 else None)


def _fits(columns: list[Column], ports: Sequence[Port]) -> bool:
    size = sum(math.prod(port.shape) for port in ports)
    if len(ports) != 1 or not columns:
        return len(columns) == size > 0
    rows, extents = len(columns[0].cells), [extent for extent in ports[0].shape if extent != 1]
    is_one_column = len(columns) == 1 and rows % size == 0
    return len(columns) == size or is_one_column or extents == [rows, len(columns)]


def _array(columns: list[Column], port: Port) -> np.ndarray:
    return stacked(columns).reshape(-1, *port.shape)


def _misfit(
    path: Path, table: NumberTable, numbers: list[Column], ports: Sequence[Port]
) -> InputError:
    size = sum(math.prod(port.shape) for port in ports)
    rows, count = len(table.lines), len(numbers)
    texts = [column for column in table.columns if column.is_text and column is not table.label]
    hint = "A row holds one sample, and at most a label besides."
    if texts:
        first = f"line {table.lines[0]}, column {texts[0].number}"
        hint = (
            f"In {first}: '{texts[0].cells[0][:40]}' is not a number. A column of text is no input."
        )
    if count == size + 1 and not table.label:
        example = repr(numbers[-1].name) if numbers[-1].name else numbers[-1].number
        hint = (
            f"Name any column of labels, as in --label-column {example}. "
            "Remove any column of times or row numbers."
        )
    if count == 2 * size or (count == 2 and rows % size == 0 and count != size + 1):
        hint = "If its commas are decimal commas, separate the values by semicolons."
    if len(ports) != 1:
        names = ", ".join(port.name for port in ports)
        return InputError(
            f"The model has {len(ports)} inputs, which take {size} values, and {path} has {count} "
            "a row.",
            f"Head the columns with the inputs' names: {names}. Or give a .npz file, or one file "
            "for each input.",
        )
    extents = [extent for extent in ports[0].shape if extent != 1]
    if rows > 1 and ((count == 1 and rows % size == 1) or extents == [rows - 1, count]):
        hint = f"If line {table.lines[0]} is a header, give --data-header."
    skipped = " and ".join(str(part) for part in (table.skipped, table.label) if part)
    return InputError(
        f"{path} has the shape {(rows, count)}, with {count} values a row, and the input "
        f"'{ports[0].name}' {tuple(ports[0].shape)} takes {size}."
        + f" Skipped: {skipped}."
        * bool(skipped),
        hint,
    )
