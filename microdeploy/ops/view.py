"""The same bytes under another shape, in whole or in part."""

import math
from dataclasses import dataclass

from tvm import relax

from microdeploy.ops.graph import GraphBuilder, Value, shape_of
from microdeploy.ops.layer import Layer
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Layer):
    shape: Shape

    label = "view"
    structural = True

    @property
    def output_shape(self) -> Shape:
        return self.shape

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        return graph.reshape(inputs[0], self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Excerpt(View):
    """Consecutive elements. The planner leaves them where they are, unless a copy is better."""

    first_element: int

    label = "slice"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        flat = graph.reshape(inputs[0], [math.prod(self.input_shape)])
        bounds = [self.first_element], [self.first_element + math.prod(self.shape)]
        return graph.reshape(graph.emit(relax.op.strided_slice(flat, [0], *bounds)), self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(View):
    """Its inputs end to end. The planner has them written there to begin with, if it can."""

    label = "concat"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        parts = [graph.reshape(part, [math.prod(shape_of(part))]) for part in inputs]
        return graph.reshape(graph.emit(relax.op.concat(parts)), self.shape)
