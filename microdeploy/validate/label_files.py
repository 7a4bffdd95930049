"""Reads the file that `--labels` names."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import dropwhile
from pathlib import Path

import numpy as np

from microdeploy.config.options import Choices
from microdeploy.errors import InputError
from microdeploy.names import loosely
from microdeploy.validate.data_files import LABELS_ARRAY, kind_of, open_data
from microdeploy.validate.datasets import Dataset, GivenLabels, Source, dataset_in, open_source
from microdeploy.validate.folders import Folder
from microdeploy.validate.number_tables import NumberTable, read_table, stacked
from microdeploy.validate.samples import Port
from microdeploy.validate.text_rows import LABEL_HEADINGS, Row, named_column, read_rows

# Read as far as it can be without the samples, whose number may settle what is a header.
LabelFile = Callable[[Dataset], GivenLabels]

_MOST_TITLES = 5


def open_labelled(choices: Choices) -> Callable[[Sequence[Port]], Dataset] | None:
    """Opens --data and --labels. The result fits them to a model's inputs."""
    if choices.data is None:
        if choices.labels:
            raise InputError("--labels needs the samples that they belong to.", "Add --data FILE.")
        return None
    if choices.labels is None:
        return partial(dataset_in, [open_source(choices.data, choices)])
    # The column is then that file's.
    data = open_source(choices.data, replace(choices, label_column=None))
    labels = _open_label_file(choices.labels, data, choices)

    def read(ports: Sequence[Port]) -> Dataset:
        dataset = dataset_in([data], ports)
        return replace(dataset, labels=labels(dataset))

    return read


def _open_label_file(path: Path, data: Source, choices: Choices) -> LabelFile:
    if kind_of(path) in (".npy", ".npz"):
        labels = GivenLabels(path, _array(path, choices))
        return lambda _: labels
    rows, delimiter = read_rows(path)
    header_at, column = _label_position(path, rows, choices.label_column)
    body = rows if header_at is None else rows[header_at + 1 :]
    if isinstance(data, Folder) and (listed := _listed_files(path, body, column, data)):
        return partial(_by_file, path, listed)
    is_headed = column is not None and (choices.label_column or not _are_only_labels(body))
    if rows and (is_headed or _are_names(rows)):
        if delimiter == " " and column is None:
            body = [Row(row.line, [" ".join(row.cells)]) for row in body]
        may_have_header = header_at is None and choices.data_header is not False
        return partial(_in_one_column, path, body, column, may_have_header)
    return partial(_numbers, path, read_table(path), choices.data_header)


def _array(path: Path, choices: Choices) -> np.ndarray:
    file = open_data(path, choices)
    if file.kind == ".npy":
        return np.asarray(file.content)
    if len(file.content) != 1 and LABELS_ARRAY not in file.content:
        raise InputError(f"{path} has several arrays, and none is named {LABELS_ARRAY}.")
    return file.array(file.content[0] if len(file.content) == 1 else LABELS_ARRAY)


def _label_position(path: Path, rows: list[Row], name: str | None) -> tuple[int | None, int | None]:
    """Of the header and of the column, where a flag or a heading tells them."""
    if name:
        return named_column(path, rows, name)
    for at, row in enumerate(rows[:_MOST_TITLES]):
        names = list(map(loosely, row.cells))
        for column in (names.index(heading) for heading in LABEL_HEADINGS if heading in names):
            below = [other.cell(column) for other in rows[at + 1 :]]
            # The columns of a regression's targets may be x, y and z.
            is_axis = names[column] == "y" and len(names) > 1
            if below and row.cells[column] not in below and not is_axis:
                return at, column
    return None, None


def _are_only_labels(rows: list[Row]) -> bool:
    """Below any words: one number a row, or one-hot rows, whatever their columns are called."""
    body = list(dropwhile(lambda row: row.numbers < len(row.cells), rows))
    if not body or any(row.numbers < len(row.cells) for row in body):
        return False
    marks = ([cell for cell in row.cells if cell.strip("0.,")] for row in body)
    is_one_hot = all(len(own) == 1 and own[0] in ("1", "1.0", "1,0") for own in marks)
    return is_one_hot or all(len(row.cells) == 1 for row in body)


