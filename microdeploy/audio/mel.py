"""Log-mel and MFCC front ends, in float."""

import math
from typing import Any

import numpy as np

from microdeploy.audio.graph_writer import GraphWriter, Tensor, integers
from microdeploy.audio_parameters import MelFrontend
from microdeploy.program import Port

# Neighbouring filters share a small matrix, since the whole one is nearly all zeros.
_FILTERS_IN_A_BLOCK = 8
_LOG_FACTORS = {"natural": 1, "log10": 1 / math.log(10), "decibels": 10 / math.log(10)}
# The cosine's share of each window.
_WINDOWS = {"hann": 0.5, "hamming": 0.46, "rectangular": 0}


def context_samples(parameters: MelFrontend) -> int:
    """Those from before a window that it needs."""
    return int(bool(parameters.preemphasis))


def frame_graph(parameters: MelFrontend, port: Port, for_reference: bool = False) -> bytes:
    """From a window of samples to one frame, as the input `port` stores it.

    Where the peak normalises, the frame is the mel energies and its own peak.
    A reference's graph takes the samples as floats.
    """
    length, context = parameters.window_samples, context_samples(parameters)
    graph = GraphWriter([1, context + length], "float32" if for_reference else "int16")
    x = samples = graph.cast(graph.input, "float32")
    if context:
        earlier = graph.each("MUL", graph.columns(samples, 0, length), parameters.preemphasis)
        samples = graph.columns(samples, 1, length + 1)
        x = graph.each("SUB", samples, earlier)
    x = graph.each("MUL", x, _window(parameters))
    x = _magnitudes(graph, x, parameters.transform_length, for_reference)
    x = graph.each("SQUARE", x) if parameters.spectrum == "power" else x
    x = _filtered(graph, x, mel_filters(parameters) * parameters.spectrum_scale)
    if parameters.normalize == "peak":
        return graph.file(graph.side_by_side(x, graph.largest(samples)))
    return graph.file(_features(graph, x, parameters, port))


