"""Samples: one array for each input of a model, in its own shape and type."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from microdeploy import metadata, program
from microdeploy.config.options import ValueKind
from microdeploy.errors import InputError

_log = logging.getLogger(__name__)

# An input or an output, before or after its model is compiled.
Port = program.Port | metadata.Port
Sample = list[np.ndarray]


def random_samples(ports: Sequence[Port], count: int, seed: int) -> list[Sample]:
    """Noise over the whole range drives most networks to one answer, so the spread varies."""
    random = np.random.default_rng(seed)
    return [[_random_input(port, random, index) for port in ports] for index in range(count)]


def _random_input(port: Port, random: np.random.Generator, index: int) -> np.ndarray:
    dtype: Any = np.dtype(port.dtype)
    noise = random.uniform(-1, 1, port.shape)
    if index % 2:
        spread = random.uniform(0.02, 0.6)
        noise = noise * spread + random.uniform(-1, 1) * (1 - spread)
    if dtype.kind == "f":
        return np.asarray(noise, dtype)
    if dtype.kind == "b":
        return np.asarray(noise > 0)
    # Wide integers without a scale are indices or counts, which large values would break.
    is_index = dtype.itemsize > 2 and port.scale is None
    low, high = (0, 1) if is_index else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(np.clip(np.floor(low + (noise + 1) / 2 * (high - low + 1)), low, high), dtype)


def split_samples(
    array: np.ndarray, port: Port, source: str, kind: ValueKind | None = None
) -> list[np.ndarray]:
    """`array` holds one sample, or several along an extra leading axis."""
    shape = tuple(port.shape)

    def squeezed(extents: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(extent for extent in extents if extent != 1)

    flat = squeezed((math.prod(shape),))
    is_one = squeezed(array.shape) in (squeezed(shape), flat)
    is_several = array.ndim > 0 and squeezed(array.shape[1:]) in (squeezed(shape), flat)
    if array.size == 0 or not (is_one or is_several):
        raise InputError(
            f"{source} has the shape {array.shape}, and the input '{port.name}' takes {shape}.",
            "Several samples go along one extra leading axis.",
        )
    return list(as_input_type(array, port, source, kind or value_kind(array)).reshape(-1, *shape))


def value_kind(array: np.ndarray) -> ValueKind:
    return "real" if array.dtype.kind == "f" else "stored"


def is_quantized(port: Port) -> bool:
    return port.scale is not None and np.dtype(port.dtype).kind in "iu"


def real_range(port: Port) -> tuple[float, float]:
    """What the least and the greatest value of an integer input stand for."""
    limits, scale, zero_point = np.iinfo(port.dtype), port.scale or 1, port.zero_point or 0
    return (limits.min - zero_point) * scale, (limits.max - zero_point) * scale


def as_input_type(array: np.ndarray, port: Port, source: str, kind: ValueKind) -> np.ndarray:
    """Real numbers are quantised if the input is. No value changes beyond rounding, unsaid."""
    dtype: Any = np.dtype(port.dtype)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source} holds {array.dtype}, not numbers.")
    if dtype.kind == "f":
        return _as_floats(array, dtype, source)
    if not np.isfinite(array).all():
        raise InputError(f"{source} holds NaN or infinity, which {dtype} cannot.")
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if kind == "real" and is_quantized(port):
        return _quantized(array, port, source)
    if array.min() < low or array.max() > high or np.any(array != np.round(array)):
        raise InputError(
            f"{source} has values from {array.min()} to {array.max()}, and the input "
            f"'{port.name}' takes whole numbers from {low} to {high}.",
            "To have them quantised, give floats or --data-values real." * is_quantized(port),
        )
    return array.astype(dtype)


def _as_floats(array: np.ndarray, dtype: np.dtype, source: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        floats = array.astype(dtype)
    if (beyond := array[np.isinf(floats) & np.isfinite(array)]).size:
        raise InputError(f"{source} holds {beyond[0]:g}, which is beyond the range of {dtype}.")
    if array.dtype.kind != "f" and (rounded := array[floats != array]).size:
        _log.warning("%s holds %d, which %s can only round.", source, rounded[0], dtype)
    return floats


def _quantized(array: np.ndarray, port: Port, source: str) -> np.ndarray:
    """Real signals do exceed a calibrated range, so saturation is a warning and no error."""
    limits, scale, zero_point = np.iinfo(port.dtype), port.scale or 1, port.zero_point or 0
    with np.errstate(over="ignore"):
        steps = array.astype(np.float32) / np.float32(scale)
    steps = np.trunc(steps + np.copysign(0.5, steps.astype(np.float64))) + zero_point
    # A range such as -1 to 1 has one step more than fits.
    if count := np.count_nonzero((steps < limits.min - 1) | (steps > limits.max + 1)):
        low, high = real_range(port)
        are_whole = array.dtype.kind == "f" and bool(np.all(array == np.round(array)))
        _log.warning(
            f"{source} has values from {array.min():g} to {array.max():g}, and the input "
            f"'{port.name}' has the range {low:.4g} to {high:.4g}: {count:,} of {array.size:,} "
            "are clipped." + " If they are quantised already, give them as integers." * are_whole
        )
    return np.clip(steps, limits.min, limits.max).astype(port.dtype)
