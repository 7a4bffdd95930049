"""The geometry of a convolution's or a pool's window."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tensors import Tensor
from microdeploy.ops.moves import channels_last, nhwc_shape


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    length: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the end. `ceil_mode` can make it exceed `after`."""
        reach = (self.count - 1) * self.stride + self.extent
        return max(reach - self.before - self.length, 0)


def slides_of(node: Node, taps: Sequence[int]) -> list[Slide]:
    lengths, mode = node.shape(0)[2:], node.attribute("auto_pad", "NOTSET")
    rank = len(lengths)
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (mode != "VALID" and node.attribute("pads")) or [0] * 2 * rank
    require(min(pads) >= 0 and min(*strides, *dilations, *taps) > 0, "its window is malformed")
    slides = []
    for axis, length in enumerate(lengths):
        stride, extent = strides[axis], (taps[axis] - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[rank + axis]
        if mode.startswith("SAME"):
            total = max((-(-length // stride) - 1) * stride + extent - length, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            after = total - before
        room = length + before + after - extent
        count = room // stride + 1
        # A last window that would start in the padding is left out.
        if node.attribute("ceil_mode") and room % stride and count * stride < before + length:
            count += 1
        require(count > 0, "its window is larger than its input")
        slides.append(Slide(length, taps[axis], stride, dilations[axis], before, after, count))
    return slides


def transposed_window(node: Node) -> dict[str, Any]:
    """Fields of a `TransposedConv`."""
    lengths, mode = node.shape(0)[2:], node.attribute("auto_pad", "NOTSET")
    rank, axes = len(lengths), [(1, 1, 1, 0)]
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads = node.attribute("pads", [0] * 2 * rank)
    extra = node.attribute("output_padding", [0] * rank)
    require(min(*strides, *dilations) > 0, "its window is malformed")
    for at, length in enumerate(lengths):
        taps = (node.shape(1)[2 + at] - 1) * dilations[at] + 1
        full = (length - 1) * strides[at] + taps + extra[at]
        size, crop = full - pads[at] - pads[rank + at], pads[at]
        if node.attribute("output_shape") or mode.startswith("SAME"):
            size = node.attribute("output_shape", [length * strides[at]] * rank)[at - rank]
            total = max(full - size, 0)
            crop = total // 2 if mode == "SAME_UPPER" else total - total // 2
        require(size > 0 and crop >= 0, "its padding does not fit its input")
        axes.append((strides[at], dilations[at], size, crop))
    stride, dilation, size, crop = zip(*axes[-2:], strict=True)
    return {"stride": stride, "dilation": dilation, "size": size, "crop": crop}


def layer_window(slides: Sequence[Slide]) -> dict[str, Any]:
    """Fields of a `SlidingLayer`. A signal is one row."""
    rows, columns = [Slide(1, 1, 1, 1, 0, 0, 1), *slides][-2:]
    return {
        "stride": (rows.stride, columns.stride),
        "dilation": (rows.dilation, columns.dilation),
        "padding": (rows.before, columns.before, rows.overhang, columns.overhang),
    }


def as_nhwc(tensor: Tensor) -> Tensor:
    moved = tensor.transposed(channels_last(len(tensor.shape)))
    return moved.reshaped(nhwc_shape(moved.shape))


def from_nhwc(tensor: Tensor, rank: int) -> Tensor:
    shape = tensor.shape if rank == 4 else (tensor.shape[0], *tensor.shape[2:])
    return tensor.reshaped(shape).restored(channels_last(rank))
