"""Offers operators to the plug-ins that name them."""

from dataclasses import replace
from typing import Any

import numpy as np
import tvm

from microdeploy import plugin
from microdeploy.frontend.tflite.reader import Operator, Tensor
from microdeploy.frontend.tflite.registry import CONVERTERS, Node, require
from microdeploy.names import identifier
from microdeploy.ops.graph import Value
from microdeploy.ops.supplied import emit_supplied, target_of
from microdeploy.options import CompileOptions
from microdeploy.plugin.interface import Rule
from microdeploy.plugin.loaded import Answer, LoadedPlugin, decoded_options
from microdeploy.program import C_TYPES


def supplied_results(node: Node, options: CompileOptions | None) -> list[Value] | None:
    """From the first plug-in that takes the operator, if any does."""
    operator = node.operator
    if options is None or not (offers := offers_of(operator, options)):
        return None
    for owner, rule in offers:
        where = f"#{operator.index} {operator.type}"
        if answer := owner.ask(rule, target_of(options), [_public_view(node)], where):
            return _emit(node, answer)
    names = ", ".join(dict.fromkeys(owner.name for owner, _ in offers))
    require(operator.type in CONVERTERS, f"the plug-in {names} declined it")
    return None


def offers_of(
    operator: Operator, options: CompileOptions | None
) -> list[tuple[LoadedPlugin, Rule]]:
    name, plugins = operator.type.removeprefix("CUSTOM:"), options.plugins if options else ()
    return [(owner, rule) for owner in plugins for rule in owner.operator_rules(name)]


def _public_view(node: Node) -> plugin.Operator:
    operator = node.operator
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor]
    require(operator.outputs, "a plug-in cannot take an operator without outputs")
    require(
        all(tensor.dtype in C_TYPES and not tensor.is_variable for tensor in tensors),
        "a plug-in can take only tensors of numbers, and no variables",
    )

    def given(position: int) -> plugin.Tensor:
        data = np.array(node.array(position)) if node.is_constant(position) else None
        return replace(_tensor(node.tensor(position)), shape=node.shape(position), data=data)

    return plugin.Operator(
        inputs=tuple(given(at) if node.has(at) else None for at in range(len(operator.inputs))),
        outputs=tuple(map(_tensor, operator.outputs)),
        options={**operator.options, **decoded_options(operator.custom_options)},
        raw_options=operator.custom_options,
    )


def _tensor(tensor: Tensor) -> plugin.Tensor:
    return plugin.Tensor(
        shape=tensor.shape,
        dtype=tensor.dtype,
        scales=tuple(tensor.scales.tolist()),
        zero_points=tuple(tensor.zero_points.tolist()),
        quantized_axis=tensor.quantized_axis,
    )


def _emit(node: Node, answer: Answer) -> list[Value]:
    operator, graph = node.operator, node.graph
    computed = [at for at in range(len(node.values)) if node.has(at) and not node.is_constant(at)]
    shapes: Any = answer.kernel.output_shapes
    if shapes is None:
        require(
            all(node.shape(at) == node.tensor(at).shape for at in computed),
            f"its inputs' shapes are not those in the file, so the plug-in {answer.plugin} must "
            "give `output_shapes`",
        )
        shapes = [tensor.shape for tensor in operator.outputs]
    pairs = zip(shapes, operator.outputs, strict=True)
    results = [(tuple(map(int, shape)), tensor.dtype) for shape, tensor in pairs]
    stem = identifier(operator.type.removeprefix("CUSTOM:")).lower()[:48] or "custom"
    result = emit_supplied(graph, answer, stem, list(map(node.value, computed)), results)
    if len(results) == 1:
        return [result]
    return [graph.emit(tvm.ir.TupleGetItem(result, index)) for index in range(len(results))]
