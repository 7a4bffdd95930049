"""What the kernels of this family share about windows and borders."""

from microdeploy.ops.layer import SlidingLayer

DSP = frozenset({"dsp"})


def outside_taps(layer: SlidingLayer, axis: int, position: int) -> tuple[int, ...]:
    """The taps along `axis` that fall on the border, for the output at `position`."""
    start = position * layer.stride[axis] - layer.padding[axis]
    inside = range(layer.input_shape[1 + axis])
    places = enumerate(range(start, start + layer.extent[axis], layer.dilation[axis]))
    return tuple(tap for tap, place in places if place not in inside)


def border_share(layer: SlidingLayer) -> float:
    """The share of output pixels whose window reaches the border."""
    inner = 1.0
    for axis, count in enumerate(layer.output_shape[1:3]):
        inner *= sum(not outside_taps(layer, axis, position) for position in range(count)) / count
    return 1 - inner
