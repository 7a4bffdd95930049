"""What the samples left still. A fault there may not show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from microdeploy.metadata import Metadata
from microdeploy.validate.samples import Sample
from microdeploy.validate.search import by_channel
from microdeploy.validate.verdict import Verdict


@dataclass(frozen=True)
class Unvaried:
    """The elements of an output, or the channels of a function, that had one value throughout."""

    kind: Literal["output", "function"]
    name: str
    # An output's are flat, and channels are counted as in the model file.
    indices: list[int]
    # How many it has in all.
    total: int


def unvaried(metadata: Metadata, verdict: Verdict) -> tuple[Unvaried, ...]:
    """By the reference. One sample shows nothing of the kind."""
    expected = verdict.expected
    if len(expected.outputs) < 2:
        return ()
    found = []
    for port, column in zip(metadata.outputs, zip(*expected.outputs, strict=True), strict=True):
        rows = np.stack([array.ravel() for array in column])
        found.append(Unvaried("output", port.name, _still(rows), rows.shape[1]))
    samples = expected.inspected
    for pairing in {pairing.key: pairing for pairing in verdict.pairings}.values():
        function = metadata.functions[pairing.key[0]]
        rows = np.concatenate([by_channel(pairing.view(expected, sample)) for sample in samples])
        kept = function.kept_channels
        names = kept if len(kept) == rows.shape[1] else range(rows.shape[1])
        found.append(
            Unvaried("function", function.name, [names[x] for x in _still(rows)], len(names))
        )
    return tuple(item for item in found if item.indices)


def weakness(metadata: Metadata, samples: Sequence[Sample], still: Sequence[Unvaried]) -> str:
    """Why these samples prove little, as a phrase, if they do."""
    if not metadata.inputs:
        return ""
    frozen = [x for x in still if x.kind == "output" and len(x.indices) == x.total]
    if len(samples) > 1 and len({b"".join(x.tobytes() for x in row) for row in samples}) == 1:
        return f"all {len(samples)} samples are the same"
    arrays = [array for sample in samples for array in sample if array.size > 1]
    if arrays and not any(np.any(array != array.flat[0]) for array in arrays):
        return "every input holds one value throughout"
    if frozen and len(frozen) == sum(bool(port.bytes) for port in metadata.outputs):
        return "no output ever varied"
    return ""


def _still(rows: np.ndarray) -> list[int]:
    is_same = (rows == rows[0]) | (rows != rows)
    return np.flatnonzero(is_same.all(axis=0)).tolist()
