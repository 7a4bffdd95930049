"""TFLite Micro's signal operators from energies to features: the filter bank and what follows."""

from typing import Any

import numpy as np

from microdeploy.frontend.tflite.hidden_states import HiddenStates, keeps
from microdeploy.frontend.tflite.reader import Operator
from microdeploy.frontend.tflite.registry import Node, require
from microdeploy.frontend.tflite.signal_options import (
    AMOUNT,
    COUNT,
    FLAG,
    SHIFT,
    converts_signal,
    options_of,
    vector_length,
)
from microdeploy.model_files.limits import check_tensor
from microdeploy.ops.elements import Element, equal, minimum, where
from microdeploy.ops.fixed_point import helper
from microdeploy.ops.formulas import Index, broadcast, generate
from microdeploy.ops.graph import Value, constant
from microdeploy.ops.signal import FilterBank
from microdeploy.program import Shape

_WEIGHTS, _UNWEIGHTS, _FIRST_BINS, _FIRST_WEIGHTS, _WIDTHS = range(1, 6)
_LONG_SHIFT = (0, 63)
# Three single values, and then four for each power of two, less the padding of the last.
_GAIN_ENTRIES = 125
# In steps of 2**-16, how far log2(1 + x) lies above x at each 128th.
_LOG_CORRECTIONS = np.rint(
    2**16 * (np.log2(1 + np.arange(129) / 128) - np.arange(129) / 128)
).astype(np.int16)


@converts_signal("FilterBank", ("uint32",), inputs=6)
def filter_bank(node: Node) -> Value:
    (channels,), bins = (
        options_of(node.operator, num_channels=COUNT),
        vector_length(node, 0, "uint32"),
    )
    sizes = {at: vector_length(node, at, "int16") for at in range(_WEIGHTS, _WIDTHS + 1)}
    for at in (_FIRST_BINS, _FIRST_WEIGHTS, _WIDTHS):
        require(
            sizes[at] > channels, f"its num_channels needs {channels + 1:,} values in input {at}"
        )
    stored = min(sizes[_WEIGHTS], sizes[_UNWEIGHTS])
    pairs = np.stack([node.array(at)[:stored] for at in (_WEIGHTS, _UNWEIGHTS)], axis=1)
    columns = [node.integers(at)[: channels + 1] for at in (_FIRST_BINS, _FIRST_WEIGHTS, _WIDTHS)]
    check_tensor("its table of weights", (sum(map(abs, columns[2])), 2), 2)
    bands, weights = [], []
    for band, (first_bin, first_weight, width) in enumerate(zip(*columns, strict=True)):
        fits = 0 <= first_weight <= first_weight + width <= stored
        require(fits, f"its band {band} lies outside its {stored:,} weights")
        own = pairs[first_weight : first_weight + width]
        # Bands are stored with zeros on both sides, to align them.
        used = np.flatnonzero(own.any(axis=1))
        start, stop = (int(used[0]), int(used[-1]) + 1) if used.size else (0, 0)
        fits = start == stop or 0 <= first_bin + start < first_bin + stop <= bins
        require(fits, f"its band {band} lies outside its {bins:,} bins")
        bands.append((first_bin + start if used.size else 0, stop - start))
        weights.append(own[start:stop])
    table = np.concatenate(weights)
    layer = FilterBank(
        input_shape=(bins,),
        dtype="uint32",
        bands=np.array(bands, np.uint16),
        weights=table if table.size else np.zeros((1, 2), np.int16),
    )
    return layer.emit(node.graph, node.value(0))


@converts_signal("FilterBankSquareRoot", ("uint64",), inputs=2)
def square_root(node: Node) -> Value:
    vector_length(node, 0, "uint64")
    require(node.tensor(1).dtype == "int32" and not node.shape(1), "input 1 must be one int32")
    if node.is_constant(1):
        require(0 <= node.integer(1) <= 31, f"it shifts by {node.integer(1):,} bits")

    def element(total: Element, bits: Element) -> Element:
        return helper("channel_root", "uint32", total, bits)

    return broadcast(node.graph, "square_root", element, [node.value(0), node.operand(1)])


@keeps("CUSTOM:SignalFilterBankSpectralSubtraction")
def _noise(_: Operator, shape: Shape) -> dict[str, tuple[Shape, str]]:
    return {"noise": (shape, "uint32")}


@converts_signal("FilterBankSpectralSubtraction", ("uint32",))
def spectral_subtraction(node: Node) -> list[Value]:
    channels, graph, signal = vector_length(node, 0, "uint32"), node.graph, node.value(0)
    *rates, clamps, floor, raised, bits, count = options_of(
        node.operator,
        smoothing=AMOUNT,
        one_minus_smoothing=AMOUNT,
        alternate_smoothing=AMOUNT,
        alternate_one_minus_smoothing=AMOUNT,
        clamping=FLAG,
        min_signal_remaining=AMOUNT,
        smoothing_bits=SHIFT,
        spectral_subtraction_bits=_LONG_SHIFT,
        num_channels=COUNT,
    )
    require(count == channels, f"its num_channels is {count:,}, and its input has {channels:,}")

    def estimate(index: Index, signals: Any, estimates: Any) -> Element:
        is_even, scaled = equal(index[0] % 2, 0), signals(*index) << raised
        shares = (where(is_even, np.int32(rates[at]), np.int32(rates[at + 2])) for at in (0, 1))
        smoothed = helper("smoothed", "uint32", scaled, estimates(*index), *shares, bits)
        return minimum(smoothed, scaled) if clamps else smoothed

    def subtracted(value: Element, noise: Element) -> Element:
        return helper("less_noise", "uint32", value, noise, raised, floor, bits)

    states = HiddenStates(node)
    noise = states["noise"] = generate(graph, "noise", (count,), estimate, signal, states["noise"])
    return [broadcast(graph, "subtract_noise", subtracted, [signal, noise]), noise]


@converts_signal("PCAN", ("uint32",), inputs=3)
def gain_control(node: Node) -> Value:
    (shift,) = options_of(node.operator, snr_shift=_LONG_SHIFT)
    is_alike = vector_length(node, 0, "uint32") == vector_length(node, 1, "uint32")
    require(is_alike, "its signal and its noise differ in channels")
    is_whole = vector_length(node, 2, "int16") >= _GAIN_ENTRIES
    require(is_whole, f"its table of gains needs {_GAIN_ENTRIES} values")

    def element(index: Index, signals: Any, noises: Any, table: Any) -> Element:
        first = helper("gain_place", "int32", noises(*index))
        gain = helper("gain", "int32", noises(*index), *(table(first + at) for at in range(3)))
        return helper("compressed", "uint32", signals(*index), gain, shift)

    return generate(node.graph, "pcan", node.shape(0), element, *map(node.value, range(3)))


@converts_signal("FilterBankLog", ("uint32",))
def logarithm(node: Node) -> Value:
    vector_length(node, 0, "uint32")
    bits, scale = options_of(node.operator, input_correction_bits=SHIFT, output_scale=AMOUNT)

    def element(index: Index, signals: Any, table: Any) -> Element:
        value = signals(*index) << bits
        at = helper("log_place", "int32", value)
        return helper("channel_log", "int16", value, table(at), table(at + 1), scale)

    inputs = node.value(0), constant(_LOG_CORRECTIONS)
    return generate(node.graph, "log", node.shape(0), element, *inputs)
