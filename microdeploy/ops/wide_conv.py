"""A convolution with 8-bit weights, for the cases that `Conv` cannot express."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import te, tirx

from microdeploy.ops.conv import Conv
from microdeploy.ops.graph import GraphBuilder, Value, constant


def wide_conv(
    graph: GraphBuilder,
    data: Value,
    conv: Conv,
    zero_points: np.ndarray,
    finish: Callable[..., Any] = lambda total: total,
    *tables: np.ndarray,
) -> Value:
    """The window and weights of `conv`, with a zero point for each filter.

    The weights stay as narrow as they are. Integer data sums in int32, and float data in float.
    `finish` gets each sum, and its channel's entry in each of the tables.
    """
    wide = "float32" if conv.dtype == "float32" else "int32"
    _, rows, columns, depth = conv.weights.shape
    group_outputs = conv.output_channels // conv.groups
    zero = tirx.const(conv.input_zero_point, conv.dtype)

    tables = (zero_points, *tables)
    varies = [bool(np.any(table != table[0])) for table in tables]

    def definition(source: Any, weights: Any, *stored: Any) -> Any:
        tap = [te.reduce_axis((0, rows), "ky"), te.reduce_axis((0, columns), "kx")]
        k = te.reduce_axis((0, depth), "k")

        def entries(c: Any) -> list[Any]:
            rest = iter(stored)
            return [
                next(rest)(c) if is_stored else tirx.const(table[0].item(), str(table.dtype))
                for table, is_stored in zip(tables, varies, strict=True)
            ]

        def total(n: Any, y: Any, x: Any, c: Any) -> Any:
            element = conv.padded_read(source, zero, (n, y, x, c // group_outputs * depth + k), tap)
            weight = weights[c, tap[0], tap[1], k].astype("int32") - entries(c)[0].astype("int32")
            term = (element.astype(wide) - zero.astype(wide)) * weight.astype(wide)
            return te.sum(term, axis=[*tap, k])

        sums = te.compute(conv.output_shape, total, "sum")
        return te.compute(sums.shape, lambda *i: finish(sums(*i), *entries(i[3])[1:]), conv.label)

    arrays = [conv.weights, *itertools.compress(tables, varies)]
    return graph.compute(conv.label, definition, data, *map(constant, arrays))
