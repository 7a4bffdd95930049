"""Drives ONNX Runtime's static quantiser, and measures what it costs in accuracy."""

import contextlib
import io
import logging
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

from microdeploy.cutting import cut_of
from microdeploy.errors import InputError
from microdeploy.frontend.onnx.importer import input_ports
from microdeploy.model_files.onnx_file import load_onnx, runtime_inputs
from microdeploy.model_files.onnx_labels import number_labels
from microdeploy.model_files.onnx_outline import cut_onnx, shapes_within
from microdeploy.options import CompileOptions
from microdeploy.validate.audio_features import as_features
from microdeploy.validate.datasets import Source, dataset_in
from microdeploy.validate.references.onnx_counts import after_selections
from microdeploy.validate.references.onnx_runtime import open_session, run_session

_log = logging.getLogger(__name__)

# The first with a scale for each channel.
_OLDEST_OPSET = 13
_ERRORS_ONLY = 3
# These have an integer form here, and ONNX Runtime would leave them in float.
_FURTHER_TYPES = """
    Celu Elu Gelu GlobalMaxPool HardSigmoid HardSwish Mish PRelu ReduceMean Selu Softplus Sub Tanh
"""
Feed = dict[str, np.ndarray]


def quantize(source: Path, data: Source, options: CompileOptions) -> tuple[bytes, dict[str, Any]]:
    """The int8 model's file, and its error on the calibration data."""
    model, input_shapes = load_onnx(source, source.read_bytes()), dict(options.input_shapes)
    if cut := cut_of(source, options):
        model, input_shapes = cut_onnx(model, cut), shapes_within(model, cut, input_shapes)
    if any("QuantizeLinear" in n.op_type or "QLinear" in n.op_type for n in model.graph.node):
        raise InputError(f"{source} is quantised already.", "Leave out --quantize.")
    ports = input_ports(model.graph, input_shapes)
    samples = dataset_in([data], list(ports)).samples
    samples = as_features(samples, ports, data.choices.frontend)
    if not all(np.isfinite(array).all() for sample in samples for array in sample):
        raise InputError(f"{data.path} holds NaN or infinity, which no scale can cover.")
    feeds = [{port.name: a for port, a in zip(ports, sample, strict=True)} for sample in samples]
    try:
        quantized = _quantized(_with_fixed_inputs(model, feeds[0]), feeds)
        content = quantized.SerializeToString()
        for each in (model, quantized):
            number_labels(each.graph)
        runs = [
            [run_session(session, feed) for feed in feeds]
            for session in map(open_session, (model, quantized))
        ]
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"ONNX Runtime cannot quantise {source}: {reason}") from error
    if not any("QuantizeLinear" in node.op_type for node in quantized.graph.node):
        _log.warning("--quantize changes nothing in %s: no operator has an int8 form.", source)
    columns = (list(zip(*run, strict=True)) for run in runs)
    names = [value.name for value in model.graph.output]
    return content, {"samples": len(feeds), "outputs": list(map(_error, names, *columns))}


def _with_fixed_inputs(model: onnx.ModelProto, feed: Feed) -> onnx.ModelProto:
    """Initialisers that are listed as inputs would count as variable, and stay in float."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    inputs = [
        onnx.helper.make_tensor_value_info(v.name, v.type.tensor_type.elem_type, feed[v.name].shape)
        for v in runtime_inputs(model.graph)
    ]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.graph.ClearField("value_info")
    for value in model.graph.output:
        for extent in value.type.tensor_type.shape.dim:
            extent.Clear()
    model.ir_version = max(model.ir_version, 7)
    if any(o.domain in ("", "ai.onnx") and o.version < _OLDEST_OPSET for o in model.opset_import):
        return onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    return model


def _quantized(model: onnx.ModelProto, feeds: list[Feed]) -> onnx.ModelProto:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    # Its own sessions would write to standard error, of nodes that the user never wrote.
    onnxruntime.set_default_logger_severity(_ERRORS_ONLY)
    try:
        with (
            tempfile.TemporaryDirectory(prefix="microdeploy-") as folder,
            contextlib.redirect_stdout(io.StringIO()),
        ):
            original, folded, result = (Path(folder, f"{name}.onnx") for name in "abc")
            onnx.save(model, original)
            # This folds batch normalisation into the weights, before they are rounded.
            quantization.quant_pre_process(original, folded, skip_symbolic_shape=True)
            model = _with_declared_floats(onnx.load(folded))
            tail = _tail_names(model.graph)
            quantization.quantize_static(
                model,
                result,
                SimpleNamespace(get_next=partial(next, iter(feeds), None)),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=[*QLinearOpsRegistry, *QDQRegistry, *_FURTHER_TYPES.split()],
                nodes_to_exclude=tail,
                per_channel=True,
                activation_type=quantization.QuantType.QInt8,
                weight_type=quantization.QuantType.QInt8,
            )
            return onnx.load(result)
    finally:
        logging.disable(before)


def _with_declared_floats(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX infers no type for these, and a tensor without one is left in float."""
    for node in model.graph.node:
        if node.domain == "ai.onnx.ml" and node.op_type in ("Normalizer", "Scaler"):
            value = onnx.helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
            if value.name not in (known.name for known in model.graph.output):
                model.graph.value_info.append(value)
    return model


def _tail_names(graph: onnx.GraphProto) -> list[str]:
    """A detector's tail joins pixels, scores and classes, which no one scale suits."""
    nodes = [graph.node[index] for index in sorted(after_selections(graph))]
    for node in nodes:
        node.name = node.name or node.output[0]
    return [node.name for node in nodes]


def _error(name: str, *sides: Sequence[np.ndarray]) -> dict[str, Any]:
    """Each side has an array for each sample. Lists of detections are filled up with zeros."""
    largest = np.max([[1, *array.shape] for side in sides for array in side], axis=0)[1:].clip(1)
    exact, rounded = stacks = [np.zeros((len(side), *largest)) for side in sides]
    for stack, side in zip(stacks, sides, strict=True):
        for sample, array in enumerate(side):
            stack[sample : sample + 1][tuple(map(slice, (1, *array.shape)))] = array
    distance = np.abs(exact - rounded)
    entry = {
        "name": name,
        "largest_error": float(distance.max()),
        "rms_error": float(np.sqrt(np.mean(distance**2))),
        "largest_value": float(np.abs(exact).max()),
    }
    if exact.ndim == 3 and exact.shape[-1] > 1:
        entry["same_top_class"] = float(np.mean(exact.argmax(-1) == rounded.argmax(-1)))
    return entry
