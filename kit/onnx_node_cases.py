"""Compiles one of ONNX's own node tests to C, runs it on this machine, and judges it."""

import json
import subprocess
import traceback
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from kit.native import run_natively
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.errors import InputError
from microdeploy.options import CompileOptions
from microdeploy.validate.comparison import Tolerance, compare

_TYPES = {"float32", "int8", "uint8", "int16", "int32", "int64", "bool"}
# Inputs that give a shape, an axis or a mode, by their names in the operators' schemas.
_SHAPE_LIKE = """
    K axes axis block_shape depth dft_length ends frame_length frame_step image_shape output_shape
    pads ratio repeats roi scales shape size sizes split starts steps training_mode
"""
# Every input of these is a shape.
_SHAPE_MAKERS = ("ConstantOfShape", "Range")


def arrays_of(values: Any) -> list[Any]:
    return [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def eligible_cases() -> list[Any]:
    def is_plain(value: Any) -> bool:
        is_array = isinstance(value, np.ndarray | np.generic)
        return is_array and value.size > 0 and str(value.dtype) in _TYPES

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases()
    return [
        case
        for case in cases
        if "_expanded" not in case.name
        and all(is_plain(value) for values in case.data_sets[0] for value in arrays_of(values))
    ]


def bind_shapes(case: Any) -> tuple[onnx.ModelProto, list[np.ndarray]]:
    """The model with its shape-like inputs as constants, and the inputs that are left."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    bound = set()
    for node in model.graph.node:
        if onnx.defs.has(node.op_type, node.domain):
            formal = onnx.defs.get_schema(node.op_type, domain=node.domain).inputs
            for parameter, name in zip(formal, node.input, strict=False):
                if parameter.name in _SHAPE_LIKE.split() or node.op_type in _SHAPE_MAKERS:
                    bound.add(name)
    inputs = []
    for value, array in zip(model.graph.input, arrays_of(case.data_sets[0][0]), strict=True):
        if value.name in bound:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), value.name))
        else:
            inputs.append(np.asarray(array))
            value.type.CopyFrom(
                onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape)
            )
    return model, inputs


def run_case(case: Any, folder: Path) -> tuple[str, str]:
    """The outcome (`pass`, `refused` or `wrong`), and why."""
    model, inputs = bind_shapes(case)
    onnx.save(model, folder / "model.onnx")
    try:
        files = compile_model(folder / "model.onnx", CompileOptions("model", find_cpu("generic")))
    except InputError as error:
        return "refused", error.message.splitlines()[-1].strip()
    except Exception:
        return "wrong", traceback.format_exc(limit=-2)
    ports = json.loads(files["metadata.json"])["outputs"]
    try:
        (results,) = run_natively(files, folder, [inputs])
    except subprocess.CalledProcessError as error:
        return "wrong", f"{error.cmd[0]} failed: {error.stderr.decode()[:600]}"
    wanted = map(np.asarray, arrays_of(case.data_sets[0][1]))
    counts = {port.get("count_output") for port in ports} - {None}
    for port, actual, expected in zip(
        ports[: len(ports) - len(counts)], results, wanted, strict=not counts
    ):
        if "count_output" in port:
            count, axis = results[port["count_output"]].item(), port.get("count_axis", 0)
            actual, rest = np.split(actual, [count], axis)
            if rest.any():
                return "wrong", f"{port['name']} is not zero beyond its count"
            port = port | {"shape": actual.shape}
        if (tuple(port["shape"]), port["dtype"]) != (expected.shape, expected.dtype):
            return "wrong", f"{port} should be {expected.dtype}{list(expected.shape)}"
        # Either the tolerance of `validate` or the case's own will do.
        difference = compare(actual, expected, Tolerance())
        is_close = expected.dtype.kind == "f" and np.allclose(
            actual, expected, case.rtol, case.atol, True
        )
        if difference.wrong_elements and not is_close:
            return "wrong", f"{port['name']}: {difference}"
    return "pass", ""
