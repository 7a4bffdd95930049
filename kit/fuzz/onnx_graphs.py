"""The windows of a recipe as an ONNX model, which can have some that TensorFlow Lite cannot.

Those are pools with dilation or any border, and borders so wide that windows miss the input.
"""

import math

import numpy as np

from kit.onnx_networks import OnnxGraph

_MOST_ELEMENTS = 6000


class RandomOnnxGraph:
    """A chain in int8 or float32. Any step that is no convolution becomes a pool."""

    def __init__(self, recipe):
        self.graph = OnnxGraph()
        self.random = self.graph.random = np.random.default_rng(recipe.get("seed", 0))
        self.dtype = "float32" if recipe.get("dtype", "int8") != "int8" else "int8"
        batch, rows, columns, depth = recipe.get("shape", (1, 6, 5, 4))
        depth = min(depth, 40, max(_MOST_ELEMENTS // (batch * rows * columns), 1))
        self.shape, self.zero_point = (batch, depth, rows, columns), np.int8(-9)
        noise = self.random.uniform(-1, 1, (3, *self.shape))
        self.samples = [(noise * (127 if self.dtype == "int8" else 1)).astype(self.dtype)]
        self.largest_bytes = self.samples[0][0].nbytes
        x = self.graph.input(*self.shape, dtype=self.dtype)
        # Each layer widens what rounding may explain, so chains are short.
        for step in recipe["steps"][:3]:
            x = (
                self._filter(x, step)
                if step["op"] in ("conv", "depthwise")
                else self._pool(x, step)
            )
        self.results = [x]

    def write(self, stem):
        return self.graph.save(stem.with_suffix(".onnx"), *self.results)

    def _window(self, size, stride, dilation, margins):
        """The attributes, and the rows and columns of the output."""
        before, after = np.reshape(margins, (2, 2)).T
        padded = self.shape[2:] + before + after
        size = np.minimum(size, (padded - 1) // dilation + 1)
        attributes = {"kernel_shape": size, "strides": stride, "dilations": dilation}
        attributes["pads"] = [*before, *after]
        extents = (padded - (size - 1) * dilation - 1) // stride + 1
        return {key: list(map(int, item)) for key, item in attributes.items()}, extents.tolist()

    def _filter(self, x, step):
        geometry = (step.get(key, (1, 1)) for key in ("size", "stride", "dilation"))
        window, extents = self._window(
            *geometry, step.get("margins") or self.random.integers(0, 3, 4)
        )
        batch, depth = self.shape[:2]
        groups = depth if step["op"] == "depthwise" else math.gcd(step.get("groups", 1), depth)
        wanted = min(step.get("channels", depth), 16, _MOST_ELEMENTS // math.prod(extents))
        channels = max(wanted // groups, 1) * groups
        shape = (channels, depth // groups, *window["kernel_shape"])
        self.shape = (batch, channels, *extents)
        if self.dtype == "float32":
            return self.graph.conv(x, *shape, group=groups, **window)
        spread = 73 * math.sqrt(math.prod(shape[1:]))
        weights = self.random.integers(-127, 128, shape).astype(np.int8)
        bias = self.random.normal(0, 20 * spread, channels).astype(np.int32)
        source, self.zero_point = self.zero_point, np.int8(self.random.integers(-30, 30))
        operands = (0.05, source, weights, 0.7 / spread, np.int8(0), 0.05, self.zero_point, bias)
        return self.graph.QLinearConv(x, *operands, group=groups, **window)

    def _pool(self, x, step):
        size, stride = np.minimum(step.get("size", (2, 3)), 4), step.get("stride", (1, 1))
        dilation = self.random.integers(1, 3, 2)
        # Every window holds some of the input.
        size = np.minimum(size, np.subtract(self.shape[2:], 1) // dilation + 1)
        margins = self.random.integers(0, size.repeat(2))
        window, extents = self._window(size, stride, dilation, margins)
        self.shape = (*self.shape[:2], *extents)
        return self.graph.MaxPool(x, **window)
