"""TFLite Micro's signal operators, for a `Network`. A function returns its operator's outputs."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

NOISE = {
    "smoothing": 409,
    "one_minus_smoothing": 15975,
    "alternate_smoothing": 983,
    "alternate_one_minus_smoothing": 15401,
    "clamping": False,
    "min_signal_remaining": 819,
    "smoothing_bits": 10,
    "spectral_subtraction_bits": 14,
}


def signal(net, name, inputs, results, **options):
    """`results` has a shape and a type for each output."""
    outputs = net.operator(f"Signal{name}", inputs, [net.tensor(*result) for result in results])
    net.graph.operators[-1].customOptions = list(flexbuffers.Dumps(options))
    return outputs if len(outputs) > 1 else outputs[0]


def _typed(x):
    return {"T": getattr(schema.TensorType, x.dtype.upper())}


def window(net, x, weights, shift=12):
    return signal(net, "Window", [x, weights], [(x.shape, "int16")], shift=shift)


def auto_scale(net, x):
    return signal(net, "FftAutoScale", [x], [(x.shape, "int16"), ((), "int32")])


def rfft(net, x, length):
    result = (*x.shape[:-1], length + 2), x.dtype
    return signal(net, "Rfft", [x], [result], fft_length=length, **_typed(x))


def irfft(net, x):
    length = x.shape[-1] - 2
    result = (*x.shape[:-1], length), x.dtype
    return signal(net, "Irfft", [x], [result], fft_length=length, **_typed(x))


def energy(net, x, start, end):
    result = (x.shape[0] // 2,), "uint32"
    return signal(net, "Energy", [x], [result], start_index=start, end_index=end)


def filter_bank(net, x, channels, span=(0, 4096)):
    """Random bands, which may be empty or overlap, with weights from `span` and some zeros."""
    (bins,), random = x.shape, net.random
    widths = random.integers(0, min(bins, 14) + 1, channels + 1)
    widths[-1] = max(widths[-1], 1)
    weights = random.integers(*span, (2, widths.sum()), endpoint=True)
    weights *= random.random(widths.sum()) < 0.8
    tables = [*weights, random.integers(0, bins - widths + 1), np.cumsum(widths) - widths, widths]
    inputs = [x, *(net.constant(np.int16(table)) for table in tables)]
    return signal(net, "FilterBank", inputs, [((channels,), "uint64")], num_channels=channels)


def square_root(net, x, bits):
    return signal(net, "FilterBankSquareRoot", [x, bits], [(x.shape, "uint32")])


def subtract_noise(net, x, **options):
    options = NOISE | {"num_channels": x.shape[0]} | options
    return signal(net, "FilterBankSpectralSubtraction", [x], [(x.shape, "uint32")] * 2, **options)


def pcan(net, x, noise, gains, shift=6):
    return signal(net, "PCAN", [x, noise, gains], [(x.shape, "uint32")], snr_shift=shift)


def log(net, x, bits=3, scale=64):
    options = {"input_correction_bits": bits, "output_scale": scale}
    return signal(net, "FilterBankLog", [x], [(x.shape, "int16")], **options)


def delay(net, x, length):
    return signal(net, "Delay", [x], [(x.shape, "int16")], delay_length=length)


def framer(net, x, size, step, prefill):
    results = [((*x.shape[:-1], x.shape[-1] // step, size), "int16"), ((), "bool")]
    return signal(net, "Framer", [x], results, frame_size=size, frame_step=step, prefill=prefill)


def stacker(net, x, left, right, step):
    results = [((x.shape[0] * (left + right + 1),), "int16"), ((), "bool")]
    options = {"stacker_left_context": left, "stacker_right_context": right, "stacker_step": step}
    return signal(net, "Stacker", [x], results, num_channels=x.shape[0], **options)


def overlap_add(net, x, step):
    result = (*x.shape[:-2], x.shape[-2] * step), x.dtype
    return signal(net, "OverlapAdd", [x], [result], frame_step=step, **_typed(x))


def every_operator(net):
    """One small graph that holds them all."""

    def table(count):
        return net.constant(np.int16(net.random.integers(0, 4096, count)))

    frames, _ = framer(net, delay(net, net.input((4,), "int16"), 3), 12, 4, True)
    scaled, bits = auto_scale(net, net.reshape(window(net, frames, table(12)), (12,)))
    spectrum = rfft(net, scaled, 16)
    roots = square_root(net, filter_bank(net, energy(net, spectrum, 1, 8), 3), bits)
    features = log(net, pcan(net, *subtract_noise(net, roots), table(125)))
    sound = overlap_add(net, net.reshape(irfft(net, spectrum), (1, 16)), 8)
    sound = delay(net, sound, 8)
    return [*stacker(net, features, 1, 1, 2), sound]
