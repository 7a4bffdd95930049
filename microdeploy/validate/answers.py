"""Reads the class that a model found from its outputs."""

import logging
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from microdeploy.emit.class_names import class_axis, output_named
from microdeploy.emit.output_forms import Form, form_of, has_class_column
from microdeploy.errors import InputError
from microdeploy.metadata import Metadata, Port
from microdeploy.validate.samples import Sample

_log = logging.getLogger(__name__)

# How far beyond 0 to 1 rounding may take a probability.
_ROUNDING = 0.01
# A few scores may have the shape of the input by chance.
_MOST_LIKE_THE_INPUT = 16
# One name, or a list where an output has several answers. None is a number without a name.
Named = str | list[str | None] | None


@dataclass(frozen=True)
class Answer:
    # The output's position.
    index: int
    port: Port
    form: Form
    # In the order of the scores. None if the model does not tell.
    classes: tuple[int, ...] | None
    # In that order too, if they have any.
    names: tuple[str, ...] = ()

    def __str__(self) -> str:
        what = {"scores": "the largest score", "class": "the class number"}
        return f"{what.get(self.form, 'the lone score')} in '{self.port.name}'"

    def real_values(self, results: list[Sample]) -> np.ndarray:
        """A row for each sample."""
        stored = np.array([result[self.index].ravel() for result in results], np.float64)
        return (stored - (self.port.zero_point or 0)) * (self.port.scale or 1)

    def settled_by(self, results: list[Sample]) -> Self:
        """A lone score that leaves 0 to 1 is a logit."""
        if self.form not in ("logit", "score"):
            return self
        is_beyond = np.any(np.abs(self.real_values(results) - 0.5) > 0.5 + _ROUNDING)
        is_logit = self.form == "logit" or is_beyond
        what = "logit: class 1 above 0" if is_logit else "probability: class 1 above 0.5"
        _log.info("'%s' is taken as a %s.", self.port.name, what)
        return replace(self, form="logit") if is_logit else self

    def found(self, results: list[Sample]) -> np.ndarray:
        """The class of each sample."""
        values = self.real_values(results)
        if self.form == "scores":
            return np.asarray(values.argmax(axis=1))
        if self.form == "class":
            return np.nan_to_num(np.rint(values[:, 0]), nan=-1).astype(np.int64)
        return (values[:, 0] > (0 if self.form == "logit" else 0.5)).astype(np.int64)

    def name_of(self, number: int) -> str | None:
        classes = self.classes if self.form == "class" and self.classes else range(len(self.names))
        return self.names[classes.index(number)] if self.names and number in classes else None


def judged_output(metadata: Metadata, name: str | None) -> int:
    """The one of --labels-output, or else the first with class names, or else the first."""
    if name is not None:
        return output_named(metadata, name)
    first = metadata.outputs[0]
    if math.prod(first.shape) == 1 and np.dtype(first.dtype).kind in "iu" and first.scale is None:
        return 0
    return next((at for at, port in enumerate(metadata.outputs) if port.class_names), 0)


def answer_of(metadata: Metadata, index: int, model: Path) -> Answer:
    """For a sample that has one label."""
    answer = any_answer(metadata, index, model)
    size, name = math.prod(answer.port.shape), answer.port.name
    if size > 1 and answer.form == "class":
        raise InputError(
            f"The output '{name}' holds {size} class numbers, and a sample has one label.",
            "Name an output of scores with --labels-output, or leave out the labels.",
        )
    if answer.form == "scores" and len(answer.names) not in (0, size):
        raise InputError(
            f"The output '{name}' holds {size // len(answer.names)} sets of scores, and a sample "
            "has one label."
        )
    return answer


def gives_quantities(metadata: Metadata, answer: Answer) -> bool:
    """Without labels, the output's shape and its last operators must tell."""
    size, extents = math.prod(answer.port.shape), sum(extent > 1 for extent in answer.port.shape)
    if extents > 1 or (answer.form == "class" and size > 1):
        return True
    last = " ".join(op.type.lower() for item in metadata.functions[-2:] for op in item.source_ops)
    if answer.names or answer.form == "class" or re.search("softmax|classifier", last):
        return False
    if size == 1:
        return not re.search("sigmoid|logistic", last)
    # An autoencoder gives its input back.
    is_like_input = any(port.shape == answer.port.shape for port in metadata.inputs)
    return "regressor" in last or (is_like_input and size > _MOST_LIKE_THE_INPUT)


def plain_answer(metadata: Metadata, index: int) -> Answer:
    """For an output that holds quantities, and names no class."""
    return Answer(index, metadata.outputs[index], "scores", None)


def any_answer(metadata: Metadata, index: int, model: Path) -> Answer:
    port, (form, classes) = metadata.outputs[index], form_of(metadata, index, model)
    names = port.class_names
    if form == "class" and names:
        classes = tuple(range(len(names)))
    elif form == "class" and classes:
        # Classes such as 10, 20 and 30 have their names on the output of their scores.
        lists = (other.class_names for other in metadata.outputs)
        names = next((item for item in lists if len(item) == len(classes)), [])
    return Answer(index, port, form, classes, tuple(names))


def named_classes(metadata: Metadata, model: Path, results: list[Sample]) -> list[list[Named]]:
    """For each sample, for each output, the name of the class that it found."""
    if not any(port.class_names for port in metadata.outputs):
        return [[None] * len(metadata.outputs) for _ in results]
    answers = (any_answer(metadata, index, model) for index in range(len(metadata.outputs)))
    return list(map(list, zip(*(_names(answer, results) for answer in answers), strict=True)))


def _names(answer: Answer, results: list[Sample]) -> list[Named]:
    if not answer.names:
        return [None] * len(results)
    if answer.form == "scores":
        axis = class_axis(answer.port.shape, len(answer.names))
        rows = [result[answer.index].argmax(axis).ravel() for result in results]
    elif answer.form == "class":
        numbers = np.nan_to_num(np.rint(answer.real_values(results)), nan=-1)
        rows = list(numbers[:, 1::3] if has_class_column(answer.port) else numbers)
    else:
        rows = list(answer.settled_by(results).found(results)[:, None])
    named = [[answer.name_of(int(number)) for number in row.tolist()] for row in rows]
    return [row[0] if len(row) == 1 else row for row in named]
