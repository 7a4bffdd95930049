"""Operators that leave no code: they give a tensor another shape, or ask for its shape."""

import math
from collections.abc import Sequence

import numpy as np

from microdeploy.frontend.onnx.node import Item, Items, Node, converts
from microdeploy.frontend.onnx.operation import UnsupportedError, require
from microdeploy.frontend.onnx.specification import dtype_name
from microdeploy.frontend.onnx.tensors import Known
from microdeploy.model_files.limits import check_tensor


@converts("Constant")
def constant(node: Node) -> np.ndarray:
    for name, value in node.operation.attributes.items():
        if name.startswith("value"):
            return np.asarray(value, np.float32 if name.startswith("value_float") else None)
    raise UnsupportedError("sparse constants are not supported")


@converts("Shape")
def shape(node: Node) -> np.ndarray:
    return np.array(node.shape(0)[node.attribute("start") : node.attribute("end")], np.int64)


@converts("Size")
def size(node: Node) -> np.ndarray:
    return np.array(math.prod(node.shape(0)), np.int64)


@converts("EyeLike")
def eye(node: Node) -> np.ndarray:
    dtype = dtype_name(node.attribute("dtype")) if node.attribute("dtype") else node.dtype(0)
    return np.eye(node.shape(0)[0], node.shape(0)[1], node.attribute("k", 0), dtype)


@converts("Identity", "Optional", "OptionalGetElement")
def identity(node: Node) -> Item | Items:
    if node.takes_sequence:
        return node.sequence(0)
    return _reshaped(node, node.shape(0))


@converts("OptionalHasElement")
def has_element(node: Node) -> np.ndarray:
    return np.array(node.has(0))


@converts("Dropout")
def dropout(node: Node) -> list[Item]:
    require(not node.array(2, False) or not node.array(1, 0.5), "training mode is not supported")
    node.explain("it does nothing at inference")
    return [node.item(0), Known(np.ones(node.shape(0), bool))]


@converts("Reshape")
def reshape(node: Node) -> Item:
    old, new = node.shape(0), node.integers(1) or []
    if not node.attribute("allowzero"):
        new = [extent or old[axis] for axis, extent in enumerate(new)]
    fits = -1 in new or math.prod(new) == math.prod(old)
    require(fits, f"{list(old)} cannot take the shape {new}")
    return _reshaped(node, new)


@converts("Flatten")
def flatten(node: Node) -> Item:
    old, axis = node.shape(0), node.attribute("axis", 1)
    return _reshaped(node, (math.prod(old[:axis]), math.prod(old[axis:])))


@converts("Squeeze")
def squeeze(node: Node) -> Item:
    axes = node.integers(1, "axes")
    require(len(set(map(node.axis, axes or ()))) == len(axes or ()), "it names an axis twice")
    return _reshaped(node, _hollow(node).squeeze(tuple(axes) if axes else None).shape)


@converts("Unsqueeze")
def unsqueeze(node: Node) -> Item:
    axes = node.integers(1, "axes") or ()
    require(len(set(axes)) == len(axes), "it names an axis twice")
    check_tensor("its result", [*node.shape(0), *[1] * len(axes)])
    return _reshaped(node, np.expand_dims(_hollow(node), axes).shape)


@converts("Transpose")
def transpose(node: Node) -> Item:
    order = node.attribute("perm") or range(len(node.shape(0)))[::-1]
    rank = len(node.shape(0))
    require(sorted(order) == list(range(rank)), f"{list(order)} is not an order of {rank} axes")
    if isinstance(item := node.item(0), Known):
        return item.moved(lambda array: array.transpose(order))
    node.explain("its readers take the tensor in the order in which it is stored")
    return item.transposed(order, node.graph.sources)


@converts("DepthToSpace")
def depth_to_space(node: Node) -> Item:
    (n, c, h, w), block = node.shape(0), node.attribute("blocksize")
    if node.attribute("mode", "DCR") == "DCR":
        split, order = (n, block, block, -1, h, w), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (n, -1, block, block, h, w), (0, 1, 4, 2, 5, 3)
    moved = node.tensor(0).reshaped(split).transposed(order, node.graph.sources)
    return moved.reshaped((n, c // block**2, h * block, w * block))


@converts("SpaceToDepth")
def space_to_depth(node: Node) -> Item:
    (n, c, h, w), block = node.shape(0), node.attribute("blocksize")
    order = (0, 3, 5, 1, 2, 4) if node.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    split = node.tensor(0).reshaped((n, c, h // block, block, w // block, block))
    return split.transposed(order, node.graph.sources).reshaped((n, -1, h // block, w // block))


def _hollow(node: Node) -> np.ndarray:
    """An array of the input's shape that takes no memory."""
    return np.broadcast_to(0, node.shape(0))


def _reshaped(node: Node, new: Sequence[int]) -> Item:
    item = node.item(0)
    if isinstance(item, Known):
        return item.moved(lambda array: array.reshape(new))
    node.explain("a view of the same bytes")
    return item if tuple(new) == item.shape else item.reshaped(new)
