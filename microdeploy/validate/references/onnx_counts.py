"""Restates an ONNX model whose results vary in length, so that it has the library's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from microdeploy.metadata import Port
from microdeploy.validate.references.onnx_rounding import varying_nodes


def after_selections(graph: onnx.GraphProto) -> set[int]:
    """The nodes whose results may have a length that depends on the data."""
    names: set[str] = set()
    nodes, found = varying_nodes(graph), set()
    while new := {
        index
        for index, node in nodes.items()
        if index not in found
        and (node.op_type in ("NonMaxSuppression", "NonZero") or not names.isdisjoint(node.input))
    }:
        found |= new
        names.update(name for index in new for name in nodes[index].output if name)
    return found


def with_counts(graph: onnx.GraphProto, ports: Sequence[Port]) -> None:
    """Fills up each counted output with zeros, and adds the counts as outputs."""

    def add(type: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else add("Constant", value=numpy_helper.from_array(np.array(x)))
            for x in inputs
        ]
        name = f"counted/{len(graph.node)}"
        graph.node.append(helper.make_node(type, names, [name], **attributes))
        return name

    counts: dict[int, str] = {}
    for value, port in zip(graph.output, ports, strict=False):
        if port.count_output is not None:
            axis = port.count_axis
            length = add("Slice", add("Shape", value.name), [axis], [axis + 1])
            counts[port.count_output] = add("Cast", length, to=onnx.TensorProto.INT32)
            longer = add("Concat", value.name, np.zeros(port.shape, port.dtype), axis=axis)
            value.name = add("Slice", longer, [0], [port.shape[axis]], [axis])
            if value.HasField("type"):
                value.type.tensor_type.ClearField("shape")
    for index in sorted(counts):
        graph.output.add().name = counts[index]
