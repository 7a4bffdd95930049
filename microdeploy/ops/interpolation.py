"""A function of an int16 value, as 512 straight segments."""

from collections.abc import Callable

import numpy as np

from microdeploy.ops.elements import Element, cast, limits_of
from microdeploy.ops.fixed_point import round_half_away

_SEGMENTS = 512


def segment_table(
    function: Callable[[np.ndarray], np.ndarray],
    input_scale: float,
    output_scale: float,
    input_zero_point: int = 0,
) -> np.ndarray:
    """The ends of the segments. Every step is in float32, as in the reference."""
    limits = np.array(limits_of("int16"), np.float32)
    low, high = np.float32(input_scale) * (limits - input_zero_point)
    gain = 65536 / np.ptp(np.float32(output_scale) * limits)
    step = (high - low) / _SEGMENTS
    starts = low + np.arange(_SEGMENTS + 1, dtype=np.float32) * step
    with np.errstate(all="ignore"):
        ends, middles = (
            np.clip(function(x) * gain, -1e9, 1e9) for x in (starts, starts + step / 2)
        )
        last = round_half_away(function(np.array([high])) * gain)
    samples = round_half_away(ends[:-1]).astype(np.float32)
    # Each start takes half the error that a straight line leaves in the middle of its segment.
    errors = round_half_away((ends[1:] + samples) / 2) - round_half_away(middles[:-1])
    table = np.append(samples - round_half_away(errors / 2), last)
    return np.clip(np.nan_to_num(table), *limits).astype(np.int16)


def interpolate(value: Element, table: Callable[[Element], Element]) -> Element:
    """`value` and the result are int32, within the range of int16."""
    segment = (value >> 7) + _SEGMENTS // 2
    start, end = cast(table(segment), "int32"), cast(table(segment + 1), "int32")
    return start + (((end - start) * (value & 127) + 64) >> 7)
