"""Reads every function's results from a device."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from microdeploy.device.tracer import Trace, run_traced
from microdeploy.metadata import Function
from microdeploy.progress import working_on
from microdeploy.project.platform import Instruments
from microdeploy.stages.build import Firmware
from microdeploy.stages.run import open_session
from microdeploy.stages.settings import Settings
from microdeploy.validate.data_files import write_outputs
from microdeploy.validate.samples import Sample

TRACING = Instruments("trace", {})


def trace_samples(
    firmware: Firmware, settings: Settings, samples: list[Sample]
) -> tuple[list[Sample], list[Trace]]:
    """As `run_samples`, for firmware that was built with `TRACING`."""
    runs = []
    tracing = f"Reading each layer from {firmware.project.board.name}"
    with working_on(tracing) as update, open_session(firmware, settings) as session:
        for number, sample in enumerate(samples, 1):
            update(f"{tracing}: sample {number} of {len(samples)}")
            runs.append(run_traced(session, sample, firmware.project.metadata.functions))
    return [outputs for outputs, _ in runs], [trace for _, trace in runs]


def save_tensors(path: Path, traces: list[Trace], functions: Sequence[Function]) -> None:
    """An array for each function that ran, with zeros where a sample computed nothing."""
    blanks = {key: np.zeros_like(array.data) for trace in traces for key, array in trace.items()}
    keys = sorted(blanks)
    names = [functions[index].name + f".{output}" * (output > 0) for index, output in keys]
    samples = [[t[key].filled(0) if key in t else blanks[key] for key in keys] for t in traces]
    write_outputs(path, samples, names)
