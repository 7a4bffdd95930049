"""A device's results against an outside reference's."""

from dataclasses import dataclass, replace
from pathlib import Path

from microdeploy.device.tracer import Trace
from microdeploy.errors import InputError
from microdeploy.metadata import Metadata
from microdeploy.progress import working_on
from microdeploy.report.layer_table import layer_blocks
from microdeploy.report.tables import as_text
from microdeploy.stages.build import build_firmware
from microdeploy.stages.plugins import reference_answers, stand_ins
from microdeploy.stages.run import run_samples
from microdeploy.stages.settings import Settings
from microdeploy.stages.tracing import TRACING, trace_samples
from microdeploy.validate.comparison import Difference
from microdeploy.validate.data_files import read_samples
from microdeploy.validate.golden import load_golden, save_golden
from microdeploy.validate.labels import Accuracy, find_labels, measure_accuracy
from microdeploy.validate.layers import LayerResult, compare_layers, first_difference
from microdeploy.validate.references import Job, differences, judge
from microdeploy.validate.samples import Sample, random_samples

_DEFAULT_SAMPLES = 8
_SAMPLES_WITH_STATE = 50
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
            lines.append(f"\n{as_text(layer_blocks(self.layers, self.first_difference))}\n")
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


def validate_model(
    settings: Settings, seed: int = 0, save_to: Path | None = None, per_layer: bool = False
) -> Validation:
    """`save_to` names a golden file to write."""
    choices = settings.choices
    if choices.golden and (choices.data or save_to or per_layer):
        other = "--data" if choices.data else "--save-golden" if save_to else "--per-layer"
        raise InputError(f"--golden brings its own inputs and results, so {other} cannot apply.")
    if save_to and save_to.resolve() in [p.resolve() for p in (settings.model, choices.data) if p]:
        raise InputError(f"--save-golden would replace {save_to}.", "Name a new file.")
    firmware = build_firmware(settings, TRACING if per_layer else None)
    metadata = firmware.project.metadata
    given = read_samples([choices.data], metadata.inputs) if choices.data else []
    labels = find_labels(choices.data, choices.labels, metadata, len(given))
    traces: list[Trace] = []
    if choices.golden:
        samples, expected = load_golden(choices.golden, settings.model, metadata)
        samples = samples[: choices.samples]
        expected = replace(expected, outputs=expected.outputs[: choices.samples])
        results = run_samples(firmware, settings, samples)
    else:
        samples = given[: choices.samples] or _random(choices.samples, metadata, seed)
        job = Job(settings.model, samples, len(metadata.outputs), per_layer)
        job = replace(job, stand_ins=stand_ins(metadata, settings.options))
        with working_on("Running the reference"):
            expected = reference_answers(job, metadata)
        if per_layer:
            results, traces = trace_samples(firmware, settings, samples)
        else:
            results = run_samples(firmware, settings, samples)
        expected = judge(job, expected, results)
    if save_to:
        save_golden(save_to, settings.model, samples, expected)
    compared = [
        Mismatch(index, port.name, difference)
        for index, row in enumerate(differences(results, expected.outputs, expected.tolerance))
        for port, difference in zip(metadata.outputs, row, strict=True)
    ]
    layers = compare_layers(metadata.functions, traces, expected) if per_layer else ()
    return Validation(
        model=metadata.name,
        board=firmware.project.board.name,
        reference=expected.reference,
        tolerance=expected.tolerance.describe([port.dtype for port in metadata.outputs]),
        samples=len(samples),
        largest_error=max((item.difference.error for item in compared), default=0),
        mismatches=tuple(item for item in compared if item.difference.wrong_elements),
        notes=(*expected.notes, *_sequence_notes(metadata, len(samples))),
        layers=layers,
        first_difference=first_difference(layers, _has_state(metadata)),
        accuracy=measure_accuracy(labels, results, expected.outputs, metadata),
    )


def _random(count: int | None, metadata: Metadata, seed: int) -> list[Sample]:
    default = _SAMPLES_WITH_STATE if _has_state(metadata) else _DEFAULT_SAMPLES
    return random_samples(metadata.inputs, count or default, seed)


def _has_state(metadata: Metadata) -> bool:
    return bool(metadata.memory.state_bytes)


def _sequence_notes(metadata: Metadata, count: int) -> list[str]:
    if not _has_state(metadata) or count >= _SAMPLES_WITH_STATE:
        return []
    return [
        f"This model has state, and a fault in it can take {_SAMPLES_WITH_STATE} samples to show."
    ]
