"""A device's results against an outside reference's."""

from dataclasses import dataclass

from microdeploy.progress import working_on
from microdeploy.stages.firmware import build_firmware
from microdeploy.stages.running import run_samples
from microdeploy.stages.settings import Settings
from microdeploy.validate.comparison import Difference, compare
from microdeploy.validate.data_files import read_samples
from microdeploy.validate.references import expected_outputs
from microdeploy.validate.samples import random_samples

_DEFAULT_SAMPLES = 8


@dataclass(frozen=True)
class Mismatch:
    sample: int
    output: str
    difference: Difference


@dataclass(frozen=True)
class Validation:
    model: str
    board: str
    reference: str
    tolerance: str
    samples: int
    largest_error: float
    mismatches: tuple[Mismatch, ...]

    @property
    def passed(self) -> bool:
        return not self.mismatches


def validate_model(settings: Settings, seed: int = 0) -> Validation:
    firmware = build_firmware(settings)
    metadata, choices = firmware.project.metadata, settings.choices
    if choices.data:
        samples = read_samples([choices.data], metadata["inputs"])[: choices.samples]
    else:
        samples = random_samples(metadata["inputs"], choices.samples or _DEFAULT_SAMPLES, seed)
    with working_on("Running the reference"):
        expected = expected_outputs(settings.model, samples, len(metadata["outputs"]))
    results = run_samples(firmware, settings, samples)
    compared = [
        Mismatch(index, port["name"], compare(actual, wanted, expected.tolerance))
        for index, pair in enumerate(zip(results, expected.outputs, strict=True))
        for port, actual, wanted in zip(metadata["outputs"], *pair, strict=True)
    ]
    return Validation(
        model=metadata["name"],
        board=firmware.project.board.name,
        reference=expected.reference,
        tolerance=expected.tolerance.describe([port["dtype"] for port in metadata["outputs"]]),
        samples=len(samples),
        largest_error=max((item.difference.error for item in compared), default=0),
        mismatches=tuple(item for item in compared if item.difference.wrong_elements),
    )
