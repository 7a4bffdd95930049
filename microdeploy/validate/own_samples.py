"""The samples that `validate` chooses for itself. They are kept, so that it searches only once."""

import hashlib
import io
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from microdeploy.errors import InputError
from microdeploy.files.output_folder import OutputFolder
from microdeploy.metadata import Metadata
from microdeploy.model_files.reading import model_digest, read_model_file
from microdeploy.progress import working_on
from microdeploy.resources import installation_digest
from microdeploy.validate.references import Job, Referee
from microdeploy.validate.samples import Sample
from microdeploy.validate.search import Landmarks, Search

_FILE = "samples.npz"
# More add little, so any others are random patterns.
_MOST_SEARCHED = 16


def own_samples(
    referee: Referee, job: Job, metadata: Metadata, count: int, seed: int, path: Path
) -> list[Sample]:
    """`job` names the model, and `path` is a folder for them."""
    if not metadata.inputs:
        return [[] for _ in range(count)]
    ports = [port.as_dict("shape", "dtype") for port in metadata.inputs]
    about = f"{model_digest(job.model)} {job.signature} {job.cut} {ports} {count} {seed}"
    fingerprint = hashlib.sha256(f"{about} {installation_digest()}".encode()).hexdigest()
    folder = OutputFolder(path)
    with folder.locked():
        if folder.is_current(fingerprint) and not folder.edited_files():
            with np.load(path / _FILE) as archive:
                columns = [archive[name] for name in archive.files]
            return [[np.asarray(column[row]) for column in columns] for row in range(count)]
    shapes = (tensor.shape for function in metadata.functions for tensor in function.outputs)
    search = Search(
        metadata.inputs,
        min(count, _MOST_SEARCHED),
        seed,
        macs=sum(function.macs for function in metadata.functions),
        elements=sum(map(math.prod, (*shapes, *(port.shape for port in metadata.inputs)))),
        landmarks=_landmarks(job, metadata),
    )
    with working_on("Searching for samples that exercise the model"):
        # A plug-in's reference runs in this process, and too slowly for a search.
        samples = [] if job.stand_ins else referee.search(job, search.run)
    samples += replace(search, count=count - len(samples), seed=seed + 1).unsearched()
    content = io.BytesIO()
    np.savez(content, *map(np.stack, zip(*samples, strict=True)))
    # A file of the user's may have that name.
    with suppress(InputError):
        folder.write({_FILE: content.getvalue()}, fingerprint)
    return samples


def _landmarks(job: Job, metadata: Metadata) -> Landmarks:
    data, model_format = read_model_file(job.model)
    if model_format != "onnx" or b"ai.onnx.ml" not in data:
        return {}
    from microdeploy.validate.landmarks import find_landmarks

    return find_landmarks(job.model, data, metadata.inputs)
