"""Drops the clamps that a layer's weights prove can never bind."""

import numpy as np
import tvm

from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import output_range
from microdeploy.ops.epilogue import Clamp
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import layer_of
from microdeploy.passes.rewriting import rewrite


def drop_idle_clamps(module: tvm.IRModule) -> tvm.IRModule:
    """A limit becomes that of the type itself, which saturation gives for nothing."""

    def rule(graph: GraphBuilder, _: Value, value: Value) -> Value | None:
        conv, inputs = layer_of(value) or (None, [])
        limits = np.iinfo(np.int8)
        if not isinstance(conv, Conv) or not conv.is_int8 or conv.clamp == (limits.min, limits.max):
            return None
        lowest, highest = output_range(conv)
        low = limits.min if lowest.min() >= conv.clamp[0] else conv.clamp[0]
        high = limits.max if highest.max() <= conv.clamp[1] else conv.clamp[1]
        if (low, high) == conv.clamp:
            return None
        return conv.with_steps(Clamp(low, high)).emit(graph, *inputs)

    return rewrite(module, rule)
