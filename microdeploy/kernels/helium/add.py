"""Addition and subtraction of int8 tensors, four elements at a time."""

import math

import numpy as np

from microdeploy.kernels.helium.assembly import Assembly
from microdeploy.kernels.helium.estimates import CALL_INSTRUCTIONS, FEATURES, cycles
from microdeploy.kernels.legacy import Kernel
from microdeploy.ops.add import Add
from microdeploy.ops.fixed_point import high_multiply, requantize_array
from microdeploy.options import CompileOptions
from microdeploy.program import Constant, RowWindow, Shape
from microdeploy.resources import render

_PARAMETERS = (
    "const int8_t *fine, const int8_t *coarse, int8_t *output, int32_t count, "
    "const int32_t *parameters"
)
# Below this, a call for each repeat of a broadcast input costs more than plain loops.
_SHORTEST_REPEAT = 4


def applies(add: Add, options: CompileOptions) -> bool:
    """One input may be smaller if the output's leading axes repeat it."""
    shapes, size = (add.input_shape, add.second_shape), math.prod(add.output_shape)
    shortest, longest = sorted(map(math.prod, shapes))
    return (
        add.dtype == add.output_dtype == "int8"
        and add.step.factors[2][1] < 0
        and longest == size > 0
        and shortest >= min(size, _SHORTEST_REPEAT)
        and all(_is_repeated(shape, add.output_shape) for shape in shapes)
    )


def _is_repeated(shape: Shape, whole: Shape) -> bool:
    first = next((axis for axis, extent in enumerate(shape) if extent > 1), len(shape))
    return shape[first:] == whole[len(whole) - len(shape) + first :]


def generate(add: Add, options: CompileOptions) -> Kernel:
    # The input with the coarser scale is exactly halved, so it needs no rounding.
    fine = int(add.scales[1] <= add.scales[0])
    coarse, signs = 1 - fine, (1, -1 if add.subtracts else 1)
    step = signs[coarse] << (add.step.headroom - 1)
    words = [-add.zero_points[fine] << add.step.headroom, *add.step.factors[fine]]
    words += [step, -add.zero_points[coarse] * step, *add.step.factors[2]]
    words += [add.zero_points[2], *add.clamp]
    code = _code(add, signs[fine] < 0, *_ties_that_matter(add, fine, signs))
    routine = code.routine("add", _PARAMETERS)
    shape, size = add.output_shape, math.prod(add.output_shape)
    sizes = [math.prod(add.input_shape), math.prod(add.second_shape)]
    has_rows = add.input_shape == add.second_shape and len(shape) == 4 and shape[0] == 1
    body = render(
        "kernels/helium/add.c.j2",
        routine=routine.symbol,
        order=(fine, coarse),
        sizes=sizes,
        row_size=size // shape[1] if has_rows else None,
    )
    per_element = (code.executed - _SETUP_INSTRUCTIONS) / 4
    return Kernel(
        "helium_add",
        body,
        (Constant("parameters", np.array(words, np.int32)),),
        (routine,),
        cycles=cycles(size * per_element + size // min(sizes) * CALL_INSTRUCTIONS),
        call_cycles=cycles(2 * CALL_INSTRUCTIONS),
        window=RowWindow() if has_rows else None,
        leads=tuple(0 if own == size else None for own in sizes),
        features=FEATURES,
    )


def _ties_that_matter(add: Add, fine: int, signs: tuple[int, int]) -> tuple[bool, bool]:
    """Whether the fine input and the sum must round negative ties away from zero, as defined.

    Rounding them up is cheaper, and is chosen where no pair of inputs shows a difference.
    """
    values = np.arange(-128, 128)
    raised = [(values - zero_point) << add.step.headroom for zero_point in add.zero_points[:2]]

    def scaled(value: np.ndarray, factor: tuple[int, int], is_exact: bool) -> np.ndarray:
        if is_exact:
            return requantize_array(value, *factor)
        return (high_multiply(value, factor[0]) + (1 << -factor[1] >> 1)) >> -factor[1]

    def results(input_is_exact: bool, sum_is_exact: bool) -> np.ndarray:
        term = signs[fine] * scaled(raised[fine], add.step.factors[fine], input_is_exact)
        total = term[:, None] + signs[1 - fine] * (raised[1 - fine] >> 1)
        return np.clip(
            scaled(total, add.step.factors[2], sum_is_exact) + add.zero_points[2], *add.clamp
        )

    defined = results(True, True)
    cheaper = ((False, False), (False, True), (True, False))
    return next((ties for ties in cheaper if (results(*ties) == defined).all()), (True, True))


_SETUP_INSTRUCTIONS = 11


def _code(add: Add, negates: bool, input_ties: bool, sum_ties: bool) -> Assembly:
    code = Assembly()

    def scale(multiplier: str, shift: str, lowers_negatives: bool) -> None:
        code(f"vqrdmulh.s32 q0, q0, {multiplier}")
        if lowers_negatives:
            code("vshr.s32 q1, q0, #31", "vadd.i32 q0, q0, q1")
        code(f"vrshl.s32 q0, {shift}")

    code("push {r4-r11, lr}", "vpush {d8-d9}", "ldr r12, [sp, #52]", "ldm r12!, {r4-r11}")
    code("ldrd r12, lr, [r12]", "vdup.32 q2, r12", "vdup.32 q3, lr")
    code(f"vmov.i32 q4, #{1 << add.step.headroom}", "dlstp.32 lr, r3")
    code.place(1)
    code("vldrb.s32 q0, [r0], #4", "vmlas.s32 q0, q4, r4")
    scale("r5", "r6", input_ties)
    if negates:
        code("vneg.s32 q0, q0")
    code("vldrb.s32 q1, [r1], #4", "vmla.s32 q0, q1, r7", "vadd.i32 q0, q0, r8")
    scale("r9", "r10", sum_ties)
    code("vadd.i32 q0, q0, r11", "vmax.s32 q0, q0, q2", "vmin.s32 q0, q0, q3")
    code("vstrb.32 q0, [r2], #4", "letp lr, 1b", "vpop {d8-d9}", "pop {r4-r11, pc}")
    return code
