"""Finds where a quantised ONNX model rounds, from which its tolerance follows.

Fixed-point kernels and ONNX Runtime round a near tie differently. At an output that is one step.
Further inside, later layers may amplify it, by an amount that only running the model shows.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from microdeploy.model_files.onnx_checks import scale_positions, stored_tensors
from microdeploy.model_files.onnx_file import runtime_inputs

# These hand on the values of their first input unchanged.
_MOVES = ("Flatten", "Identity", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def output_steps(graph: onnx.GraphProto) -> list[float]:
    """For each output, one step of its last rounding, or 0 if more is computed after that."""
    return [_last_rounding(graph, value.name)[1] for value in graph.output]


def varying_nodes(graph: onnx.GraphProto) -> dict[int, onnx.NodeProto]:
    """Those that the inputs reach, each after one that it reads. Converters leave some unsorted."""
    varying = {value.name for value in runtime_inputs(graph)}
    found: dict[int, onnx.NodeProto] = {}
    while len(found) < len(graph.node):
        count = len(found)
        for index, node in enumerate(graph.node):
            if index not in found and not varying.isdisjoint(node.input):
                varying.update(filter(None, node.output))
                found[index] = node
        if len(found) == count:
            break
    return found


def roundings(graph: onnx.GraphProto) -> set[int]:
    """The nodes whose rounding may fall otherwise on a device."""
    inputs, found = {value.name for value in runtime_inputs(graph)}, set()
    for index, node in varying_nodes(graph).items():
        rounds = _scale_position(node) is not None or node.op_type == "DynamicQuantizeLinear"
        # An input is quantised by the same float operations everywhere.
        is_exact = node.op_type.endswith("QuantizeLinear") and node.input[0] in inputs
        if rounds and not is_exact and not _is_whole_already(graph, node):
            found.add(index)
    return found


def nudged(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[str]]:
    """A copy with new scalar inputs, each a relative change to one rounding inside the model."""
    copy = deepcopy(model)
    graph, inexact = copy.graph, roundings(model.graph)
    # Those of the outputs are exempt, unless other operators read them too.
    read = [name for node in graph.node for name in node.input]
    chains = [_last_rounding(graph, value.name)[0] for value in graph.output]
    last = {
        c[-1] for c in chains if c and c[0] not in read and all(read.count(n) == 1 for n in c[1:])
    }
    nudges: list[str] = []
    nodes: list[onnx.NodeProto] = []

    def add(type: str, *names: str) -> str:
        nodes.append(helper.make_node(type, names, [f"nudge/{len(nodes)}"]))
        return nodes[-1].output[0]

    for index, node in enumerate(map(deepcopy, model.graph.node)):
        if index in inexact and node.output[0] not in last:
            nudges.append(f"nudge/by{len(nudges)}")
            position = _scale_position(node) or 0
            name, amount = node.input[position], nudges[-1]
            if node.op_type == "DynamicQuantizeLinear":
                # It would undo a change of scale, so each element moves on its own.
                amount = add("Mul", amount, add("Cos", add("Div", name, amount)))
            node.input[position] = add("Add", name, add("Mul", name, amount))
        nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)
    graph.input.extend(helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ()) for n in nudges)
    return copy, nudges


def _is_whole_already(graph: onnx.GraphProto, node: onnx.NodeProto) -> bool:
    """Quantisers round again, to the same scale, after operators that only move values."""
    if node.op_type != "QuantizeLinear":
        return False
    step = _last_rounding(graph, node.input[0])[1]
    return bool(step) and step == _largest(graph, node.input[1])


def _scale_position(node: onnx.NodeProto) -> int | None:
    """Of the scale that its result is rounded to, if it has one."""
    last = () if node.op_type == "DequantizeLinear" else scale_positions(node)[-1:]
    return next((at for at in last if any(node.input[at : at + 1])), None)


def _last_rounding(graph: onnx.GraphProto, name: str) -> tuple[list[str], float]:
    """The tensors from an output back to the result of its last rounding, and a step of that."""
    writers: dict[str, Any] = {output: node for node in graph.node for output in node.output}
    chain, step = [name], 1.0
    while node := writers.get(chain[-1]):
        if _scale_position(node) is not None:
            return chain, step
        if node.op_type == "DequantizeLinear":
            step = _largest(graph, node.input[1])
        elif node.op_type not in _MOVES:
            break
        chain.append(node.input[0])
    return [], 0


def _largest(graph: onnx.GraphProto, name: str) -> float:
    """The largest magnitude in a constant, or 0 for anything else."""
    writers = {output: node for node in graph.node for output in node.output}
    while name in writers and writers[name].op_type in ("Identity", "Cast"):
        name = writers[name].input[0]
    tensor = stored_tensors(graph).get(name)
    return 0 if tensor is None else float(np.abs(numpy_helper.to_array(tensor)).max())
