"""The user's data, read before anything is compiled, and fitted before anything is built."""

from dataclasses import replace
from pathlib import Path

from microdeploy.metadata import Metadata
from microdeploy.stages.compile import as_compiled, quantized, with_correction
from microdeploy.stages.generate import generate_project
from microdeploy.stages.settings import Settings
from microdeploy.validate.datasets import Dataset, dataset_in, open_unlabelled
from microdeploy.validate.label_files import open_labelled
from microdeploy.validate.labels import Labels, labels_to_validate
from microdeploy.validate.samples import Sample


def read_inputs(settings: Settings, paths: list[Path]) -> Dataset:
    sources = [open_unlabelled(path, settings.choices) for path in paths]
    return dataset_in(sources, metadata_ahead(settings).inputs)


def read_validation_data(settings: Settings) -> tuple[list[Sample], Labels | None]:
    """Those of --data and --labels, if any."""
    choices = settings.choices
    if (read := open_labelled(choices)) is None:
        return [], None
    metadata = metadata_ahead(settings)
    dataset = read(metadata.inputs)
    return dataset.samples, labels_to_validate(dataset, metadata, settings.model, choices)


def metadata_ahead(settings: Settings) -> Metadata:
    """Of the very library that a build starts with, so that it is compiled only once."""
    settings = quantized(replace(settings, is_quiet=True))
    if settings.options.max_flash is not None:
        settings = with_correction(settings, as_compiled(settings).options.flash_correction or 0)
    return generate_project(settings).metadata
