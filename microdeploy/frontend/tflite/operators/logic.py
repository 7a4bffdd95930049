"""Comparisons, Boolean operators and selection."""

import operator

from microdeploy.frontend.tflite.attributes import (
    map_elements,
    require_one_type,
    require_quantized,
    rescale,
)
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops import elements
from microdeploy.ops.elements import Element, where
from microdeploy.ops.formulas import Operand, elementwise, reshaped

_COMPARISONS = {
    "EQUAL": elements.equal,
    "NOT_EQUAL": elements.not_equal,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
}
_CONNECTIVES = {"LOGICAL_AND": elements.both, "LOGICAL_OR": elements.either}


@converts(*_COMPARISONS, dtypes=("bool", "int8", "int16", "int32", "int64", "float32"))
def compare(node: Node) -> Operand:
    tensors, relation = (node.tensor(0), node.tensor(1)), _COMPARISONS[node.operator.type]
    require_one_type(*tensors)
    if not any(tensor.is_scaled for tensor in tensors):
        return map_elements(node, relation)
    require_quantized(*tensors)

    def element(*values: Element) -> Element:
        # The references compare real values rounded to 1/256.
        pairs = zip(values, tensors, strict=True)
        return relation(*(rescale(t.centered(x) * 256, t.scale) for x, t in pairs))

    return map_elements(node, element)


@converts(*_CONNECTIVES, dtypes=("bool",))
def connect(node: Node) -> Operand:
    require_one_type(node.tensor(0), node.tensor(1))
    return map_elements(node, _CONNECTIVES[node.operator.type])


@converts("LOGICAL_NOT", dtypes=("bool",))
def logical_not(node: Node) -> Operand:
    return map_elements(node, elements.negate)


@converts("SELECT", "SELECT_V2")
def select(node: Node) -> Operand:
    require(node.tensor(0).dtype == "bool", "its condition must be Boolean")
    require_one_type(node.tensor(1), node.tensor(2), node.output)
    shape = node.shape(1)
    if node.operator.type == "SELECT_V2" or node.shape(0) != shape[:1] or shape != node.shape(2):
        return map_elements(node, where)
    # A vector chooses along the first axis, where broadcasting would take the last.
    condition, *choices = node.operands
    condition = reshaped(node.graph, condition, shape[:1] + (1,) * (len(shape) - 1))
    return elementwise(node.graph, "select", where, condition, *choices)
