"""How far the output of a sliding-window kernel may overlap its input."""

import numpy as np

from microdeploy.ops.layer import SlidingLayer


def tile_lead(layer: SlidingLayer, tile: int, reads_first: bool) -> int:
    """The lead of a kernel that finishes `tile` output pixels at a time, in memory order.

    With `reads_first`, a pixel's window is copied away before any of its output is written.
    """
    _, rows, columns, channels = layer.output_shape
    width, depth = layer.input_shape[2:]
    top = np.maximum(np.arange(rows) * layer.stride[0] - layer.padding[0], 0)
    left = np.maximum(np.arange(columns) * layer.stride[1] - layer.padding[1], 0)
    first_read = (top[:, None] * width + left).ravel() * depth * np.dtype(layer.dtype).itemsize
    still_needed = np.minimum.accumulate(first_read[::-1])[::-1]
    pixel = channels * np.dtype(layer.output_dtype).itemsize
    written = np.arange(1, rows * columns + 1) * pixel
    if reads_first:
        return int((written[:-1] - still_needed[1:]).max(initial=0))
    return int((written - still_needed).max(initial=0)) + (min(tile, rows * columns) - 1) * pixel


def row_lead(layer: SlidingLayer) -> int:
    """The lead of a kernel that finishes its output rows in order, each in any order it likes."""
    _, rows, columns, channels = layer.output_shape
    input_row = layer.input_shape[2] * layer.input_shape[3] * np.dtype(layer.dtype).itemsize
    output_row = columns * channels * np.dtype(layer.output_dtype).itemsize
    top = np.maximum(np.arange(rows) * layer.stride[0] - layer.padding[0], 0)
    return int((np.arange(1, rows + 1) * output_row - top * input_row).max())
