"""TFLite Micro's signal operators from a frame of samples to its spectrum, and back."""

import math
from typing import Any

from microdeploy.frontend.tflite.registry import Node, require
from microdeploy.frontend.tflite.signal_options import (
    AMOUNT,
    SHIFT,
    converts_signal,
    options_of,
    typed_option,
    vector_length,
)
from microdeploy.ops.elements import Element, both, where
from microdeploy.ops.fixed_point import helper
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.fourier import LONGEST, Fourier, radices
from microdeploy.ops.graph import Value
from microdeploy.ops.signal import Amplify, Headroom, Taper

_FFT_TYPES = ("int16", "int32", "float32")
_FFT_NOTE = "An even length. In integers, one of 4 or more with no prime factor above 5."


@converts_signal("Window", ("int16",), inputs=2)
def window(node: Node) -> Value:
    (shift,), graph = options_of(node.operator, shift=SHIFT), node.graph
    size = vector_length(node, 1, "int16")
    rows, rest = divmod(math.prod(node.shape(0)), size)
    require(not rest, f"its input is no whole number of windows of {size:,} samples")
    layer = Taper(input_shape=(rows, size), dtype="int16", shift=shift)
    result = layer.emit(graph, graph.reshape(node.value(0), (rows, size)), node.value(1))
    return graph.reshape(result, node.shape(0))


@converts_signal("FftAutoScale", ("int16",))
def auto_scale(node: Node) -> list[Value]:
    shape, samples = (vector_length(node, 0, "int16"),), node.value(0)
    bits = Headroom(input_shape=shape, dtype="int16").emit(node.graph, samples)
    return [Amplify(input_shape=shape, dtype="int16").emit(node.graph, samples, bits), bits]


@converts_signal("Rfft", _FFT_TYPES, note=_FFT_NOTE)
def forward(node: Node) -> Value:
    layer = _transform(node, inverse=False)
    reason = f"its fft_length is {layer.length:,}, and its input has {node.shape(0)[-1]:,} samples"
    require(node.shape(0)[-1] <= layer.length, reason)
    return layer.emit(node.graph, node.value(0))


@converts_signal("Irfft", _FFT_TYPES, note=_FFT_NOTE)
def inverse(node: Node) -> Value:
    layer = _transform(node, inverse=True)
    reason = f"its fft_length is {layer.length:,}, so its input needs rows of {layer.length + 2:,}"
    require(node.shape(0)[-1] == layer.length + 2, reason)
    return layer.emit(node.graph, node.value(0))


def _transform(node: Node, inverse: bool) -> Fourier:
    dtype = node.tensor(0).dtype
    length = typed_option(node.operator, fft_length=(2 if dtype == "float32" else 4, LONGEST))
    require(length % 2 == 0, f"its fft_length is {length:,}, and must be even")
    # TFLite Micro has no stage for larger factors, so nothing says how integers would round.
    is_defined = dtype == "float32" or max(radices(length // 2)) <= 5
    require(is_defined, f"its fft_length is {length:,}, and may have no prime factor above 5")
    shape = node.shape(0)
    return Fourier(input_shape=shape, dtype=dtype, signal="real", length=length, inverse=inverse)


@converts_signal("Energy", ("int16",), note="Bins outside its range are 0.")
def energy(node: Node) -> Value:
    bins = vector_length(node, 0, "int16") // 2
    start, end = options_of(node.operator, start_index=AMOUNT, end_index=(0, bins))
    require(start < end, f"its start_index is {start:,}, and must be below its end_index")

    def element(index: Index, spectrum: Any) -> Element:
        (at,) = index
        power = helper("energy", "uint32", spectrum(2 * at), spectrum(2 * at + 1))
        return where(both(at >= start, at < end), power, 0)

    return generate(node.graph, "energy", (bins,), element, node.value(0))
