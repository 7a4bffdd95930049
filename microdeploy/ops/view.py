"""The same bytes under another shape, in whole or in part."""

from dataclasses import dataclass

from microdeploy.ops.layer import Layer
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Layer):
    shape: Shape

    label = "view"

    @property
    def output_shape(self) -> Shape:
        return self.shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Excerpt(View):
    """Consecutive elements. The planner leaves them where they are, unless a copy is better."""

    first_element: int

    label = "slice"


class Join(View):
    """Its inputs end to end. The planner has them written there to begin with, if it can."""

    label = "concat"
