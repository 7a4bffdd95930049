"""What a reference is asked, and what it answers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from microdeploy.plugin.loaded import LoadedPlugin
from microdeploy.program import Shape
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.samples import Sample


@dataclass(frozen=True)
class StandIn:
    """A custom operator of the main graph, and the plug-in whose reference computes it."""

    index: int
    name: str
    output_shapes: tuple[Shape, ...]
    plugin: LoadedPlugin


@dataclass(frozen=True)
class Job:
    model: Path
    # Run in order, with state carried along. Their shapes are the model's input shapes.
    samples: list[Sample]
    output_count: int
    # Whether to keep what every operator wrote.
    intermediates: bool = False
    stand_ins: tuple[StandIn, ...] = ()


@dataclass(frozen=True)
class Expected:
    reference: str
    tolerance: Tolerance
    outputs: list[Sample]
    # For each sample, the outputs of the main graph's operators, by `SourceOp.index`. An operator
    # whose results the reference does not keep has no entry.
    intermediates: list[dict[int, list[np.ndarray]]] = field(default_factory=list)
    # What the user should know about the choice of this reference.
    notes: tuple[str, ...] = ()
    # Whether the file has what TFLite Micro is known to get wrong: stored shapes that its operators
    # do not give, or quantised division.
    misleads_micro: bool = False


@dataclass(frozen=True)
class Runtime:
    """An outside runtime. Only a child process imports its module, which has `run(Job)`."""

    title: str
    # As Python imports it, and as pip installs it.
    package: str
    distribution: str
    module: str


def kept_results(
    written: list[list[int]], read: Callable[[int], np.ndarray]
) -> dict[int, list[np.ndarray]]:
    """One sample's `Expected.intermediates`. `written` has the tensors of each operator."""
    results = {}
    for position, indices in enumerate(written):
        with suppress(RuntimeError, ValueError):
            if indices:
                results[position] = list(map(read, indices))
    return results
