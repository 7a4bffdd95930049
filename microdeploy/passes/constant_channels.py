"""Carries channels that never change through the layers that read them."""

from itertools import product

import numpy as np

from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import constant_channels
from microdeploy.ops.epilogue import Bias
from microdeploy.ops.fixed_point import requantize_array
from microdeploy.ops.pool import Pool
from microdeploy.ops.weights import Weights

# The value of each channel at every position, or NaN where it depends on the input.
Known = np.ndarray


def absorb(conv: Conv, known: Known) -> Conv:
    """An ordinary convolution with its constant input channels moved into its bias.

    The border holds the zero point, so with padding only a channel of that value can move.
    """
    offsets = known - conv.input_zero_point
    movable = offsets == 0 if any(conv.padding) else ~np.isnan(offsets)
    totals = conv.weights.numbers.sum(axis=(1, 2), dtype=np.int64)
    bias = conv.bias + totals @ np.where(movable, offsets, 0).astype(np.int64)
    if not movable.any() or np.abs(bias).max() >= 2**31:
        return conv
    weights = Weights(np.where(movable, 0, conv.weights.numbers))
    return conv.with_steps(Bias(bias.astype(np.int32)), weights=weights)


def known_outputs(layer: Conv | Pool, known: Known) -> Known:
    """What a convolution or a pool makes of input channels with these values."""
    if not isinstance(layer, Conv):
        return np.clip(known, *layer.clamp)
    is_constant, values = constant_channels(layer)
    own = np.where(is_constant, values, np.nan)
    if not is_channelwise(layer) or np.isnan(known).all():
        return own
    return np.where(is_constant, own, _filtered_constants(layer, known))


def is_channelwise(layer: Conv | Pool) -> bool:
    return isinstance(layer, Pool) or (layer.is_depthwise and layer.groups == layer.output_channels)


def _filtered_constants(conv: Conv, known: Known) -> Known:
    """A constant stays one through a depthwise layer if every kind of border gives the same."""
    offsets = np.nan_to_num(known - conv.input_zero_point).astype(np.int64)
    results = []
    for rows, columns in product(conv.border_kinds(0), conv.border_kinds(1)):
        inside = np.delete(np.delete(conv.weights.numbers, list(rows), 1), list(columns), 2)
        sums = conv.bias + offsets * inside.sum(axis=(1, 2, 3), dtype=np.int64)
        values = requantize_array(sums, *conv.requantization) + conv.output_zero_point
        results.append(np.clip(values, *conv.clamp))
    return np.where(~np.isnan(known) & (np.ptp(results, axis=0) == 0), results[0], np.nan)
