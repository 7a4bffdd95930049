"""Pooling, four channels to a word."""

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.depthwise import clipped
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.ops.pool import Pool
from microdeploy.program import Candidate

# The most 8-bit values whose sum fits a 16-bit lane.
_LANE_CAPACITY = 255


def fills_a_word(pool: Pool) -> bool:
    is_summable = pool.kind == "max" or pool.size[1] <= _LANE_CAPACITY
    is_summable &= pool.total_type == "int32"
    is_wide = pool.input_shape[3] >= 4
    return pool.dtype == "int8" and is_wide and pool.dilation == (1, 1) and is_summable


def variants(pool: Pool, _: Cpu) -> list[Candidate]:
    word = pool.size[0] * (10 + 8 * pool.size[1]) + (20 if pool.kind == "max" else 50)
    micro = Microkernel(
        name=f"arm_dsp_{pool.label}",
        hooks="arm_dsp/pool.j2",
        cycles=-(-pool.output_channels // 4) * word,
        call_cycles=45,
        code_bytes=240,
    )
    return [clipped(pool, micro, block=4)]
