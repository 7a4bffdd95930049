"""States that an operator keeps to itself, and that no tensor of the file stands for."""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np

from microdeploy.frontend.tflite.reader import Operator
from microdeploy.frontend.tflite.registry import Node, UnsupportedError
from microdeploy.frontend.tflite.states import States
from microdeploy.model_files.limits import TensorLimitError, check_tensor
from microdeploy.ops.graph import Value
from microdeploy.program import Shape

# From an operator and the shape of its first input, the shape and type of each state, by name.
Describe = Callable[[Operator, Shape], dict[str, tuple[Shape, str]]]
_DESCRIPTIONS: dict[str, Describe] = {}


def keeps(kind: str) -> Callable[[Describe], Describe]:
    """Each state starts as zeros. One without elements is left out."""

    def register(describe: Describe) -> Describe:
        _DESCRIPTIONS[kind] = describe
        return describe

    return register


def hidden_states(states: States, subgraph: int, operator: Operator) -> list[Hashable]:
    """Declares them for a branch or loop, which must know them before it meets the operator."""
    first = next(iter(operator.inputs), None)
    if operator.type in _DESCRIPTIONS and first and first.shape and min(first.shape) > 0:
        # Its converter will give the reason.
        with suppress(UnsupportedError, TensorLimitError):
            return list(_declared(states, subgraph, operator, first.shape).values())
    return []


def _declared(
    states: States, subgraph: int, operator: Operator, shape: Shape
) -> dict[str, Hashable]:
    keys: dict[str, Hashable] = {}
    for name, (extents, dtype) in _DESCRIPTIONS[operator.type](operator, shape).items():
        check_tensor("its state", extents, np.dtype(dtype).itemsize)
        if math.prod(extents):
            keys[name] = key = (subgraph, operator.index, name)
            if key not in states.parameters:
                states.initial[key] = np.zeros(extents, dtype)
    return keys


class HiddenStates:
    """Those of one operator, as its converter reads and writes them."""

    def __init__(self, node: Node) -> None:
        self._graph, self._states = node.graph, node.scope.states
        self._keys = _declared(self._states, node.scope.number, node.operator, node.shape(0))

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def __getitem__(self, name: str) -> Value:
        return self._states.read(self._keys[name])

    def __setitem__(self, name: str, value: Value) -> None:
        self._states.write(self._graph, self._keys[name], value)
