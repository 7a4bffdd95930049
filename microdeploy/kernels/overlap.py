"""How far the output of a sliding-window kernel may overlap its input."""

import numpy as np

from microdeploy.ops.layer import SlidingLayer


def pixel_lead(layer: SlidingLayer, *, gathers_first: bool = False) -> int:
    """The lead of a kernel that finishes its output pixels one after another, in memory order.

    With `gathers_first`, a pixel's window is copied away before any of its output is written.
    """
    _, rows, columns, channels = layer.output_shape
    width, depth = layer.input_shape[2:]
    top = np.maximum(np.arange(rows) * layer.stride[0] - layer.padding[0], 0)
    left = np.maximum(np.arange(columns) * layer.stride[1] - layer.padding[1], 0)
    first_read = (top[:, None] * width + left).ravel() * depth * np.dtype(layer.dtype).itemsize
    still_needed = np.minimum.accumulate(first_read[::-1])[::-1]
    written = np.arange(1, rows * columns + 1) * channels * np.dtype(layer.output_dtype).itemsize
    overrun = written[:-1] - still_needed[1:] if gathers_first else written - still_needed
    return int(overrun.max(initial=0))


def row_lead(layer: SlidingLayer) -> int:
    """The lead of a kernel that finishes its output rows in order, each in any order it likes."""
    _, rows, columns, channels = layer.output_shape
    input_row = layer.input_shape[2] * layer.input_shape[3] * np.dtype(layer.dtype).itemsize
    output_row = columns * channels * np.dtype(layer.output_dtype).itemsize
    top = np.maximum(np.arange(rows) * layer.stride[0] - layer.padding[0], 0)
    return int((np.arange(1, rows + 1) * output_row - top * input_row).max())
