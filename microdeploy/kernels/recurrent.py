"""Kernels for the parts of LSTM, SVDF and circular buffers."""

import math
from functools import partial

import numpy as np

from microdeploy.kernels.generator import Generator
from microdeploy.kernels.legacy import Kernel
from microdeploy.ops.conv import Conv
from microdeploy.ops.history import Push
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


def is_int8_dense(layer: Conv, _: CompileOptions) -> bool:
    is_int8 = layer.dtype == "int8" and layer.is_requantized and layer.weights.are("int8")
    return is_int8 and layer.is_pointwise and layer.output_dtype != "int8"


def gates(layer: Conv, _: CompileOptions, *, dsp: bool) -> Kernel:
    """A dense layer whose results may be wider than its input."""
    units, depth = layer.output_channels, layer.input_shape[3]
    matrix = layer.weights.numbers.reshape(units, depth)
    bias = layer.bias - layer.input_zero_point * matrix.sum(axis=1, dtype=np.int64)
    step, extra = 4 if dsp else 1, -units % _UNITS
    blocks = np.pad(matrix, ((0, extra), (0, 0))).reshape(-1, _UNITS, depth)
    whole = depth - depth % step
    # In the order of reading: `step` weights of each unit in turn, and then the rest one by one.
    steps = blocks[..., :whole].reshape(len(blocks), _UNITS, whole // step, step)
    parts = (steps.transpose(0, 2, 1, 3), blocks[..., whole:].transpose(0, 2, 1))
    weights = np.hstack([part.reshape(len(blocks), -1) for part in parts])
    is_uniform = not (np.ptp(layer.scaling.multipliers) or np.ptp(layer.scaling.shifts))
    scaling = (
        {}
        if is_uniform
        else {"multipliers": layer.scaling.multipliers, "shifts": layer.scaling.shifts}
    )
    arrays = {"weights": weights, "bias": np.pad(bias, (0, extra)).astype(np.int32), **scaling}
    body = render(
        "kernels/recurrent/gates.c.j2",
        layer=layer,
        rows=math.prod(layer.input_shape[:3]),
        depth=depth,
        packed=whole if dsp else 0,
        block=_UNITS,
        is_uniform=is_uniform,
        type=C_TYPES[layer.output_dtype],
    )
    return Kernel(
        "arm_dsp_gates" if dsp else "portable_gates",
        body,
        constants=tuple(Constant(name, data) for name, data in arrays.items()),
        macs=layer.macs,
        cycles=(2 if dsp else 4) * layer.macs + 30 * math.prod(layer.output_shape),
        features=frozenset({"dsp"} if dsp else ()),
    )


DSP_GENERATORS = (Generator(Conv, is_int8_dense, partial(gates, dsp=True)),)
GENERATORS = (
    Generator(Conv, is_int8_dense, partial(gates, dsp=False)),
    Generator(Push, lambda *_: True, push),
)
