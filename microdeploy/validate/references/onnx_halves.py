"""A float16 model restated in float32, to show its tensors as both sides compute them.

ONNX Runtime rounds a float16 tensor that is made an output, and with it all that follows.
"""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper


def widen(graph: onnx.GraphProto) -> bool:
    """Whether it had any float16."""
    attributes = [item for node in graph.node for item in node.attribute]
    types = [value.type.tensor_type for value in (*graph.input, *graph.output, *graph.value_info)]
    found = [widen(item.g) for item in attributes if item.HasField("g")]
    for tensor in (*graph.initializer, *(item.t for item in attributes)):
        if tensor.data_type == TensorProto.FLOAT16:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
            found.append(True)
    named = (item for item in attributes if item.name in ("to", "dtype", "output_dtype"))
    for holder, field in (*((x, "elem_type") for x in types), *((x, "i") for x in named)):
        if getattr(holder, field) == TensorProto.FLOAT16:
            setattr(holder, field, TensorProto.FLOAT)
            found.append(True)
    return any(found)


def widened(feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feed.items()}
