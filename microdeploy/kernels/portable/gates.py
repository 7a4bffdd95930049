"""The gates of LSTM and SVDF: int8 dense layers whose results are wider than their input."""

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.gemm import pointwise
from microdeploy.kernels.portable.epilogue import Epilogue
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate, Constant

# Outputs that share each load of the input.
_UNITS = 4


def widens_int8(conv: Conv) -> bool:
    is_int8 = conv.dtype == "int8" and conv.fits_int32 and conv.weights.are("int8")
    return is_int8 and conv.is_pointwise and conv.output_dtype != "int8"


def variants(conv: Conv, cpu: Cpu, *, dsp: bool = False) -> list[Candidate]:
    step, extra = 4 if dsp else 1, -conv.output_channels % _UNITS
    matrix = np.pad(conv.weights.numbers[:, 0, 0], ((0, extra), (0, 0)))
    blocks, whole = matrix.reshape(-1, _UNITS, conv.depth), conv.depth - conv.depth % step
    steps = blocks[..., :whole].reshape(len(blocks), _UNITS, whole // step, step)
    parts = (steps.transpose(0, 2, 1, 3), blocks[..., whole:].transpose(0, 2, 1))
    weights = np.hstack([part.reshape(len(blocks), -1) for part in parts])
    layout = f"by {_UNITS} units: {step} taps of each in turn, and then the rest one by one"
    micro = Epilogue(conv, cpu).microkernel(
        np.pad(conv.folded_bias, (0, extra)),
        outputs=1,
        name="arm_dsp_gates" if dsp else "portable_gates",
        hooks="portable/gates.j2",
        values={"units": _UNITS, "packed": whole if dsp else 0},
        constants=(Constant("weights", weights, layout),),
        cycles=(2 if dsp else 4) * conv.weights.size + 30 * conv.output_channels,
        code_bytes=220,
    )
    return [pointwise(conv, micro)]
