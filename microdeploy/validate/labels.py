"""The right class of each sample, and how often a model finds it."""

import logging
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from microdeploy.config.options import Choices
from microdeploy.errors import InputError, suggestion
from microdeploy.metadata import Metadata, Port
from microdeploy.names import loosely
from microdeploy.validate.answers import Answer, answer_of, any_answer, judged_output
from microdeploy.validate.data_files import announce
from microdeploy.validate.datasets import Dataset, GivenLabels
from microdeploy.validate.samples import Sample
from microdeploy.validate.text_rows import NUMBER

_log = logging.getLogger(__name__)

_SPLITS = re.compile(r"train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval", re.I)
_LISTED = 12


class UnmatchedLabelsError(InputError):
    """Nothing says which class a name stands for."""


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
        answer, right = self.answer.settled_by(reference), self.classes[: len(reference)]
        found = [answer.found(results) for results in (device, reference)]
        if not answer.classes and not np.isin(found[1], self.classes).any():
            _log.warning("%s never gave a class that the labels have.", answer.port.name)
        return Accuracy(*(float(np.mean(answers == right)) for answers in found))


def labels_to_validate(
    dataset: Dataset, metadata: Metadata, model: Path, choices: Choices
) -> Labels | None:
    """Labels that only came with the data do not stand in the way where they name no classes."""
    if (given := dataset.labels) is None:
        return None
    count = len(dataset.samples)
    answer = any_answer(metadata, judged_output(metadata, choices.labels_output), model)
    if not choices.labels and given.are_text and are_quantities(given, answer, count):
        _log.info("The labels of %s are no classes. `evaluate` measures a regression.", given.path)
        return None
    try:
        return fit_labels(given, count, metadata, model, choices.labels_output)
    except UnmatchedLabelsError as error:
        if not given.are_implied:
            raise
        _log.warning("Accuracy is not measured. %s %s", error.message, error.hint)
        return None


def fit_labels(
    given: GivenLabels, count: int, metadata: Metadata, model: Path, output: str | None
) -> Labels:
    """From names, class numbers or one-hot rows, for `count` samples."""
    answer = answer_of(metadata, judged_output(metadata, output), model)
    path, labels = given.path, as_numbers(given.values)
    width = len(answer.classes) if answer.classes else labels.size // count
    is_numeric = labels.dtype.kind in "biuf"
    if not is_numeric and labels.dtype.kind != "U":
        raise InputError(f"The labels in {path} are {labels.dtype}, not class numbers or names.")
    if (
        is_numeric
        and width > 1
        and labels.size == count * width
        and (labels.ndim > 1 or count == 1)
    ):
        positions = labels.reshape(count, width).argmax(axis=1)
        labels = np.array(answer.classes or range(width))[positions]
        given = replace(given, values=labels, are_text=False)
    if labels.size != count:
        is_one_over = given.are_text and len(labels) == count + 1
        hint = "If its first row is a header, remove it or give --data-header." * is_one_over
        raise InputError(f"{path} has {labels.size} labels, for {count} samples.", hint)
    if not is_numeric or (given.are_text and _are_names(given.values, answer)):
        labels, answer = _by_name(
            path, (given.values if is_numeric else labels).astype(str), answer
        )
    elif answer.form in ("logit", "score") and np.isin(labels, (-1, 1)).all():
        labels = labels > 0
    others = [port.name for port in metadata.outputs if port is not answer.port]
    is_guess = bool(others) and not (output or answer.port.class_names or answer.form == "class")
    advice = f"If the labels belong to {' or '.join(map(repr, others))}, give --labels-output NAME."
    _check_classes(path, labels.ravel(), answer, advice * is_guess)
    announce(path, count, "label", *given.phrases, f"for {answer}")
    if is_guess:
        _log.warning("Accuracy goes by the first output, '%s'. %s", answer.port.name, advice)
    return Labels(labels.ravel().astype(np.int64), answer)


