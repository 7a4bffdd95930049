"""Golden files: samples and a reference's results, for a machine that has no reference.

One is an `.npz` archive. `about` holds JSON, and `input0`..., `output0`... hold each tensor of
every sample along a leading axis. `inner3.0` holds the first result of operator 3, likewise.
"""

import json
import zipfile
import zlib
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from microdeploy.errors import InputError, reading
from microdeploy.files.saving import save_arrays
from microdeploy.metadata import Metadata
from microdeploy.model_files.reading import model_digest
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references import Expected, Job
from microdeploy.validate.samples import Sample

FORMAT_VERSION = 1
# Enough for the scores before a softmax, without a file of megabytes.
_LARGEST_INNER_BYTES = 4096
_REMEDY = "Write it again with --save-golden."


def save_golden(path: Path, job: Job, expected: Expected) -> None:
    samples = job.samples
    about = {
        "format_version": FORMAT_VERSION,
        "model_sha256": model_digest(job.model),
        "signature": job.signature,
        "cut": job.cut.flags if job.cut else "",
        "reference": expected.reference,
        "tolerance": asdict(expected.tolerance),
        "notes": expected.notes,
        "samples": len(samples),
        "channels_first": expected.channels_first,
    }
    arrays = {"about": np.array(json.dumps(about))}
    for role, rows in (("input", samples), ("output", expected.outputs)):
        for index, column in enumerate(zip(*rows, strict=True)):
            arrays[f"{role}{index}"] = np.stack(column)
    # Where a right device may differ in the least, only a live reference could judge them.
    if not (expected.amplifies_ties or expected.tolerance.steps):
        inspected = list(takewhile(bool, expected.intermediates))
        for operator, results in expected.intermediates[0].items():
            are_integers = all(result.dtype.kind != "f" for result in results)
            if are_integers and sum(result.nbytes for result in results) <= _LARGEST_INNER_BYTES:
                for index, column in enumerate(zip(*(x[operator] for x in inspected), strict=True)):
                    arrays[f"inner{operator}.{index}"] = np.stack(column)
    save_arrays(path, arrays, zipfile.ZIP_DEFLATED)


def load_golden(path: Path, job: Job, most: int | None) -> tuple[list[Sample], Expected]:
    """The first `most` samples, or all."""
    try:
        with reading(path), zipfile.ZipFile(path), np.load(path) as archive:
            about = json.loads(str(archive["about"]))
            _check(path, about, job)
            samples = _rows(archive, "input", about["samples"])[:most]
            outputs = _rows(archive, "output", about["samples"])[:most]
            inner = _inner(archive, len(samples))
        reference = f"{about['reference']}, from {path}"
        tolerance = Tolerance(**about["tolerance"])
        notes, channels_first = tuple(about["notes"]), about.get("channels_first", False)
        expected = Expected(
            reference, tolerance, outputs, inner, notes, channels_first=channels_first
        )
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise _damaged(path) from error
    return samples, expected


def check_golden(path: Path, sample: Sample, expected: Expected, metadata: Metadata) -> None:
    if (len(sample), len(expected.outputs[0])) != (len(metadata.inputs), len(metadata.outputs)):
        raise _damaged(path)
    for port, array in zip(metadata.inputs, sample, strict=True):
        if list(array.shape) != port.shape or array.dtype != port.dtype:
            raise InputError(
                f"{path} has {array.dtype}{list(array.shape)} for the input '{port.name}', "
                f"which is {port.dtype}{port.shape} here.",
                "Give the --input-shape that it was saved with.",
            )


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is not a golden file, or is damaged.", _REMEDY)


def _check(path: Path, about: dict[str, Any], job: Job) -> None:
    if about["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer microdeploy.", "Upgrade microdeploy.")
    if about["model_sha256"] != model_digest(job.model):
        raise InputError(f"{path} holds the results of another model than {job.model}.", _REMEDY)
    if (signature := about.get("signature")) != job.signature:
        flag = f"--signature {signature}" if signature else "no --signature"
        raise InputError(f"{path} was saved with {flag}.", f"Give the same here. Or: {_REMEDY}")
    if (cut := about.get("cut", "")) != (job.cut.flags if job.cut else ""):
        flags = cut or "no --inputs or --outputs"
        raise InputError(f"{path} was saved with {flags}.", f"Give the same here. Or: {_REMEDY}")


def _inner(archive: Any, count: int) -> list[dict[int, list[np.ndarray]]]:
    intermediates: list[dict[int, list[np.ndarray]]] = [{} for _ in range(count)]
    for name in archive.files:
        if name.startswith("inner"):
            operator = int(name.removeprefix("inner").partition(".")[0])
            for tensors, array in zip(intermediates, archive[name], strict=False):
                tensors.setdefault(operator, []).append(np.asarray(array))
    return intermediates


def _rows(archive: Any, role: str, count: int) -> list[Sample]:
    tensors = sum(name.startswith(role) for name in archive.files)
    columns = [archive[f"{role}{index}"] for index in range(tensors)]
    if count < 1 or any(len(column) != count for column in columns):
        raise ValueError("the number of samples")
    return [[np.asarray(column[row]) for column in columns] for row in range(count)]
