"""The last few values of a stream."""

from dataclasses import dataclass
from typing import Any

from microdeploy.ops.elements import Element, where
from microdeploy.ops.formulas import Index, generate, replaced
from microdeploy.ops.graph import GraphBuilder, Value, dtype_of, shape_of
from microdeploy.ops.layer import Layer


@dataclass(frozen=True, eq=False, kw_only=True)
class Push(Layer):
    """The first input without its first entry along `axis`, and with the second as its last."""

    axis: int

    label = "push"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        axis, shape = self.axis, self.input_shape

        def element(index: Index, old: Any, new: Any) -> Element:
            later = old(*replaced(index, axis, index[axis] + 1))
            return where(index[axis] < shape[axis] - 1, later, new(*replaced(index, axis)))

        return generate(graph, self.label, shape, element, *inputs)


def pushed(graph: GraphBuilder, history: Value, newest: Value, axis: int) -> Value:
    """`newest` has the shape of `history` without `axis`."""
    layer = Push(input_shape=shape_of(history), dtype=dtype_of(history), axis=axis)
    return layer.emit(graph, history, newest)
