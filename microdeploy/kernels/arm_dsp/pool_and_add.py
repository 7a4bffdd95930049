"""Pooling, four channels to a word, and addition."""

import math

from microdeploy.kernels.arm_dsp.gather import repeated_byte
from microdeploy.kernels.arm_dsp.windows import DSP
from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.ops.add import Add
from microdeploy.ops.pool import Pool
from microdeploy.program import RowWindow
from microdeploy.resources import render

# The most 8-bit values whose sum fits a 16-bit lane.
_LANE_CAPACITY = 255


def fills_a_word(pool: Pool) -> bool:
    is_summable = pool.kind == "max" or pool.size[1] <= _LANE_CAPACITY
    return (
        pool.dtype == "int8"
        and pool.input_shape[0] == 1
        and pool.input_shape[3] >= 4
        and pool.dilation == (1, 1)
        and is_summable
    )


def pool_kernel(pool: Pool) -> Kernel:
    words = math.prod(pool.output_shape[:3]) * -(-pool.output_channels // 4)
    finishing = 20 if pool.kind == "max" else 50
    return Kernel(
        name=f"arm_dsp_{pool.label}",
        body=render("kernels/arm_dsp/pool.c.j2", pool=pool, repeated_byte=repeated_byte),
        cycles=words * (pool.size[0] * (10 + 8 * pool.size[1]) + finishing),
        call_cycles=45,
        window=pool.row_window,
        leads=(pixel_lead(pool),),
        features=DSP,
    )


def is_plain_add(add: Add) -> bool:
    multiplier, shift = add.step.factors[2]
    is_in_step = add.input_shape == add.second_shape or add.period is not None
    return add.dtype == "int8" and is_in_step and shift < 0 < multiplier


def add_kernel(add: Add) -> Kernel:
    shape = add.output_shape
    has_rows = len(shape) == 4 and shape[0] == 1
    body = render(
        "kernels/arm_dsp/add.c.j2",
        add=add,
        has_rows=has_rows,
        size=math.prod(shape[2:] if has_rows else shape),
        period=add.period,
    )
    return Kernel(
        name="arm_dsp_add",
        body=body,
        cycles=20 * math.prod(shape) + 30,
        call_cycles=35,
        window=RowWindow() if has_rows else None,
        whole_inputs=frozenset([1] if add.period else []),
        leads=(0, None if add.period else 0),
        features=DSP,
    )
