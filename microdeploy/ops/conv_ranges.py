"""What the weights of an integer convolution prove about its results, whatever the input."""

from dataclasses import replace

import numpy as np

from microdeploy.ops.conv import Conv
from microdeploy.ops.epilogue import Bias
from microdeploy.ops.fixed_point import requantize_array
from microdeploy.ops.weights import Weights


def accumulator_range(conv: Conv) -> tuple[np.ndarray, np.ndarray]:
    """For each output channel, the lowest and highest sum, bias included."""
    limits = np.iinfo(conv.dtype)
    weights = conv.weights.matrix
    ends = np.stack([weights * (end - conv.input_zero_point) for end in (limits.min, limits.max)])
    return conv.bias + ends.min(axis=0).sum(axis=1), conv.bias + ends.max(axis=0).sum(axis=1)


def accumulator_bound(conv: Conv) -> np.ndarray:
    """For each output channel, the largest magnitude of its sum."""
    return np.abs(accumulator_range(conv)).max(axis=0)


def output_range(conv: Conv) -> tuple[np.ndarray, np.ndarray]:
    """For each output channel of an 8-bit layer, the lowest and highest value before the clamp."""
    multipliers, shifts = conv.requantization
    low, high = (
        requantize_array(end, multipliers, shifts) + conv.output_zero_point
        for end in accumulator_range(conv)
    )
    return low, high


def constant_channels(conv: Conv) -> tuple[np.ndarray, np.ndarray]:
    """Which output channels of an 8-bit layer never change, and each channel's lowest value."""
    low, high = np.clip(output_range(conv), *conv.clamp).astype(np.int64)
    return low == high, low


def with_tame_constant_channels(conv: Conv) -> Conv:
    """The same results, with an ordinary scale and no weights in each channel that is constant.

    Dead channels come with huge biases and shifts, which would rule out the fast arithmetic.
    """
    is_constant, values = constant_channels(conv)
    multipliers, shifts = conv.requantization
    live_shifts = shifts[~is_constant]
    shift = int(np.clip(np.median(live_shifts), -12, -1)) if live_shifts.size else -8
    bias = (values - conv.output_zero_point) << (1 - shift)
    scaling = replace(
        conv.scaling,
        multipliers=np.where(is_constant, 2**30, multipliers).astype(np.int32),
        shifts=np.where(is_constant, shift, shifts).astype(np.int8),
    )
    return conv.with_steps(
        Bias(np.where(is_constant, bias, conv.bias).astype(np.int32)),
        scaling,
        weights=Weights(np.where(is_constant[:, None, None, None], 0, conv.weights.numbers)),
    )
