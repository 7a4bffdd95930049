"""A function from one byte to another, as a table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import relax, te

from microdeploy.ops.elements import clip, limits_of
from microdeploy.ops.graph import (
    GraphBuilder,
    Sources,
    Value,
    constant,
    dtype_of,
    shape_of,
    sources_of,
)
from microdeploy.ops.layer import Layer, layer_of


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Layer):
    name: str
    # 256 results, from the lowest input up.
    table: np.ndarray

    @property
    def label(self) -> str:
        return self.name

    @property
    def output_dtype(self) -> str:
        return str(self.table.dtype)

    @property
    def offset(self) -> int | None:
        """What the table adds to its input, if it does no more than that and clamp."""
        low, high = limits_of(self.dtype)
        inputs, table = np.arange(low, high + 1), self.table.astype(np.int64)
        top = int(np.argmax(table))
        offset = int(table[top] - inputs[top])
        is_linear = np.array_equal(np.clip(inputs + offset, table.min(), table.max()), table)
        return offset if is_linear else None

    def define(self, graph: GraphBuilder, *inputs: Value) -> Value:
        if self.offset is None:
            return graph.compute(self.label, self._read, inputs[0], constant(self.table))
        return graph.compute(self.label, self._add, inputs[0])

    def _read(self, data: Any, table: Any) -> Any:
        low = limits_of(self.dtype)[0]
        return te.compute(data.shape, lambda *i: table[data[i].astype("int32") - low], self.label)

    def _add(self, data: Any) -> Any:
        limits = int(self.table.min()), int(self.table.max())

        def element(*index: Any) -> Any:
            return clip(data[index].astype("int32") + self.offset, *limits).astype(
                self.output_dtype
            )

        return te.compute(data.shape, element, self.label)


@dataclass(frozen=True)
class Origin:
    """A value as `table` applied to `source`. With no table it is the source itself."""

    source: Value
    table: np.ndarray | None = None
    source_ops: Sources = ()


def lookup_behind(graph: GraphBuilder, value: Value) -> Origin:
    found = layer_of(graph.blocks.lookup_binding(value)) if isinstance(value, relax.Var) else None
    if found is None or not isinstance(found[0], Lookup):
        return Origin(value)
    return Origin(found[1][0], found[0].table, sources_of(value))


def emit_lookup(graph: GraphBuilder, name: str, table: np.ndarray, value: Value) -> Value:
    """A table that changes nothing leaves no code."""
    layer = Lookup(input_shape=shape_of(value), dtype=dtype_of(value), name=name, table=table)
    low, high = limits_of(layer.dtype)
    return value if np.array_equal(table, np.arange(low, high + 1)) else layer.emit(graph, value)
