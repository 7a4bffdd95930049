"""Finds how many turns a WHILE takes, from the counters that converters write."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from microdeploy.frontend.tflite.reader import Operator, Subgraph, Tensor


def counted_turns(condition: Subgraph, body: Subgraph, initial: Sequence[Any]) -> int | None:
    """The most turns that `counter < limit` allows, alone or joined to other tests by `and`."""
    limits = []
    waiting: list[Tensor | None] = list(condition.outputs[:1])
    seen = set()
    while waiting:
        test = _producer(condition, waiting.pop())
        if test is None or test.index in seen or len(test.inputs) != 2:
            continue
        seen.add(test.index)
        if test.type == "LOGICAL_AND":
            waiting += test.inputs
        elif test.type == "LESS":
            limits.append(_turns_below(test, condition, body, initial))
    return min((turns for turns in limits if turns is not None), default=None)


def _turns_below(
    test: Operator, condition: Subgraph, body: Subgraph, initial: Sequence[Any]
) -> int | None:
    counter, bound = (_slot(condition, tensor) for tensor in test.inputs)
    if counter is None:
        return None
    if bound is None:
        limit = _number(test.inputs[1] and test.inputs[1].data)
    else:
        limit = _number(initial[bound]) if _slot(body, body.outputs[bound]) == bound else None
    update = _producer(body, body.outputs[counter])
    if update is None or update.type != "ADD" or len(update.inputs) != 2:
        return None
    start, step = _number(initial[counter]), _number(update.inputs[1] and update.inputs[1].data)
    if _slot(body, update.inputs[0]) != counter or start is None or limit is None:
        return None
    return max(-((start - limit) // step), 0) if step and step > 0 else None


def _producer(graph: Subgraph, tensor: Tensor | None) -> Operator | None:
    index = tensor and tensor.index
    return next((op for op in graph.operators if index in [t.index for t in op.outputs]), None)


def _slot(graph: Subgraph, tensor: Tensor | None) -> int | None:
    index = tensor and tensor.index
    return next((slot for slot, item in enumerate(graph.inputs) if item.index == index), None)


def _number(value: Any) -> int | None:
    is_known = isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind == "i"
    return int(value.item()) if is_known else None
