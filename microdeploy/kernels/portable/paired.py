"""int8 convolution with two pixels in each word, so that one multiplication gives two products."""

import math
from dataclasses import dataclass

import numpy as np

from microdeploy.kernels.legacy import Kernel
from microdeploy.kernels.overlap import pixel_lead
from microdeploy.kernels.portable import source
from microdeploy.kernels.portable.cores import Core, core_of
from microdeploy.kernels.portable.scaling import Scaling
from microdeploy.kernels.portable.tiled import border_constants
from microdeploy.ops.conv import Conv
from microdeploy.options import CompileOptions
from microdeploy.program import Constant

# Added to each half of a word, it puts any sum of two products within 0 to 65280.
LANE_OFFSET = 0x7F00
# The channels whose sums wait in scratch at one time.
_BATCH_CHANNELS = 32
# Scratch that any layer may take. Beyond it, a third of the layer's tensors is the limit.
_FREE_SCRATCH = {"speed": 5120, "flash": 5120, "ram": 2560}
_PARAMETERS = (
    "const uint32_t *lanes, const uint32_t *end, const int8_t *weights, uint32_t *sums, "
    "int32_t channels"
)


@dataclass(frozen=True)
class _Costs:
    # The pairs of pixels and the channels for which there are registers, best first.
    blocks: tuple[tuple[int, int], ...]
    # For two taps: to fetch a pair of pixels, to fetch a channel, and to combine the two.
    pair: float
    channel: float
    product: float
    loop: float
    call: float
    # For each tap of a pair.
    gather: float
    # To find a run of inputs for a pair.
    run: float
    # For each output, to clear, store and separate its sum.
    handover: float


_COSTS = {
    "armv6m": _Costs(((1, 3), (1, 2), (1, 1)), 8, 3, 7, 7, 75, 12, 26, 13),
    "thumb2": _Costs(((1, 4), (1, 3), (1, 2), (1, 1)), 2, 3, 6, 6, 50, 6, 14, 10),
    "riscv": _Costs(
        ((2, 4), (2, 3), (2, 1), (1, 8), (1, 6), (1, 5), (1, 4), (1, 1)), 2, 2, 7, 3, 50, 6, 8, 7
    ),
}


def _runs(conv: Conv) -> float:
    """In how many runs a pair's window is gathered, on average: by rows, or by taps at a border."""
    columns = conv.output_shape[2]
    clipped = sum(bool(conv.outside_taps(1, column)) for column in range(columns))
    share = 1 if conv.dilation[1] > 1 else min(1.5 * clipped / columns, 1)
    return conv.taps[0] * (1 + share * (conv.taps[1] - 1))


