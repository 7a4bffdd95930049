"""From real numbers to int8 as ONNX does it, with ties rounded to even."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx

from microdeploy.ops.fixed_point import clamp, helper
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import Layer


def quantize_array(real: np.ndarray, scale: float, zero_point: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        steps = np.rint(np.nan_to_num(real.astype(np.float32)) / np.float32(scale))
    return np.asarray(np.clip(steps + zero_point, -128, 127), np.int8)


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantize(Layer):
    scale: float
    zero_point: int

    @property
    def label(self) -> str:
        return "quantize"

    @property
    def output_dtype(self) -> str:
        return "int8"

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        def element(index: Index, read: Any) -> Any:
            limits = (-128 - self.zero_point, 127 - self.zero_point)
            steps = clamp(read(*index) / tirx.const(self.scale, "float32"), limits, "float32")
            return (helper("round_even", "int32", steps) + self.zero_point).astype("int8")

        return generate(graph, self.label, self.input_shape, element, *inputs)
