"""Restates an ONNX model so that each layer reads what the device's layer read.

Then no rounding is amplified, and one step is enough for every layer. A rounding that the device
keeps in its registers cannot be given, so the model also runs with those moved by a step.
"""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from microdeploy.validate.references.onnx_rounding import roundings


def take_as_given(
    graph: onnx.GraphProto, given: Collection[str], examples: Mapping[str, np.ndarray]
) -> dict[str, tuple[int, ...]]:
    """Makes inputs of the `given` tensors. Outputs that named one show its operator's own result.

    Returns the shapes of further inputs, each the steps that are added to a hidden rounding.
    """
    inexact, nudges = roundings(graph), {}
    nodes: list[onnx.NodeProto] = []

    def add(type: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(type, inputs, [f"added/{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def add_input(name: str, dtype: np.dtype) -> None:
        element = helper.np_dtype_to_tensor_dtype(dtype)
        graph.input.append(helper.make_tensor_value_info(name, element, None))

    for index, node in enumerate(map(deepcopy, graph.node)):
        nodes.append(node)
        name = node.output[0]
        is_exact = node.op_type == "DynamicQuantizeLinear" and node.input[0] in given
        for at, output in enumerate(node.output):
            if output in given:
                node.output[at] = f"own/{output}"
                add_input(output, examples[output].dtype)
        is_hidden = index in inexact and name not in given and not is_exact
        if is_hidden and name in examples and examples[name].dtype.kind in "iu":
            node.output[0], nudge, dtype = f"own/{name}", f"nudge/{name}", examples[name].dtype
            nudges[nudge] = examples[name].shape
            add_input(nudge, np.dtype("float32"))
            moved = add("Add", add("Cast", node.output[0], to=TensorProto.FLOAT), nudge)
            for bound, limit in (("Max", np.iinfo(dtype).min), ("Min", np.iinfo(dtype).max)):
                value = numpy_helper.from_array(np.array(limit, np.float32))
                moved = add(bound, moved, add("Constant", value=value))
            add("Cast", moved, to=helper.np_dtype_to_tensor_dtype(dtype))
            nodes[-1].output[0] = name
    graph.ClearField("node")
    graph.node.extend(nodes)
    for value in graph.output:
        if value.name in given:
            value.name = f"own/{value.name}"
    return nudges


def directions(shapes: Mapping[str, tuple[int, ...]], trials: int) -> Iterator[dict[str, Any]]:
    """All up and all down, which bounds an element-wise tail, and then at random."""
    random = np.random.default_rng(0)
    for sign in (1, -1):
        yield {name: np.array(sign, np.float32) for name in shapes}
    for _ in range(trials - 2):
        yield {
            name: np.asarray(random.integers(-1, 2, s), np.float32) for name, s in shapes.items()
        }
