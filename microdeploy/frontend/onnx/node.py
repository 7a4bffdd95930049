"""The table of converters, and what a converter sees of one operator."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tvm import relax

from microdeploy.frontend.onnx.lengths import Counted, Measured
from microdeploy.frontend.onnx.operation import Operation, UnsupportedError, require
from microdeploy.frontend.onnx.tensors import Known, Tensor
from microdeploy.ops.graph import GraphBuilder, Value
from microdeploy.program import C_TYPES, Shape

Item = Known | Tensor
# A sequence.
Items = tuple[Item, ...]


@dataclass
class Scope:
    """What the walk over a graph knows so far."""

    blocks: relax.BlockBuilder
    # By domain, with "" for ONNX's own.
    opsets: dict[str, int]
    items: dict[str, Item] = field(default_factory=dict)
    sequences: dict[str, Items] = field(default_factory=dict)
    # None stands for a reader outside the graph.
    readers: dict[str, list[Operation | None]] = field(default_factory=lambda: defaultdict(list))
    reasons: dict[int, str] = field(default_factory=dict)
    # Source operators that read quantised tensors and compute in float.
    float_fallbacks: set[int] = field(default_factory=set)
    # The items that have, or follow from, a length that depends on the data.
    lengths: dict[Item | None, Counted | Measured] = field(default_factory=dict)
    # The walk's own entry, for the operators of a subgraph.
    convert: Callable[[Sequence[Operation]], None] = field(init=False)


class Node:
    def __init__(self, operation: Operation, scope: Scope) -> None:
        self.operation, self.scope = operation, scope
        self.type = operation.type
        self.graph = GraphBuilder(scope.blocks, (operation.source,))
        self.outputs = operation.outputs

    @property
    def opset(self) -> int:
        return self.scope.opsets[""]

    @property
    def count(self) -> int:
        return len(self.operation.inputs)

    @property
    def items(self) -> list[Item | None]:
        return [self.item(at) if self.has(at) else None for at in range(self.count)]

    @property
    def takes_sequence(self) -> bool:
        return any(name in self.scope.sequences for name in self.operation.inputs)

    def has(self, position: int) -> bool:
        return position < self.count and bool(self.operation.inputs[position])

    def is_read(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.scope.readers.get(self.outputs[output]))

    def item(self, position: int) -> Item:
        require(self.has(position), f"input {position} is missing")
        name = self.operation.inputs[position]
        require(name in self.scope.items, f"it cannot take the sequence '{name}'")
        return self.scope.items[name]

    def sequence(self, position: int) -> Items:
        require(self.has(position), f"input {position} is missing")
        name = self.operation.inputs[position]
        require(name in self.scope.sequences, f"input {position} ('{name}') must be a sequence")
        return self.scope.sequences[name]

    def shape(self, position: int) -> Shape:
        return self.item(position).shape

    def dtype(self, position: int) -> str:
        return self.item(position).dtype

    def is_known(self, *positions: int) -> bool:
        """Whether each of these inputs is constant or left out."""
        return all(not self.has(at) or isinstance(self.item(at), Known) for at in positions)

    def known(self, position: int) -> Known:
        item = self.item(position)
        if not isinstance(item, Known):
            name = self.operation.inputs[position]
            raise UnsupportedError(f"input {position} ('{name}') must be constant")
        return item

    def array(self, position: int, default: Any = None) -> np.ndarray:
        if default is not None and not self.has(position):
            return np.asarray(default)
        return self.known(position).array

    def number(self, position: int, default: Any = None) -> Any:
        array = self.array(position, default)
        require(array.size == 1, f"input {position} must hold one number, and has {array.size}")
        return array.item()

    def integers(self, position: int, name: str = "") -> list[int] | None:
        """A list that is a constant input, or in older opsets the attribute `name`."""
        if self.has(position):
            return [int(number) for number in self.array(position).reshape(-1)]
        return self.attribute(name)

    def tensor(self, position: int) -> Tensor:
        return self.as_tensor(self.item(position))

    @staticmethod
    def as_tensor(item: Item) -> Tensor:
        require(item.dtype in C_TYPES, f"the type {item.dtype} is not supported")
        return item.as_tensor() if isinstance(item, Known) else item

    def value(self, position: int) -> Value:
        """An input in the model's own type and order."""
        return self.tensor(position).read(self.graph)

    def attribute(self, name: str, default: Any = None) -> Any:
        return self.operation.attributes.get(name, default)

    def axis(self, axis: int, rank: int | None = None) -> int:
        rank = len(self.shape(0)) if rank is None else rank
        require(-rank <= axis < rank, f"the axis {axis} is outside its {rank} dimensions")
        return axis % rank

    def explain(self, reason: str) -> None:
        """Say why the operator leaves no code, should that be so."""
        self.scope.reasons.setdefault(self.operation.source, reason)


# A converter returns an item, a sequence or a Relax value, or a list with one for each output. It
# returns None to leave the operator to TVM.
Convert = Callable[[Node], Any]
CONVERTERS: dict[str, Convert] = {}


def converts(*types: str | Iterable[str]) -> Callable[[Convert], Convert]:
    def register(convert: Convert) -> Convert:
        for names in types:
            CONVERTERS.update(dict.fromkeys([names] if isinstance(names, str) else names, convert))
        return convert

    return register
