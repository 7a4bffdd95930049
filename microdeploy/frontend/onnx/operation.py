"""An operator to convert: a node of the file, or a part of one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import onnx
from onnx import helper, numpy_helper

from microdeploy.model_files.onnx_checks import captured


class UnsupportedError(Exception):
    """Why one operator cannot be compiled, as a phrase."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise UnsupportedError(reason)


@dataclass(frozen=True, eq=False)
class Operation:
    # With its domain in front, unless that is ONNX's own: `Conv`, `ai.onnx.ml.Scaler`.
    type: str
    # An empty name stands for an optional tensor that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The position of the source operator.
    source: int
    proto: onnx.NodeProto
    # Takes the place of the converter for `type`.
    convert: Callable[[Any], Any] | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    # False for one of our own making, which need not suit the model's opset.
    follows_schema: bool = True
    # For the tensors around it that its subgraphs read: the present name, by the name in there.
    aliases: dict[str, str] = field(default_factory=dict)

    @property
    def reads(self) -> list[str]:
        """Its inputs, and all that its subgraphs may take from outside."""
        graphs = [item for item in self.attributes.values() if isinstance(item, onnx.GraphProto)]
        outer = [self.aliases.get(name, name) for graph in graphs for name in captured(graph)]
        return [*filter(None, self.inputs), *outer]


def from_proto(node: onnx.NodeProto, source: int) -> Operation:
    return Operation(
        type=f"{node.domain}.{node.op_type}" if node.domain else node.op_type,
        inputs=tuple(node.input),
        outputs=tuple(node.output),
        source=source,
        proto=node,
        attributes={item.name: _plain(helper.get_attribute_value(item)) for item in node.attribute},
    )


def make_operation(
    type: str, inputs: Sequence[str], outputs: Sequence[str], source: int, **attributes: Any
) -> Operation:
    return from_proto(helper.make_node(type, inputs, outputs, **attributes), source)


def renamed(operations: Iterable[Operation], names: dict[str, str], prefix: str) -> list[Operation]:
    """With `names` replaced, and `prefix` before every other tensor that they write."""
    names, result = dict(names), []
    for operation in operations:
        inputs = tuple(names.get(name, name) for name in operation.inputs)
        outputs = tuple(
            name and names.setdefault(name, prefix + name) for name in operation.outputs
        )
        result.append(replace(operation, inputs=inputs, outputs=outputs, aliases=names))
    return result


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return [_plain(item) for item in value] if isinstance(value, list) else value
