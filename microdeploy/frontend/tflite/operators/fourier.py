"""Magnitude spectra. `spectra.py` has declared them as float32 by now."""

import math
from typing import Any

import numpy as np
from tvm import te

from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.model_files.limits import check_tensor
from microdeploy.ops.elements import Element, libm
from microdeploy.ops.formulas import Index, Operand, generate
from microdeploy.ops.graph import Value, constant

# The product of a frequency and a position must fit an int32.
_LONGEST = 2**15


@converts(
    "RFFT2D",
    dtypes=("float32",),
    note="Along one axis, for `COMPLEX_ABS` alone. Its time grows with the square of the length.",
)
def magnitude_spectrum(node: Node) -> Value:
    require(node.output.dtype == "float32", "supported only where just its magnitude is used")
    require(node.array(1).size == 2, "input 1 must hold two lengths")
    shape, (height, length) = node.shape(0), node.integers(1)
    require(len(shape) > 1 and shape[-2] == height == 1, "supported only along one axis")
    require(0 < length <= _LONGEST, f"its length must be from 1 to {_LONGEST:,}")
    frames, bins = math.prod(shape[:-1]), length // 2 + 1
    check_tensor("its result", (frames, bins, 2))
    angles = np.arange(length) * (2 * math.pi / length)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)

    def definition(signal: Any, turn: Any) -> Any:
        n = te.reduce_axis((0, min(shape[-1], length)), "n")
        return te.compute(
            (frames, bins, 2),
            lambda f, k, part: te.sum(signal(f, n) * turn(k * n % length, part), n),
            "fourier",
        )

    def magnitude(index: Index, read: Any) -> Element:
        return libm("sqrt", read(*index, 0) * read(*index, 0) + read(*index, 1) * read(*index, 1))

    rows = node.graph.reshape(node.value(0), (frames, shape[-1]))
    parts = node.graph.compute("fourier", definition, rows, constant(circle))
    result = generate(node.graph, "magnitude", (frames, bins), magnitude, parts)
    return node.graph.reshape(result, (*shape[:-1], bins))


@converts("COMPLEX_ABS", note="Of the result of `RFFT2D`.")
def complex_abs(node: Node) -> Operand:
    require(node.tensor(0).dtype == "float32", "supported only straight after RFFT2D")
    node.scope.explain(node, "the transform before it computes the magnitude")
    return node.operand(0)
