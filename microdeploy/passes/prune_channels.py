"""Drops channels that are constant or that nothing reads. Every result stays bit-equal."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tvm
from tvm import relax

from microdeploy.ops.conv import Conv
from microdeploy.ops.graph import GraphBuilder, Value, bindings, shape_of
from microdeploy.ops.layer import SlidingLayer, is_call_to, layer_of
from microdeploy.ops.pool import Pool
from microdeploy.passes.constant_channels import Known, absorb, is_channelwise, known_outputs
from microdeploy.passes.rewriting import graph_functions, rewrite


@dataclass(eq=False)
class _Channels:
    """The output channels of one convolution, for as far as they pass through unmixed.

    They pass through depthwise layers, pools and reshapes. After a flatten, they repeat along
    the last axis.
    """

    count: int
    # The convolutions that mix them, each by its variable.
    readers: list[Value] = field(default_factory=list)
    # Whether anything else sees them, such as an output of the model.
    is_exposed: bool = False
    kept: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.kept = np.ones(self.count, bool)

    def mask(self, extent: int) -> np.ndarray:
        return np.tile(self.kept, extent // self.count)


def prune_channels(module: tvm.IRModule) -> tvm.IRModule:
    analysis = _Analysis()
    for _, function in graph_functions(module):
        for binding in bindings(function):
            analysis.visit(binding.var, binding.value)
        analysis.expose(function.body.body)
    analysis.choose_kept()
    if all(channels.kept.all() for channels in analysis.channels.values()):
        return module
    return relax.transform.DeadCodeElimination()(rewrite(module, analysis.rule))


class _Analysis:
    """Constants flow forwards and liveness backwards, so one sweep each way leaves nothing."""

    def __init__(self) -> None:
        self.channels: dict[Value, _Channels] = {}
        self.known: dict[Value, Known] = {}
        # What makes each variable, and from which: a layer, or None for a reshape.
        self.steps: dict[Value, tuple[Any, Value]] = {}
        self.narrowed: dict[Value, Value] = {}

    def visit(self, variable: Value, value: Value) -> None:
        layer, inputs = layer_of(value) or (None, [])
        if _is_prunable(layer) and self._visit_layer(variable, layer, inputs[0]):
            return
        if is_call_to(value, "relax.reshape") and (source := value.args[0]) in self.channels:
            channels, shape = self.channels[source], shape_of(variable)
            if shape and shape[-1] % channels.count == 0:
                self.channels[variable], self.known[variable] = channels, self.known[source]
                self.steps[variable] = (None, source)
                return
        self.expose(value)

    def expose(self, value: Value) -> None:
        for used in relax.analysis.free_vars(value):
            if used in self.channels:
                self.channels[used].is_exposed = True

    def _visit_layer(self, variable: Value, layer: Any, source: Value) -> bool:
        channels, depth = self.channels.get(source), layer.input_shape[3]
        known = np.resize(self.known[source], depth) if channels else np.full(depth, np.nan)
        if isinstance(layer, Conv) and layer.groups == 1:
            layer = absorb(layer, known)
            self.channels[variable] = _Channels(layer.output_channels)
            if channels:
                channels.readers.append(variable)
        elif channels and channels.count == depth and is_channelwise(layer):
            self.channels[variable] = channels
        else:
            return False
        self.known[variable] = known_outputs(layer, known)
        self.steps[variable] = (layer, source)
        return True

    def choose_kept(self) -> None:
        for channels in reversed(dict.fromkeys(self.channels.values())):
            if channels.is_exposed:
                continue
            channels.kept[:] = False
            for reader in channels.readers:
                conv = self.steps[reader][0]
                is_read = conv.weights.numbers[self.channels[reader].kept].any(axis=(0, 1, 2))
                channels.kept |= is_read.reshape(-1, channels.count).any(axis=0)
            # A tensor cannot be empty.
            channels.kept[0] |= not channels.kept.any()

    def rule(self, graph: GraphBuilder, variable: Value, value: Value) -> Value | None:
        """A narrower value cannot take the old one's place, so its readers look it up."""
        if variable not in self.channels:
            return None
        *leading, extent = shape_of(variable)
        kept, (layer, source) = self.channels[variable].mask(extent), self.steps[variable]
        data = self.narrowed.get(source, value.args[1].fields[0] if layer else value.args[0])
        if layer:
            read = self.channels.get(source, _Channels(1)).mask(layer.input_shape[3])
            self.narrowed[variable] = _narrowed(layer, read, kept, self.known[variable]).emit(
                graph, data
            )
        else:
            self.narrowed[variable] = graph.reshape(data, (*leading, int(kept.sum())))
        return self.narrowed[variable] if kept.all() else None


def _is_prunable(layer: Any) -> bool:
    if isinstance(layer, Conv):
        return layer.is_int8 and not layer.tail and layer.input_shape[0] == 1
    return type(layer) is Pool and layer.dtype == "int8" and layer.input_shape[0] == 1


def _narrowed(
    layer: SlidingLayer, read: np.ndarray, kept: np.ndarray, known: Known
) -> SlidingLayer:
    changes: dict[str, Any] = {"input_shape": (*layer.input_shape[:3], int(read.sum()))}
    if not kept.all():
        changes["channel_mask"] = tuple(kept.tolist())
        constant = np.flatnonzero(~kept & ~np.isnan(known)).tolist()
        changes["constant_channels"] = tuple((at, int(known[at])) for at in constant)
    if isinstance(layer, Conv):
        changes["weights"] = layer.weights.selected(
            kept, read if layer.groups == 1 else slice(None)
        )
        changes["epilogue"] = tuple(step.selected(kept) for step in layer.epilogue)
    return replace(layer, **changes)
