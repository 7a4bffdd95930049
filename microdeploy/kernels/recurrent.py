"""Kernels for the parts of LSTM, SVDF and circular buffers."""

import math
from functools import partial

import numpy as np

from microdeploy.kernels.generator import Generator
from microdeploy.kernels.legacy import Kernel
from microdeploy.ops.history import Push
from microdeploy.ops.mixed_conv import MixedConv
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, Constant, size_in_bytes
from microdeploy.resources import render

# Outputs that share each load of the input.
_UNITS = 4


def push(layer: Push, _: CompileOptions) -> Kernel:
    """One move shifts every history. What it drags across their ends is then overwritten."""
    shape, axis = layer.input_shape, layer.axis
    body = render(
        "kernels/recurrent/push.c.j2",
        histories=math.prod(shape[:axis]),
        length=shape[axis],
        entry=math.prod(shape[axis + 1 :]),
    )
    return Kernel("push", body, cycles=size_in_bytes(shape, layer.dtype), leads=(0, None))


def is_int8_dense(layer: MixedConv, _: CompileOptions) -> bool:
    is_int8 = layer.dtype == "int8" and layer.weights.dtype == np.int8
    is_whole = layer.weights.shape[1:] == (1, 1, layer.input_shape[3]) and layer.stride == (1, 1)
    return is_int8 and is_whole and not (layer.weight_zero_point or any(layer.padding))


def gates(layer: MixedConv, _: CompileOptions, *, dsp: bool) -> Kernel:
    """A dense layer whose results may be wider than its input."""
    units, depth = layer.output_channels, layer.input_shape[3]
    matrix = layer.weights.reshape(units, depth)
    bias = layer.bias - layer.input_zero_point * matrix.sum(axis=1, dtype=np.int64)
    step, extra = 4 if dsp else 1, -units % _UNITS
    blocks = np.pad(matrix, ((0, extra), (0, 0))).reshape(-1, _UNITS, depth)
    whole = depth - depth % step
    # In the order of reading: `step` weights of each unit in turn, and then the rest one by one.
    steps = blocks[..., :whole].reshape(len(blocks), _UNITS, whole // step, step)
    parts = (steps.transpose(0, 2, 1, 3), blocks[..., whole:].transpose(0, 2, 1))
    weights = np.hstack([part.reshape(len(blocks), -1) for part in parts])
    is_uniform = not (np.ptp(layer.multipliers) or np.ptp(layer.shifts))
    scaling = {} if is_uniform else {"multipliers": layer.multipliers, "shifts": layer.shifts}
    arrays = {"weights": weights, "bias": np.pad(bias, (0, extra)).astype(np.int32), **scaling}
    body = render(
        "kernels/recurrent/gates.c.j2",
        layer=layer,
        rows=math.prod(layer.input_shape[:3]),
        depth=depth,
        packed=whole if dsp else 0,
        block=_UNITS,
        is_uniform=is_uniform,
        type=C_TYPES[layer.result_dtype],
    )
    return Kernel(
        "arm_dsp_gates" if dsp else "portable_gates",
        body,
        constants=tuple(Constant(name, data) for name, data in arrays.items()),
        macs=layer.macs,
        cycles=(2 if dsp else 4) * layer.macs + 30 * math.prod(layer.output_shape),
        features=frozenset({"dsp"} if dsp else ()),
    )


DSP_GENERATORS = (Generator(MixedConv, is_int8_dense, partial(gates, dsp=True)),)
GENERATORS = (
    Generator(MixedConv, is_int8_dense, partial(gates, dsp=False)),
    Generator(Push, lambda *_: True, push),
)
