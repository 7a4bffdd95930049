"""Resource variables, and the circular buffer of streaming models."""

import math
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.frontend.tflite.scope import Pause, resource_of
from microdeploy.frontend.tflite.states import Resource, cleared
from microdeploy.ops.elements import equal, where
from microdeploy.ops.formulas import elementwise
from microdeploy.ops.graph import Value
from microdeploy.ops.history import pushed

# Without `cycles_max`, TFLite Micro runs on after every input for these lengths, and else after
# every second.
_LENGTHS_WITHOUT_STRIDE = (5, 13, 25)


@converts("CALL_ONCE", note="Evaluated at compile time; `init` restores what it assigned.")
def call_once(node: Node) -> list[Any]:
    inner = node.scope.nested(node.option("init_subgraph_index"))
    inner.initializes = True
    inner.run([])
    node.scope.explain(node, "done by init")
    return []


@converts("VAR_HANDLE")
def var_handle(node: Node) -> Resource:
    node.scope.explain(node, "names a state")
    return resource_of(node.operator)


@converts("READ_VARIABLE")
def read_variable(node: Node) -> Any:
    states, key = node.scope.states, _resource(node)
    states.declare(key, cleared(node.output))
    require(states.initial[key].dtype == node.output.dtype, "its variable has another type")
    if node.scope.initializes or key not in node.scope.conversion.written_states:
        node.scope.explain(node, "its variable is constant")
        return states.initial[key]
    node.scope.explain(node, "reads a state where it lies")
    return states.read(key)


@converts("ASSIGN_VARIABLE")
def assign_variable(node: Node) -> list[Any]:
    states, key = node.scope.states, _resource(node)
    if node.scope.initializes:
        require(key not in states.parameters, "its variable is used before CALL_ONCE sets it")
        states.initial[key] = node.array(1)
        node.scope.explain(node, "done by init")
        return []
    states.declare(key, cleared(node.tensor(1), node.shape(1)))
    states.write(node.graph, key, node.value(1))
    node.scope.explain(node, "its value is written to the state")
    return []


@converts(
    "CUSTOM:CIRCULAR_BUFFER",
    dtypes=("int8",),
    note="On a run that its stride skips, the outputs keep their last values.",
)
def circular_buffer(node: Node) -> Value | Pause:
    scope, graph, shape = node.scope, node.graph, node.output.shape
    fits = len(shape) == 4 and shape[0] == 1 and node.shape(0) == (1, 1, *shape[2:])
    require(fits and node.output.dtype == "int8", "its input must be one slot of its output")
    key = scope.variable(node.output)
    newest = graph.reshape(node.value(0), [math.prod(shape[2:])])
    slots = graph.reshape(scope.states.read(key), (shape[1], math.prod(shape[2:])))
    result = graph.reshape(pushed(graph, slots, newest, axis=0), shape)
    scope.states.write(graph, key, result)
    stride = _stride(node)
    if stride == 1:
        return result
    require(scope.number == 0, "only the main graph can pause")
    counter = scope.run_count(node.operator)
    runs = elementwise(
        graph, "count", lambda n: where(n < stride - 1, n + 1, 0), scope.states.read(counter)
    )
    scope.states.write(graph, counter, runs)
    return Pause(result, elementwise(graph, "is_due", lambda n: equal(n, np.int32(0)), runs))


def _stride(node: Node) -> int:
    raw = node.operator.custom_options
    options = flexbuffers.Loads(raw) if raw else {}
    stride = options.get("cycles_max", 0) if isinstance(options, dict) else 0
    return stride if stride > 0 else 1 if node.output.shape[1] in _LENGTHS_WITHOUT_STRIDE else 2


def _resource(node: Node) -> Resource:
    node.tensor(0)
    handle = node.values[0]
    require(isinstance(handle, Resource), "its variable does not come from a VAR_HANDLE")
    assert isinstance(handle, Resource)
    return handle
