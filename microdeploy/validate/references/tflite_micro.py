"""TensorFlow Lite Micro, which defines our integer arithmetic."""

from contextlib import suppress
from importlib import metadata
from typing import Any

import numpy as np
from tflite_micro.python.tflite_micro import runtime

from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references.runtime import Expected, Job

# Untouched pages cost nothing.
_ARENA_BYTES = 1 << 28


def run(job: Job) -> Expected:
    data = job.model.read_bytes()
    # With every tensor kept apart, none is overwritten before it is read here.
    config = runtime.InterpreterConfig.kPreserveAllTensors
    interpreter = runtime.Interpreter.from_bytes(
        data, arena_size=_ARENA_BYTES, intrepreter_config=config
    )
    for index, array in enumerate(job.samples[0]):
        stored = tuple(map(int, interpreter.get_input_details(index)["shape"]))
        if stored != array.shape:
            raise ValueError(f"it cannot change an input's shape from {stored} to {array.shape}")
    written = _operator_outputs(data) if job.intermediates else []
    outputs, intermediates = [], []
    for sample in job.samples:
        for index, array in enumerate(sample):
            interpreter.set_input(array, index)
        interpreter.invoke()
        outputs.append([interpreter.get_output(i).copy() for i in range(job.output_count)])
        intermediates.append(_read_tensors(interpreter, written))
    name = f"TFLite Micro {metadata.version('tflite-micro')}"
    return Expected(name, Tolerance(), outputs, intermediates)


def _operator_outputs(data: bytes) -> list[list[int]]:
    import tflite

    graph = tflite.Model.GetRootAsModel(data, 0).Subgraphs(0)
    operators = map(graph.Operators, range(graph.OperatorsLength()))
    written = [list(map(op.Outputs, range(op.OutputsLength()))) for op in operators]
    resource = tflite.TensorType.RESOURCE
    return [[i for i in indices if graph.Tensors(i).Type() != resource] for indices in written]


def _read_tensors(interpreter: Any, written: list[list[int]]) -> dict[int, list[np.ndarray]]:
    tensors = {}
    for position, indices in enumerate(written):
        with suppress(RuntimeError, ValueError):
            if indices:
                tensors[position] = [
                    interpreter.GetTensor(index, 0)["tensor_data"].copy() for index in indices
                ]
    return tensors
