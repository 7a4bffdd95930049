"""One call of a PyTorch operator, and the operations that it becomes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from microdeploy.frontend.onnx.operation import Operation, make_operation
from microdeploy.program import Shape


@dataclass
class Call:
    node: Any
    source: int
    # For each node, its result in one run.
    examples: dict[Any, Any]
    # The names of the nodes that an input reaches.
    varying: set[str]
    constants: dict[str, np.ndarray]
    operations: list[Operation] = field(default_factory=list)

    @property
    def result(self) -> Any:
        return self.examples[self.node]

    @property
    def outputs(self) -> list[str]:
        if isinstance(self.result, tuple | list):
            return [f"{self.node.name}:{at}" for at in range(len(self.result))]
        return [self.node.name]

    def __getitem__(self, key: int | str) -> Any:
        """An argument by position or name. Sizes come as numbers, and tensors as nodes."""
        for position, formal in enumerate(self.node.target._schema.arguments):
            if key in (position, formal.name):
                if position < len(self.node.args):
                    return self.literal(self.node.args[position])
                return self.literal(self.node.kwargs.get(formal.name, formal.default_value))
        return None

    def literal(self, argument: Any) -> Any:
        def resolved(node: Any) -> Any:
            is_number = (
                isinstance(self.examples[node], int | float) and node.name not in self.varying
            )
            return self.examples[node] if is_number else node

        return torch.fx.node.map_arg(argument, resolved)

    def shape(self, key: int | str) -> Shape:
        return tuple(self.examples[self[key]].shape)

    def add(self, type: str, *inputs: Any, outputs: Sequence[str] = (), **attributes: Any) -> str:
        """Append an ONNX operator. An input is a node, a name, a constant or None."""
        outputs = outputs or [f"{self.node.name}/{len(self.operations)}"]
        names = [self._name(item) for item in inputs]
        self.operations.append(make_operation(type, names, outputs, self.source, **attributes))
        return outputs[0]

    def finished(self) -> list[Operation]:
        """Unless they are named already, the last operation gives the first result."""
        *earlier, last = self.operations
        if last.outputs[0] not in self.outputs:
            last = replace(last, outputs=(self.outputs[0],))
        return [*earlier, last]

    def _name(self, item: Any) -> str:
        if item is None or isinstance(item, str):
            return item or ""
        if isinstance(item, torch.fx.Node):
            return str(item.name)
        name = f"constant/{len(self.constants)}"
        self.constants[name] = np.asarray(item)
        return name
