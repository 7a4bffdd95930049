"""The operators whose results have a length that depends on the data. See `tails.py`."""

import math
from typing import Any

import numpy as np
from tvm import relax

from microdeploy.frontend.onnx.lengths import Counted, Length
from microdeploy.frontend.onnx.node import Node, Scope, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tails import slice_end
from microdeploy.frontend.onnx.tensors import Known, Tensor
from microdeploy.ops.detection import Reals, SuppressByClass, strides_of
from microdeploy.ops.elements import Element, cast, not_equal, where
from microdeploy.ops.formulas import Index, broadcast, generate
from microdeploy.ops.graph import Value, constant, dtype_of
from microdeploy.ops.running_sum import RunningSum


@converts("NonMaxSuppression")
def suppress(node: Node) -> Tensor:
    boxes, scores, graph = node.tensor(0), node.tensor(1), node.graph
    require(
        len(scores.shape) == 3 and boxes.shape == (*scores.shape[::2], 4) and 0 not in scores.shape,
        f"its boxes are {list(boxes.shape)} and its scores {list(scores.shape)}, "
        "not [images, N, 4] and [images, classes, N]",
    )
    encoding = node.attribute("center_point_box", 0)
    require(encoding in (0, 1), f"its center_point_box is {encoding}, not 0 or 1")
    marks: list[Any] = [node.scope.lengths.get(item) for item in node.items]
    require(not any(marks[2:]), "a limit follows from a length that depends on data")
    if any(marks):
        agree = all(isinstance(mark, Counted) for mark in marks[:2])
        agree = agree and (marks[0].length, marks[0].axis, marks[1].axis) == (marks[1].length, 1, 2)
        require(agree, "its boxes and scores differ in a length that depends on data")
        scores = marks[1].filled(graph, scores, math.nan)
    for at in filter(node.has, (2, 3, 4)):
        require(math.prod(node.shape(at)) == 1, f"input {at} must hold one number")
    most, overlap, least = (
        node.number(at, default) if node.is_known(at) else None
        for at, default in ((2, 0), (3, 0.0), (4, math.nan))
    )
    require(most is None or most > 0, f"its max_output_boxes_per_class is {most}, so it keeps none")
    require(overlap is None or 0 <= overlap <= 1, f"its iou_threshold is {overlap}, not 0 to 1")
    require(not (least and node.has(4) and math.isnan(least)), "its score_threshold is NaN")
    images, classes, count = scores.shape
    rows = min(
        images * classes * min(most or count, count), _rows_read(node.scope, node.outputs[0])
    )
    corners, corner_reals = _stored(node, boxes)
    levels, level_reals = _stored(node, scores if least is not None else scores.decoded(graph))
    layer = SuppressByClass(
        input_shape=scores.shape,
        dtype=level_reals.dtype,
        boxes=corner_reals,
        scores=level_reals,
        most_of_a_class=most and min(most, count),
        overlap_threshold=overlap,
        score_threshold=least,
        rows=int(rows),
        is_centred=bool(encoding),
    )
    computed = [node.value(at) for at in (2, 3, 4) if not node.is_known(at)]
    kept, length = layer.emit_all(graph, corners, levels, *computed)
    return _positions(node, kept, length, axis=0)


def _stored(node: Node, tensor: Tensor) -> tuple[Value, Reals]:
    """Where possible as it lies, without a transpose or a copy in float."""
    if tensor.is_quantized:
        reals = Reals(dtype_of(tensor.value), (), tensor.scale, tensor.zero_point)
    if not (tensor.is_quantized and reals.keeps_order):
        tensor, reals = tensor.decoded(node.graph), Reals("float32", ())
    order = tensor.order
    stored = tensor.transposed(order)
    strides = dict(zip(order, strides_of(stored.shape), strict=True))
    return stored.stored(node.graph), Reals(
        reals.dtype, tuple(strides[axis] for axis in range(3)), reals.scale, reals.zero_point
    )


def _rows_read(scope: Scope, name: str, rank: int = 2) -> float:
    """PyTorch sets no limit, and slices the result afterwards."""
    rows = 1.0
    for reader in scope.readers[name]:
        if reader is None or reader.inputs[:1] != (name,) or name in reader.inputs[1:]:
            return math.inf
        node = Node(reader, scope)
        end = slice_end(node, 0, rank) if node.type == "Slice" else -1
        picks = scope.items.get(reader.inputs[-1])
        if end > 0:
            rows = max(rows, end)
        elif node.type == "Gather" and node.attribute("axis") == 1 and isinstance(picks, Known):
            rows = max(rows, _rows_read(scope, node.outputs[0], rank - 1 + len(picks.shape)))
        elif node.type == "Squeeze" and rank == 2:
            rows = max(rows, _rows_read(scope, node.outputs[0], 1))
        elif end == 0 or node.type in ("Cast", "Identity"):
            rows = max(rows, _rows_read(scope, node.outputs[0], rank))
        else:
            return math.inf
    return rows


@converts("NonZero")
def nonzero(node: Node) -> Tensor:
    """Exporters repeat it for each tensor that one mask picks from. All get the same length."""
    mask = node.tensor(0)
    key = (node.type, mask.shape, mask.layout.steps, mask.coding)
    if key not in mask.emitted:
        mask.emitted[key] = _nonzero(node)
    return mask.emitted[key]


def _nonzero(node: Node) -> Tensor:
    graph, shape = node.graph, node.shape(0)
    size = math.prod(shape)
    require(shape and size, "its input must have an axis, and elements")
    flat = node.tensor(0).reshaped((size,)).read(graph)
    flags = broadcast(graph, "nonzero", lambda x: cast(not_equal(x, 0), "int32"), [flat])
    totals = RunningSum(0, exclusive=False, reverse=False).apply(graph, flags)
    # Zeros all go to one spare place at the end.
    targets = broadcast(graph, "nonzero", lambda f, n: where(f > 0, n - 1, size), [flags, totals])
    blank, places = constant(np.zeros(size + 1, np.int32)), constant(np.arange(size, dtype="i4"))
    found = graph.emit(relax.op.scatter_elements(blank, targets, places, 0))

    def element(index: Index, place: Any, stride: Any, extent: Any) -> Element:
        return cast(place(index[1]) // stride(index[0]) % extent(index[0]), "int64")

    tables = np.array([strides_of(shape), shape], np.int32)
    positions = generate(graph, "nonzero", (len(shape), size), element, found, *tables)
    count = generate(graph, "count", (1,), lambda _, total: total(size - 1), totals)
    return _positions(node, positions, count, axis=1)


def _positions(node: Node, positions: Value, count: Value, axis: int) -> Tensor:
    result = Tensor.of(positions)
    length = Length(result.shape[axis], count, node.type)
    node.scope.lengths[result] = Counted(length, axis, are_positions=True)
    return result
