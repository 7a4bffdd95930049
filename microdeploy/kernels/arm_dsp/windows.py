"""What the kernels of this family share about windows and borders."""

from microdeploy.ops.layer import SlidingLayer

DSP = frozenset({"dsp"})


def border_share(layer: SlidingLayer) -> float:
    """The share of output pixels whose window reaches the border."""
    inner = 1.0
    for axis, count in enumerate(layer.output_shape[1:3]):
        inner *= sum(not layer.outside_taps(axis, position) for position in range(count)) / count
    return 1 - inner