@dataclass(frozen=True)
class Block:
    pairs: int
    channels: int
    # The steps of two taps in one turn of the loop.
    steps: int

    def padded(self, conv: Conv) -> tuple[int, int]:
        """The layer's channels and taps, filled up to whole blocks."""
        return (
            source.round_up(conv.output_channels, self.channels),
            source.round_up(conv.weights.numbers[0].size, 2 * self.steps),
        )

    def batch(self, conv: Conv) -> int:
        return min(self.padded(conv)[0], _BATCH_CHANNELS // self.channels * self.channels)

    def scratch_bytes(self, conv: Conv) -> int:
        return 4 * self.pairs * (self.padded(conv)[1] + 2 * self.batch(conv))

    def cycles(self, conv: Conv, core: Core) -> float:
        """For all channels of its pixels, up to the scaling."""
        costs, (channels, taps) = _COSTS[str(core.isa)], self.padded(conv)
        step = self.pairs * (costs.pair + self.channels * costs.product)
        step += self.channels * costs.channel + costs.loop / self.steps
        runs = 0 if conv.is_pointwise else _runs(conv) * costs.run
        return (
            channels // self.channels * (taps / 2 * step + 2 * core.loop)
            + math.ceil(channels / self.batch(conv)) * costs.call
            + self.pairs * (taps * costs.gather + runs + 2 * channels * costs.handover)
        )

    def tiles(self, conv: Conv) -> int:
        batch, rows, columns, _ = conv.output_shape
        return batch * math.ceil(rows * columns / (2 * self.pairs))


def _best_block(conv: Conv, options: CompileOptions) -> Block | None:
    core = core_of(options.cpu)
    tensors = math.prod(conv.input_shape) + math.prod(conv.output_shape)
    limit = max(_FREE_SCRATCH[options.optimize], tensors // 3)
    blocks = [
        block
        for pairs, channels in _COSTS[str(core.isa)].blocks
        for steps in ((1,) if options.optimize == "flash" else range(1, 5))
        if (block := Block(pairs, channels, steps)).pairs == 1 or options.optimize == "speed"
        # A second pair gains less than the first, so it gets no more scratch than half the limit.
        if block.scratch_bytes(conv) * block.pairs <= limit
        if math.prod(block.padded(conv)) - conv.weights.size <= source.MAX_PADDING_BYTES
    ]
    if options.optimize == "flash":
        # The same block for every layer, if it can be, so that all share one function.
        return next(iter(blocks), None)
    return min(blocks, key=lambda b: b.tiles(conv) * b.cycles(conv, core), default=None)


def applies(conv: Conv, options: CompileOptions) -> bool:
    return (
        conv.is_int8
        and conv.groups == 1
        and math.prod(conv.output_shape[1:3]) > 1
        and core_of(options.cpu).isa is not None
        and _best_block(conv, options) is not None
    )


def _packed_weights(conv: Conv, block: Block, core: Core) -> np.ndarray:
    channels, taps = block.padded(conv)
    weights = np.zeros((channels, taps), np.int8)
    weights[: conv.output_channels, : conv.weights.numbers[0].size] = conv.weights.numbers.reshape(
        conv.output_channels, -1
    )
    ordered = weights.reshape(-1, block.channels, taps // 2, 2).transpose(0, 2, 1, 3)
    # ARMv6-M has no signed load at a constant offset, so it reads each weight plus 128.
    return ordered ^ np.int8(-128) if core.isa == "armv6m" else ordered


def generate(conv: Conv, options: CompileOptions) -> Kernel:
    scaling = Scaling(conv, options)
    conv, core, block = scaling.conv, scaling.core, _best_block(conv, options)
    assert block is not None
    routine = source.assembly(
        "paired",
        f"{2 * block.pairs}x{block.channels}x{2 * block.steps}",
        _PARAMETERS,
        options.cpu,
        block=block,
        offset=LANE_OFFSET * 0x10001,
    )
    is_rolled = options.optimize == "flash"
    body = source.template(
        "paired.c",
        conv=conv,
        block=block,
        scaling=scaling,
        routine=routine.symbol,
        is_rolled=is_rolled,
        is_pointwise=conv.is_pointwise and not is_rolled,
        is_padded=is_rolled or any(conv.padding),
    )
    tile = block.cycles(conv, core) + 2 * block.pairs * conv.output_channels * scaling.cycles
    if is_rolled:
        # Loops that know no shape take longer to start, and are not unrolled.
        tile += _runs(conv) * 8 * core.loop + conv.weights.numbers[0].size * core.loop
    idle_pixels = -conv.output_shape[2] % (2 * block.pairs)
    border = border_constants(conv, conv.taps[1] * conv.input_shape[3], is_rolled)
    kernel = Kernel(
        "portable_paired_conv",
        body,
        constants=(Constant("weights", _packed_weights(conv, block, core)), *border),
        support=(routine,),
        scratch_bytes=block.scratch_bytes(conv),
        cycles=round(block.tiles(conv) * tile),
        call_cycles=round(10 * core.loop + tile * idle_pixels / (2 * block.pairs)),
        features=source.assembly_features(options.cpu),
    )
    taps = block.padded(conv)[1]
    bias = (conv.folded_bias.astype(np.int64) - taps // 2 * LANE_OFFSET).astype(np.int32)
    return scaling.complete(
        kernel,
        bias,
        pixel_lead(conv, gathers_first=True),
        lane_count=taps * block.pairs,
        batch_channels=block.batch(conv),
    )
