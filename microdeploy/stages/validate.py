"""A device's results against an outside reference's."""

from dataclasses import replace
from pathlib import Path

from microdeploy.errors import InputError, ToolError
from microdeploy.metadata import Metadata
from microdeploy.progress import working_on
from microdeploy.report.validation import Mismatch, Validation
from microdeploy.stages.build import build_firmware
from microdeploy.stages.compile import quantized
from microdeploy.stages.run import TRACING, run_samples
from microdeploy.stages.settings import Settings
from microdeploy.validate.data_files import read_samples
from microdeploy.validate.golden import load_golden, save_golden
from microdeploy.validate.labels import Accuracy, find_labels, share_right
from microdeploy.validate.layers import compare_layers, first_difference
from microdeploy.validate.references import Expected, Job, differences, expected_outputs, judge
from microdeploy.validate.references.runtime import StandIn
from microdeploy.validate.samples import random_samples

_DEFAULT_SAMPLES = 8
_SAMPLES_WITH_STATE = 50
_FEW_SAMPLES = (
    f"This model has state, and a fault in it can take {_SAMPLES_WITH_STATE} samples to show."
)


def validate_model(
    settings: Settings, seed: int = 0, save_to: Path | None = None, per_layer: bool = False
) -> Validation:
    """`save_to` names a golden file to write."""
    choices = settings.choices
    if choices.golden and (choices.data or save_to or per_layer):
        other = "--data" if choices.data else "--save-golden" if save_to else "--per-layer"
        raise InputError(f"--golden brings its own inputs and results, so {other} cannot apply.")
    source, settings = settings.model, quantized(settings)
    read = filter(None, (source, settings.model, choices.data))
    if save_to and save_to.resolve() in map(Path.resolve, read):
        raise InputError(f"--save-golden would replace {save_to}.", "Name a new file.")
    firmware = build_firmware(settings, TRACING if per_layer else None)
    metadata = firmware.project.metadata
    has_state = bool(metadata.memory.state_bytes)
    given = read_samples([choices.data], metadata.inputs) if choices.data else []
    labels = find_labels(choices.data, choices.labels, metadata, len(given))
    if choices.golden:
        samples, expected = load_golden(choices.golden, settings.model, metadata)
        samples = samples[: choices.samples]
        expected = replace(expected, outputs=expected.outputs[: choices.samples])
        results, traces = run_samples(firmware, settings, samples)
    else:
        count = choices.samples or (_SAMPLES_WITH_STATE if has_state else _DEFAULT_SAMPLES)
        samples = given[: choices.samples] or random_samples(metadata.inputs, count, seed)
        job = Job(settings.model, samples, len(metadata.outputs), per_layer)
        with working_on("Running the reference"):
            job, expected = _ask_reference(job, metadata, settings)
        results, traces = run_samples(firmware, settings, samples)
        expected = judge(job, expected, results)
    if save_to:
        save_golden(save_to, settings.model, samples, expected)
    compared = [
        Mismatch(index, port.name, difference)
        for index, row in enumerate(differences(results, expected.outputs, expected.tolerance))
        for port, difference in zip(metadata.outputs, row, strict=True)
    ]
    layers = compare_layers(metadata.functions, traces, expected) if per_layer else ()
    accuracy, sides = None, (results, expected.outputs)
    if labels is not None:
        accuracy = Accuracy(*(share_right(side, labels, metadata.outputs[0]) for side in sides))
    is_too_short = has_state and len(samples) < _SAMPLES_WITH_STATE
    return Validation(
        model=metadata.name,
        board=firmware.project.board.name,
        reference=expected.reference,
        tolerance=expected.tolerance.describe([port.dtype for port in metadata.outputs]),
        samples=len(samples),
        largest_error=max((item.difference.error for item in compared), default=0),
        mismatches=tuple(item for item in compared if item.difference.wrong_elements),
        notes=(*expected.notes, *[_FEW_SAMPLES] * is_too_short),
        layers=layers,
        first_difference=first_difference(layers, has_state),
        accuracy=accuracy,
    )


def _ask_reference(job: Job, metadata: Metadata, settings: Settings) -> tuple[Job, Expected]:
    """Plug-ins' own references stand in for the main graph's custom operators."""
    stand_ins, advice = [], []
    for function in metadata.functions:
        for op in function.source_ops:
            if not (function.plugin and op.type.startswith("CUSTOM:")):
                continue
            name = op.type.removeprefix("CUSTOM:")
            owner = next((p for p in settings.options.plugins if p.has_reference(name)), None)
            if owner and not op.subgraph:
                shapes = tuple(tuple(output.shape) for output in function.outputs)
                stand_ins.append(StandIn(op.index, name, shapes, owner))
            else:
                advice.append(
                    f"Give the plug-in {function.plugin.name} a function under "
                    f'@plugin.reference("{name}"), which serves outside loops and branches.'
                )
    job = replace(job, stand_ins=tuple(stand_ins))
    try:
        return job, expected_outputs(job)
    except ToolError as error:
        if not advice:
            raise
        raise InputError(error.message, advice[0]) from error
