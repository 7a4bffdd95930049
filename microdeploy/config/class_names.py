"""Reads the file of `--class-names`, as training scripts, spreadsheets and people write it."""

import csv
import re
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError, reading
from microdeploy.files.text_files import read_text
from microdeploy.names import NAME_HEADINGS, loosely

# C99 promises string literals of 4,095 bytes.
_LONGEST_NAME = 1000
_NO_NAME = re.compile(r'[,;\s"]*|sep=.|# +\S.*')
_NUMBER_FIRST = re.compile(r"([0-9]+)(\s*[,;:\t]\s*|[.)]\s+| +)(\S.*)")
_NUMBER_LAST = re.compile(r"(.*?\S)\s*[,;:\t]\s*([0-9]+)")


def read_class_names(path: Path) -> tuple[str, ...]:
    names = _from_array(path) if path.suffix.lower() == ".npy" else _from_text(path)
    if not names:
        raise InputError(f"{path} holds no class names.", "Give one name a line.")
    if len(longest := max(names, key=len)) > _LONGEST_NAME:
        hint = "Give one name a line."
        raise InputError(f"{path} has a name of {len(longest):,} characters.", hint)
    return tuple(names)


def _from_array(path: Path) -> list[str]:
    with reading(path, ValueError, EOFError):
        return list(map(str, np.load(path).astype(str).ravel()))


def _from_text(path: Path) -> list[str]:
    lines = [line.strip() for line in read_text(path).split("\n")]
    lines = [line for line in lines if not _NO_NAME.fullmatch(line)]
    # A spreadsheet pads every row to the widest.
    for mark in ",;":
        if len(lines) > 1 and all(line.endswith(mark) for line in lines[:-1]):
            lines = [line.rstrip(f"{mark} ") for line in lines]
    # A header may stand above numbered names, whose numbers tell that it is none of them.
    numbered = _by_number(lines) or _by_number(lines[1:])
    if path.suffix.lower() in (".csv", ".tsv") and (table := _table(lines)):
        return _in_a_column(path, table, numbered)
    return list(map(_unquoted, numbered or lines))


def _table(lines: list[str]) -> list[list[str]] | None:
    """If every line has several cells."""
    tables = (list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in "\t;,")
    return next((rows for rows in tables if len(rows) > 1 and min(map(len, rows)) > 1), None)


def _in_a_column(path: Path, rows: list[list[str]], numbered: list[str] | None) -> list[str]:
    if numbered and max(map(len, rows)) == 2:
        return list(map(_unquoted, numbered))
    header = list(map(loosely, rows[0]))
    at = next((header.index(heading) for heading in NAME_HEADINGS if heading in header), None)
    if at is None or min(map(len, rows)) <= at:
        hint = "Head the column of names with 'name', or give one name a line."
        raise InputError(f"{path} has {len(header)} columns.", hint)
    names = [row[at].strip() for row in rows[1:]]
    return (
        _by_number([f"{row[0]},{name}" for row, name in zip(rows[1:], names, strict=True)]) or names
    )


def _by_number(lines: list[str]) -> list[str] | None:
    """From lines such as `0 cat`, `1: dog` or `bird,2`, in any order."""
    firsts = [found for line in lines if (found := _NUMBER_FIRST.fullmatch(line))]
    lasts = [found for line in lines if (found := _NUMBER_LAST.fullmatch(line))]
    if len(lines) < 2 or len(lines) not in (len(firsts), len(lasts)):
        return None
    pairs = [(int(found[1]), found[3]) for found in firsts]
    pairs = pairs if len(pairs) == len(lines) else [(int(found[2]), found[1]) for found in lasts]
    numbers, names = zip(*sorted(pairs), strict=True)
    is_spaced = len(firsts) == len(lines) and any(not found[2].strip(" ") for found in firsts)
    # In "0 mg" and "1 finger", the number is part of the name.
    if is_spaced and (numbers[0] or len(set(names)) < 0.9 * len(names)):
        return None
    if numbers[0] > 1 or len(set(numbers)) < len(numbers) or numbers[-1] > 2 * len(numbers):
        return None
    if numbers[0] == 1 and numbers[-1] == len(numbers):
        return list(names)
    # A detector's list leaves out the numbers that it was not trained on.
    known = dict(pairs)
    return [known.get(number, str(number)) for number in range(numbers[-1] + 1)]


def _unquoted(text: str) -> str:
    is_quoted = re.fullmatch(r'"([^"]|"")+"', text)
    return next(csv.reader([text]))[0].strip() or text if is_quoted else text
