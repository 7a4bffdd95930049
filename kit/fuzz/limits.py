"""How large a random graph may grow, so that it stays cheap."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Limits:
    # Of one tensor, and of one layer.
    elements: int
    weights: int
    macs: int

    @classmethod
    def of(cls, recipe):
        return (
            cls(200_000, 200_000, 2_000_000)
            if recipe.get("large")
            else cls(14_000, 12_000, 400_000)
        )

    def input_shape(self, recipe):
        batch, rows, columns, depth = recipe.get("shape", (1, 6, 5, 4))
        return batch, rows, columns, min(depth, max(self.elements // (batch * rows * columns), 1))

    def channels(self, wanted, pixels, taps):
        most = (self.elements // pixels, self.weights // taps, self.macs // (pixels * taps))
        return max(min(wanted, *most), 1)

    def window(self, size, depth, pixels):
        """Cut down until one output channel can be afforded."""
        size, taps = list(size), min(self.weights, 2 * self.macs // pixels)
        while math.prod(size) * depth > taps and max(size) > 1:
            size[np.argmax(size)] -= 1
        return size

    def pool_stride(self, size, stride, extents, depth):
        """Longer, if large windows would overlap too much. They may start within `extents`."""
        stride = np.array(stride)
        while math.prod(starts := -(-np.array(extents) // stride)) > 1:
            if math.prod(starts) * math.prod(size) * depth <= 4 * self.macs:
                break
            stride[np.argmax(starts)] *= 2
        return tuple(stride.tolist())
