"""float16 is a type for storage. It is computed in float32, as ONNX Runtime's CPU kernels do.

So inside the importer it is float32, and is rounded only at a Cast and at the model's outputs.
"""

from typing import Any

from microdeploy.ops.fixed_point import helper
from microdeploy.ops.formulas import broadcast
from microdeploy.ops.graph import GraphBuilder, Value, constant, constant_data, dtype_of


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
