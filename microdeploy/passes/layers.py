"""Decides what stays a layer for the AOT executor, and what TVM lowers."""

import tvm

from microdeploy.kernels import has_kernel
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.ops.layer import is_call_to, layer_of
from microdeploy.options import CompileOptions
from microdeploy.passes.fusion import MACS
from microdeploy.passes.rewriting import rewrite


def define_untuned_layers(module: tvm.IRModule, options: CompileOptions) -> tvm.IRModule:
    """Replace each layer that no kernel takes by its plain definition."""

    def rule(graph: GraphBuilder, _: Value, value: Value) -> Value | None:
        found = layer_of(value)
        if found is None or found[0].structural or has_kernel(found[0], options.cpu):
            return None
        layer, inputs = found
        result = layer.define(graph, *inputs)
        definition = graph.blocks.lookup_binding(result)
        if layer.macs and is_call_to(definition, "relax.call_tir"):
            name = definition.args[0]
            graph.blocks.update_func(name, graph.blocks.get()[name].with_attr(MACS, layer.macs))
        return result

    return rewrite(module, rule)
