"""Addition of two int8 tensors of one shape."""

import math

from microdeploy.ops.add import Add
from microdeploy.options import CompileOptions
from microdeploy.program import Kernel, RowWindow
from microdeploy.resources import render


def applies(layer: Add, _: CompileOptions) -> bool:
    return layer.dtype == "int8" and layer.input_shape == layer.second_shape


def generate(layer: Add, _: CompileOptions) -> Kernel:
    shape = layer.output_shape
    has_rows = len(shape) > 2 and shape[0] == 1
    count = f"row_count * {math.prod(shape[2:])}" if has_rows else math.prod(shape)
    return Kernel(
        "portable_add",
        render("kernels/portable/add.c.j2", layer=layer, count=count, has_rows=has_rows),
        cycles=50 * math.prod(shape),
        call_cycles=30,
        window=RowWindow() if has_rows else None,
        leads=(0, 0),
    )
