"""The last few values of a stream."""

from typing import Any

from microdeploy.ops.elements import Element, where
from microdeploy.ops.formulas import Index, generate, replaced
from microdeploy.ops.graph import GraphBuilder, Value, shape_of


def pushed(graph: GraphBuilder, history: Value, newest: Value, axis: int) -> Value:
    """`history` without its first entry along `axis`, and with `newest`, which lacks that axis."""
    shape = shape_of(history)

    def element(index: Index, old: Any, new: Any) -> Element:
        later = old(*replaced(index, axis, index[axis] + 1))
        return where(index[axis] < shape[axis] - 1, later, new(*replaced(index, axis)))

    return generate(graph, "push", shape, element, history, newest)
