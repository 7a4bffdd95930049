"""Loops and branches over subgraphs."""

from typing import Any

import numpy as np

from microdeploy.frontend.tflite.loop_counters import counted_turns
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.frontend.tflite.states import Resource
from microdeploy.frontend.tflite.tensor_lists import STORE_ROW
from microdeploy.ops.control_flow import ShapeChangeError, branch, store_row, while_loop
from microdeploy.ops.formulas import are_known, as_value, operand_dtype, operand_shape
from microdeploy.ops.graph import Value

_MOST_UNROLLED_TURNS = 256


@converts("IF", dtypes=("bool",), note="Both branches give the same shapes.")
def if_else(node: Node) -> list[Any]:
    arguments, states = node.values[1:], node.scope.states
    _require_flag(node.value(0))
    if node.is_constant(0):
        node.scope.explain(node, "its condition is known at compile time")
        return _call(node, "then" if node.array(0).item() else "else", arguments)
    keys = node.scope.written_states([node.operator])

    def arm(role: str) -> list[Value]:
        with states.local():
            return [*map(_tensor, _call(node, role, arguments)), *states.read_all(keys)]

    results = branch(node.graph, node.value(0), lambda: arm("then"), lambda: arm("else"))
    count = len(results) - len(keys)
    states.write_all(keys, results[count:])
    return results[:count]


@converts("WHILE", note="Shapes may change between turns only if their number is constant.")
def while_(node: Node) -> list[Any]:
    """A loop whose shapes follow its counter compiles only with its turns written out."""
    refusals = node.scope.conversion.refusals
    before, failure = dict(refusals.found), None
    keys = node.scope.written_states([node.operator])
    start = node.scope.states.read_all(keys)
    try:
        results = _rolled(node, keys)
        if refusals.found == before:
            return results
    except ShapeChangeError as error:
        failure = error
    in_loop, refusals.found = refusals.found, dict(before)
    node.scope.states.write_all(keys, start)
    if (unrolled := _unrolled(node)) is not None:
        return unrolled
    refusals.found = in_loop
    # Beside a refusal inside the loop, a changed shape may be only its consequence.
    if failure and in_loop == before:
        raise failure
    return list(node.values)


def _rolled(node: Node, keys: list[Any]) -> list[Any]:
    states = node.scope.states
    test, body = (node.scope.nested(node.option(f"{r}_subgraph_index")) for r in ("cond", "body"))
    require(not test.written_states(test.subgraph.operators), "its condition writes a state")
    ends = body.subgraph.inputs, body.subgraph.outputs
    require(len(ends[0]) == len(ends[1]) == len(node.values), "its body does not match its inputs")
    # What the body hands on untouched stays outside, where a constant is still known.
    changing = [
        slot
        for slot, value in enumerate(node.values)
        if ends[0][slot].index != ends[1][slot].index and not isinstance(value, Resource)
    ]

    def merged(carried: list[Value]) -> list[Any]:
        states.write_all(keys, carried[len(changing) :])
        replacements = dict(zip(changing, carried, strict=False))
        return [replacements.get(slot, value) for slot, value in enumerate(node.values)]

    def condition(carried: list[Value]) -> Value:
        with states.local():
            return _tensor(_test(node, merged(carried)))

    def turn(carried: list[Value]) -> list[Value]:
        with states.local():
            results = _call(node, "body", merged(carried))
            return [*(_tensor(results[slot]) for slot in changing), *states.read_all(keys)]

    initial = [*(node.value(slot) for slot in changing), *states.read_all(keys)]
    turns = counted_turns(test.subgraph, body.subgraph, node.values)
    return merged(while_loop(node.graph, condition, turn, initial, turns))


def _unrolled(node: Node) -> list[Any] | None:
    """None unless the condition is known at compile time, turn after turn."""
    values, refusals = list(node.values), node.scope.conversion.refusals
    refused = len(refusals.found)
    for _ in range(_MOST_UNROLLED_TURNS + 1):
        proceed = _test(node, values)
        if not are_known(proceed):
            return None
        if not proceed.item() or len(refusals.found) > refused:
            node.scope.explain(node, "its turns are written out")
            return values
        values = _call(node, "body", values)
    return None


@converts(STORE_ROW)
def store_list_element(node: Node) -> Value:
    rows, element = node.shape(0), node.shape(2)
    require(element == (1, *rows[1:]), f"an element {element} does not fit the list {rows}")
    return store_row(node.graph, node.value(0), node.value(1), node.value(2))


def _call(node: Node, role: str, arguments: Any) -> list[Any]:
    inner = node.scope.nested(node.option(f"{role}_subgraph_index"))
    if any(tensor and tensor.index in node.scope.guessed for tensor in node.operator.inputs):
        inner.guessed.update(tensor.index for tensor in inner.subgraph.inputs)
    return inner.run(arguments)


def _test(node: Node, arguments: list[Any]) -> Any:
    results = _call(node, "cond", arguments)
    require(len(results) == 1, "its condition must give one value")
    _require_flag(results[0])
    return results[0]


def _require_flag(value: Any) -> None:
    require(value is not None and not isinstance(value, Resource), "its condition is missing")
    is_flag = operand_dtype(value) == "bool" and np.prod(operand_shape(value)) == 1
    require(is_flag, "its condition must be one bool")


def _tensor(value: Any) -> Value:
    require(not isinstance(value, Resource), "the data choose which variable it uses")
    return as_value(value)
