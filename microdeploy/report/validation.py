"""The outcome of a validation, and how it prints."""

from dataclasses import dataclass
from itertools import takewhile

from microdeploy.metadata import Operator, labels
from microdeploy.report.tables import Block, Table, as_text
from microdeploy.validate.comparison import Difference
from microdeploy.validate.labels import Accuracy
from microdeploy.validate.layers import LayerResult

_MISMATCHES_SHOWN = 5


@dataclass(frozen=True)
class Mismatch:
    sample: int
    output: str
    difference: Difference


@dataclass(frozen=True)
class Validation:
    """It is true if it passed, and prints as `validate` does."""

    model: str
    board: str
    reference: str
    tolerance: str
    samples: int
    largest_error: float
    mismatches: tuple[Mismatch, ...]
    notes: tuple[str, ...] = ()
    layers: tuple[LayerResult, ...] = ()
    first_difference: LayerResult | None = None
    accuracy: Accuracy | None = None

    @property
    def passed(self) -> bool:
        return not self.mismatches and not self.first_difference

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"Reference: {self.reference}", f"Tolerance: {self.tolerance}"]
        lines += [f"Note: {note}" for note in self.notes]
        for mismatch in self.mismatches[:_MISMATCHES_SHOWN]:
            worst = mismatch.difference
            lines.append(
                f"  sample {mismatch.sample}, {mismatch.output}: {worst.wrong_elements} elements "
                f"differ; at {list(worst.index)} the board has {worst.actual}, not {worst.expected}"
            )
        if self.layers:
            lines.append(f"\n{as_text(_layer_blocks(self.layers, self.first_difference))}\n")
        if accuracy := self.accuracy:
            lines.append(
                f"Accuracy: {accuracy.device:.2%} on the board, "
                f"{accuracy.reference:.2%} in the reference"
            )
        agreeing = self.samples - len({mismatch.sample for mismatch in self.mismatches})
        lines.append(
            f"{'PASS' if self.passed else 'FAIL'}: {self.model} on {self.board} agrees on "
            f"{agreeing} of {self.samples} samples (largest difference: {self.largest_error:.3g})"
            + (", but a layer differs" if self.first_difference and not self.mismatches else "")
        )
        return "\n".join(lines)


def _layer_blocks(layers: tuple[LayerResult, ...], first: LayerResult | None) -> list[Block]:
    rows = [
        [
            *(layer.function, labels(_operators(layer)), layer.verdict),
            f"{layer.difference.error:.3g}" if layer.difference else "",
        ]
        for layer in layers
    ]
    table = Table(("Function", "Source operators", "Verdict", "Largest difference"), rows)
    if first:
        return [table, _describe(first, layers)]
    checked = sum(layer.verdict == "agrees" for layer in layers)
    if not checked:
        return [table, "No function could be compared: the reference has no tensor for any."]
    rest = " The reference has no tensor for the others." * (checked < len(layers))
    return [table, f"{checked} of {len(layers)} functions were compared, and all agree.{rest}"]


def _operators(layer: LayerResult) -> list[Operator]:
    return [Operator(**op) for op in layer.source_ops]


def _describe(first: LayerResult, layers: tuple[LayerResult, ...]) -> str:
    worst = first.difference
    assert worst is not None
    sources = ", ".join(f"{op} '{op.name}'" for op in _operators(first))
    text = (
        f"The first function that differs is {first.function} ({sources}). In sample "
        f"{first.sample}, {worst.wrong_elements} of its elements differ; at {list(worst.index)} "
        f"the board has {worst.actual}, not {worst.expected}."
    )
    earlier = reversed(layers[: layers.index(first)])
    if unchecked := list(takewhile(lambda layer: layer.verdict == "unchecked", earlier)):
        names = ", ".join(layer.function for layer in reversed(unchecked))
        text += f" The cause may also lie in what ran unchecked before it: {names}."
    return text
