"""Decides what stays a layer for the AOT executor, and what TVM lowers."""

import tvm

from microdeploy.kernels import offers_for
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import is_call_to, layer_of
from microdeploy.options import CompileOptions
from microdeploy.passes.fusion import MACS
from microdeploy.passes.rewriting import rewrite


def define_untuned_layers(module: tvm.IRModule, options: CompileOptions) -> tvm.IRModule:
    """Replace each layer that no kernel takes by its plain definition."""

    def rule(graph: GraphBuilder, _: Value, value: Value) -> Value | None:
        layer, inputs = layer_of(value) or (None, [])
        if layer is None or any(offers_for(layer, options.cpu)):
            return None
        result = layer.define(graph, *inputs)
        definition = graph.producer(result)
        if layer.macs and is_call_to(definition, "relax.call_tir"):
            name = definition.args[0]
            graph.blocks.update_func(name, graph.blocks.get()[name].with_attr(MACS, layer.macs))
        return result

    return rewrite(module, rule)
