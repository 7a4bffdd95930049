"""Counts the turns of a Loop at compile time, by running the part of it that decides them."""

import numpy as np
import onnx
from onnx import numpy_helper

from microdeploy.frontend.onnx.node import Node
from microdeploy.frontend.onnx.operation import UnsupportedError, from_proto, require
from microdeploy.frontend.onnx.specification import evaluator
from microdeploy.frontend.onnx.tensors import Known

_MOST_TURNS = 2**14
_NOT_CONSTANT = "it stacks results, so the number of its turns must be constant"


def count_turns(node: Node) -> int:
    require(node.is_known(0, 1) and (node.has(0) or node.has(1)), _NOT_CONSTANT)
    limit = int(node.array(0, _MOST_TURNS + 1).item())
    require(limit > 0 and node.array(1, True).item(), "it stacks results, and has no turns")
    if not node.has(1):
        return limit
    body = node.attribute("body")
    # The condition and each carried value: its name in one turn, and what it is in the next.
    successors = {a.name: b.name for a, b in zip(body.input[1:], body.output, strict=False)}
    condition, counter = body.input[1].name, body.input[0].name
    nodes, free = _behind(body, successors, condition)
    values = {name: _initial(node, name) for name in free - {counter}}
    carried = [name for name in successors if name in free]
    is_steady = carried == [condition] and counter not in free
    part = evaluator(node, nodes, free, {successors[name] for name in carried})
    for turn in range(min(limit, _MOST_TURNS)):
        feeds = values | {counter: np.array(turn, np.int64)}
        results = part.run([successors[name] for name in carried], feeds)
        values |= dict(zip(carried, results, strict=True))
        if not values[condition].item() or turn + 1 == limit:
            return turn + 1
        if is_steady and node.has(0):
            return limit
    raise UnsupportedError(f"it stacks the results of over {_MOST_TURNS} turns")


def _behind(
    body: onnx.GraphProto, successors: dict[str, str], name: str
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `name` depends on over any number of turns, and what they do not write."""
    writers = {output: at for at, inner in enumerate(body.node) for output in inner.output}
    needed, waiting = set(), [name]
    while waiting:
        name = waiting.pop()
        if name not in needed:
            needed.add(name)
            if name in writers:
                waiting += from_proto(body.node[writers[name]], 0).reads
            elif name in successors:
                waiting.append(successors[name])
    positions = sorted({writers[name] for name in needed & writers.keys()})
    return [body.node[at] for at in positions], needed - writers.keys()


def _initial(node: Node, name: str) -> np.ndarray:
    body = node.attribute("body")
    inputs = [value.name for value in body.input]
    stored = {tensor.name: tensor for tensor in body.initializer}
    if name not in inputs and name in stored:
        return numpy_helper.to_array(stored[name])
    outer = node.operation.aliases.get(name, name)
    item = node.item(inputs.index(name)) if name in inputs else node.scope.items.get(outer)
    if not isinstance(item, Known):
        raise UnsupportedError(_NOT_CONSTANT)
    return item.array
