"""The sums of a convolution with 8-bit weights, for the cases that `Conv` cannot express."""

from typing import Any

import numpy as np
from tvm import te, tirx

from microdeploy.ops.conv import Conv
from microdeploy.ops.graph import GraphBuilder, Value, constant


def wide_sums(graph: GraphBuilder, data: Value, conv: Conv, zero_points: np.ndarray) -> Value:
    """`conv` without bias, scaling or clamp, and with a zero point for each filter.

    The weights stay as narrow as they are. Integer data sums in int32, and float data in float.
    """
    wide = "float32" if conv.dtype == "float32" else "int32"
    _, rows, columns, depth = conv.weights.shape
    group_outputs = conv.output_channels // conv.groups
    zero = tirx.const(conv.input_zero_point, conv.dtype)

    def definition(source: Any, weights: Any, *zeros: Any) -> Any:
        tap = [te.reduce_axis((0, rows), "ky"), te.reduce_axis((0, columns), "kx")]
        k = te.reduce_axis((0, depth), "k")

        def total(n: Any, y: Any, x: Any, c: Any) -> Any:
            element = conv.padded_read(source, zero, (n, y, x, c // group_outputs * depth + k), tap)
            weight = weights[c, tap[0], tap[1], k].astype("int32")
            weight -= zeros[0][c].astype("int32") if zeros else int(zero_points[0])
            term = (element.astype(wide) - zero.astype(wide)) * weight.astype(wide)
            return te.sum(term, axis=[*tap, k])

        return te.compute(conv.output_shape, total, "sum")

    arrays = [conv.weights, zero_points] if np.ptp(zero_points.astype(int)) else [conv.weights]
    return graph.compute(conv.label, definition, data, *map(constant, arrays))
