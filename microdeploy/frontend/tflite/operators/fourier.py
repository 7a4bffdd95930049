"""Magnitude spectra. `spectra.py` has declared them as float32 by now."""

import math

from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops.formulas import Operand
from microdeploy.ops.fourier import LONGEST
from microdeploy.ops.graph import Value
from microdeploy.ops.moves import transposed, transposed_as
from microdeploy.ops.spectra import complex_transform, half_spectrum, magnitudes


@converts("RFFT2D", dtypes=("float32",), note="For `COMPLEX_ABS` alone.")
def magnitude_spectrum(node: Node) -> Value:
    require(node.output.dtype == "float32", "supported only where just its magnitude is used")
    require(node.array(1).size == 2, "input 1 must hold two lengths")
    graph, shape, (height, length) = node.graph, node.shape(0), node.integers(1)
    require(len(shape) > 1 and 0 not in shape, "its input must have rows and columns")
    for size in (height, length):
        require(0 < size <= LONGEST, f"its length is {size:,}, and must be from 1 to {LONGEST:,}")
    images, rows, bins = math.prod(shape[:-2]), shape[-2], length // 2 + 1
    frames = graph.reshape(node.value(0), (1, images * rows, shape[-1]))
    spectra = half_spectrum(graph, frames, length)
    if rows == height == 1:
        return graph.reshape(magnitudes(graph, spectra), (*shape[:-1], bins))
    columns = transposed_as(graph, spectra, (images, rows, bins, 2), (0, 2, 1, 3))
    columns = graph.reshape(columns, (1, images * bins, 2 * rows))
    result = magnitudes(graph, complex_transform(graph, columns, height, inverse=False))
    result = transposed(graph, graph.reshape(result, (images, bins, height)), (0, 2, 1))
    return graph.reshape(result, (*shape[:-2], height, bins))


@converts("COMPLEX_ABS", note="Of the result of `RFFT2D`.")
def complex_abs(node: Node) -> Operand:
    require(node.tensor(0).dtype == "float32", "supported only straight after RFFT2D")
    node.scope.explain(node, "the transform before it computes the magnitude")
    return node.operand(0)
