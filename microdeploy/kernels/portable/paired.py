"""int8 convolution with two pixels in each word, so that one multiplication gives two products."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from microdeploy.cpus import Cpu
from microdeploy.kernels.drivers.gemm import indirect
from microdeploy.kernels.portable.cores import Core, core_of
from microdeploy.kernels.portable.epilogue import Epilogue
from microdeploy.kernels.portable.routines import MAX_PADDING_BYTES, sums_routine
from microdeploy.ops.conv import Conv
from microdeploy.program import Candidate, Constant, align_up

# Added to each half of a word, it puts any sum of two products within 0 to 65280.
LANE_OFFSET = 0x7F00
# The channels whose sums wait in scratch at one time.
_BATCH_CHANNELS = 32
# Scratch that any layer may take. Beyond it, a third of the layer's tensors is the limit.
_FREE_SCRATCH = 5120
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
    clipped = float((conv.taps_on_border(1) > 0).mean())
    share = 1 if conv.dilation[1] > 1 else min(1.5 * clipped, 1)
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
            align_up(conv.output_channels, self.channels),
            align_up(conv.weights.numbers[0].size, 2 * self.steps),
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


def applies(conv: Conv) -> bool:
    return conv.is_int8 and conv.groups == 1 and math.prod(conv.output_shape[1:3]) > 1


def variants(conv: Conv, cpu: Cpu) -> Iterator[Candidate]:
    """The fastest block, the fastest with one pair's scratch, and a generic function."""
    core, pixels = core_of(cpu), math.prod(conv.output_shape[1:3])
    limit = max(_FREE_SCRATCH, (math.prod(conv.input_shape) + math.prod(conv.output_shape)) // 3)
    blocks = [
        block
        for pairs, channels in (_COSTS[core.isa].blocks if core.isa else ())
        for steps in range(1, 5)
        # A second pair gains less than the first, so it gets no more scratch than half the limit.
        if (block := Block(pairs, channels, steps)).scratch_bytes(conv) * pairs <= limit
        if math.prod(block.padded(conv)) - conv.weights.size <= MAX_PADDING_BYTES
    ]
    ranked = sorted(blocks, key=lambda b: math.ceil(pixels / 2 / b.pairs) * b.cycles(conv, core))
    for block in dict.fromkeys([*ranked[:1], *[b for b in ranked if b.pairs == 1][:1]]):
        yield _candidate(Epilogue(conv, cpu), block)
    # The same block for every layer, if it can be, so that all share one function.
    for block in [b for b in blocks if b.pairs == b.steps == 1][:1]:
        yield _candidate(Epilogue(conv, cpu, is_generic=True), block)


def _packed_weights(conv: Conv, block: Block, core: Core) -> Constant:
    (channels, taps), matrix = block.padded(conv), conv.weights.matrix.astype(np.int8)
    weights = np.pad(matrix, ((0, channels - len(matrix)), (0, taps - matrix.shape[1])))
    ordered = weights.reshape(-1, block.channels, taps // 2, 2).transpose(0, 2, 1, 3)
    layout = f"by {block.channels} channels: 2 taps of each in turn"
    if core.isa == "armv6m":
        # It has no signed load at a constant offset.
        return Constant("weights", ordered ^ np.int8(-128), f"{layout}, plus 128")
    return Constant("weights", ordered, layout)


def _candidate(epilogue: Epilogue, block: Block) -> Candidate:
    conv, core, pixels = epilogue.conv, epilogue.core, 2 * block.pairs
    cycles = block.cycles(conv, core) + pixels * conv.output_channels * epilogue.cycles
    if epilogue.is_generic:
        # Loops that know no shape take longer to start, and are not unrolled.
        cycles += (8 * _runs(conv) + conv.weights.numbers[0].size) * core.loop
    taps, offset = block.padded(conv)[1], LANE_OFFSET * 0x10001
    micro = epilogue.microkernel(
        (conv.folded_bias.astype(np.int64) - taps // 2 * LANE_OFFSET).astype(np.int32),
        outputs=pixels,
        name="portable_paired_conv",
        hooks="portable/paired.j2",
        constants=(_packed_weights(conv, block, core),),
        numbers={"lane_count": taps * block.pairs, "batch_channels": block.batch(conv)},
        tile=pixels,
        reads_first=True,
        cycles=cycles,
        code_bytes=block.pairs * (330 if conv.is_pointwise and not epilogue.is_generic else 700),
        scratch_bytes=block.scratch_bytes(conv),
        **sums_routine("paired", _PARAMETERS, epilogue.cpu, block=block, offset=offset),
    )
    return indirect(conv, micro, conv.taps[1] * conv.depth)
