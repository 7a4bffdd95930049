"""Follows a length that depends on the data through the operators after a selection.

One that treats each entry on its own is converted as usual, at the greatest length. ONNX's
inference of shapes then tells which axis of its result has the length.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from microdeploy.frontend.onnx.lengths import Counted, Length, Measured
from microdeploy.frontend.onnx.node import Item, Node, Scope
from microdeploy.frontend.onnx.operation import UnsupportedError
from microdeploy.frontend.onnx.specification import evaluate, inferred_types
from microdeploy.frontend.onnx.tensors import Known, Tensor
from microdeploy.names import unique
from microdeploy.ops.graph import GraphBuilder
from microdeploy.program import Shape

# They only hand on values of their first input.
_MOVES = """
    Cast Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split Squeeze Tile
    Transpose Unsqueeze
""".split()  # noqa: SIM905
_ENTRY_BY_ENTRY = """
    Abs Add And ArgMax ArgMin CastLike Ceil Clip Concat ConstantOfShape Cos DequantizeLinear Div
    Equal Exp Floor Greater GreaterOrEqual LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max Min
    Mod Mul Neg Not Or Pow QuantizeLinear Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum Relu Round Sigmoid Sign Sin Softmax Sqrt Sub Sum Tanh TopK Where Xor
""".split()  # noqa: SIM905
_SHAPE_INPUTS = {"ConstantOfShape": 0, "Expand": 1, "Reshape": 1}
# Stand-ins for lengths: primes, which no sum or multiple of the others equals.
_PROBES = (1_000_003, 1_000_033, 1_000_037)

Translate = Callable[[Node], None]


@dataclass(frozen=True)
class _Hollow:
    shape: Shape
    dtype: str


def translate_with_lengths(node: Node, translate: Translate) -> None:
    scope = node.scope
    if node.type == "If" and node.has(0) and node.is_known(0) and not _mark(node, 0):
        # The operators of its one branch come here on their own.
        return translate(node)
    items = [scope.items.get(name) for name in node.operation.reads]
    marks = [scope.lengths[item] for item in items if item in scope.lengths]
    if node.type in ("If", "Loop", "Scan"):
        _require(not marks, marks, "so no branch or loop can read it")
        known = len(scope.lengths)
        translate(node)
        inner = list(scope.lengths.values())[known:]
        return _require(not inner, inner, "which is not supported in a branch or loop")
    if not marks or node.type == "NonMaxSuppression":
        return translate(node)
    if node.type in ("Shape", "Size"):
        return _measure(node, translate)
    if node.type == "Pad" and isinstance(_mark(node, 0), Counted):
        return _fill_up(node, translate)
    if all(isinstance(mark, Measured) for mark in marks) and _is_linear(node, marks):
        return _calculate(node, translate, marks[0].length)
    node = _with_computed_counts(node)
    if any(_mark(node, at) for at in range(node.count)):
        return _entry_by_entry(node, translate)
    try:
        return translate(node)
    except UnsupportedError as error:
        return _require(False, marks, f"and {error}")


def _mark(node: Node, position: int) -> Any:
    name = node.operation.inputs[position] if node.has(position) else ""
    return node.scope.lengths.get(node.scope.items.get(name))


def _set_mark(node: Node, position: int, mark: Counted | Measured) -> None:
    """On a copy, since a converter may hand on an item that others read."""
    if (name := node.outputs[position]) in node.scope.items:
        item = node.scope.items[name] = replace(node.scope.items[name])
        node.scope.lengths[item] = mark


def _require(condition: object, marks: Sequence[Any], consequence: str) -> None:
    if not condition:
        cause = f"the number of results of a {marks[0].length.origin} depends on data"
        raise UnsupportedError(f"{cause}, {consequence}")


def _with_items(node: Node, items: dict[int, Item]) -> Node:
    """The same operator with other inputs at these positions."""
    inputs = list(node.operation.inputs)
    for position, item in items.items():
        inputs[position] = unique(f"{inputs[position]}/counted", set(node.scope.items))
        node.scope.items[inputs[position]] = item
    return Node(replace(node.operation, inputs=tuple(inputs)), node.scope)


def _with_computed_counts(node: Node) -> Node:
    computed: dict[int, Item] = {
        at: mark.computed(node.graph, node.known(at))
        for at in range(node.count)
        if isinstance(mark := _mark(node, at), Measured) and at != _SHAPE_INPUTS.get(node.type)
    }
    return _with_items(node, computed) if computed else node


def _measure(node: Node, translate: Translate) -> None:
    translate(node)
    if isinstance(mark := _mark(node, 0), Counted):
        is_counted = np.arange(len(node.shape(0))) == mark.axis
        slopes = is_counted.astype(np.int64)[node.attribute("start") : node.attribute("end")]
        if node.type == "Size":
            slopes = np.array(math.prod(node.shape(0)) // mark.length.most)
        if slopes.any():
            _set_mark(node, 0, Measured(mark.length, slopes))


def _is_linear(node: Node, marks: Sequence[Any]) -> bool:
    """Whether it is arithmetic on shapes, whose result for two lengths gives that for all."""
    if not node.is_known(*range(node.count)) or len({mark.length for mark in marks}) > 1:
        return False
    measured = [at for at in range(node.count) if _mark(node, at)]
    if node.type == "Equal" and len(measured) == 1:
        # As PyTorch looks for a -1 in a shape.
        mark, other = _mark(node, measured[0]), node.array(1 - measured[0])
        least = mark.at(node.known(measured[0]), 0).array
        return bool(np.all((mark.slopes == 0) | ((mark.slopes > 0) & (other < least))))
    if node.type == "Cast":
        return node.attribute("to") in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    return (
        node.type in ("Add", "Concat", "Neg", "Sub")
        or (node.type == "Mul" and len(measured) == 1)
        or (node.type == "Where" and 0 not in measured)
        or (node.type in _MOVES and measured == [0])
    )


def _calculate(node: Node, translate: Translate, length: Length) -> None:
    translate(node)
    longer: list[Any] = [
        mark.at(item, length.most + 1) if (mark := _mark(node, at)) else item
        for at, item in enumerate(node.items)
    ]
    results = evaluate(node, [item and item.array for item in longer])
    for position, name in enumerate(node.outputs):
        known = node.scope.items.get(name)
        if isinstance(known, Known) and not np.array_equal(results[position], known.array):
            _set_mark(node, position, Measured(length, np.asarray(results[position] - known.array)))


def _fill_up(node: Node, translate: Translate) -> None:
    """A Pad by what the count lacks of a fixed length leaves nothing that varies."""
    data, pads, rank = _mark(node, 0), _mark(node, 1), len(node.shape(0))
    fills_up = (
        isinstance(pads, Measured)
        and pads.length is data.length
        and np.array_equal(-pads.slopes, np.arange(2 * rank) == rank + data.axis)
        and node.attribute("mode", "constant") == "constant"
        and node.is_known(2)
        and not (_mark(node, 2) or node.has(3))
    )
    _require(fills_up, [data], "so it can only be padded at its end, up to a fixed length")
    filled = data.filled(node.graph, node.tensor(0), node.number(2, 0))
    translate(_with_items(node, {0: filled}))


def _entry_by_entry(node: Node, translate: Translate) -> None:
    marks = [mark for at in range(node.count) if (mark := _mark(node, at))]
    data, mixes = _mark(node, 0), "and only what treats each on its own can follow"
    _require(node.type in (*_MOVES, *_ENTRY_BY_ENTRY), marks, mixes)
    if isinstance(data, Counted):
        if node.type == "Slice" and (end := slice_end(node, data.axis, len(node.shape(0)))) != 0:
            _require(end > 0, marks, "so only a slice of the first few can follow")
            translate(node)
            return _set_mark(node, 0, replace(data, length=data.length.cut(node.graph, end)))
        if node.type == "Squeeze":
            _require(node.integers(1, "axes"), marks, "so a Squeeze must name its axes")
        if node.type.endswith("Softmax"):
            axis = node.axis(node.attribute("axis", -1 if node.opset >= 13 else 1))
            _require(axis > data.axis, marks, mixes)
        if node.type.startswith("Gather") and isinstance(indices := _mark(node, 1), Counted):
            _require(indices.are_positions, marks, "so computed indices cannot pick from them")
        if node.type == "MatMul":
            _require(data.axis < len(node.shape(0)) - 1, marks, mixes)
    found = _counted_results(node, marks)
    _require(found, marks, mixes)
    translate(node)
    are_positions = node.type in _MOVES and isinstance(data, Counted) and data.are_positions
    for position, mark in enumerate(found):
        _set_mark(node, position, replace(mark, are_positions=are_positions))


def slice_end(node: Node, axis: int, rank: int) -> int:
    """How many of the first entries along `axis` it keeps: 0 for no limit, -1 for other entries."""
    for item in map(node.scope.items.get, filter(None, node.operation.inputs[1:])):
        if not isinstance(item, Known) or item in node.scope.lengths or "int" not in item.dtype:
            return -1
    starts, ends = node.integers(1) or [], node.integers(2) or []
    axes, steps = node.integers(3) or range(len(starts)), node.integers(4) or [1] * len(starts)
    for own, start, end, step in zip(axes, starts, ends, steps, strict=False):
        if own % rank == axis:
            return end if (start, step) == (0, 1) and end > 0 else -1
    return 0


def _counted_results(node: Node, marks: Sequence[Any]) -> list[Counted]:
    """Empty unless each result has one of the lengths on one axis, and a fixed size otherwise."""
    probes = dict(zip(dict.fromkeys(mark.length for mark in marks), _PROBES, strict=False))
    items: dict[str, Any] = {}
    for at, (name, item) in enumerate(zip(node.operation.inputs, node.items, strict=True)):
        mark, items[name] = _mark(node, at), item
        if item is None or mark is None:
            continue
        if mark.length not in probes:
            return []
        if isinstance(mark, Measured):
            items[name] = mark.at(node.known(at), probes[mark.length])
        else:
            shape = (*item.shape[: mark.axis], probes[mark.length], *item.shape[mark.axis + 1 :])
            items[name] = _Hollow(shape, item.dtype)
    try:
        shapes = inferred_types(Node(node.operation, replace(node.scope, items=items)))
    except onnx.shape_inference.InferenceError:
        return []
    lengths, data, found = {n: length for length, n in probes.items()}, _mark(node, 0), []
    for _, result in shapes:
        axes = [axis for axis, extent in enumerate(result or ()) if extent > _PROBES[0] // 2]
        if result is None or len(axes) != 1 or result[axes[0]] not in lengths:
            return []
        if node.type in ("Flatten", "Reshape"):
            before = node.shape(0)[: data.axis] if isinstance(data, Counted) else (0,)
            if math.prod(before) != math.prod(result[: axes[0]]):
                return []
        found.append(Counted(lengths[result[axes[0]]], axes[0]))
    return found


def settle_outputs(scope: Scope, writers: dict[str, int]) -> dict[str, tuple[str, int]]:
    """Clears each output beyond its count. Returns the name of that count, and its axis.

    `writers` has the source operator of each output.
    """
    names: dict[Length, str] = {}
    counted = {}
    for name, source in writers.items():
        item, graph = scope.items.get(name), GraphBuilder(scope.blocks, (source,))
        mark = scope.lengths.get(item)
        if isinstance(mark, Measured) and isinstance(item, Known):
            scope.items[name] = mark.computed(graph, item)
        elif isinstance(mark, Counted) and item:
            scope.items[name] = mark.filled(graph, Node.as_tensor(item), 0)
            if mark.length not in names:
                names[mark.length] = unique(f"{name}_count", set(scope.items))
                scope.items[names[mark.length]] = Tensor.of(mark.length.count)
            counted[name] = names[mark.length], mark.axis
    return counted
