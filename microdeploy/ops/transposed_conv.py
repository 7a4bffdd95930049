"""Transposed convolution as ordinary convolutions, which have tuned kernels.

With a stride s, the output at `step * s + phase` is a convolution of the input with every s-th tap
from `phase` on. Phases with equally many taps share one convolution, as groups of its output
channels, so there are at most four and none multiplies by an inserted zero.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from microdeploy.ops.elements import Element, both, where
from microdeploy.ops.formulas import Index, Operand, generate, operand_shape
from microdeploy.ops.graph import GraphBuilder, Value, shape_of

# Gets weights, how many times they repeat the output channels, and (top, left, bottom, right).
Convolve = Callable[[Operand, int, tuple[int, int, int, int]], Value]


@dataclass(frozen=True)
class Axis:
    input_size: int
    output_size: int
    taps: int
    stride: int
    # What is cut from the start of the full result.
    crop: int


@dataclass(frozen=True)
class _Group:
    """Phases of one axis that have equally many taps."""

    axis: Axis
    phases: range
    taps: int

    @property
    def first_step(self) -> int:
        return min(max(-((self.phases[-1] - self.axis.crop) // self.axis.stride), 0), self.taps - 1)

    @property
    def padding(self) -> tuple[int, int]:
        axis = self.axis
        last_step = (axis.crop + axis.output_size - 1 - self.phases[0]) // axis.stride
        return self.taps - 1 - self.first_step, max(
            last_step, self.first_step, axis.input_size - 1
        ) - (axis.input_size - 1)

    def tap(self, member: Element, position: Element) -> Element:
        """The tap of the whole kernel at a position in the window of a phase."""
        return self.phases[0] + member + (self.taps - 1 - position) * self.axis.stride

    def place(self, position: Element) -> tuple[Element, Element]:
        """For an output position, its position in the convolution's result, and its member."""
        full = position + self.axis.crop
        return full // self.axis.stride - self.first_step, full % self.axis.stride - self.phases[0]


def _groups(axis: Axis) -> list[_Group]:
    taps, longer = divmod(axis.taps, axis.stride)
    if not taps or not longer:
        return [_Group(axis, range(axis.stride), max(taps, 1))]
    return [_Group(axis, range(longer), taps + 1), _Group(axis, range(longer, axis.stride), taps)]


def transposed_conv(
    graph: GraphBuilder,
    weights: Operand,
    axes: tuple[Axis, Axis],
    convolve: Convolve,
    zero: int = 0,
) -> Value:
    """`weights` are laid out as those of `Conv`, and `zero` is their zero point."""
    channels = operand_shape(weights)[0]
    row_groups, column_groups = map(_groups, axes)
    pairs = list(itertools.product(row_groups, column_groups))
    parts = [
        convolve(
            _phase_weights(graph, weights, rows, columns, zero),
            len(rows.phases) * len(columns.phases),
            (rows.padding[0], columns.padding[0], rows.padding[1], columns.padding[1]),
        )
        for rows, columns in pairs
    ]
    shape = (shape_of(parts[0])[0], axes[0].output_size, axes[1].output_size, channels)
    if axes[0].stride == axes[1].stride == 1 and shape_of(parts[0]) == shape:
        return parts[0]

    def element(index: Index, *readers: Any) -> Element:
        n, y, x, c = index
        result = None
        # The last group takes what the earlier ones, with their lower phases, leave.
        for (rows, columns), read in reversed(list(zip(pairs, readers, strict=True))):
            (row, down), (column, across) = rows.place(y), columns.place(x)
            value = read(n, row, column, (down * len(columns.phases) + across) * channels + c)
            is_member = both(down < len(rows.phases), across < len(columns.phases))
            result = value if result is None else where(is_member, value, result)
        return result

    return generate(graph, "interleave", shape, element, *parts)


def _phase_weights(
    graph: GraphBuilder, weights: Operand, rows: _Group, columns: _Group, zero: int
) -> Operand:
    channels, height, width, depth = operand_shape(weights)

    def element(index: Index, read: Any) -> Element:
        member, channel = index[0] // channels, index[0] % channels
        y = rows.tap(member // len(columns.phases), index[1])
        x = columns.tap(member % len(columns.phases), index[2])
        return where(both(y < height, x < width), read(channel, y, x, index[3]), zero)

    shape = (len(rows.phases) * len(columns.phases) * channels, rows.taps, columns.taps, depth)
    return generate(graph, "phase_weights", shape, element, weights)
