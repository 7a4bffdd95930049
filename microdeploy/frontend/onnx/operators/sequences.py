"""Sequences exist at compile time alone, as tuples of tensors."""

from typing import Any

import numpy as np

from microdeploy.frontend.onnx.node import Item, Items, Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.operators.indexing import joined, picked
from microdeploy.frontend.onnx.tensors import Known
from microdeploy.model_files.limits import check_operator_count

_NO_CODE = "a sequence exists only at compile time"


@converts("SequenceConstruct", "SequenceEmpty")
def construct(node: Node) -> Items:
    return _of_one_type(node, tuple(map(node.item, range(node.count))))


@converts("SplitToSequence")
def split(node: Node) -> Items:
    axis, data = node.axis(node.attribute("axis", 0)), node.item(0)
    length, sizes = data.shape[axis], node.array(1, 1)
    require(sizes.ndim < 2 and sizes.dtype.kind == "i", "its sizes must be one or more integers")
    if sizes.ndim:
        is_whole = sizes.min(initial=0) >= 0 and sizes.sum() == length
        require(is_whole, f"the sizes {sizes.tolist()} do not make up the length {length}")
        cuts = np.cumsum(sizes[:-1])
    else:
        require(sizes > 0, f"the size {sizes} is not positive")
        cuts = np.arange(int(sizes), length, int(sizes))
    check_operator_count(len(cuts))

    def piece(positions: np.ndarray) -> Item:
        kept = [positions.size] if node.has(1) or node.attribute("keepdims", 1) else []
        shape = (*data.shape[:axis], *kept, *data.shape[axis + 1 :])
        if isinstance(data, Known):
            return data.moved(lambda array: array.take(positions, axis).reshape(shape))
        if not positions.size:
            return Known(np.zeros(shape, data.dtype))
        return picked(node, data, {axis: positions}).reshaped(shape)

    return tuple(map(piece, np.split(np.arange(length), cuts)))


@converts("SequenceAt")
def element(node: Node) -> Item:
    node.explain(_NO_CODE)
    return node.sequence(0)[_position(node, 1)]


@converts("SequenceInsert")
def insert(node: Node) -> Items:
    items = node.sequence(0)
    at = _position(node, 2, past_end=True) if node.has(2) else len(items)
    return _of_one_type(node, (*items[:at], node.item(1), *items[at:]))


@converts("SequenceErase")
def erase(node: Node) -> Items:
    items, at = node.sequence(0), _position(node, 1)
    node.explain(_NO_CODE)
    return (*items[:at], *items[at + 1 :])


@converts("SequenceLength")
def length(node: Node) -> np.ndarray:
    return np.array(len(node.sequence(0)), np.int64)


@converts("ConcatFromSequence")
def concatenate(node: Node) -> Any:
    items, is_new = node.sequence(0), bool(node.attribute("new_axis"))
    require(items, "its sequence is empty")
    axis = node.axis(node.attribute("axis"), len(items[0].shape) + is_new)
    shapes = [(*item.shape[:axis], *[1] * is_new, *item.shape[axis:]) for item in items]
    others = {(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}
    listed = ", ".join(dict.fromkeys(str(list(item.shape)) for item in items))
    require(len(others) == 1, f"the shapes {listed} do not join along axis {axis}")
    pairs = list(zip(items, shapes, strict=True))
    arrays = [item.array.reshape(shape) for item, shape in pairs if isinstance(item, Known)]
    if len(arrays) == len(items):
        return np.concatenate(arrays, axis)
    tensors = [node.as_tensor(item).reshaped(shape) for item, shape in pairs if 0 not in shape]
    return joined(node, tensors, axis)


def _of_one_type(node: Node, items: Items) -> Items:
    require(len({item.dtype for item in items}) < 2, "a sequence's tensors must have one type")
    node.explain(_NO_CODE)
    return items


def _position(node: Node, position: int, past_end: bool = False) -> int:
    """Counted from the start. Without one, it is the last."""
    reason = "its position is computed at run time, and a sequence needs a constant one"
    require(node.is_known(position), reason)
    given, count = node.array(position, -1), len(node.sequence(0))
    require(given.size == 1 and given.dtype.kind == "i", "its position must be one integer")
    at = int(given.item())
    require(-count <= at < count + past_end, f"the position {at} is outside its {count} tensors")
    return at + count * (at < 0)
