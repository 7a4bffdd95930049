"""Picks elements: by positions known at compile time, by computed ones, or by their size."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from tvm import relax, te

from microdeploy.ops.elements import Element, both, cast, either, equal, where
from microdeploy.ops.formulas import (
    Index,
    Operand,
    are_known,
    generate,
    operand_dtype,
    operand_shape,
    replaced,
)
from microdeploy.ops.graph import GraphBuilder, Value, shape_of


def selected(graph: GraphBuilder, name: str, data: Operand, picks: Mapping[int, Any]) -> Operand:
    """Along each axis of `picks`, only the listed positions."""
    whole = operand_shape(data)
    shape = tuple(len(picks[axis]) if axis in picks else n for axis, n in enumerate(whole))
    if 0 in shape:
        return np.zeros(shape, operand_dtype(data))
    picks = {a: p for a, p in picks.items() if not np.array_equal(p, np.arange(whole[a]))}
    if not picks:
        return data
    steps = [np.unique(np.diff(positions)).tolist() or [1] for positions in picks.values()]
    if not are_known(data) and all(len(step) == 1 and step[0] > 0 for step in steps):
        # As Relax's own slice, it can become a view.
        ends = [int(p[0]) for p in picks.values()], [int(p[-1]) + 1 for p in picks.values()]
        return graph.emit(relax.op.strided_slice(data, list(picks), *ends, [s[0] for s in steps]))
    rules = {axis: _index_rule(np.asarray(positions)) for axis, positions in picks.items()}
    listed = [axis for axis, rule in rules.items() if rule is None]

    def element(index: Index, read: Any, *tables: Any) -> Element:
        find: dict[int, Any] = rules | dict(zip(listed, tables, strict=True))
        return read(*(cast(find[a](i), "int32") if a in find else i for a, i in enumerate(index)))

    tables = [np.array(picks[a], np.int16 if whole[a] < 2**15 else np.int32) for a in listed]
    return generate(graph, name, shape, element, data, *tables)


def _index_rule(positions: np.ndarray) -> Callable[[Element], Element] | None:
    """A formula for positions that are evenly spaced, repeated or tiled, which spares a table."""
    first, index, period = int(positions[0]), np.arange(len(positions)), int(positions.max()) + 1
    repeats = int(np.argmax(positions != first)) or len(positions)
    step = int(positions[repeats]) - first if repeats < len(positions) else 0
    rules = (lambda at: at // repeats * step + first, lambda at: at % period)
    return next((rule for rule in rules if np.array_equal(rule(index), positions)), None)


def top_positions(graph: GraphBuilder, rows: Value, count: int) -> Value:
    """The positions of the `count` largest of each row, from the largest down. Ties keep order.

    Every pair of a row is compared, which needs no memory beyond one rank for each element.
    """
    *outer, length = shape_of(rows)

    def definition(data: Any) -> Any:
        j, k = (te.reduce_axis((0, length), name) for name in "jk")

        def rank(*index: Any) -> Element:
            own, other = data(*index), data(*index[:-1], j)
            is_before = either(other > own, both(equal(other, own), j.var < index[-1]))
            return te.sum(cast(is_before, "int32"), j)

        ranks = te.compute(data.shape, rank, "rank")

        def position(*index: Any) -> Element:
            is_there = equal(ranks(*index[:-1], k), index[-1])
            return te.max(where(is_there, cast(k.var, "int32"), 0), k)

        return te.compute((*outer, count), position, "position")

    return graph.compute("top_k", definition, rows)


def taken_along(graph: GraphBuilder, data: Operand, positions: Value, axis: int) -> Value:
    """For each position, which is within bounds, that element of its own line along `axis`."""

    def element(index: Index, read: Any, position: Any) -> Element:
        return read(*replaced(index, axis, cast(position(*index), "int32")))

    return generate(graph, "gather", shape_of(positions), element, data, positions)
