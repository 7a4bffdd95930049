"""If, Loop and Scan. A subgraph's code counts as that of the operator that holds it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, numpy_helper
from tvm import relax

from microdeploy.frontend.onnx.node import Item, Node, converts
from microdeploy.frontend.onnx.operation import from_proto, renamed, require
from microdeploy.frontend.onnx.tensors import Known, Tensor
from microdeploy.frontend.onnx.turns import count_turns
from microdeploy.model_files.limits import check_operator_count, check_tensor
from microdeploy.ops import control_flow
from microdeploy.ops.graph import Value, constant

_TRUE = Known(np.array(True))
_MOST_UNROLLED_TURNS = 256
_NOT_UNROLLED = (
    f"it works on a sequence, so its turns must be constant, and at most {_MOST_UNROLLED_TURNS}"
)


@converts("If")
def branch(node: Node) -> list[Any]:
    require(math.prod(node.shape(0)) == 1, "its condition must be one element")
    if node.is_known(0):
        return _inline(node, "then_branch" if node.array(0).item() else "else_branch", [])
    return control_flow.branch(
        node.graph,
        node.tensor(0).reshaped(()).read(node.graph),
        lambda: _call(node, "then_branch", []),
        lambda: _call(node, "else_branch", []),
    )


@converts("Scan")
def scan(node: Node) -> list[Any]:
    count, graph = node.count - node.attribute("num_scan_inputs"), node.graph
    input_axes = node.attribute("scan_input_axes") or [0] * (node.count - count)
    output_axes = node.attribute("scan_output_axes") or [0] * (len(node.outputs) - count)
    directions = {
        *(node.attribute("scan_input_directions") or [0]),
        *(node.attribute("scan_output_directions") or [0] * len(output_axes)),
    }
    require(len(directions) == 1, "its sequences must all run in one direction")

    def time_first(rank: int, axis: int) -> list[int]:
        return [axis % rank, *(other for other in range(rank) if other != axis % rank)]

    def step(states: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
        results = _call(node, "body", [*states, *rows])
        return results[:count], results[count:]

    sequences = [
        node.tensor(at).transposed(time_first(len(node.shape(at)), axis)).read(graph)
        for at, axis in enumerate(input_axes, count)
    ]
    initial = [node.value(at) for at in range(count)]
    finals, stacks = control_flow.scan(graph, step, initial, sequences, reverse=directions == {1})
    pairs = zip(map(Tensor.of, stacks), output_axes, strict=True)
    return [*finals, *(t.restored(time_first(len(t.shape), axis)) for t, axis in pairs)]


@converts("Loop")
def loop(node: Node) -> list[Any]:
    reads_sequence = any(name in node.scope.sequences for name in node.operation.reads)
    is_short = node.has(0) and node.is_known(0, 1) and node.number(0) <= _MOST_UNROLLED_TURNS
    if node.takes_sequence or (reads_sequence and is_short):
        require(is_short, _NOT_UNROLLED)
        return _unrolled_loop(node)
    if len(node.outputs) > node.count - 2:
        return _counted_loop(node)
    graph, initial = node.graph, [node.value(at) for at in range(2, node.count)]
    limit = node.tensor(0).reshaped(()).read(graph) if node.has(0) else None
    start = node.tensor(1).reshaped(()).read(graph) if node.has(1) else constant(_TRUE.array)

    def condition(values: list[Value]) -> Value:
        turn, goes_on = values[:2]
        has_turns = goes_on if limit is None else relax.op.less(turn, limit)
        return graph.emit(relax.op.logical_and(has_turns, goes_on if node.has(1) else start))

    def body(values: list[Value]) -> list[Value]:
        goes_on, *updated = _call(node, "body", values)
        turn = graph.emit(relax.op.add(values[0], relax.const(1, "int64")))
        return [turn, graph.reshape(goes_on, ()), *updated]

    first_turn = constant(np.zeros((), np.int64))
    known = node.array(0) if node.has(0) and node.is_known(0) else None
    # Exporters write the largest int64 for a loop that only its condition ends.
    turns = int(known.item()) if known is not None and 0 <= known.item() < 2**31 - 1 else None
    return control_flow.while_loop(graph, condition, body, [first_turn, start, *initial], turns)[2:]


def _unrolled_loop(node: Node) -> list[Any]:
    """With its turns written out, each position in a sequence is a constant."""
    scope, count = node.scope, node.count - 2
    values = [scope.items.get(n, scope.sequences.get(n)) for n in node.operation.inputs[2:]]
    goes_on, rows = Known(node.array(1, True)), []
    for turn in range(node.number(0)):
        require(not node.has(1) or isinstance(goes_on, Known), _NOT_UNROLLED)
        if node.has(1) and not goes_on.array.item():
            break
        check_operator_count(len(scope.items))
        arguments = [Known(np.array(turn, np.int64)), goes_on, *values]
        goes_on, *results = _inline(node, "body", arguments, f"{turn}/")
        values = results[:count]
        rows.append([node.as_tensor(item).reshaped((1, *item.shape)) for item in results[count:]])
    require(rows or len(node.outputs) <= count, "it stacks results, and has no turns")
    stacks = ([tensor.read(node.graph) for tensor in column] for column in zip(*rows, strict=True))
    return [*values, *(node.graph.emit(relax.op.concat(stack)) for stack in stacks)]


def _counted_loop(node: Node) -> list[Any]:
    body, carried = node.attribute("body"), range(2, node.count)
    # TensorFlow carries the weights round the loop too. They belong in flash.
    fixed = {
        at: node.known(at)
        for at in carried
        if node.is_known(at) and body.input[at].name == body.output[at - 1].name
    }
    changing = [at for at in carried if at not in fixed]

    def in_order(states: Sequence[Value]) -> list[Any]:
        return [fixed[at] if at in fixed else states[changing.index(at)] for at in carried]

    def step(states: list[Value], turn: list[Value]) -> tuple[list[Value], list[Value]]:
        results = _call(node, "body", [turn[0], _TRUE, *in_order(states)])
        return [results[at - 1] for at in changing], results[node.count - 1 :]

    count = count_turns(node)
    check_tensor("its counter", [count], 8)
    turns = constant(np.arange(count, dtype=np.int64))
    finals, stacks = control_flow.scan(node.graph, step, list(map(node.value, changing)), [turns])
    return [*in_order(finals), *stacks]


def _call(node: Node, attribute: str, arguments: Sequence[Value | Known]) -> list[Value]:
    """Convert a subgraph whose code may not run, so nothing outside may rely on that code."""
    scope, outer = node.scope, (node.scope.items, node.scope.sequences)

    def fresh(item: Item) -> Item:
        return Tensor(item.value, item.layout, item.coding) if isinstance(item, Tensor) else item

    scope.items = {name: fresh(item) for name, item in scope.items.items()}
    scope.sequences = {name: tuple(map(fresh, items)) for name, items in scope.sequences.items()}
    try:
        items = [item if isinstance(item, Known) else Tensor.of(item) for item in arguments]
        results = _inline(node, attribute, items)
        is_plain = not any(isinstance(result, tuple) for result in results)
        require(is_plain, f"its {attribute} makes a sequence at run time, not at compile time")
        return [constant(r.array) if isinstance(r, Known) else r.read(node.graph) for r in results]
    finally:
        scope.items, scope.sequences = outer


def _inline(node: Node, attribute: str, arguments: Sequence[Any], turn: str = "") -> list[Any]:
    scope, operation, graph = node.scope, node.operation, node.attribute(attribute)
    require(isinstance(graph, GraphProto), f"its {attribute} is not a graph")
    prefix = f"{''.join(operation.outputs)}/{attribute}/{turn}"
    given = dict(zip((value.name for value in graph.input), arguments, strict=False))
    given |= {tensor.name: Known(numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    scope.items.update({prefix + n: x for n, x in given.items() if not isinstance(x, tuple)})
    scope.sequences.update({prefix + n: x for n, x in given.items() if isinstance(x, tuple)})
    own = [*given, *(name for inner in graph.node for name in inner.output if name)]
    names = operation.aliases | {name: prefix + name for name in own}
    results = [names.get(value.name, value.name) for value in graph.output]
    for name in results:
        scope.readers[name].append(None)
    scope.convert(renamed((from_proto(n, operation.source) for n in graph.node), names, prefix))
    found = [scope.items.get(name, scope.sequences.get(name)) for name in results]
    require(all(item is not None for item in found), f"its {attribute} lacks an output")
    return found
