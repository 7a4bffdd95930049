"""The samples of data files and folders, with the labels that come with them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from microdeploy.config.options import Choices
from microdeploy.errors import InputError, reading
from microdeploy.progress import working_on
from microdeploy.validate.data_files import LABELS_ARRAY, DataFile, announce, open_data, samples_in
from microdeploy.validate.folders import Folder, gathered_remarks, open_folder
from microdeploy.validate.samples import Port, Sample
from microdeploy.validate.table_columns import label_column
from microdeploy.validate.text_rows import NoSuchColumnError

Source = DataFile | Folder

_PHRASES_SHOWN = 4


@dataclass(frozen=True)
class GivenLabels:
    """As the user has them: numbers, rows of numbers, or names."""

    path: Path
    values: np.ndarray
    # Whether they were only found, in subfolders or in a column that no flag names.
    are_implied: bool = False
    # Whether they were typed, so that a number among them may be a class's name.
    are_text: bool = False
    # On how they were read.
    phrases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]
    # For each sample, its file. None where each input has a file of its own.
    files: list[Path | None]
    labels: GivenLabels | None = None


def open_source(path: Path, choices: Choices) -> Source:
    return open_folder(path, choices) if path.is_dir() else open_data(path, choices)


def open_unlabelled(path: Path, choices: Choices) -> Source:
    """For work that needs no labels, so a file may lack the column that a project names."""
    try:
        return open_source(path, choices)
    except NoSuchColumnError:
        return open_source(path, replace(choices, label_column=None))


def source_digest(path: Path, choices: Choices) -> str:
    """Changes with any file that is read, and with the options that say how."""
    how = choices.data_header, choices.data_pixels, choices.data_values, choices.label_column
    digest = hashlib.sha256(repr(how).encode())
    for file in open_folder(path, choices).files if path.is_dir() else [path]:
        with reading(file):
            digest.update(hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()


def dataset_in(sources: Sequence[Source], ports: Sequence[Port]) -> Dataset:
    """Several sources follow one another, or else each is for one input, and have no labels."""
    if len(sources) == 1:
        return _dataset(sources[0], ports)
    if len(sources) == len(ports) and not any(_holds_all(source, ports) for source in sources):
        columns = [_dataset(x, [port]).samples for x, port in zip(sources, ports, strict=True)]
        if len(set(counts := list(map(len, columns)))) > 1:
            raise InputError(f"The inputs have different numbers of samples: {counts}.")
        samples = [[array for (array,) in row] for row in zip(*columns, strict=True)]
        return Dataset(samples, [None] * len(samples))
    parts = [_dataset(source, ports) for source in sources]
    samples = [sample for part in parts for sample in part.samples]
    return Dataset(samples, [file for part in parts for file in part.files])


def _holds_all(source: Source, ports: Sequence[Port]) -> bool:
    if isinstance(source, Folder):
        return source.files[0].suffix.lower() == ".npz"
    if source.kind == ".csv":
        return {port.name for port in ports} <= {column.name for column in source.content.columns}
    return source.kind == ".npz"


def _dataset(source: Source, ports: Sequence[Port]) -> Dataset:
    if isinstance(source, Folder):
        return _of_folder(source, ports)
    samples = samples_in([source], ports)
    return Dataset(samples, [source.path] * len(samples), _own_labels(source, ports, len(samples)))


def _own_labels(file: DataFile, ports: Sequence[Port], count: int) -> GivenLabels | None:
    if file.kind == ".npz" and LABELS_ARRAY in set(file.content) - {port.name for port in ports}:
        return GivenLabels(file.path, file.array(LABELS_ARRAY))
    column = label_column(file.path, file.content, ports) if file.kind == ".csv" else None
    if column is None:
        return None
    if column.is_text and (empty := np.flatnonzero(column.cells == "")).size:
        raise InputError(f"{file.path}, line {file.content.lines[empty[0]]}: {column} is empty.")
    # A sample may take several rows, which then all have its label.
    rows = column.cells.reshape(count, -1)
    if rows.shape[1] > 1 and (mixed := np.flatnonzero((rows != rows[:, :1]).any(axis=1))).size:
        line = file.content.lines[mixed[0] * rows.shape[1]]
        raise InputError(
            f"{file.path}: the {rows.shape[1]} rows from line {line} are one sample, and differ "
            f"in {column}."
        )
    return GivenLabels(file.path, rows[:, 0], file.content.label is None, are_text=True)


def _of_folder(folder: Folder, ports: Sequence[Port]) -> Dataset:
    with working_on(f"Reading {folder.path}"), gathered_remarks() as phrases:
        parts = [_dataset(open_data(file, folder.choices), ports) for file in folder.files]
    samples = [sample for part in parts for sample in part.samples]
    classes, own = folder.classes, [part.labels for part in parts if part.labels]
    where = f"from {len(parts):,} file{'s' * (len(parts) > 1)}"
    where += f" in {len(set(classes))} subfolder{'s' * (len(set(classes)) > 1)}" if classes else ""
    folder.warn_of_skipped()
    announce(folder.path, len(samples), "sample", where, *list(phrases)[:_PHRASES_SHOWN])
    labels = None
    if len(own) == len(parts) and len({item.values.shape[1:] for item in own}) == 1:
        values = np.concatenate([np.atleast_1d(item.values) for item in own])
        labels = replace(own[0], path=folder.path, values=values)
    elif classes:
        values = np.repeat(classes, [len(part.samples) for part in parts])
        labels = GivenLabels(folder.path, values, are_implied=True, are_text=True)
    return Dataset(samples, [file for part in parts for file in part.files], labels)
