"""What a plug-in is shown: copies of the compiler's own data, which is then free to change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    input_shape: Shape
    output_shape: Shape
    # Of the input, as NumPy names it.
    dtype: str


@dataclass(frozen=True, eq=False, kw_only=True)
class _Weighted(Layer):
    # The output channel comes first. They have no zero point.
    weights: np.ndarray
    # In the accumulator's type: int32, int64 or float32.
    bias: np.ndarray
    input_zero_point: int
    output_zero_point: int
    # int32 and int8, for each output channel. Empty in a float layer.
    multipliers: np.ndarray
    shifts: np.ndarray
    # The lowest and highest output, in the output's own type.
    clamp: tuple[float, float]


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(_Weighted):
    """Shapes are (rows, features), and `weights` is (output features, input features)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(_Weighted):
    """Shapes are NHWC, and `weights` is (output channels, rows, columns, channels of a group)."""

    stride: tuple[int, int]
    dilation: tuple[int, int]
    # Top, left, bottom, right. The border holds the input's zero point.
    padding: tuple[int, int, int, int]
    groups: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Layer):
    """Shapes are NHWC. Input and output share a scale, and the border counts for nothing."""

    kind: Literal["average", "max"]
    size: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: tuple[int, int, int, int]
    clamp: tuple[float, float]


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Layer):
    """Of two quantised tensors, which broadcast. Triples are (first, second, output)."""

    second_shape: Shape
    zero_points: tuple[int, int, int]
    # The inputs are raised by this many bits before their multipliers apply.
    left_shift: int
    multipliers: tuple[int, int, int]
    shifts: tuple[int, int, int]
    clamp: tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Layer):
    """Of a quantised tensor, along its last axis. The output's whole range spans [0, 1)."""

    # The input's scale times beta.
    scale: float
    output_dtype: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    shape: Shape
    dtype: str
    # Empty unless it is quantised. Several apply along `quantized_axis`.
    scales: tuple[float, ...] = ()
    zero_points: tuple[int, ...] = ()
    quantized_axis: int = 0
    # Its contents, if they are known at compile time.
    data: np.ndarray | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Operator:
    """An operator of a TensorFlow Lite file."""

    # None stands for an optional input that is absent.
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    # A custom operator's FlexBuffer map, or a built-in one's fields, such as `stride_w`.
    options: Mapping[str, Any]
    # A custom operator's options as they are stored, for those that are no FlexBuffer.
    raw_options: bytes = b""
