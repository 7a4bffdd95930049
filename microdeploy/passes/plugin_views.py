"""Our layers as the plug-in interface describes them."""

from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from microdeploy import plugin
from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.layer import Layer
from microdeploy.ops.pool import Pool
from microdeploy.ops.softmax import Softmax
from microdeploy.plugin.layers import Layer as PublicLayer


def public_view(layer: Layer, kind: type[PublicLayer]) -> PublicLayer | None:
    """None if the layer is not of that kind."""
    common = _fields(layer, "input_shape", "output_shape", "dtype")
    if _is_plain(layer) and kind is plugin.Conv:
        window = _fields(layer, "stride", "dilation", "padding", "groups")
        return plugin.Conv(**common, **window, **_weighted(layer))
    if _is_plain(layer) and kind is plugin.Dense and layer.label == "dense":
        rows, depth = layer.input_shape[0] * layer.input_shape[1], layer.input_shape[3]
        common |= {"input_shape": (rows, depth), "output_shape": (rows, layer.output_channels)}
        dense = plugin.Dense(**common, **_weighted(layer))
        return replace(dense, weights=dense.weights.reshape(-1, depth))
    if type(layer) is Pool and kind is plugin.Pool:
        window = _fields(layer, "kind", "size", "stride", "dilation", "padding", "clamp")
        return plugin.Pool(**common, **window)
    if type(layer) is Add and kind is plugin.Add and not layer.subtracts:
        multipliers, shifts = zip(*layer.step.factors, strict=True)
        own = _fields(layer, "second_shape", "zero_points", "clamp")
        return plugin.Add(
            **common, **own, left_shift=layer.step.headroom, multipliers=multipliers, shifts=shifts
        )
    if type(layer) is Softmax and kind is plugin.Softmax:
        return plugin.Softmax(**common, **_fields(layer, "scale", "output_dtype"))
    return None


def _is_plain(layer: Layer) -> TypeGuard[Conv]:
    """Whether the public description says all that the layer does."""
    if not isinstance(layer, Conv) or layer.tail or layer.dtype == "uint8":
        return False
    return layer.is_float or (layer.is_requantized and layer.output_dtype == layer.dtype)


def _weighted(conv: Conv) -> dict[str, Any]:
    scaling = ([], []) if conv.is_float else conv.requantization
    return {
        **_fields(conv, "input_zero_point", "output_zero_point", "clamp"),
        "weights": conv.weights.numbers.copy(),
        "bias": conv.bias.copy(),
        "multipliers": np.array(scaling[0], np.int32),
        "shifts": np.array(scaling[1], np.int8),
    }


def _fields(layer: Layer, *names: str) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in names}
