"""Softmax of 8-bit values along the last axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import te

from microdeploy.ops import fixed_point
from microdeploy.ops.elements import leading_bits, leading_zeros, reciprocal, saturate
from microdeploy.ops.fixed_point import helper
from microdeploy.ops.graph import GraphBuilder, Value, constant
from microdeploy.ops.layer import Layer
from microdeploy.ops.reduction import over_rows, row_sums

# Exponentials are summed with this many integer bits.
_SUM_BITS = 12
LARGEST_TERM = 2 ** (31 - _SUM_BITS)


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Layer):
    """The output spans [0, 1) over the whole range of its type."""

    # The input's scale times beta.
    scale: float
    result_dtype: str

    label = "softmax"

    @property
    def output_dtype(self) -> str:
        return self.result_dtype

    @property
    def exponentials(self) -> np.ndarray:
        """In Q0.31, by distance below the row's maximum. The last entry serves all beyond it."""
        multiplier, shift = fixed_point.quantize_multiplier(min(self.scale * 2**26, 2**31 - 1))
        reach = min(int(31 * 2**26 / 2**shift), 255)
        exponents = fixed_point.requantize_array(-np.arange(reach + 1), multiplier, shift)
        table = np.trim_zeros(fixed_point.exp_of_negative(exponents), "b")
        return np.append(table, 0)[:256].astype(np.int32)

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        return graph.compute(self.label, self._compute, inputs[0], constant(self.exponentials))

    def _compute(self, data: Any, table: Any) -> Any:
        limits = np.iinfo(self.result_dtype)
        best = over_rows(data, te.max, lambda *index: data(*index).astype("int32"), "best")

        def exponential(*index: Any) -> Any:
            distance = best[index[:-1]] - data[index].astype("int32")
            return table[helper("min_i32", "int32", distance, int(table.shape[0]) - 1)]

        def term(*index: Any) -> Any:
            return helper("rounding_shift", "int32", exponential(*index), _SUM_BITS)

        total = row_sums(data, term, LARGEST_TERM)
        inverse = te.compute(
            best.shape, lambda *row: reciprocal(leading_bits(total(*row))[0]), "inverse"
        )

        def share(*index: Any) -> Any:
            row = index[:-1]
            head, dropped = leading_bits(total(*row))
            bits = _SUM_BITS + 31 - limits.bits - leading_zeros(head) + dropped
            product = helper("high_multiply", "int32", inverse[row], exponential(*index))
            value = helper("rounding_shift", "int32", product, bits) + int(limits.min)
            return saturate(value, self.result_dtype)

        return te.compute(self.input_shape, share, self.label)
