"""ONNX Runtime, running each operator as the file has it."""

import re
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnxruntime

from microdeploy.model_files.onnx_file import load_onnx, runtime_inputs
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references.onnx_rounding import nudged, output_steps
from microdeploy.validate.references.onnx_signs import with_unsigned_weights
from microdeploy.validate.references.runtime import Expected, Job
from microdeploy.validate.samples import Sample

# Over all samples, and at least two for each.
_TRIALS = 64
# At 128 steps from zero, this moves a value by a quarter of a step at most.
_LARGEST_NUDGE = 2**-9
# The device keeps a loop's result one step at a time, and may transpose after later arithmetic.
_NEVER_HELD = ("GRU", "LSTM", "RNN", "Loop", "Scan", "Transpose")


def run(job: Job) -> Expected:
    model = load_onnx(job.model, job.model.read_bytes())
    names = [value.name for value in runtime_inputs(model.graph)]
    feeds = [dict(zip(names, sample, strict=True)) for sample in job.samples]
    declared, steps = len(model.graph.output), output_steps(model.graph)
    variant, nudges = nudged(model)
    inner = _expose_results(model, variant) if job.intermediates else {}
    session = open_session(model)
    results = [run_session(session, feed) for feed in feeds]
    drifts = _drifts(variant, nudges, feeds, results)
    margins = tuple(step + 2 * drift for step, drift in zip(steps, drifts, strict=False))
    tolerance = Tolerance(margins=margins)
    if inner and any(margins):
        tolerance = _inner_tolerance(tolerance, results, drifts)
    return Expected(
        f"ONNX Runtime {onnxruntime.__version__}",
        tolerance,
        [result[:declared] for result in results],
        [{op: [result[at] for at in places] for op, places in inner.items()} for result in results],
    )


def _expose_results(*models: onnx.ModelProto) -> dict[int, list[int]]:
    """Makes the result of each operator an output. Returns their positions, by operator."""
    graph, places = models[0].graph, {}
    varying, shuffled = {value.name for value in runtime_inputs(graph)}, _shuffled(graph)
    for index, node in enumerate(graph.node):
        if not varying.isdisjoint(node.input) and "Sequence" not in node.op_type:
            varying.update(node.output)
            name = node.output[0]
            if node.op_type not in _NEVER_HELD and name and name not in shuffled:
                places[index] = [len(graph.output)]
                for model in models:
                    model.graph.output.add().name = name
    for index, rounding in _pools_as_stored(graph):
        if index in places:
            places[index].append(len(graph.output))
            for model in models:
                model.graph.node.append(rounding)
                model.graph.output.add().name = rounding.output[0]
    return places


def _shuffled(graph: onnx.GraphProto) -> set[str]:
    """The tensors between a shuffle of channels or pixels and the layer that it waits for."""
    names: set[str] = set()
    for node in graph.node:
        splits_axes = any(item.name == "perm" and len(item.ints) > 4 for item in node.attribute)
        follows = names.intersection(node.input) and not re.search("Conv|Gemm|MatMul", node.op_type)
        if splits_axes or follows or node.op_type in ("DepthToSpace", "SpaceToDepth"):
            names.update(node.output)
    return names


def _pools_as_stored(graph: onnx.GraphProto) -> list[tuple[int, onnx.NodeProto]]:
    """A maximum of dequantised bytes stays in bytes on the device. These nodes give those bytes."""
    writers = {name: node for node in graph.node for name in node.output}
    found = []
    for index, node in enumerate(graph.node):
        source = writers.get(node.input[0]) if node.op_type.endswith("MaxPool") else None
        if source is None or source.op_type != "DequantizeLinear":
            continue
        # A copy of the node that made these bytes gives their type.
        origin = writers.get(source.input[0])
        if origin and origin.op_type == "QuantizeLinear" and len(origin.input) == len(source.input):
            rounding = deepcopy(origin)
            rounding.name = rounding.output[0] = f"as_stored/{index}"
            rounding.input[:] = [node.output[0], *source.input[1:]]
            found.append((index, rounding))
    return found


def _inner_tolerance(outer: Tolerance, results: list[Sample], drifts: list[float]) -> Tolerance:
    """One step and twice the largest drift, over all the tensors of a kind."""
    steps, share = 0.0, 0.0
    for column, drift in zip(zip(*results, strict=True), drifts, strict=True):
        if column[0].dtype.kind != "f":
            steps = max(steps, drift)
        elif drift:
            share = max(share, drift / max(float(np.abs(column).max()), drift))
    return replace(outer, steps=int(1 + 2 * steps), relative=1 / 127 + 2 * share)


def open_session(model: onnx.ModelProto) -> Any:
    """Frees the batch of `model`, which `--input-shape` may have changed."""
    for value in runtime_inputs(model.graph):
        for extent in value.type.tensor_type.shape.dim[:1]:
            extent.ClearField("dim_value")
    model.graph.ClearField("value_info")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    content = with_unsigned_weights(model).SerializeToString()
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(content, options, providers=providers)


def run_session(session: Any, feed: dict[str, np.ndarray]) -> Sample:
    """A classifier's list of maps from label to score comes back as an array."""
    return [
        np.array([list(row.values()) for row in result], np.float32)
        if isinstance(result, list)
        else result
        for result in session.run(None, feed)
    ]


def _drifts(
    variant: onnx.ModelProto, nudges: list[str], feeds: list[Any], outputs: list[Sample]
) -> list[float]:
    """How far each output moves when values inside that are nearly ties round the other way."""
    drifts = [0.0] * len(variant.graph.output)
    if not nudges:
        return drifts
    session, random = open_session(variant), np.random.default_rng(0)
    trials = max(_TRIALS // len(feeds), 2)
    for feed, expected in list(zip(feeds, outputs, strict=True)) * trials:
        sizes = random.uniform(-_LARGEST_NUDGE, _LARGEST_NUDGE, len(nudges))
        moved = run_session(
            session, feed | {n: np.array(s, np.float32) for n, s in zip(nudges, sizes, strict=True)}
        )
        for index, (a, b) in enumerate(zip(moved, expected, strict=True)):
            distance = np.abs(a.astype(np.float64) - b)
            drifts[index] = float(distance[np.isfinite(distance)].max(initial=drifts[index]))
    return drifts
