"""Moves transposes until they meet, and joins those that do."""

from dataclasses import replace
from typing import Any

import numpy as np
from tvm import relax
from tvm.relax.dpl import wildcard

from microdeploy.ops.add import Add
from microdeploy.ops.epilogue import UNLIMITED
from microdeploy.ops.graph import Value, constant, constant_data, shape_of, sources_of
from microdeploy.ops.layer import is_call_to
from microdeploy.ops.lookup import Lookup
from microdeploy.ops.moves import Pad, channels_last, inverse, nhwc_shape, transposed, transposed_as
from microdeploy.ops.pool import Pool
from microdeploy.passes.patterns import (
    Match,
    folding,
    is_any,
    is_layer,
    moved,
    order_of,
    rule,
    with_operands,
)

_POINTWISE = """
    abs add astype clip divide erf exp log maximum minimum multiply negative nn.gelu nn.gelu_tanh
    nn.leakyrelu nn.relu nn.selu nn.silu nn.softplus power rsqrt sigmoid sqrt square subtract tanh
"""
_transpose = is_any("permute_dims")


@rule(_transpose(moved(_transpose(wildcard()))))
def join(match: Match) -> Value | None:
    """A row of transposes is none, or mostly one in a finer shape, as a channel shuffle is."""
    trail = match.trail(match.call.args[0])
    graph = match.graph.with_sources(trail.sources)
    starts, axes = trail.positions.transpose(order_of(match.call)).reshape(-1), []
    while starts.size > 1:
        stride = starts[1] - starts[0]
        length = 1 + int(np.argmax(np.append(np.diff(starts) != stride, True)))
        if starts.size % length or np.any(np.diff(starts.reshape(-1, length)) != stride):
            return None
        axes.append((int(stride), length))
        starts = starts[::length]
    stored = sorted(axes, reverse=True)
    shape, order = [length for _, length in stored], list(map(stored.index, axes[::-1]))
    return graph.reshape(transposed_as(graph, trail.origin, shape, order), shape_of(match.call))


@rule(_transpose(is_layer(Pad)))
def pad_last(match: Match) -> Value | None:
    """So that the padding stands next to a convolution that may take it."""
    trail, order = match.trail(match.call.args[0]), order_of(match.call)
    if trail.is_shared or order != channels_last(len(order)):
        return None
    data, pad = match.again(transposed(match.graph, trail.inputs[0], order)), trail.layer
    pad = replace(pad, input_shape=shape_of(data), widths=tuple(pad.widths[a] for a in order))
    return pad.emit(match.graph.with_sources(sources_of(trail.origin)), data)


@rule(is_any("concat", *_POINTWISE.split())(varg_default_wildcard=True) | is_layer(Lookup, Add))
def transpose_last(match: Match) -> Value | None:
    """An operator on channels-first data can work on the channels-last data that it came from."""
    graph, call, (layer, arguments) = match.graph, match.call, match.layer
    joins = is_call_to(call, "relax.concat")
    operands = list(getattr(arguments[0], "fields", ())) if joins else arguments
    operands = [value for value in operands if isinstance(value.ty, relax.TensorType)]
    shape = shape_of(call)
    first = [x for x in operands if _is_channels_first(match, x) and len(shape_of(x)) == len(shape)]
    if not first or (call.attrs.axis is None if joins else shape not in map(shape_of, first)):
        return None
    order = channels_last(len(shape))
    operands = [_for_nothing(match, value, order) for value in operands]
    if any(value is None for value in operands):
        return None
    if joins:
        result = graph.emit(relax.op.concat(operands, order.index(call.attrs.axis % len(shape))))
    elif layer:
        shapes: Any = zip(("input_shape", "second_shape"), map(shape_of, operands), strict=False)
        result = replace(layer, **dict(shapes)).emit(graph, *operands)
    else:
        result = with_operands(graph, call, *operands)
    return transposed(graph.with_sources(sources_of(first[0])), result, inverse(order))


@rule(is_any("mean")(wildcard().has_dtype("float32")))
def global_pool(match: Match) -> Value | None:
    """A mean over an image or a signal is a pool, if its channels are last or just were."""
    graph, data = match.graph, match.call.args[0]
    rank, is_first = len(shape_of(data)), _is_channels_first(match, data)
    axes = sorted(int(axis) % rank - is_first for axis in match.call.attrs.axis or ())
    if rank not in (3, 4) or axes != list(range(1, rank - 1)):
        return None
    data = match.graph.producer(data).args[0] if is_first else data
    shape = nhwc_shape(shape_of(data))
    size = shape[1], shape[2]
    pool = Pool(input_shape=shape, dtype="float32", kind="average", size=size, clamp=UNLIMITED)
    return graph.reshape(pool.emit(graph, graph.reshape(data, shape)), shape_of(match.call))


def _is_channels_first(match: Match, value: Value) -> bool:
    """Only this transpose moves: per-layer validation knows TFLite's tensors in two orders."""
    call, rank = match.graph.producer(value), len(shape_of(value))
    is_transpose = rank > 2 and is_call_to(call, "relax.permute_dims")
    return is_transpose and order_of(call) == inverse(channels_last(rank))


def _for_nothing(match: Match, value: Value, order: tuple[int, ...]) -> Value | None:
    """`value`, broadcast to the rank of `order` and transposed by it, if that takes no code."""
    graph, own = match.graph, shape_of(value)
    shape = (1,) * (len(order) - len(own)) + own
    if not own:
        return value
    if (array := constant_data(value)) is not None:
        return constant(array.reshape(shape).transpose(order))
    if own == shape and _is_channels_first(match, value):
        return match.graph.producer(value).args[0]
    result = transposed(graph, graph.reshape(value, shape), order)
    is_code = is_call_to(match.graph.producer(result), "relax.permute_dims")
    return None if is_code else result


cancel_transposes = folding(join, pad_last, transpose_last, global_pool)
