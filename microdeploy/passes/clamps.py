"""Drops the clamps that a layer's weights prove can never bind."""

from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import output_range
from microdeploy.ops.epilogue import Clamp
from microdeploy.ops.graph import Value
from microdeploy.passes.patterns import Match, folding, is_layer, rule


@rule(is_layer(Conv))
def idle_clamp(match: Match) -> Value | None:
    """A limit becomes that of the type itself, which saturation gives for nothing."""
    conv, inputs = match.layer
    if not conv.is_int8 or conv.clamp == (-128, 127):
        return None
    (low, high), (lowest, highest) = conv.clamp, output_range(conv)
    clamp = Clamp(-128 if lowest.min() >= low else low, 127 if highest.max() <= high else high)
    return conv.with_steps(clamp).emit(match.graph, *inputs)


drop_idle_clamps = folding(idle_clamp)
