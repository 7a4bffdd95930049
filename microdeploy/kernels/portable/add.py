"""Addition and subtraction of two quantised tensors, the second of which may repeat."""

import math

import numpy as np

from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.portable import source
from microdeploy.kernels.portable.cores import core_of
from microdeploy.kernels.portable.scaling import rescale_support
from microdeploy.ops.add import Add
from microdeploy.ops.fixed_point import requantize_array
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, Constant, RowWindow

# From this many elements on, a table of an int8 input's 256 values is worth its kilobyte.
_TABLE_ELEMENTS = 1024
# The factor of the input with the larger scale.
_HALF = (2**30, 0)


def applies(layer: Add, _: CompileOptions) -> bool:
    is_in_step = layer.input_shape == layer.second_shape or layer.period is not None
    return layer.dtype in ("int8", "int16") and is_in_step


def generate(layer: Add, options: CompileOptions) -> Kernel:
    core, shape = core_of(options.cpu), layer.output_shape
    elements, has_rows = math.prod(shape), len(shape) > 2 and shape[0] == 1
    is_int8, is_rolled = layer.dtype == "int8", options.optimize == "flash"
    stored = {"output_zero": layer.zero_points[2]}
    tables, terms, cycles = [], [], core.loop + 2 * core.load
    for index in (0, 1):
        factor, zero = layer.step.factors[index], layer.zero_points[index]
        stored |= {f"zero{index}": zero, f"multiplier{index}": factor[0]}
        stored[f"shift{index}"] = factor[1]
        if factor == _HALF and not is_rolled:
            terms.append("half")
            cycles += 2 * core.load
        elif is_int8 and elements >= _TABLE_ELEMENTS and not is_rolled:
            values = np.arange(256).astype(np.int8).astype(np.int64)
            table = requantize_array((values - zero) << layer.step.headroom, *factor)
            tables.append(Constant(f"scaled{index}", table.astype(np.int32)))
            terms.append("table")
            cycles += 2 * core.load
        else:
            terms.append("product")
            cycles += 2 * core.rescale
    multiplier, shift = layer.step.factors[2]
    # Two int8 terms stay below 2**28, which suits `md_rescale`.
    is_fast = is_int8 and -31 <= shift < 0
    stored |= {"multiplier": multiplier, "shift": -shift if is_fast else shift}
    cycles += core.rescale * (1.25 if is_fast else 2.5)
    rectifies = layer.clamp[0] == layer.zero_points[2] and not is_rolled
    rescale = rescale_support(core, rectifies) if is_fast else None
    kernel = Kernel(
        "portable_add",
        source.template(
            "add.c",
            layer=layer,
            type=C_TYPES[layer.dtype],
            terms=terms,
            has_rows=has_rows,
            rescale=rescale,
        ),
        constants=tuple(tables),
        support=(rescale,) if rescale else (),
        cycles=round(elements * cycles),
        call_cycles=round(10 * core.loop),
        window=RowWindow() if has_rows else None,
        whole_inputs=frozenset([1] if layer.period else []),
        leads=(0, None if layer.period else 0),
    )
    literal = {"length": math.prod(shape[2:]) if has_rows else elements}
    literal |= {"lowest": layer.clamp[0], "highest": layer.clamp[1], "period": layer.period or 0}
    return source.with_numbers(kernel, literal, stored, options)
