"""The band: a copy in scratch, border included, of the input under a tile of one output row."""

from dataclasses import dataclass

import numpy as np

from microdeploy.kernels.helium.assembly import VECTOR_BYTES, Assembly, Cursor
from microdeploy.kernels.legacy import Support
from microdeploy.ops.conv import Conv
from microdeploy.options import CompileOptions
from microdeploy.program import Constant

# What a band may take, unless two or three pixels alone need more.
_BUDGETS = {"speed": 2048, "flash": 2048, "ram": 512}
_COPY_PARAMETERS = "int8_t *target, const int8_t *source, int32_t pixels"


@dataclass(frozen=True)
class Copy:
    """A routine that copies pixels of one input row into the band."""

    support: Support
    instructions_per_pixel: float
    # Its fourth argument, if it has one.
    offsets: Constant | None = None


@dataclass(frozen=True)
class Band:
    conv: Conv
    # The channels that it holds of each pixel. If the input has fewer, each is repeated.
    depth: int
    # Column by column, a window is one stretch of bytes. Otherwise it is laid out as the input.
    is_by_column: bool
    # The output pixels that it serves.
    tile: int

    @classmethod
    def of(cls, conv: Conv, depth: int, is_by_column: bool, options: CompileOptions) -> "Band":
        width = conv.output_shape[2]
        columns = _BUDGETS[options.optimize] // (conv.taps[0] * depth)
        most = max((columns - conv.extent[1]) // conv.stride[1] + 1, 3)
        if width <= most:
            return cls(conv, depth, is_by_column, width)
        tiles = -(-width // (most - most % 2))
        return cls(conv, depth, is_by_column, 2 * -(-width // (2 * tiles)))

    @property
    def columns(self) -> int:
        return (self.tile - 1) * self.conv.stride[1] + self.conv.extent[1]

    @property
    def column_pitch(self) -> int:
        return self.depth * (self.conv.taps[0] if self.is_by_column else 1)

    @property
    def row_pitch(self) -> int:
        return self.depth * (1 if self.is_by_column else self.columns)

    @property
    def bytes(self) -> int:
        return self.columns * self.conv.taps[0] * self.depth

    def copy(self) -> Copy:
        source_pitch = self.conv.input_shape[3]
        if source_pitch < self.depth:
            return _repeat_channels(source_pitch, self.depth // source_pitch)
        if source_pitch == self.column_pitch == self.depth:
            return _copy_adjacent(self.depth)
        if self.depth <= 4:
            for bits in (8, 16):
                if copy := _scatter(self.depth, source_pitch, self.column_pitch, bits):
                    return copy
        return _copy_apart(self.depth, source_pitch, self.column_pitch)


def fill_routine() -> Support:
    code = Assembly()
    code("push {lr}", "vdup.8 q0, r1", "dlstp.8 lr, r2")
    code.place(1)
    code("vstrb.8 q0, [r0], #16", "letp lr, 1b", "pop {pc}")
    return code.routine("fill", "int8_t *target, int32_t value, int32_t bytes")


def _copy_adjacent(depth: int) -> Copy:
    code = Assembly()
    code("push {lr}")
    code.set("r3", depth)
    code("mul r2, r2, r3", "dlstp.8 lr, r2")
    code.place(1)
    code("vldrb.u8 q0, [r1], #16", "vstrb.8 q0, [r0], #16", "letp lr, 1b", "pop {pc}")
    return Copy(code.routine(f"copy_{depth}", _COPY_PARAMETERS), 3 * depth / VECTOR_BYTES)


def _copy_apart(depth: int, source_pitch: int, target_pitch: int) -> Copy:
    code = Assembly()
    code("push {lr}", "mov lr, r2")
    whole, rest = divmod(depth, VECTOR_BYTES)
    if rest:
        code.first_lanes(rest, 8, "r3")
    source, target, before = Cursor(code, "r1"), Cursor(code, "r0"), code.executed
    with code.count_down("lr"):
        looped = whole if whole > 4 else 0
        if looped:
            with code.repeat(looped, "r3"):
                code(f"vldrb.u8 q0, {source.take(0)}", f"vstrb.8 q0, {target.take(0)}")
            source.position = target.position = looped * VECTOR_BYTES
        for at in range(looped * VECTOR_BYTES, whole * VECTOR_BYTES, VECTOR_BYTES):
            code(f"vldrb.u8 q0, {source.take(at)}", f"vstrb.8 q0, {target.take(at)}")
        if rest:
            code("vpstt", "vldrbt.u8 q0, [r1]", "vstrbt.8 q0, [r0]")
        source.rebase(source_pitch)
        target.rebase(target_pitch)
    cost = code.executed - before
    code("pop {pc}")
    return Copy(code.routine(f"copy_{depth}", _COPY_PARAMETERS), cost)


def _scatter(depth: int, source_pitch: int, target_pitch: int, bits: int) -> Copy | None:
    """Several shallow pixels a turn, unless their offsets outgrow lanes of that many bits."""
    pixel, channel = np.divmod(np.arange(8 * VECTOR_BYTES // bits), depth)
    offsets = np.stack([pixel * pitch + channel for pitch in (source_pitch, target_pitch)])
    if offsets.max() >= 2**bits:
        return None
    pixels = len(pixel) // depth
    return _move_lanes(depth, offsets, pixels * depth, pixels * source_pitch, pixels * target_pitch)


def _repeat_channels(channels: int, times: int) -> Copy:
    lanes, taken = np.arange(VECTOR_BYTES), VECTOR_BYTES // times
    offsets = np.stack([lanes // times, lanes])
    return _move_lanes(channels * times, offsets, taken * times, taken, taken * times)


def _move_lanes(
    depth: int, offsets: np.ndarray, moved: int, source_step: int, target_step: int
) -> Copy:
    """`offsets` are each lane's in the source and in the target. A turn counts `moved` bytes."""
    lanes = offsets.shape[1]
    bits = 8 * VECTOR_BYTES // lanes
    source, target = (
        f"[{base}]" if (own == np.arange(lanes)).all() else f"[{base}, {q}]"
        for base, q, own in zip(("r1", "r0"), ("q1", "q2"), offsets, strict=True)
    )
    code = Assembly()
    code("vldrw.u32 q1, [r3]", "vldrw.u32 q2, [r3, #16]")
    code.set("r3", depth)
    code("mul r2, r2, r3")
    code.place(1)
    before = code.executed
    code(f"vctp.{bits} r2", "vpstt", f"vldrbt.u{bits} q0, {source}", f"vstrbt.{bits} q0, {target}")
    code.add("r1", source_step)
    code.add("r0", target_step)
    code(f"subs r2, r2, #{moved}", "bgt 1b")
    # A gather or a scatter takes about a cycle a lane.
    cost = (code.executed - before + lanes) * depth / moved
    code("bx lr")
    support = code.routine(f"spread_{depth}", f"{_COPY_PARAMETERS}, const void *offsets")
    return Copy(support, cost, Constant("offsets", offsets.astype(f"uint{bits}")))
