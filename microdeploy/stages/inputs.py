"""The user's data, read before anything is compiled, and fitted before anything is built."""

from dataclasses import replace
from pathlib import Path

from microdeploy.metadata import Metadata
from microdeploy.stages.compile import as_compiled, quantized, with_correction
from microdeploy.stages.generate import generate_project
from microdeploy.stages.settings import Settings
from microdeploy.validate.data_files import open_data, samples_in
from microdeploy.validate.labels import Labels, fit_labels, open_labels
from microdeploy.validate.samples import Sample


def read_inputs(settings: Settings, paths: list[Path]) -> list[Sample]:
    files = [open_data(path, settings.choices) for path in paths]
    return samples_in(files, metadata_ahead(settings).inputs)


def read_validation_data(settings: Settings) -> tuple[list[Sample], Labels | None]:
    """Those of --data and --labels, if any."""
    choices = settings.choices
    data = open_data(choices.data, choices) if choices.data else None
    labels = open_labels(data, choices)
    if data is None:
        return [], None
    metadata = metadata_ahead(settings)
    samples = samples_in([data], metadata.inputs)
    return samples, fit_labels(labels, metadata, len(samples), settings.model) if labels else None


def metadata_ahead(settings: Settings) -> Metadata:
    """Of the very library that a build starts with, so that it is compiled only once."""
    settings = quantized(replace(settings, is_quiet=True))
    if settings.options.max_flash is not None:
        settings = with_correction(settings, as_compiled(settings).options.flash_correction or 0)
    return generate_project(settings).metadata
