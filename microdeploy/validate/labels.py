"""The right class of each sample, and how often a model finds it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError, reading
from microdeploy.metadata import Metadata
from microdeploy.validate.data_files import DAMAGE, LABELS_ARRAY, kind_of
from microdeploy.validate.number_tables import read_table
from microdeploy.validate.samples import Port, Sample


@dataclass(frozen=True)
class Accuracy:
    """Shares of the samples, from 0 to 1."""

    device: float
    reference: float


def find_labels(
    data: Path | None, labels: Path | None, metadata: Metadata, sample_count: int
) -> np.ndarray | None:
    """From a file of their own, or else from among the samples."""
    if labels and not data:
        raise InputError("--labels needs the samples that they belong to.", "Add --data FILE.")
    if not data or not (labels or _has_labels(data, metadata.inputs)):
        return None
    return _read_labels(labels or data, sample_count, metadata.outputs[0])


def _has_labels(data: Path, inputs: Sequence[Port]) -> bool:
    if kind_of(data) != ".npz" or any(port.name == LABELS_ARRAY for port in inputs):
        return False
    with np.load(data) as archive:
        return LABELS_ARRAY in archive.files


def _read_labels(path: Path, sample_count: int, output: Port) -> np.ndarray:
    """Class numbers, or one-hot rows, for the scores in `output`."""
    classes = max(math.prod(output.shape), 2)
    labels = _read_array(path)
    if labels.dtype.kind not in "biuf":
        raise InputError(f"The labels in {path} are {labels.dtype}, not class numbers.")
    if labels.size == sample_count * classes and (labels.ndim > 1 or sample_count == 1):
        labels = labels.reshape(sample_count, classes).argmax(axis=1)
    if labels.size != sample_count:
        raise InputError(f"{path} has {labels.size} labels, for {sample_count} samples.")
    if (strangers := labels[~np.isin(labels, range(classes))]).size:
        raise InputError(
            f"{path} has the label {strangers[0]:g}, and the output '{output.name}' has the "
            f"classes 0 to {classes - 1}."
        )
    return labels.ravel()


def share_right(results: list[Sample], labels: np.ndarray, output: Port) -> float:
    """By the first output's largest score. A lone score is the probability of class 1."""

    def answer(scores: np.ndarray) -> int:
        if scores.size > 1:
            return int(scores.argmax())
        return int((scores.item() - (output.zero_point or 0)) * (output.scale or 1) > 0.5)

    return float(np.mean([answer(result[0]) for result in results] == labels[: len(results)]))


def _read_array(path: Path) -> np.ndarray:
    kind = kind_of(path)
    if kind not in (".npy", ".npz"):
        return read_table(path)
    with reading(path, *DAMAGE):
        if kind == ".npy":
            return np.asarray(np.load(path))
        with np.load(path) as archive:
            if len(archive.files) > 1 and LABELS_ARRAY not in archive.files:
                raise InputError(f"{path} has several arrays, and none is named {LABELS_ARRAY}.")
            return archive[archive.files[0] if len(archive.files) == 1 else LABELS_ARRAY]
