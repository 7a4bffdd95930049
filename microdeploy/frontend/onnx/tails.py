"""Finds the operators after a layer that it can carry out itself, in its last step."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from microdeploy.frontend.onnx.node import Node, Scope
from microdeploy.frontend.onnx.operation import Operation
from microdeploy.frontend.onnx.specification import dtype_name
from microdeploy.frontend.onnx.tensors import Coding, Known
from microdeploy.program import Shape

# Rounding their first input, or any input of a Concat, is the same as rounding their result.
_COMMUTE_WITH_ROUNDING = """
    Clip Concat DepthToSpace Dropout Flatten Gather GlobalMaxPool Identity MaxPool Relu Reshape
    Slice SpaceToDepth Split Squeeze Transpose Unsqueeze
"""


@dataclass(frozen=True)
class Target:
    """A quantisation to 8 bits, as it is stored: in int8, whatever the model's type."""

    scale: float
    zero_point: int
    # float32 where the model rounds only further on, so that the result is still real numbers.
    dtype: str

    @property
    def coding(self) -> Coding | None:
        if self.dtype == "float32":
            return Coding(self.dtype, self.scale, self.zero_point)
        return Coding("uint8", zero_point=-128) if self.dtype == "uint8" else None

    def quantize(self, real: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            steps = np.rint(np.nan_to_num(real.astype(np.float32)) / np.float32(self.scale))
        return np.asarray(np.clip(steps + self.zero_point, -128, 127), np.int8)


@dataclass(frozen=True)
class Tail:
    """`target.quantize(clip(x * gain + offset, *limits))`, with a gain and offset a channel."""

    operations: tuple[Operation, ...] = ()
    gain: np.ndarray = field(default_factory=lambda: np.ones(1))
    offset: np.ndarray = field(default_factory=lambda: np.zeros(1))
    limits: tuple[float, float] = (-math.inf, math.inf)
    target: Target | None = None

    @property
    def unrounded(self) -> tuple[Operation, ...]:
        """The operations without the QuantizeLinear at their end."""
        is_rounded = self.target and self.target.dtype != "float32"
        return self.operations[:-1] if is_rounded else self.operations

    @property
    def only_rounds(self) -> bool:
        return self.target is not None and not self.unrounded

    def limited(self, limits: tuple[float, float]) -> "Tail":
        low, high = np.minimum(np.maximum(self.limits, limits[0]), limits[1])
        return replace(self, limits=(float(low), float(high)))

    @property
    def clamp(self) -> tuple[int, int]:
        """The limits in the target's steps."""
        assert self.target is not None
        low, high = self.target.quantize(np.array(self.limits))
        return int(low), int(high)


def target_of(node: Node) -> Target | None:
    """What a QuantizeLinear makes, if that is bytes with one scale known at compile time."""
    if not node.has(1) or not _is_known(node, 1, 2) or node.array(1).size != 1:
        return None
    dtype, scale = quantized_dtype(node), float(node.array(1).item())
    if dtype not in ("int8", "uint8") or not 0 < scale < math.inf:
        return None
    return Target(scale, int(node.array(2, 0).item()) - 128 * (dtype == "uint8"), dtype)


def quantized_dtype(node: Node) -> str:
    return node.dtype(2) if node.has(2) else dtype_name(node.attribute("output_dtype") or 2)


def find_tail(node: Node, *, quantizes: bool, channels: tuple[Shape, int] | None = None) -> Tail:
    """With `channels`, the result's shape and channel axis, it may scale and shift each."""
    tail, name = Tail(), node.operation.outputs[0]
    while len(readers := node.scope.readers[name]) == 1 and readers[0] is not None:
        follower = Node(readers[0], node.scope)
        position = follower.operation.inputs.index(name) if name in readers[0].inputs else -1
        others = [at for at in range(follower.count) if at != position]
        if position < 0 or readers[0].convert or not _is_known(follower, *others):
            break
        longer = replace(tail, operations=(*tail.operations, follower.operation))
        if follower.type == "QuantizeLinear" and position == 0:
            target = target_of(follower) if quantizes else None
            return _with_later_clamp(node, replace(longer, target=target)) if target else tail
        if follower.type == "Identity":
            tail = longer
        elif position == 0 and (limits := limits_of(follower)):
            tail = longer.limited(limits)
        elif (
            channels
            and tail.limits == Tail.limits
            and (step := affine_terms(follower, position, *channels))
        ):
            gain, offset = step
            tail = replace(longer, gain=tail.gain * gain, offset=tail.offset * gain + offset)
        else:
            break
        name = follower.outputs[0]
    targets = _later_targets(node.scope, name) if quantizes else set()
    return replace(tail, target=targets.pop()) if len(targets) == 1 else tail


def _later_targets(scope: Scope, name: str) -> set[Target | None]:
    """How each use of a tensor's values rounds them, with None for one that does not."""
    found: set[Target | None] = set()
    seen: set[Operation | None] = set()
    names = [name]
    while names and None not in found:
        name = names.pop()
        for reader in set(scope.readers.get(name, ())) - seen:
            is_data = reader and (reader.type == "Concat" or name not in reader.inputs[1:])
            if reader is None or reader.convert or not is_data:
                found.add(None)
            elif reader.type == "QuantizeLinear":
                target = target_of(Node(reader, scope))
                found.add(target and replace(target, dtype="float32"))
            elif reader.type in _COMMUTE_WITH_ROUNDING.split():
                # Rounding makes ties, which would change a MaxPool's indices.
                if reader.type == "MaxPool" and Node(reader, scope).is_read(1):
                    found.add(None)
                seen.add(reader)
                names += filter(None, reader.outputs)
            elif reader.type != "Shape":
                found.add(None)
    return found


def _with_later_clamp(node: Node, tail: Tail) -> Tail:
    """Symmetric quantisers put a ReLU between two roundings to the same steps."""
    readers = node.scope.readers[tail.operations[-1].outputs[0]]
    if len(readers) != 1 or readers[0] is None or readers[0].type != "DequantizeLinear":
        return tail
    dequantize = Node(readers[0], node.scope)
    if target_of(dequantize) != tail.target:
        return tail
    later = find_tail(dequantize, quantizes=True)
    if later.target != tail.target:
        return tail
    operations = (*tail.operations, dequantize.operation, *later.operations)
    return replace(tail, operations=operations).limited(later.limits)


def limits_of(node: Node) -> tuple[float, float] | None:
    if node.type == "Relu":
        return 0.0, math.inf
    if node.type != "Clip":
        return None
    low, high = node.array(1, -math.inf).item(), node.array(2, math.inf).item()
    return -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high


def batch_norm_terms(node: Node) -> tuple[np.ndarray, np.ndarray]:
    scale, bias, mean, variance = (node.array(at).astype(np.float64) for at in range(1, 5))
    gain = scale / np.sqrt(variance + node.attribute("epsilon", 1e-5))
    return gain, bias - mean * gain


def _is_known(node: Node, *positions: int) -> bool:
    """Unlike the node's own method, for one whose inputs the walk may not have reached."""
    names = [node.operation.inputs[at] for at in positions if node.has(at)]
    return all(isinstance(node.scope.items.get(name), Known) for name in names)


def affine_terms(
    node: Node, position: int, shape: Shape, axis: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """The gain and offset for each channel, if that is all it does to its input at `position`."""
    if node.type == "BatchNormalization":
        infers = len(node.outputs) == 1 and not node.attribute("training_mode")
        return batch_norm_terms(node) if infers and position == 0 and axis == 1 else None
    if node.type not in ("Add", "Mul") and (node.type not in ("Sub", "Div") or position):
        return None
    other = node.array(1 - position)
    extents = (1,) * (len(shape) - other.ndim) + other.shape
    if (
        len(extents) > len(shape)
        or extents[axis] != other.size
        or other.size not in (1, shape[axis])
    ):
        return None
    values = other.reshape(-1).astype(np.float64)
    if not np.isfinite(values).all() or (node.type == "Div" and not values.all()):
        return None
    if node.type in ("Add", "Sub"):
        return np.ones(1), values if node.type == "Add" else -values
    return values if node.type == "Mul" else 1 / values, np.zeros(1)