def _are_names(rows: list[Row]) -> bool:
    """As against numbers under a header, or numbers with a mistake among them."""
    later = rows[len(rows) // 2 :] if len(rows[-1].cells) == 1 else rows
    return 2 * sum(row.numbers < len(row.cells) for row in later) > len(later)


def _in_one_column(
    path: Path, rows: list[Row], column: int | None, may_have_header: bool, dataset: Dataset
) -> GivenLabels:
    width, count = len(rows[-1].cells) if rows else 0, len(dataset.samples)
    rows = rows[next((at for at, row in enumerate(rows) if len(row.cells) >= width), 0) :]
    values = [row.cell(width - 1 if column is None else column) for row in rows]
    phrases = [f"taken from column {width}"] * (column is None and width > 1)
    if len(values) == count + 1 and may_have_header and values[0] not in values[1:]:
        phrases.append(f"skipped line {rows[0].line} as a header")
        rows, values = rows[1:], values[1:]
    if "" in values:
        raise InputError(f"{path}, line {rows[values.index('')].line}: the label is empty.")
    return GivenLabels(path, np.array(values), are_text=True, phrases=tuple(phrases))


def _numbers(
    path: Path, table: NumberTable, has_header: bool | None, dataset: Dataset
) -> GivenLabels:
    if has_header is not None and len(table.lines) != len(dataset.samples):
        table = read_table(path, has_header)
    values = stacked([column for column in table.columns if not column.is_text])
    phrases = (f"skipped {table.skipped}",) * bool(table.skipped)
    return GivenLabels(path, values, are_text=True, phrases=phrases)


def _listed_files(
    path: Path, rows: list[Row], column: int | None, folder: Folder
) -> dict[Path, str]:
    """The label of each file that a row names, with or without its folders and its suffix."""
    spellings: dict[str, set[Path]] = {}
    for file in folder.files:
        parts = file.relative_to(folder.path).parts
        for name in ("/".join(parts[at:]) for at in range(len(parts))):
            for key in (name, os.path.splitext(name)[0]):  # noqa: PTH122
                spellings.setdefault(key.casefold(), set()).add(file)
    listed: dict[Path, str] = {}
    for row in (row for row in rows if len(row.cells) > 1):
        at = len(row.cells) - 1 if column is None else column
        # The label may stand first, where no header says so.
        if column is None and not _files_named(row.cells[0], spellings) and not row.numbers:
            at = 0 if _files_named(row.cells[-1], spellings) else at
        name = row.cells[-1 if at == 0 else 0]
        files = _files_named(name, spellings)
        if len(files) > 1:
            hint = "Give each name with its subfolder and its suffix."
            raise InputError(f"{path}, line {row.line}: several files are called {name}.", hint)
        for file in files:
            if listed.setdefault(file, row.cell(at)) != row.cell(at):
                raise InputError(f"{path}, line {row.line}: {name} has another label above.")
    # Rows of numbers are one-hot, although files may be called 0 and 1.
    return {} if _are_only_labels(rows) else listed


def _files_named(name: str, spellings: dict[str, set[Path]]) -> set[Path]:
    parts = name.replace("\\", "/").casefold().split("/")
    keys = ("/".join(parts[at:]) for at in range(len(parts)))
    return next((spellings[key] for key in keys if key in spellings), set())


def _by_file(path: Path, listed: dict[Path, str], dataset: Dataset) -> GivenLabels:
    files = [file for file in dataset.files if file]
    if missing := list(dict.fromkeys(file for file in files if not listed.get(file))):
        more = f", nor for {len(missing) - 1:,} more" * (len(missing) > 1)
        raise InputError(f"{path} has no label for {missing[0]}{more}.")
    values = np.array([listed[file] for file in files])
    return GivenLabels(path, values, are_text=True, phrases=("matched by the files' names",))
