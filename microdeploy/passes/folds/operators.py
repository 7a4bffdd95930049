"""Makes layers of Relax's own convolutions, matrix products, pools and padding."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tvm.relax.dpl import is_const, wildcard

from microdeploy.ops.conv import Conv
from microdeploy.ops.dense import emit_float_dense
from microdeploy.ops.epilogue import UNLIMITED, float_epilogue
from microdeploy.ops.graph import Value, constant_data, dtype_of, shape_of
from microdeploy.ops.layer import SlidingLayer
from microdeploy.ops.moves import inverse, nhwc_shape, padded, transposed
from microdeploy.ops.pool import Pool
from microdeploy.ops.weights import Weights
from microdeploy.passes.patterns import Match, folding, is_any, rule

_DATA, _WEIGHTS = wildcard().has_dtype("float32"), is_const().has_dtype("float32")
_POOLS = [f"nn.{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_avg") for rank in (1, 2)]


@rule(is_any("nn.conv1d", "nn.conv2d")(_DATA, _WEIGHTS).has_dtype("float32"))
def convolution(match: Match) -> Value | None:
    attrs, weights = match.call.attrs, np.asarray(constant_data(match[_WEIGHTS]))
    order, filter_order = _order(attrs.data_layout, "NHWC"), _order(attrs.kernel_layout, "OHWI")
    if not (order and filter_order) or attrs.out_layout != attrs.data_layout:
        return None
    filters = np.transpose(weights, filter_order)
    layer = Conv(
        input_shape=_image(match[_DATA], order),
        dtype="float32",
        weights=Weights(filters.reshape(nhwc_shape(filters.shape))),
        epilogue=float_epilogue(np.zeros(len(filters))),
        **_window(attrs),
    )
    return _in_layout(match, layer, order)


@rule(is_any("matmul")(_DATA, _WEIGHTS).has_dtype("float32"))
def dense(match: Match) -> Value | None:
    matrix = np.asarray(constant_data(match[_WEIGHTS]))
    return emit_float_dense(match.graph, match[_DATA], matrix.T) if matrix.ndim == 2 else None


@rule(is_any(*_POOLS)(_DATA))
def pool(match: Match) -> Value | None:
    attrs, name = match.call.attrs, match.call.op.name
    if not (order := _order(attrs.layout, "NHWC")) or attrs.out_layout != attrs.layout:
        return None
    image, result = _image(match[_DATA], order), _image(match.call, order)
    if "adaptive" in name:
        size = (image[1] // result[1], image[2] // result[2])
        window: dict[str, Any] = {"stride": size}
        fits = not np.any(np.remainder(image, result))
    else:
        size, window = _pair(attrs.pool_size), _window(attrs)
        counts_border = attrs.count_include_pad and any(window["padding"])
        fits = "max" in name or not (counts_border or window["dilation"] != (1, 1))
    kind: Any = "max" if "max" in name else "average"
    layer = Pool(
        input_shape=image, dtype="float32", kind=kind, size=size, clamp=UNLIMITED, **window
    )
    # With `ceil_mode`, the last window reaches further than the padding says.
    reach = (np.array(result[1:3]) - 1) * layer.stride + layer.extent
    bottom, right = np.maximum(reach - layer.padding[:2] - image[1:3], 0).tolist()
    layer = replace(layer, padding=(*layer.padding[:2], bottom, right))
    return _in_layout(match, layer, order) if fits and layer.reads_input_everywhere else None


@rule(is_any("nn.pad")(wildcard()).has_attr({"pad_mode": "constant"}))
def pad(match: Match) -> Value | None:
    data, attrs = match.call.args[0], match.call.attrs
    widths = np.reshape(list(map(int, attrs.pad_width)), (-1, 2))
    fill = np.array(attrs.pad_value).astype(dtype_of(data))
    return padded(match.graph, data, widths.tolist(), fill) if widths.min() >= 0 else None


@rule(is_any("squeeze", "expand_dims", "flatten")(wildcard()))
def reshape(match: Match) -> Value:
    return match.graph.reshape(match.call.args[0], shape_of(match.call))


def _order(layout: str, wanted: str) -> list[int]:
    """Empty for a layout that splits an axis."""
    is_plain = set(layout) <= set(wanted)
    return [str(layout).index(axis) for axis in wanted if is_plain and axis in layout]


def _image(value: Value, order: Sequence[int]) -> tuple[int, ...]:
    return nhwc_shape(tuple(shape_of(value)[axis] for axis in order))


def _pair(values: Sequence[int], filler: int = 1) -> Any:
    """A signal is one row."""
    return (filler, *map(int, values))[-2:]


def _window(attrs: Any) -> dict[str, Any]:
    before, after = np.split(np.array(list(map(int, attrs.padding))), 2)
    return {
        "stride": _pair(attrs.strides),
        "dilation": _pair(attrs.dilation),
        "padding": (*_pair(before.tolist(), 0), *_pair(after.tolist(), 0)),
    }


def _in_layout(match: Match, layer: SlidingLayer, order: Sequence[int]) -> Value:
    """Between two layers, a later pass cancels these transposes."""
    graph = match.graph
    image = graph.reshape(transposed(graph, match[_DATA], order), layer.input_shape)
    result = graph.reshape(layer.emit(graph, image), [shape_of(match.call)[a] for a in order])
    return transposed(graph, result, inverse(order))


operators_to_layers = folding(convolution, dense, pool, pad, reshape)
