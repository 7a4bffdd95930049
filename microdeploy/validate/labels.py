"""The right class of each sample, and how often a model finds it."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from microdeploy.config.options import Choices
from microdeploy.errors import InputError, suggestion
from microdeploy.metadata import Metadata
from microdeploy.validate.answers import Answer, answer_of
from microdeploy.validate.data_files import LABELS_ARRAY, DataFile, announce, kind_of, open_data
from microdeploy.validate.number_tables import read_table
from microdeploy.validate.samples import Sample

_log = logging.getLogger(__name__)

# How far beyond 0 to 1 rounding may take a probability.
_ROUNDING = 0.01


@dataclass(frozen=True)
class Accuracy:
    """Shares of the samples, from 0 to 1."""

    device: float
    reference: float


@dataclass(frozen=True)
class Labels:
    # One for each sample.
    classes: np.ndarray
    answer: Answer

    def __getitem__(self, samples: Any) -> "Labels":
        return replace(self, classes=self.classes[samples])

    def accuracy(self, device: list[Sample], reference: list[Sample]) -> Accuracy:
        """Of the first samples, as many as there are results."""
        sides = [self.answer.real_values(results) for results in (device, reference)]
        right = self.classes[: len(reference)]
        if self.answer.form == "scores":
            found = [values.argmax(axis=1) for values in sides]
        elif self.answer.form == "class":
            found = [np.rint(values[:, 0]) for values in sides]
            if not self.answer.classes and not np.isin(found[1], self.classes).any():
                _log.warning("%s never gave a class that the labels have.", self.answer.port.name)
        else:
            threshold = self._threshold(sides[1])
            found = [values[:, 0] > threshold for values in sides]
        return Accuracy(*(float(np.mean(answers == right)) for answers in found))

    def _threshold(self, scores: np.ndarray) -> float:
        is_logit = self.answer.form == "logit" or np.any(np.abs(scores - 0.5) > 0.5 + _ROUNDING)
        what, threshold = ("logit", 0.0) if is_logit else ("probability", 0.5)
        _log.info(
            "'%s' is taken as a %s: class 1 above %g.", self.answer.port.name, what, threshold
        )
        return threshold


def open_labels(data: DataFile | None, choices: Choices) -> DataFile | None:
    """A file of their own, or else the samples' own archive if it has some."""
    path = choices.labels
    if data is None:
        if path:
            raise InputError("--labels needs the samples that they belong to.", "Add --data FILE.")
        return None
    if path is None:
        return data if data.kind == ".npz" and LABELS_ARRAY in data.content else None
    if kind_of(path) not in (".npy", ".npz"):
        # The number of samples will settle whether a first row of numbers is a header.
        return DataFile(path, ".csv", read_table(path), choices)
    file = open_data(path, choices)
    if file.kind == ".npz" and len(file.content) != 1 and LABELS_ARRAY not in file.content:
        raise InputError(f"{path} has several arrays, and none is named {LABELS_ARRAY}.")
    return file


def fit_labels(file: DataFile, metadata: Metadata, sample_count: int, model: Path) -> Labels | None:
    """From class numbers or one-hot rows. None if the array is one of the model's inputs."""
    choices, path = file.choices, file.path
    if not choices.labels and any(port.name == LABELS_ARRAY for port in metadata.inputs):
        return None
    labels, skipped = _array(file, sample_count)
    if labels.dtype.kind not in "biuf":
        raise InputError(f"The labels in {path} are {labels.dtype}, not class numbers.")
    answer = answer_of(metadata, _output_index(metadata, choices.labels_output), model)
    width = len(answer.classes) if answer.classes else labels.size // sample_count
    if width > 1 and labels.size == sample_count * width and (labels.ndim > 1 or sample_count == 1):
        positions = labels.reshape(sample_count, width).argmax(axis=1)
        labels = np.array(answer.classes or range(width))[positions]
    if labels.size != sample_count:
        is_one_over = file.kind == ".csv" and len(labels) == sample_count + 1
        hint = "If its first row is a header, remove it or give --data-header." * is_one_over
        raise InputError(f"{path} has {labels.size} labels, for {sample_count} samples.", hint)
    if answer.form in ("logit", "score") and np.isin(labels, (-1, 1)).all():
        labels = labels > 0
    others = [port.name for port in metadata.outputs if port is not answer.port]
    is_guess = bool(others) and not choices.labels_output and answer.form != "class"
    advice = f"If the labels belong to {' or '.join(map(repr, others))}, give --labels-output NAME."
    _check_classes(path, labels.ravel(), answer, advice * is_guess)
    announce(path, sample_count, "label", *[f"skipped {skipped}"] * bool(skipped), f"for {answer}")
    if is_guess:
        _log.warning("Accuracy goes by the first output, '%s'. %s", answer.port.name, advice)
    return Labels(labels.ravel(), answer)


def _array(file: DataFile, sample_count: int) -> tuple[np.ndarray, str]:
    """With a phrase on what was skipped."""
    if file.kind == ".npz":
        return file.array(file.content[0] if len(file.content) == 1 else LABELS_ARRAY), ""
    if file.kind == ".npy":
        return file.content, ""
    table = file.content
    if file.choices.data_header is not None and len(table.values) != sample_count:
        table = read_table(file.path, file.choices.data_header)
    return table.values, table.skipped


def _output_index(metadata: Metadata, name: str | None) -> int:
    names = [port.name for port in metadata.outputs]
    if name is not None and name not in names:
        hint = f"{suggestion(name, names)}Its outputs are: {', '.join(names)}."
        raise InputError(f"--labels-output: the model has no output '{name}'.", hint)
    return 0 if name is None else names.index(name)


def _check_classes(path: Path, labels: np.ndarray, answer: Answer, hint: str) -> None:
    classes, numbers = answer.classes, labels.astype(np.float64)
    if classes is None:
        if (broken := numbers[~np.isfinite(numbers) | (numbers != np.round(numbers))]).size:
            raise InputError(f"{path} has the label {broken[0]:g}, which is no class number.")
    elif (strangers := numbers[~np.isin(numbers, classes)]).size:
        listed = ", ".join(map(str, classes[:12])) + "..." * (len(classes) > 12)
        if classes == tuple(range(len(classes))):
            listed = f"0 to {len(classes) - 1}"
            if np.isin(numbers - 1, classes).all():
                hint = f"If the labels count from 1, subtract 1. {hint}".strip()
        raise InputError(
            f"{path} has the label {strangers[0]:g}, and the output '{answer.port.name}' has the "
            f"classes {listed}.",
            hint,
        )
