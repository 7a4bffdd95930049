"""Numbers as C literals that lose nothing."""

import math

import numpy as np

# The types for which helpers such as `md_max_i32` exist.
HELPER_SUFFIXES = {
    "int32": "i32",
    "uint32": "u32",
    "int64": "i64",
    "uint64": "u64",
    "float32": "f32",
    "float64": "f64",
}


def c_literal(value: float, dtype: str) -> str:
    if dtype.startswith("float"):
        if math.isnan(value):
            return "NAN"
        if math.isinf(value):
            return "INFINITY" if value > 0 else "-INFINITY"
        return repr(float(value)) if dtype == "float64" else f"{np.float32(value)!s}f"
    if dtype in ("int32", "int64") and value == np.iinfo(dtype).min:
        return f"{dtype.upper()}_MIN"
    return f"{int(value)}u" if dtype in ("uint32", "uint64") else str(int(value))


def times(term: str, factor: int) -> str:
    return term if factor == 1 else f"{term} * {factor}"
