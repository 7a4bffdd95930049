"""float16 is a type for storage. It is computed in float32, as ONNX Runtime's CPU kernels do.

So inside the importer it is float32. It is rounded where its digits show: at the model's outputs,
and at a Cast whose result is moved or cast again before anything is computed from it.
"""

from typing import Any

from microdeploy.frontend.onnx.node import Node
from microdeploy.ops.fixed_point import helper
from microdeploy.ops.formulas import broadcast
from microdeploy.ops.graph import GraphBuilder, Value, constant, constant_data, dtype_of

_WITHOUT_ARITHMETIC = """
    Cast CastLike Concat Expand Flatten Gather GatherElements GatherND Identity If Loop Reshape Scan
    SequenceConstruct SequenceInsert Slice Split SplitToSequence Squeeze Transpose Unsqueeze
"""


def digits_show(node: Node) -> bool:
    readers = node.scope.readers[node.outputs[0]]
    return any(not reader or reader.type in _WITHOUT_ARITHMETIC.split() for reader in readers)


def computed_type(dtype: str) -> str:
    return "float32" if dtype == "float16" else dtype


def widened(graph: GraphBuilder, value: Value) -> Value:
    return broadcast(graph, "widen", _widen, [value]) if dtype_of(value) == "float16" else value


def narrowed(graph: GraphBuilder, value: Value) -> Value:
    if (array := constant_data(value)) is not None:
        return constant(array.astype("float16"))
    return broadcast(graph, "narrow", _narrow, [value])


def rounded_to_half(element: Any) -> Any:
    return _widen(helper("float_to_half", "uint16", element.astype("float32")))


def _widen(element: Any) -> Any:
    return helper("half_to_float", "float32", element)


def _narrow(element: Any) -> Any:
    return helper("float_to_half", "float16", element)
