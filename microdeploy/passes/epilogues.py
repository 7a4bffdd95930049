"""Moves an addition, a table or a clamp into the epilogue of the convolution that feeds it."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import tvm
from tvm import relax

from microdeploy.ops.add import Add
from microdeploy.ops.conv import Conv
from microdeploy.ops.epilogue import Clamp, Residual, Step, Table
from microdeploy.ops.graph import GraphBuilder, Value, shape_of, sources_of
from microdeploy.ops.layer import Layer, layer_of
from microdeploy.ops.lookup import Lookup
from microdeploy.ops.view import View
from microdeploy.passes.rewriting import bindings, graph_functions, rewrite
from microdeploy.program import Shape


def fuse_epilogues(module: tvm.IRModule) -> tvm.IRModule:
    module = relax.transform.DeadCodeElimination()(module)
    functions = [function for _, function in graph_functions(module)]
    values = {item.var: item.value for function in functions for item in bindings(function)}
    places = {variable: place for place, variable in enumerate(values)}
    reads = [*values.values(), *(function.body.body for function in functions)]
    readers = Counter(variable for read in reads for variable in relax.analysis.free_vars(read))

    def is_private(variable: Value) -> bool:
        layer, inputs = layer_of(values.get(variable)) or (None, [])
        return readers[variable] == 1 and (type(layer) is not View or is_private(inputs[0]))

    def rule(graph: GraphBuilder, variable: Value, value: Value) -> Value | None:
        layer, inputs = layer_of(value) or (None, [])
        if not isinstance(layer, Add | Lookup) or layer.output_dtype != "int8":
            return None
        old = list(values[variable].args[1].fields)[: len(inputs)]
        # The convolution moves here, so the one that is computed last is the best.
        order = sorted(range(len(old)), key=lambda index: -places.get(old[index], -1))
        for index in order if len(set(old)) == len(old) else ():
            if not is_private(old[index]):
                continue
            if (fused := _fused(graph, layer, inputs, index, order[0])) is not None:
                return fused
        return None

    return rewrite(module, rule)


def _fused(
    graph: GraphBuilder, layer: Add | Lookup, inputs: list[Value], index: int, latest: int
) -> Value | None:
    """`layer` as a part of the convolution behind its input `index`, if there is a fitting one."""
    source, views = inputs[index], GraphBuilder(graph.blocks)
    conv, operands = _producer(graph, source)
    while type(conv) is View:
        views.sources += sources_of(source)
        source = operands[0]
        conv, operands = _producer(graph, source)
    if not isinstance(conv, Conv) or not conv.is_int8:
        return None
    size = math.prod(conv.output_shape)
    # Otherwise the wait would keep a larger tensor alive in place of a smaller one.
    can_wait = index == latest or math.prod(conv.input_shape) <= size
    shapes = [layer.output_shape, *map(shape_of, inputs)]
    if not can_wait or any(math.prod(shape) != size for shape in shapes):
        return None
    if isinstance(layer, Lookup):
        epilogue = _with_table(conv, layer)
    elif epilogue := _with_sum(conv, layer, index):
        operands.append(_viewed(GraphBuilder(graph.blocks), inputs[1 - index], conv.output_shape))
    if epilogue is None:
        return None
    both = GraphBuilder(graph.blocks, tuple(sorted({*sources_of(source), *graph.sources})))
    result = replace(conv, epilogue=epilogue).emit(both, *operands)
    return _viewed(views, result, layer.output_shape)


def _with_sum(conv: Conv, add: Add, index: int) -> tuple[Step, ...] | None:
    step = add.step
    if conv.step(Residual) or not step.shrinks_int8 or (index and step.subtracts):
        return None
    if index:
        (a, b, scale), (y, z, zero) = step.scales, step.zero_points
        step = replace(step, scales=(b, a, scale), zero_points=(z, y, zero))
    return *conv.epilogue, step


def _with_table(conv: Conv, lookup: Lookup) -> tuple[Step, ...] | None:
    """A table joins a table, and one that only clamps joins the clamp before it."""
    *steps, last = conv.epilogue

    def applied(values: object) -> np.ndarray:
        return lookup.table[np.asarray(values, np.int64) + 128]

    if isinstance(last, Table):
        return *steps, Table(applied(last.values))
    if lookup.offset == 0 and isinstance(last, Residual):
        return *steps, replace(last, clamp=tuple(applied(last.clamp).tolist()))
    if lookup.offset == 0:
        return *steps, Clamp(*applied(conv.clamp).tolist())
    return None if conv.step(Table) else (*conv.epilogue, Table(lookup.table))


def _producer(graph: GraphBuilder, value: Value) -> tuple[Layer | None, list[Value]]:
    found = layer_of(graph.blocks.lookup_binding(value)) if isinstance(value, relax.Var) else None
    return found or (None, [])


def _viewed(graph: GraphBuilder, value: Value, shape: Shape) -> Value:
    if shape_of(value) == shape:
        return value
    return View(input_shape=shape_of(value), dtype="int8", shape=shape).emit(graph, value)
