"""Maximum and average pooling of int8 images, with a channel in each lane."""

import math

from microdeploy.kernels.helium.assembly import REACH, VECTOR_BYTES, Assembly
from microdeploy.kernels.helium.estimates import CALL_INSTRUCTIONS, FEATURES, cycles
from microdeploy.kernels.legacy import Kernel, Support
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.ops.pool import Pool
from microdeploy.options import CompileOptions
from microdeploy.resources import render

_PARAMETERS = "const int8_t *input, int8_t *output, int32_t rows, int32_t columns, int32_t pixels"
# Up to this count, a product with floor(2^31 / count) + 1 rounds exactly as the division does.
_LARGEST_AVERAGE = 2896
_LARGEST_16_BIT_SUM = 256


def applies(pool: Pool, options: CompileOptions) -> bool:
    return (
        pool.dtype == pool.output_dtype == "int8"
        and pool.dilation == (1, 1)
        and math.prod(pool.output_shape) > 0
        # Every window holds some of the input.
        and all(border < pool.size[side % 2] for side, border in enumerate(pool.padding))
        and (pool.kind == "max" or math.prod(pool.size) <= _LARGEST_AVERAGE)
    )


def generate(pool: Pool, options: CompileOptions) -> Kernel:
    _, height, width, channels = pool.output_shape
    count = math.prod(pool.size)
    bits = 8 if pool.kind == "max" else 16 if count <= _LARGEST_16_BIT_SUM else 32
    routine = _routine(pool, bits)
    # The windows before this one end within their row.
    inside = (pool.input_shape[2] + pool.padding[1] - pool.size[1]) // pool.stride[1] + 1
    vectors = height * width * -(-channels * bits // (8 * VECTOR_BYTES))
    return Kernel(
        f"helium_{pool.label}",
        render("kernels/helium/pool.c.j2", pool=pool, routine=routine.symbol, inside=inside),
        support=(routine,),
        cycles=cycles(vectors * (4 * count + 5 * pool.size[0] + 12) + height * CALL_INSTRUCTIONS),
        call_cycles=cycles(CALL_INSTRUCTIONS),
        window=pool.row_window,
        # Each vector of channels is read whole before it is written, and never read again.
        leads=(pixel_lead(pool, gathers_first=True),),
        features=FEATURES,
    )


def _routine(pool: Pool, bits: int) -> Support:
    """For a run of pixels whose windows all hold `rows` by `columns` of the input."""
    channels, lanes = pool.input_shape[3], 8 * VECTOR_BYTES // bits
    vectors, is_partial = -(-channels // lanes), channels % lanes != 0
    code = Assembly()
    code("push {r4-r10, lr}", "ldr r4, [sp, #32]")
    if pool.kind == "average":
        code.comment("The reciprocal is a little high, so that ties round away from zero.")
        code("mul r5, r2, r3", "mov r10, #0x80000000", "udiv r10, r10, r5", "add r10, r10, #1")
        code("cmp r5, #1", "it eq", "mvneq r10, #0x80000000")
    with code.count_down("r4"):
        if is_partial:
            code.set("r9", channels)
        with code.repeat(vectors, "r5"):
            if is_partial:
                code(f"vctp.{bits} r9", f"sub r9, r9, #{lanes}")
            _reduce(code, pool, bits, is_partial)
            _finish(code, pool, bits)
            code.masked(is_partial, f"vstrb.{bits}", f"q0, [r1], #{lanes}")
            code.add("r0", lanes)
        code.add("r0", pool.stride[1] * channels - vectors * lanes)
        code.add("r1", channels - vectors * lanes)
    code("pop {r4-r10, pc}")
    return code.routine(f"{pool.label}_{channels}", _PARAMETERS)


def _reduce(code: Assembly, pool: Pool, bits: int, is_partial: bool) -> None:
    width, channels = pool.input_shape[2:]
    is_max = pool.kind == "max"
    code(f"vmov.i8 q0, #{0x80 if is_max else 0}", "mov r6, r0", "mov r8, r2")
    with code.count_down("r8"):
        code("mov r7, r6", "mov lr, r3")
        with code.count_down("lr"):
            step = min(channels, REACH)
            code.masked(is_partial, f"vldrb.{'u' if is_max else 's'}{bits}", f"q1, [r7], #{step}")
            code.add("r7", channels - step)
            code("vmax.s8 q0, q0, q1" if is_max else f"vadd.i{bits} q0, q0, q1")
        code.add("r6", width * channels)


def _finish(code: Assembly, pool: Pool, bits: int) -> None:
    if bits == 16:
        code("vmovlt.s16 q1, q0", "vmovlb.s16 q0, q0", "vqrdmulh.s32 q1, q1, r10")
        code("vqrdmulh.s32 q0, q0, r10", "vmovnt.i32 q0, q1")
    elif bits == 32:
        code("vqrdmulh.s32 q0, q0, r10")
    # Every result fits the low byte of its lane, which is all that is stored.
    for limit, widest, bound in zip(pool.clamp, (-128, 127), ("vmax", "vmin"), strict=True):
        if limit != widest:
            code(f"vmov.i8 q1, #{int(limit) & 0xFF}", f"{bound}.s8 q0, q0, q1")
