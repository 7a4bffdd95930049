"""The fixed-point front end of micro_speech and microWakeWord, in TFLite Micro's signal operators.

Its tables decide bits of the result, so each is rounded to float32 wherever the original's is.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from microdeploy.audio.graph_writer import GraphWriter, Tensor
from microdeploy.audio_parameters import MicroFrontend
from microdeploy.program import Port

# What one step of the logarithm stands for in training.
FEATURE_STEP = 10 / 256
_FFT_LENGTH = 512
_LOW_HZ, _HIGH_HZ = 125, 7500
_WEIGHT_BITS, _NOISE_BITS, _SMOOTHING_BITS, _CORRECTION_BITS, _GAIN_BITS = 12, 14, 10, 3, 21
_LOG_SCALE = 64
_LARGEST_LOG = math.ceil(_LOG_SCALE * math.log(2**32))
# TFLite Micro's example turns a logarithm into int8 by this ratio, whatever the model's scale.
_EXAMPLE_RATIO = Fraction(256, 666)
# The C library's log1pf, as glibc 2.36 has it, is an ulp off at these bins, which moves a weight.
_BINS_ROUNDED_UP = [149, 221]
_SINGLE: Any = np.float32


def frame_graph(parameters: MicroFrontend, port: Port, for_reference: bool = False) -> bytes:
    """From a window of samples to one frame, as the input `port` stores it.

    A reference's graph leaves integers as int32, since TFLite Micro casts to few other types.
    """
    graph, count = GraphWriter([parameters.window_samples], "int16"), parameters.features
    first_bin, end_bin, bank = _filter_bank(parameters)

    def step(
        name: str, inputs: Any, size: int, dtype: str, *more: Tensor, **options: Any
    ) -> Tensor:
        return graph.operator(name, inputs, graph.tensor([size], dtype), *more, **options)

    length, bins = parameters.window_samples, _FFT_LENGTH // 2 + 1
    window = _hann(parameters)
    x = step("SignalWindow", [graph.input, window], length, "int16", shift=_WEIGHT_BITS)
    shift, noise = graph.tensor([], "int32"), graph.tensor([count], "uint32")
    if parameters.library == "signal":
        x = step("SignalFftAutoScale", [x], length, "int16", shift)
    else:
        x = _scaled_without_lowest(graph, x, shift, np.flatnonzero(window == 2**_WEIGHT_BITS))
    x = step("SignalRfft", [x], 2 * bins, "int16", T=TensorType.INT16, fft_length=_FFT_LENGTH)
    x = step("SignalEnergy", [x], bins, "uint32", start_index=first_bin, end_index=end_bin)
    x = step("SignalFilterBank", [x, *bank], count, "uint64", num_channels=count)
    x = step("SignalFilterBankSquareRoot", [x, shift], count, "uint32")
    x = step("SignalFilterBankSpectralSubtraction", [x], count, "uint32", noise, **_noise(count))
    snr_shift = _GAIN_BITS - _CORRECTION_BITS - _WEIGHT_BITS
    x = step("SignalPCAN", [x, noise, _gains()], count, "uint32", snr_shift=snr_shift)
    scaling = {"input_correction_bits": _CORRECTION_BITS, "output_scale": _LOG_SCALE}
    x = step("SignalFilterBankLog", [x], count, "int16", **scaling)
    x = _stored(graph, x, parameters, port)
    return graph.file(x if for_reference else graph.cast(x, port.dtype))


def _scaled_without_lowest(
    graph: GraphWriter, samples: Tensor, shift: Tensor, crest: np.ndarray
) -> Tensor:
    """The C library overlooks -32768 when it seeks the peak, and any shift then makes it 0.

    Only the crest of the window lets that value through.
    """
    start, stop, (length,) = int(crest[0]), int(crest[-1]) + 1, samples.shape

    def with_crest(whole: Tensor, added: Tensor) -> Tensor:
        middle = graph.each("ADD", graph.cast(graph.columns(whole, start, stop), "int32"), added)
        sides = graph.columns(whole, 0, start), graph.columns(whole, stop, length)
        return graph.side_by_side(sides[0], graph.cast(middle, "int16"), sides[1])

    middle = graph.cast(graph.columns(samples, start, stop), "int32")
    lift = graph.each("MUL", graph.each("MINIMUM", graph.each("ADD", middle, 32767), 0), -32768)
    scaled = graph.tensor([length], "int16")
    graph.operator("SignalFftAutoScale", [with_crest(samples, lift)], scaled, shift)
    minus_one_if_unshifted = graph.each("ADD", graph.each("MINIMUM", shift, 1), -1)
    return with_crest(scaled, graph.each("MUL", lift, minus_one_if_unshifted))


def _stored(graph: GraphWriter, logs: Tensor, parameters: MicroFrontend, port: Port) -> Tensor:
    if port.dtype == "float32":
        return graph.each("MUL", graph.cast(logs, "float32"), FEATURE_STEP)
    ratio, zero_point = _EXAMPLE_RATIO, -128
    if port.scale is not None and not (parameters.library == "signal" and _is_like_example(port)):
        exact = Fraction(FEATURE_STEP) / Fraction(port.scale)
        # The nearest that cannot overflow rounds as the exact one does, but for near ties.
        ratio = exact.limit_denominator(max(int(2**29 / _LARGEST_LOG / max(float(exact), 1)), 1))
        zero_point = port.zero_point or 0
    x = graph.each("MUL", graph.cast(logs, "int32"), 2 * ratio.numerator)
    x = graph.each("DIV", graph.each("ADD", x, ratio.denominator), 2 * ratio.denominator)
    # No logarithm is negative.
    return graph.each("MINIMUM", graph.each("ADD", x, zero_point), np.iinfo(port.dtype).max)


def _is_like_example(port: Port) -> bool:
    """Calibration gives each model of that recipe a slightly different scale."""
    is_near = math.isclose(port.scale or 0, FEATURE_STEP / _EXAMPLE_RATIO, rel_tol=0.05)
    return is_near and (port.dtype, port.zero_point) == ("int8", -128)


def _hann(parameters: MicroFrontend) -> np.ndarray:
    length = parameters.window_samples
    real = np.float64 if parameters.library == "signal" else _SINGLE
    angles = real(2 * np.pi) / real(length) * np.arange(0.5, length, dtype=real)
    weights = (1 - np.cos(angles.astype(np.float64)).astype(real)) / 2
    return np.floor(weights * 2**_WEIGHT_BITS + 0.5).astype(np.int16)


def _mel(hertz: Any) -> Any:
    # Through double, so that every machine rounds alike.
    return _SINGLE(1127) * _SINGLE(np.log1p(np.float64(_SINGLE(hertz) / _SINGLE(700))))


def _filter_bank(parameters: MicroFrontend) -> tuple[int, int, list[np.ndarray]]:
    """The first bin, the end, and the operator's tables.

    A bin between two centres falls off one triangle and rises on the next.
    """
    gaps, low = parameters.features + 1, _mel(_LOW_HZ)
    centres = low + (_mel(_HIGH_HZ) - low) / _SINGLE(gaps) * np.arange(gaps + 1, dtype=_SINGLE)
    bin_hz = parameters.sample_rate / _FFT_LENGTH
    first = int(_LOW_HZ / bin_hz + 1.5)
    mels = _mel(np.arange(first, _FFT_LENGTH // 2 + 1) * bin_hz)
    mels = mels[mels <= centres[-1]]
    gap = np.searchsorted(centres[1:], mels)
    falling = (centres[gap + 1] - mels) / (centres[gap + 1] - centres[gap])
    weights = np.array([falling, 1 - falling]) * 2**_WEIGHT_BITS
    if parameters.library == "microfrontend":
        weights = np.floor(weights + 0.5)
        weights[:, np.subtract(_BINS_ROUNDED_UP, first)] += [[1], [-1]]
    widths = np.bincount(gap, minlength=gaps)
    starts = np.cumsum(widths) - widths
    tables = [*weights, first + starts, starts, widths]
    return first, first + len(mels), [table.astype(np.int16) for table in tables]


def _noise(channels: int) -> dict[str, Any]:
    one = 2**_NOISE_BITS
    even, odd = int(0.025 * one), int(0.06 * one)
    return {
        "num_channels": channels,
        "smoothing": even,
        "one_minus_smoothing": one - even,
        "alternate_smoothing": odd,
        "alternate_one_minus_smoothing": one - odd,
        "smoothing_bits": _SMOOTHING_BITS,
        "min_signal_remaining": int(0.05 * one),
        "clamping": False,
        "spectral_subtraction_bits": _NOISE_BITS,
    }


def _gains() -> np.ndarray:
    """The gain at a noise of 0 and of 1, and then a parabola for each octave of noise."""

    def gain(noise: int) -> int:
        level = _SINGLE(noise / 2 ** (_SMOOTHING_BITS - _CORRECTION_BITS)) + _SINGLE(80)
        real = _SINGLE(float(level) ** -float(_SINGLE(0.95))) * 2**_GAIN_BITS
        return min(int(real + _SINGLE(0.5)), 2**15 - 1)

    table = [gain(0), gain(1)]
    for octave in range(1, 32):
        start, middle, end = (gain(halves << octave - 1) for halves in (2, 3, 4))
        slope = 4 * (middle - start) - (end - start)
        table += [start, slope, end - start - slope, 0]
    return np.array(table[:-1], np.int16)
