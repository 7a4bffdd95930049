"""Average and maximum pooling."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from tvm import te, tirx

from microdeploy.ops.elements import clip
from microdeploy.ops.fixed_point import helper
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import SlidingLayer
from microdeploy.ops.ranges import magnitude, sum_type


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(SlidingLayer):
    """Input and output share a scale, and the border counts for nothing."""

    kind: Literal["average", "max"]
    size: tuple[int, int]
    # The lowest and highest output, in the output's own type.
    clamp: tuple[float, float]

    @property
    def taps(self) -> tuple[int, int]:
        return self.size

    @property
    def label(self) -> str:
        return f"{self.kind}_pool"

    @property
    def total_type(self) -> str:
        """That of a window's sum or maximum."""
        if self.dtype == "float32" or self.kind == "max":
            return "float32" if self.dtype == "float32" else "int32"
        count = math.prod(map(min, self.size, self.input_shape[1:3]))
        # Rounding adds half the count.
        return sum_type(count * (magnitude(self.dtype) + 0.5))

    @property
    def divider(self) -> str:
        """The helper that takes an integer sum to its mean."""
        return "rounding_divide" if self.total_type == "int32" else "rounding_divide_long"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        return graph.compute(self.label, self._compute, inputs[0])

    def _compute(self, data: Any) -> Any:
        wide = self.total_type
        tap = [te.reduce_axis((0, self.size[0]), "ky"), te.reduce_axis((0, self.size[1]), "kx")]
        is_max = self.kind == "max"
        fill = tirx.min_value(self.dtype) if is_max else tirx.const(0, self.dtype)

        def gather(n: Any, y: Any, x: Any, c: Any) -> Any:
            element = self.padded_read(data, fill, (n, y, x, c), tap).astype(wide)
            return (te.max if is_max else te.sum)(element, axis=tap)

        gathered = te.compute(self.output_shape, gather, "best" if is_max else "sum")

        def finish(n: Any, y: Any, x: Any, c: Any) -> Any:
            value = gathered(n, y, x, c)
            if not is_max:
                count = self._taps_inside(0, y) * self._taps_inside(1, x)
                if wide == "float32":
                    value = value / count.astype(wide)
                else:
                    value = helper(self.divider, "int32", value, count.astype("int32"))
            return clip(value, *self.clamp).astype(self.dtype)

        return te.compute(self.output_shape, finish, self.label)

    def _taps_inside(self, axis: int, position: Any) -> Any:
        start = position * self.stride[axis] - self.padding[axis]
        return te.min(start + self.size[axis], self.input_shape[1 + axis]) - te.max(start, 0)
