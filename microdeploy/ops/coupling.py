"""The probability of each class, from those between each two."""

from dataclasses import dataclass

from microdeploy.ops.layer import Layer
from microdeploy.program import Shape


@dataclass(frozen=True, eq=False, kw_only=True)
class Coupling(Layer):
    """The second method of Wu, Lin and Weng (2004), which SVMs use.

    A row of the input has, for each pair of classes in order, the probability of the first. The
    iteration stops early, so only the same steps give a runtime's result.
    """

    classes: int

    label = "coupling"

    @property
    def output_shape(self) -> Shape:
        return self.input_shape[0], self.classes