def as_numbers(values: np.ndarray) -> np.ndarray:
    """Text that is all numbers becomes them. Anything else stays as it is."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, errors="replace")
    if values.dtype.kind == "U" and all(map(NUMBER.fullmatch, values.ravel())):
        with suppress(ValueError):
            return np.char.replace(values, ",", ".").astype(np.float64)
    return values


def _are_names(numbers: np.ndarray, answer: Answer) -> bool:
    return set(numbers.astype(str).ravel()) <= set(answer.names)


def _by_name(path: Path, texts: np.ndarray, answer: Answer) -> tuple[np.ndarray, Answer]:
    distinct = sorted(set(texts.ravel().tolist()))
    if all(map(_SPLITS.fullmatch, distinct)) and path.is_dir() and distinct[0] not in answer.names:
        raise UnmatchedLabelsError(
            f"The subfolders of {path} are parts of a data set, and no classes.",
            f"Name one, such as {path / distinct[0]}.",
        )
    if not answer.names:
        answer = _in_sorted_order(path, distinct, answer)
    classes = answer.classes or range(len(answer.names))
    numbers = {text: classes[_position(path, text, answer.names)] for text in distinct}
    return np.array([numbers[text] for text in texts.ravel().tolist()]), answer


def _in_sorted_order(path: Path, names: list[str], answer: Answer) -> Answer:
    """As Keras, torchvision and scikit-learn number the classes that they train on."""
    if len(names) != len(answer.classes or ()):
        names = sorted({loosely(name): name for name in names}.values(), key=loosely)
    if len(names) != len(answer.classes or ()):
        count = f"{len(answer.classes)} classes" if answer.classes else "classes"
        raise UnmatchedLabelsError(
            f"{path} has {len(names)} different labels ({_listed(names)}), and the {count} of "
            f"'{answer.port.name}' have no names.",
            "Give --class-names FILE, with one name a line in the model's order.",
        )
    _log.warning(
        f"The model's classes have no names, so the labels of {path} are taken in sorted order: "
        f"{_listed(names)}. If it was trained with another, give --class-names FILE."
    )
    return replace(answer, names=tuple(names))


def _position(path: Path, text: str, names: tuple[str, ...]) -> int:
    for spelling in (str, loosely):
        found = [at for at, name in enumerate(names) if spelling(name) == spelling(text)]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"{path} has the label '{text}', and the classes {found[0]} and {found[1]} both "
                "have that name.",
                "Give the classes names that differ, or use their numbers as labels.",
            )
    if text.isdecimal() and int(text) < len(names) and not any(map(str.isdecimal, names)):
        return int(text)
    raise InputError(
        f"{path} has the label '{text[:60]}', which is none of the model's classes.",
        f"{suggestion(text, names)}They are: {_listed(names)}.",
    )


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_LISTED])) + "..." * (len(items) > _LISTED)


def _check_classes(path: Path, labels: np.ndarray, answer: Answer, hint: str) -> None:
    classes, numbers = answer.classes, labels.astype(np.float64)
    if classes is None:
        if (broken := numbers[~np.isfinite(numbers) | (numbers != np.round(numbers))]).size:
            raise InputError(f"{path} has the label {broken[0]:g}, which is no class number.")
    elif (strangers := numbers[~np.isin(numbers, classes)]).size:
        listed = _listed(classes)
        if classes == tuple(range(len(classes))):
            listed = f"0 to {len(classes) - 1}"
            if np.isin(numbers - 1, classes).all():
                hint = f"If the labels count from 1, subtract 1. {hint}".strip()
        raise InputError(
            f"{path} has the label {strangers[0]:g}, and the output '{answer.port.name}' has the "
            f"classes {listed}.",
            hint,
        )


def are_quantities(given: GivenLabels, answer: Answer, count: int) -> bool:
    """Whether they are a regression's targets: as many as the output holds, and no classes."""
    port = answer.port
    values, size = as_numbers(given.values), math.prod(port.shape)
    if values.dtype.kind not in "iuf" or values.size != count * size or port.class_names:
        return False
    rows = values.reshape(count, size)
    if size > 1:
        return not (rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=0.01))
    if answer.form == "class":
        return bool(np.any(rows != np.round(rows)))
    return not (np.isin(rows, (0, 1)).all() or np.isin(rows, (-1, 1)).all())


def fit_quantities(given: GivenLabels, port: Port, count: int) -> np.ndarray:
    """A regression's targets, as a row for each sample."""
    values, size = as_numbers(given.values), math.prod(port.shape)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"The labels of {given.path} are not all numbers, as a regression's are.")
    if values.size != count * size:
        raise InputError(
            f"{given.path} has {values.size:,} values, and the output '{port.name}' gives {size:,} "
            f"for each of {count:,} samples."
        )
    announce(given.path, count, "label", *given.phrases, f"for the values of '{port.name}'")
    return values.reshape(count, size).astype(np.float64)
