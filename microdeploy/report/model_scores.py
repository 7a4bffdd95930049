"""One model's row of an evaluation, from what it answered."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from microdeploy.config.options import Task
from microdeploy.metadata import Metadata
from microdeploy.report.evaluation import Mistake, ModelScore
from microdeploy.validate.answers import Answer
from microdeploy.validate.samples import Sample
from microdeploy.validate.scoring import confusion, errors, interval


@dataclass(frozen=True)
class Outcome:
    model: Path
    board: str
    metadata: Metadata
    answer: Answer
    results: list[Sample]
    # For each sample, its class or its row of a regression's values. None without labels.
    right: np.ndarray | None

    @property
    def values(self) -> np.ndarray:
        return self.answer.real_values(self.results)

    def pair(self, first: "Outcome") -> tuple[np.ndarray, np.ndarray]:
        """A regression's right values, and its own."""
        return first.values if self.right is None else self.right, self.values


def model_score(
    outcome: Outcome, first: Outcome, task: Task, places: dict[int, str | None]
) -> ModelScore:
    """`places` has each sample's number in the data, and its file if that is one of many."""
    memory, answer, values = outcome.metadata.memory, outcome.answer, outcome.values
    is_comparable = values.shape == first.values.shape and "class" not in (
        answer.form,
        first.answer.form,
    )
    score = ModelScore(
        model=str(outcome.model),
        name=outcome.metadata.name,
        board=outcome.board,
        output=answer.port.name,
        ram_bytes=memory.ram_bytes,
        constants_bytes=memory.constants_bytes,
        differences=errors(first.values, values)
        if is_comparable and outcome is not first
        else None,
    )
    if task == "regression":
        return (
            score if outcome.right is None else replace(score, errors=errors(outcome.right, values))
        )
    found, leading = answer.found(outcome.results), first.answer.found(first.results)
    if answer.names != first.answer.names and set(answer.names) == set(first.answer.names):
        # The same classes, which the two models number differently.
        numbers = dict(zip(answer.names, answer.classes or (), strict=False))
        leading = np.array(
            [numbers.get(first.answer.name_of(x) or "", -1) for x in leading.tolist()]
        )
    right = leading if outcome.right is None else outcome.right
    classes, matrix = confusion(right, found, answer.name_of)
    names = {item.number: item.name for item in classes}
    rows = zip(places.items(), right.tolist(), found.tolist(), strict=True)
    mistakes = tuple(
        Mistake(sample=number, file=file, label=names[label], found=names[own])
        for (number, file), label, own in rows
        if label != own
    )
    score = replace(
        score,
        agreement=float(np.mean(found == leading)),
        classes=classes,
        confusion=matrix,
        mistakes=mistakes,
    )
    if outcome.right is None:
        return score
    accuracy = float(np.mean(found == right))
    return replace(score, accuracy=accuracy, interval=interval(accuracy, len(found)))
