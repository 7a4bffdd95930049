"""Hands a convolution and the pooling after it to an accelerator, as one job."""

import numpy as np

from microdeploy.plugin import Conv, Kernel, Plugin, Pool, Target

LANES = 4

plugin = Plugin("npu", version="1.0", sources=["npu.h", "npu.c"])


@plugin.layers(Conv, Pool)
def conv_pool(target: Target, conv: Conv, pool: Pool) -> Kernel | None:
    if not is_supported(conv, pool):
        return None
    channels = conv.output_shape[3]
    body = f"""
        static const struct npu_job job = {{
            .rows = {axis(conv, pool, 0)},
            .columns = {axis(conv, pool, 1)},
            .input_channels = {conv.input_shape[3]},
            .output_channels = {channels},
            .input_zero_point = {conv.input_zero_point},
            .output_zero_point = {conv.output_zero_point},
            .lowest = {conv.clamp[0]},
            .highest = {conv.clamp[1]},
            .averages = {int(pool.kind == "average")},
        }};
        npu_run(&job, input, weights, scaling, (int8_t *)scratch, output);
    """
    weights = in_whole_lanes(conv.weights.reshape(channels, -1))
    scaling = np.stack([conv.bias, conv.multipliers, conv.shifts], axis=1).astype(np.int32)
    return Kernel(
        body=body,
        constants={
            "weights": weights.reshape(-1, LANES, weights.shape[1]).transpose(0, 2, 1),
            "scaling": in_whole_lanes(scaling),
        },
        scratch_bytes=pool.size[0] * conv.output_shape[2] * LANES,
    )


def is_supported(conv: Conv, pool: Pool) -> bool:
    """What the hardware cannot do stays with microdeploy's own kernels."""
    return (
        (conv.dtype, conv.weights.dtype, conv.input_shape[0]) == ("int8", np.int8, 1)
        and (conv.groups, conv.dilation, pool.dilation) == (1, (1, 1), (1, 1))
        and conv.shifts.max() <= 0
        # A reshape may stand between two layers of a pattern.
        and pool.input_shape == conv.output_shape
        and not any(pool.padding)
        and pool.clamp[0] <= conv.clamp[0]
        and pool.clamp[1] >= conv.clamp[1]
    )


def axis(conv: Conv, pool: Pool, at: int) -> str:
    """A `struct npu_axis`: 0 for rows, 1 for columns."""
    window = conv.weights.shape[1 + at], conv.stride[at], conv.padding[at]
    pooling = pool.size[at], pool.stride[at], pool.output_shape[1 + at]
    return "{" + ", ".join(map(str, (conv.input_shape[1 + at], *window, *pooling))) + "}"


def in_whole_lanes(by_channel: np.ndarray) -> np.ndarray:
    return np.pad(by_channel, ((0, -len(by_channel) % LANES), (0, 0)))
