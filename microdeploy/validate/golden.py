"""Golden files: samples and a reference's results, for a machine that has no reference.

One is an `.npz` archive. `about` holds JSON, and `input0`..., `output0`... hold each tensor of
every sample along a leading axis.
"""

import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from microdeploy.errors import InputError, reading
from microdeploy.files.saving import save_arrays
from microdeploy.metadata import Metadata
from microdeploy.model_files.reading import model_digest
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references import Expected
from microdeploy.validate.samples import Port, Sample

FORMAT_VERSION = 1
_REMEDY = "Write it again with --save-golden."


def save_golden(path: Path, model: Path, samples: list[Sample], expected: Expected) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "model_sha256": model_digest(model),
        "reference": expected.reference,
        "tolerance": asdict(expected.tolerance),
        "notes": expected.notes,
        "samples": len(samples),
    }
    arrays = {"about": np.array(json.dumps(about))}
    for role, rows in (("input", samples), ("output", expected.outputs)):
        for index, column in enumerate(zip(*rows, strict=True)):
            arrays[f"{role}{index}"] = np.stack(column)
    save_arrays(path, arrays, zipfile.ZIP_DEFLATED)


def load_golden(path: Path, model: Path, metadata: Metadata) -> tuple[list[Sample], Expected]:
    try:
        with reading(path), zipfile.ZipFile(path), np.load(path) as archive:
            about = json.loads(str(archive["about"]))
            _check(path, about, model)
            samples = _rows(archive, "input", metadata.inputs, about["samples"])
            outputs = _rows(archive, "output", metadata.outputs, about["samples"])
        reference = f"{about['reference']}, from {path}"
        tolerance = Tolerance(**about["tolerance"])
        expected = Expected(reference, tolerance, outputs, notes=tuple(about["notes"]))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a golden file, or is damaged.", _REMEDY) from error
    for port, array in zip(metadata.inputs, samples[0], strict=True):
        if list(array.shape) != port.shape or array.dtype != port.dtype:
            raise InputError(
                f"{path} has {array.dtype}{list(array.shape)} for the input '{port.name}', "
                f"which is {port.dtype}{port.shape} here.",
                "Give the --input-shape that it was saved with.",
            )
    return samples, expected


def _check(path: Path, about: dict[str, Any], model: Path) -> None:
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer microdeploy.", "Upgrade microdeploy.")
    if about["model_sha256"] != model_digest(model):
        raise InputError(f"{path} holds the results of another model than {model}.", _REMEDY)


def _rows(archive: Any, role: str, ports: Sequence[Port], count: int) -> list[Sample]:
    columns = [archive[f"{role}{index}"] for index in range(len(ports))]
    if count < 1 or any(len(column) != count for column in columns):
        raise ValueError("the number of samples")
    return [[np.asarray(column[row]) for column in columns] for row in range(count)]
