"""Keeps a layer in 32 bits where only channels that never change could overflow them."""

from microdeploy.ops.conv import Conv
from microdeploy.ops.conv_ranges import with_tame_constant_channels
from microdeploy.ops.graph import Value
from microdeploy.passes.patterns import Match, folding, is_layer, rule


@rule(is_layer(Conv))
def tamed_layer(match: Match) -> Value | None:
    """Converters give a dead channel a bias at the very end of its type's range."""
    conv, inputs = match.layer
    is_int8 = conv.dtype == conv.output_dtype == "int8" and conv.is_requantized
    if not is_int8 or conv.fits_int32:
        return None
    tame = with_tame_constant_channels(conv)
    return tame.emit(match.graph, *inputs) if tame.fits_int32 else None


tame_dead_channels = folding(tamed_layer)
