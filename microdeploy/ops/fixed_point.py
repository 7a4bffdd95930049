"""TensorFlow Lite Micro's integer arithmetic: on NumPy arrays, and in TE as calls to C helpers."""

import math
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from microdeploy.ops.ranges import LARGEST_INT32

# An operator of our own, since TVM crashes when it folds constants through `call_pure_extern`.
HELPER_OP = "microdeploy.helper"
tvm.ir.register_op_attr(HELPER_OP, "TCallEffectKind", int(tirx.CallEffectKind.Pure.value))
tvm.ir.register_op_attr(HELPER_OP, "TScriptPrinterName", "helper")


def helper(name: str, dtype: str, *arguments: Any) -> Any:
    """In TE, a call to `md_<name>`, which `templates/helpers/<name>.c` defines."""
    values = [
        tirx.const(int(a), "int32") if isinstance(a, int | np.integer) else a for a in arguments
    ]
    return tirx.call_intrin(dtype, HELPER_OP, tvm.ir.StringImm(name), *values)


def round_half_away(value: Any) -> Any:
    return np.sign(value) * np.floor(np.abs(np.asarray(value, np.float64)) + 0.5)


def quantize_multiplier(scale: float) -> tuple[int, int]:
    """`scale` as a Q31 multiplier and a power of two."""
    fraction, shift = math.frexp(scale)
    multiplier = int(round_half_away(fraction * 2**31))
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift + 1
    return (multiplier, shift) if shift >= -31 else (0, 0)


def quantize_multipliers(scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    multipliers, shifts = zip(*(quantize_multiplier(float(s)) for s in scales), strict=True)
    return np.array(multipliers, np.int32), np.array(shifts, np.int8)


def high_multiply(a: Any, b: Any) -> np.ndarray:
    """`a * b / 2**31`, with ties rounded up."""
    return np.minimum((np.asarray(a, np.int64) * np.asarray(b, np.int64) + 2**30) >> 31, 2**31 - 1)


def rounding_shift(value: Any, bits: Any) -> np.ndarray:
    """`value / 2**bits`, with ties rounded away from zero."""
    value, bits = np.asarray(value, np.int64), np.asarray(bits, np.int64)
    return np.sign(value) * ((np.abs(value) + ((1 << bits) >> 1)) >> bits)


def requantize_array(value: Any, multiplier: Any, shift: Any) -> np.ndarray:
    """The same steps as `md_requantize_long`."""
    shift, multiplier = np.asarray(shift, np.int64), np.asarray(multiplier, np.int64)
    left = np.clip(shift, 0, 40)
    limit = 1 << (62 - left)
    raised = np.clip(np.asarray(value, np.int64), -limit, limit) << left
    product = (raised >> 31) * multiplier + high_multiply(raised & (2**31 - 1), multiplier)
    return np.clip(rounding_shift(product, np.maximum(-shift, 0)), -LARGEST_INT32, LARGEST_INT32)


def exp_of_negative(value: np.ndarray, integer_bits: int = 5) -> np.ndarray:
    """`e**value` in Q0.31 for `value <= 0`, rounded at every step as the reference does."""

    def q31(real: float) -> int:
        return round(real * 2**31)

    value = np.asarray(value, np.int64)
    fraction_bits = 31 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    last_quarter = (value & (quarter - 1)) - quarter
    # A Taylor series of degree 4 around -1/8 covers the last quarter.
    x = (last_quarter << integer_bits) + 2**28
    square = high_multiply(x, x)
    cubic_terms = rounding_shift(high_multiply(square, square), 2) + high_multiply(square, x)
    series = x + rounding_shift(high_multiply(cubic_terms, q31(1 / 3)) + square, 1)
    result = q31(math.exp(-1 / 8)) + high_multiply(q31(math.exp(-1 / 8)), series)
    # Each set bit of the whole quarters multiplies by a constant.
    whole = last_quarter - value
    for power in range(-2, min(integer_bits, 5)):
        scaled = high_multiply(result, q31(math.exp(-(2.0**power))))
        result = np.where(whole & (1 << (fraction_bits + power)), scaled, result)
    if integer_bits > 5:
        result = np.where(value < -(32 << fraction_bits), 0, result)
    return np.where(value == 0, 2**31 - 1, result)
