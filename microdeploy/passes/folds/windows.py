"""Lets a convolution read its input as it was before it was padded or rearranged."""

from dataclasses import replace

import numpy as np
from tvm.relax.dpl import wildcard

from microdeploy.ops.conv import Conv
from microdeploy.ops.graph import GraphBuilder, Value, shape_of
from microdeploy.ops.moves import BatchToSpace, Pad, SpaceToBatch, padded
from microdeploy.ops.transposed_conv import TransposedConv
from microdeploy.passes.patterns import Match, folding, is_any, is_layer, moved, rule
from microdeploy.program import Shape


@rule(is_layer(Conv, data=moved(is_layer(Pad))))
def padding(match: Match) -> Value | None:
    """Padding with zeros is the window's own border."""
    conv, (data, *operands) = match.layer
    trail = match.trail(data)
    pad = trail.layer
    axes = _same_axes(pad.output_shape, conv.input_shape)
    if axes is None or pad.fill != conv.input_zero_point or not trail.keeps_order:
        return None
    widths = np.zeros((4, 2), int)
    widths[list(axes.values())] = np.array(pad.widths)[list(axes)]
    conv = replace(
        conv,
        input_shape=tuple((conv.input_shape - widths.sum(axis=1)).tolist()),
        padding=tuple((conv.padding + widths[1:3].T.reshape(-1)).tolist()),
    )
    if widths[[0, 3]].any() or not conv.reads_input_everywhere:
        return None
    graph = match.graph.with_sources(trail.all_sources)
    image = graph.reshape(trail.inputs[0], conv.input_shape)
    return match.again(conv.emit(graph, image, *operands))


@rule(is_layer(BatchToSpace, data=moved(is_layer(Conv, data=moved(is_layer(SpaceToBatch))))))
def dilation(match: Match) -> Value | None:
    """A convolution over the phases of its input, each taken as an image, is a dilated one."""
    to_space, (data,) = match.layer
    after = match.trail(data)
    before = match.trail(after.inputs[0])
    conv, to_batch = after.layer, before.layer
    is_plain = conv.stride == conv.dilation == (1, 1) and not any(conv.padding)
    keeps_order = before.keeps_order and after.keeps_order
    # A hybrid layer scales each image of its batch apart, so the rearrangement shows.
    if conv.hybrid or after.is_shared or not (is_plain and keeps_order):
        return None
    # A one-dimensional convolution has a unit axis that the other two do not see.
    outer, inner = (to_batch.output_shape, shape_of(data)), (conv.input_shape, conv.output_shape)
    views = ([0, 1, 2, 3], [0, 2, 3], [0, 1, 3])
    axes = next(
        (a for a in views if np.array(inner)[:, a].tolist() == list(map(list, outer))), None
    )
    if axes is None or to_batch.block != to_space.block or to_batch.block[-1] != 1:
        return None
    widths = np.subtract(to_batch.widths, to_space.widths)
    if widths.min() < 0:
        return None
    graph = match.graph.with_sources((*before.all_sources, *after.all_sources))
    image = padded(graph, before.inputs[0], widths.tolist(), np.array(to_batch.fill, conv.dtype))
    shape, block = np.ones((2, 4), int)
    shape[axes], block[axes] = shape_of(image), to_batch.block
    conv = replace(conv, input_shape=tuple(shape.tolist()), dilation=tuple(block[1:3].tolist()))
    result = conv.emit(graph, graph.reshape(image, conv.input_shape), *after.inputs[1:])
    return graph.reshape(match.again(result), to_space.output_shape)


@rule(is_layer(Conv, data=moved(is_any("permute_dims")(wildcard()))))
def feature_order(match: Match) -> Value | None:
    """Where a transpose and a flatten only reorder a dense layer's features, its weights can."""
    conv, (data, *operands) = match.layer
    if not (conv.is_pointwise and conv.weights.is_known):
        return None
    trail = match.trail(data)
    order = np.argsort(trail.positions[0, 0, 0])
    if np.any(np.diff(trail.positions[..., order].reshape(-1)) != 1):
        return None
    view = GraphBuilder(match.graph.blocks, trail.sources).reshape(trail.origin, conv.input_shape)
    conv = replace(conv, weights=conv.weights.selected(slice(None), order))
    return conv.emit(match.graph, view, *operands)


@rule(is_layer(TransposedConv))
def phases(match: Match) -> Value:
    layer, inputs = match.layer
    return layer.define(match.graph, *inputs)


def _same_axes(before: Shape, after: Shape) -> dict[int, int] | None:
    """Where each axis goes in a reshape that only adds and drops unit axes."""
    old, new = ({axis: n for axis, n in enumerate(shape) if n > 1} for shape in (before, after))
    return dict(zip(old, new, strict=True)) if [*old.values()] == [*new.values()] else None


fold_windows = folding(padding, dilation, feature_order, phases)
