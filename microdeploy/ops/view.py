"""The same bytes under another shape."""

from dataclasses import dataclass

from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import Layer
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Layer):
    structural = True

    shape: Shape

    @property
    def label(self) -> str:
        return "view"

    @property
    def output_shape(self) -> Shape:
        return self.shape

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        return graph.reshape(inputs[0], self.shape)