def normalizing_graph(parameters: MelFrontend, port: Port) -> bytes:
    """The features of all frames, as if the samples had been divided by the largest of them."""
    bins = parameters.mel_bins
    graph = GraphWriter((math.prod(port.shape) // parameters.features, bins + 1), "float32")
    peak = graph.each("MAXIMUM", graph.largest(graph.columns(graph.input, bins, bins + 1)), 1)
    peak = graph.each("SQUARE", peak) if parameters.spectrum == "power" else peak
    gain = graph.operator(
        "DIV", [np.ones((1, 1), np.float32), peak], graph.tensor((1, 1), "float32")
    )
    energies = graph.each("MUL", graph.columns(graph.input, 0, bins), gain)
    return graph.file(_features(graph, energies, parameters, port))


def mel_filters(parameters: MelFrontend) -> np.ndarray:
    """A row for each filter, and a column for each bin of the spectrum."""
    style, length = parameters.mel_filters, parameters.transform_length
    to_mel, to_hz = (_slaney_mel, _slaney_hz) if style == "librosa" else (_htk_mel, _htk_hz)
    corners = np.linspace(
        to_mel(parameters.low_hz), to_mel(parameters.top_hz), parameters.mel_bins + 2
    )
    bins = np.fft.rfftfreq(length, 1 / parameters.sample_rate)
    # TensorFlow's sides are straight on the mel scale, and the others' in hertz.
    bins, corners = (to_mel(bins), corners) if style == "tensorflow" else (bins, to_hz(corners))
    triangles = np.lib.stride_tricks.sliding_window_view(corners, 3)
    filters = np.array([np.interp(bins, triangle, [0, 1, 0]) for triangle in triangles])
    return filters * 2 / np.ptp(triangles, axis=1, keepdims=True) if style == "librosa" else filters


def _htk_mel(hertz: Any) -> Any:
    return np.log1p(hertz / 700)


def _htk_hz(mel: Any) -> Any:
    return np.expm1(mel) * 700


def _slaney_mel(hertz: Any) -> Any:
    """Linear up to 1 kHz, which is 15 mels. From there, 27 mels are a factor of 6.4."""
    return hertz * 0.015 if hertz < 1000 else 15 + 27 * math.log(hertz / 1000, 6.4)


def _slaney_hz(mel: Any) -> Any:
    return np.where(mel < 15, mel / 0.015, 1000 * 6.4 ** ((mel - 15) / 27))


def _window(parameters: MelFrontend) -> np.ndarray:
    length, share = parameters.window_samples, _WINDOWS[parameters.window]
    # TensorFlow's periodic windows are symmetric where their length is odd.
    is_odd = parameters.mel_filters == "tensorflow" and length % 2
    period = length if parameters.periodic and not is_odd else length - 1
    weights = 1 - share - share * np.cos(2 * np.pi * np.arange(length) / period)
    return weights * (1 if parameters.normalize == "peak" else parameters.sample_scale)


def _magnitudes(graph: GraphWriter, row: Tensor, length: int, for_reference: bool) -> Tensor:
    shape = (1, length // 2 + 1)
    # LiteRT transforms only powers of two.
    if for_reference and length & (length - 1):
        waves = np.fft.rfft(np.eye(row.shape[1]), length).T
        parts = [graph.each("SQUARE", graph.dense(row, part)) for part in (waves.real, waves.imag)]
        return graph.each("SQRT", graph.each("ADD", *parts))
    spectrum = graph.operator(
        "RFFT2D", [row, integers(1, length)], graph.tensor(shape, "complex64")
    )
    return graph.operator("COMPLEX_ABS", [spectrum], graph.tensor(shape, "float32"))


def _filtered(graph: GraphWriter, spectrum: Tensor, filters: np.ndarray) -> Tensor:
    parts = []
    for first in range(0, len(filters), _FILTERS_IN_A_BLOCK):
        block = filters[first : first + _FILTERS_IN_A_BLOCK]
        used = np.flatnonzero(block.any(axis=0)).tolist() or [0]
        start, stop = used[0], used[-1] + 1
        parts.append(graph.dense(graph.columns(spectrum, start, stop), block[:, start:stop]))
    return graph.side_by_side(*parts)


def _features(graph: GraphWriter, x: Tensor, parameters: MelFrontend, port: Port) -> Tensor:
    """From rows of mel energies."""
    x = graph.each("MAXIMUM", x, parameters.log_floor) if parameters.log_floor else x
    x = graph.each("ADD", x, parameters.log_offset) if parameters.log_offset else x
    x = graph.each("LOG", x) if parameters.log != "none" else x
    scale = np.array(parameters.scale) * _LOG_FACTORS.get(parameters.log, 1)
    if parameters.mfccs:
        x = graph.dense(x, _cosines(parameters) * scale[:, None])
    elif np.any(scale != 1):
        x = graph.each("MUL", x, scale)
    x = graph.each("ADD", x, parameters.offset) if any(parameters.offset) else x
    if parameters.clip:
        x = graph.each("MINIMUM", graph.each("MAXIMUM", x, parameters.clip[0]), parameters.clip[1])
    if port.dtype == "float32":
        return x
    stored = graph.tensor(x.shape, port.dtype, port.scale, port.zero_point or 0)
    return graph.operator("QUANTIZE", [x], stored)


def _cosines(parameters: MelFrontend) -> np.ndarray:
    """The first rows of a DCT of type II."""
    bins = parameters.mel_bins
    angles = np.outer(np.arange(parameters.mfccs), np.arange(bins) + 0.5) * np.pi / bins
    rows = np.cos(angles) * math.sqrt(2 / bins)
    rows[0] *= math.sqrt(0.5) if parameters.dct == "orthonormal" else 1
    return rows
