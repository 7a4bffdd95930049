"""For microkernels that take a run of evenly spaced windows: in place, or from a band."""

import math
from dataclasses import dataclass, replace

from microdeploy.kernels.drivers.overlap import row_lead
from microdeploy.kernels.drivers.rows import over_rows
from microdeploy.kernels.drivers.skeleton import Skeleton
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate

# To call a routine, with its arguments and the registers that it saves.
RUN_CYCLES = 36
# A microkernel may read this far beyond a band.
_SLACK_BYTES = 16


@dataclass(frozen=True)
class Band:
    """A copy in scratch, border included, of the input under a run of one output row."""

    conv: Conv
    # The channels that it holds of each pixel. If the input has fewer, each is repeated.
    depth: int
    # Column by column, a window is one stretch of bytes. Otherwise it is laid out as the input.
    is_by_column: bool
    # The output pixels that it serves.
    pixels: int

    @classmethod
    def within(cls, budget: int, conv: Conv, depth: int, is_by_column: bool) -> "Band":
        """Of at most `budget` bytes, unless two or three pixels alone need more."""
        width = conv.output_shape[2]
        columns = budget // (conv.taps[0] * depth)
        most = max((columns - conv.extent[1]) // conv.stride[1] + 1, 3)
        if width <= most:
            return cls(conv, depth, is_by_column, width)
        runs = -(-width // (most - most % 2))
        return cls(conv, depth, is_by_column, 2 * -(-width // (2 * runs)))

    @property
    def columns(self) -> int:
        return (self.pixels - 1) * self.conv.stride[1] + self.conv.extent[1]

    @property
    def column_pitch(self) -> int:
        return self.depth * (self.conv.taps[0] if self.is_by_column else 1)

    @property
    def row_pitch(self) -> int:
        return self.depth * (1 if self.is_by_column else self.columns)

    @property
    def bytes(self) -> int:
        return self.columns * self.conv.taps[0] * self.depth


def has_adjacent_window(conv: Conv) -> bool:
    """Whether each window is one stretch of the input as it lies."""
    is_stretch = conv.taps[0] == 1 or conv.taps[1] == conv.input_shape[2]
    return is_stretch and conv.extent == conv.taps and conv.groups == 1 and not any(conv.padding)


def window_pitch(conv: Conv, band: Band | None) -> int:
    """The bytes from one window of a run to the next."""
    if band:
        return conv.stride[1] * band.column_pitch
    if conv.output_shape[2] == 1:
        return conv.stride[0] * math.prod(conv.input_shape[2:])
    return conv.stride[1] * conv.input_shape[3]


def in_place(conv: Conv, micro: Microkernel) -> Candidate:
    """The hook is `run(source, group)`, for `pixels` outputs."""
    _, rows, columns, _ = conv.output_shape
    # Whether the windows are evenly spaced from row to row as well.
    is_one_run = columns == 1 or columns * conv.stride[1] == conv.input_shape[2] * conv.stride[0]
    cycles = 0 if is_one_run else rows * RUN_CYCLES
    return over_rows(conv, micro, Skeleton("runs", {"is_one_run": is_one_run}, cycles=cycles))


def banded(band: Band, micro: Microkernel, copy_cycles: float) -> Candidate:
    """The further hooks are `fill`, and `copy`, which takes `copy_cycles` for each pixel."""
    conv = band.conv
    _, rows, columns, _ = conv.output_shape
    groups = max(conv.input_shape[3] // band.depth, 1)
    run = conv.taps[0] * (band.columns * copy_cycles + RUN_CYCLES) + RUN_CYCLES
    names = ("pixels", "columns", "depth", "column_pitch", "row_pitch", "bytes")
    skeleton = Skeleton(
        "banded",
        values={"groups": groups, "is_whole_row": band.pixels == columns},
        numbers={f"band_{name}": getattr(band, name) for name in names},
        scratch_bytes=band.bytes + _SLACK_BYTES,
        cycles=rows * -(-columns // band.pixels) * groups * run,
        call_cycles=band.bytes / 5,
    )
    if groups > 1:
        return over_rows(conv, micro, skeleton, lead=row_lead(conv), open_pixels=band.pixels)
    return over_rows(conv, replace(micro, reads_first=True), skeleton)
