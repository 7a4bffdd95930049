"""Convolutions and dense layers: three ways to bring a tile's windows to its dot products."""

import math

import numpy as np

from microdeploy.kernels.drivers.rows import border_share, over_rows
from microdeploy.kernels.drivers.skeleton import Skeleton
from microdeploy.kernels.microkernel import Microkernel
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate, Constant, align_up

# A fill may write this many bytes at a time.
FILL_BYTES = 16


def pointwise(conv: Conv, micro: Microkernel) -> Candidate:
    """Tiles are read where they lie. The hook is `tile(pixels)`."""
    return over_rows(conv, micro, Skeleton("pointwise"))


def patched(conv: Conv, micro: Microkernel) -> Candidate:
    """A window is read where it lies or, at the border, from a patch of zero points.

    The hooks are `start`, `fill`, `copy`, `gather` for each window, and `tile(pixels)`.
    """
    share = border_share(conv)
    size = align_up(math.prod(conv.taps) * conv.input_shape[3], FILL_BYTES) if share else 0
    pixel = 14 + share * (40 + 32 * conv.taps[0] + 1.25 * size)
    skeleton = Skeleton(
        "patched",
        values={"border_share": share, "patch_bytes": size},
        scratch_bytes=size,
        cycles=math.prod(conv.output_shape[1:3]) * pixel,
    )
    return over_rows(conv, micro, skeleton)


def indirect(conv: Conv, micro: Microkernel, stretch: int) -> Candidate:
    """The hook `tile` asks for each tap's address, which at the border is that of zero points.

    It reads at most `stretch` elements from one address. Idle places of the last tile repeat the
    last pixel.
    """
    is_padded = micro.is_generic or any(conv.padding)
    border = np.full(stretch if any(conv.padding) else 1, conv.input_zero_point, conv.dtype)
    skeleton = Skeleton(
        "indirect",
        values={"is_padded": is_padded, "is_pointwise": conv.is_pointwise and not micro.is_generic},
        constants=(Constant("border", border),) if is_padded else (),
    )
    return over_rows(conv, micro, skeleton)
