"""Finds how many turns a WHILE takes, from the counters that converters write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.reader import Subgraph, Tensor


def counted_turns(condition: Subgraph, body: Subgraph, initial: Sequence[Any]) -> int | None:
    """The most turns that `counter < limit` allows, alone or joined to other tests by `and`."""
    limits, tests = [], list(condition.outputs[:1])
    for test in tests:
        tests += [part for part in condition.inputs_of(test, "LOGICAL_AND", 2) if part not in tests]
        if compared := condition.inputs_of(test, "LESS", 2):
            limits.append(_turns_below(compared, condition, body, initial))
    return min((turns for turns in limits if turns is not None), default=None)


def _turns_below(
    compared: list[Tensor], condition: Subgraph, body: Subgraph, initial: Sequence[Any]
) -> int | None:
    counter, bound = (_slot(condition, tensor) for tensor in compared)
    if counter is None or not (terms := body.inputs_of(body.outputs[counter], "ADD", 2)):
        return None
    if bound is None:
        limit = _number(compared[1].data)
    else:
        limit = _number(initial[bound]) if _slot(body, body.outputs[bound]) == bound else None
    start, step = _number(initial[counter]), _number(terms[1].data)
    if _slot(body, terms[0]) != counter or start is None or limit is None:
        return None
    return max(-((start - limit) // step), 0) if step and step > 0 else None


def _slot(graph: Subgraph, tensor: Tensor) -> int | None:
    return next((at for at, item in enumerate(graph.inputs) if item.index == tensor.index), None)


def _number(value: Any) -> int | None:
    is_known = isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind == "i"
    return int(value.item()) if is_known else None
