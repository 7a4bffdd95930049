"""Routines that fill a band, and copy pixels of one input row into it."""

from dataclasses import dataclass

import numpy as np

from microdeploy.kernels.drivers.runs import Band
from microdeploy.kernels.helium.vectors import (
    CYCLES_PER_INSTRUCTION,
    VECTOR_BYTES,
    Cursor,
    VectorAssembly,
)
from microdeploy.program import Constant, Routine

_PARAMETERS = "int8_t *target, const int8_t *source, int32_t pixels"
_REGISTERS = "r0 target, r1 source, r2 count, q0 data"


@dataclass(frozen=True)
class Copy:
    routine: Routine
    cycles_per_pixel: float
    # Its fourth argument, if it has one.
    offsets: Constant | None = None


def copy_into(band: Band) -> Copy:
    source_pitch, depth = band.conv.input_shape[3], band.depth
    if source_pitch < depth:
        return _repeat_channels(source_pitch, depth // source_pitch)
    if source_pitch == band.column_pitch == depth:
        return _copy_adjacent(depth)
    for bits in (8, 16) if depth <= 4 else ():
        if copy := _scatter(depth, source_pitch, band.column_pitch, bits):
            return copy
    return _copy_apart(depth, source_pitch, band.column_pitch)


def fill_routine() -> Routine:
    code = VectorAssembly()
    code("push {lr}", "vdup.8 q0, r1", "dlstp.8 lr, r2")
    code.place(1)
    code("vstrb.8 q0, [r0], #16", "letp lr, 1b", "pop {pc}")
    parameters = "int8_t *target, int32_t value, int32_t bytes"
    return code.routine("fill", parameters, "r0 target, lr bytes left, q0 value")


def _copy_adjacent(depth: int) -> Copy:
    code = VectorAssembly()
    code("push {lr}")
    code.set("r3", depth)
    code("mul r2, r2, r3", "dlstp.8 lr, r2")
    code.place(1)
    code("vldrb.u8 q0, [r1], #16", "vstrb.8 q0, [r0], #16", "letp lr, 1b", "pop {pc}")
    cost = 3 * CYCLES_PER_INSTRUCTION * depth / VECTOR_BYTES
    return Copy(code.routine("copy", _PARAMETERS, _REGISTERS), cost)


def _copy_apart(depth: int, source_pitch: int, target_pitch: int) -> Copy:
    code = VectorAssembly()
    code("push {lr}", "mov lr, r2")
    whole, rest = divmod(depth, VECTOR_BYTES)
    if rest:
        code.first_lanes(rest, 8, "r3")
    source, target, before = Cursor(code, "r1"), Cursor(code, "r0"), code.cycles
    with code.loop(counter="lr"):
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
    cost = code.cycles - before
    code("pop {pc}")
    return Copy(code.routine("copy", _PARAMETERS, _REGISTERS), cost)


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
    code = VectorAssembly()
    code("vldrw.u32 q1, [r3]", "vldrw.u32 q2, [r3, #16]")
    code.set("r3", depth)
    code("mul r2, r2, r3")
    code.place(1)
    before = code.cycles
    code(f"vctp.{bits} r2", "vpstt", f"vldrbt.u{bits} q0, {source}", f"vstrbt.{bits} q0, {target}")
    code.add("r1", source_step)
    code.add("r0", target_step)
    code(f"subs r2, r2, #{moved}", "bgt 1b")
    # A gather or a scatter takes about a cycle a lane.
    cost = (code.cycles - before + CYCLES_PER_INSTRUCTION * lanes) * depth / moved
    code("bx lr")
    parameters = f"{_PARAMETERS}, const void *offsets"
    routine = code.routine("spread", parameters, f"{_REGISTERS}, q1 and q2 offsets")
    return Copy(routine, cost, Constant("offsets", offsets.astype(f"uint{bits}")))
