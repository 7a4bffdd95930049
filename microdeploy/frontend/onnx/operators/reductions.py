"""Operators that gather whole axes into one number: sums, means, extremes and softmax."""

import math
from dataclasses import replace
from typing import Any

from tvm import relax, te, tirx

from microdeploy.frontend.onnx.node import Item, Node, converts
from microdeploy.frontend.onnx.operators.pooling import average, whole_axes
from microdeploy.frontend.onnx.rounding import (
    rounding_graph,
    rounding_of,
)
from microdeploy.frontend.onnx.tensors import Tensor, elementwise
from microdeploy.ops.elements import divide, saturate
from microdeploy.ops.fixed_point import quantize_multiplier, requantize
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.graph import Value, dtype_of, shape_of
from microdeploy.ops.ranking import top_positions
from microdeploy.ops.reduction import product, reduce_axes
from microdeploy.ops.softmax import Softmax

_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
# The integer softmax has room for the sum of this many exponentials, by the type of its result.
_LONGEST_SOFTMAX = {"int8": 511, "int16": 4095}


@converts(_REDUCTIONS)
def reduce(node: Node) -> Item:
    data, graph, listed = node.tensor(0), node.graph, node.integers(1, "axes")
    if not data.shape or (not listed and node.attribute("noop_with_empty_axes")):
        return data
    axes = {node.axis(axis) for axis in listed or range(len(data.shape))}
    shape = [1 if axis in axes else n for axis, n in enumerate(data.shape)]
    if not node.attribute("keepdims", 1):
        shape = [n for axis, n in enumerate(shape) if axis not in axes]
    order = data.order
    places = sorted(order.index(axis) for axis in axes)
    stored = data.transposed(order)
    kept = [1 if at in places else n for at, n in enumerate(stored.shape)]
    if (
        node.type == "ReduceMean"
        and data.dtype == "float32"
        and places[-1] - places[0] < len(places)
    ):
        return _mean(node, stored, places).reshaped(kept).restored(order).reshaped(shape)
    if not (stored.is_quantized and node.type in ("ReduceMax", "ReduceMin")):
        stored = stored.decoded(graph)
    result = _reduced(node, stored.stored(graph), tuple(places))
    return Tensor.of(result, stored.coding).reshaped(kept).restored(order).reshaped(shape)


def _reduced(node: Node, value: Value, axes: tuple[int, ...]) -> Value:
    dtype, count = dtype_of(value), math.prod(shape_of(value)[axis] for axis in axes)
    reducers = {"ReduceMax": te.max, "ReduceMin": te.min, "ReduceProd": product}
    reducer = reducers.get(node.type, te.sum)
    if "float" in dtype and node.type in ("ReduceMax", "ReduceMin"):
        # TVM's own start from the largest finite number, which an infinity would not replace.
        pick, start = reducer, -math.inf if node.type == "ReduceMax" else math.inf
        reducer = te.comm_reducer(lambda a, b: pick(a, b), lambda _: tirx.const(start, dtype))

    def finish(total: Any) -> Any:
        if node.type != "ReduceMean":
            return total.astype(dtype)
        return total / count if "float" in dtype else divide(total, count)

    wide = "int32" if dtype == "bool" else dtype
    label = node.type.removeprefix("Reduce").lower()
    return node.graph.compute(label, lambda x: reduce_axes(x, axes, reducer, wide, finish), value)


def _mean(node: Node, data: Tensor, axes: list[int]) -> Tensor:
    """Over neighbouring axes, that is a global average pool."""
    outer, inner = math.prod(data.shape[: axes[0]]), math.prod(data.shape[axes[-1] + 1 :])
    lengths = [data.shape[axis] for axis in axes]
    lengths = lengths if len(lengths) <= 2 else [math.prod(lengths)]
    rank = len(lengths) + 2
    image = data.reshaped((outer, *lengths, inner)).transposed((0, rank - 1, *range(1, rank - 1)))
    return average(node, image, whole_axes(lengths))


@converts("TopK")
def top(node: Node) -> list[Tensor]:
    graph, axis, count = (
        node.graph,
        node.axis(node.attribute("axis", -1)),
        int(node.array(1).item()),
    )
    data = node.tensor(0) if node.tensor(0).is_quantized else node.tensor(0).decoded(graph)
    order = (*(other for other in data.order if other != axis), axis)
    rows = keys = data.transposed(order).stored(graph)
    if not node.attribute("largest", 1):
        keys = elementwise(graph, "reverse", lambda x: -x if "float" in dtype_of(x) else ~x, rows)
    places = graph.compute("top_k", lambda source: top_positions(source, count), keys)

    def element(index: Index, read: Any, place: Any) -> Any:
        return read(*index[:-1], place(*index))

    values = Tensor.of(
        generate(graph, "gather", shape_of(places), element, rows, places), data.coding
    )
    indices = Tensor.of(graph.emit(relax.op.astype(places, "int64")))
    return [values.restored(order), indices.restored(order)]


@converts("LpNormalization")
def normalize(node: Node) -> Tensor:
    data, op = node.tensor(0), relax.op
    axis = data.order.index(node.axis(node.attribute("axis", -1)))
    value = data.transposed(data.order).read(node.graph)
    if node.attribute("p", 2) == 1:
        norm = op.sum(op.abs(value), axis, keepdims=True)
    else:
        norm = op.sqrt(op.sum(op.multiply(value, value), axis, keepdims=True))

    def scaled(x: Any, size: Any) -> Any:
        return tirx.if_then_else(size > 0, x / size, size)

    result = elementwise(node.graph, "normalize", scaled, value, node.graph.emit(norm))
    return Tensor.of(result).restored(data.order)


@converts("Softmax", "LogSoftmax")
def softmax(node: Node) -> Tensor:
    data, is_flat = node.tensor(0), node.opset < 13
    axis = node.axis(node.attribute("axis", 1 if is_flat else -1))
    if is_flat:
        data = data.reshaped((*data.shape[:axis], -1))
    order = (*(other for other in data.order if other != axis), axis)
    rows = data.transposed(order)
    if node.type == "LogSoftmax":
        result = Tensor.of(node.graph.compute("log_softmax", _log_softmax, rows.read(node.graph)))
    else:
        result = _integer_softmax(node, rows) or Tensor.of(
            node.graph.emit(relax.op.nn.softmax(rows.read(node.graph)))
        )
    return result.restored(order).reshaped(node.shape(0))


def _log_softmax(data: Any) -> Any:
    """Keeps the largest term out of the sum, where it would round a confident answer to 0."""
    *outer, length = data.shape
    zero, one = (tirx.const(number, data.dtype) for number in (0, 1))

    def over_row(name: str, reducer: Any, term: Any) -> Any:
        k = te.reduce_axis((0, length), "k")
        return te.compute(outer, lambda *i: reducer(term(data(*i, k), i), axis=k), name)

    top = over_row("top", te.max, lambda x, _: x)
    ties = over_row("ties", te.sum, lambda x, i: tirx.Select(tirx.EQ(x, top(*i)), one, zero))
    rest = over_row(
        "rest", te.sum, lambda x, i: tirx.Select(tirx.EQ(x, top(*i)), zero, te.exp(x - top(*i)))
    )

    def logarithm(*i: Any) -> Any:
        # Near 1 this is the series of log1p, which not every C library has.
        total, small = ties(*i) + rest(*i), rest(*i)
        series = small * (one - small * (one / 2 - small / 3))
        return tirx.if_then_else(total < 1.01, series, te.log(total))

    shift = te.compute(outer, logarithm, "shift")
    return te.compute(data.shape, lambda *i: data(*i) - top(*i[:-1]) - shift(*i[:-1]), "result")


def _integer_softmax(node: Node, rows: Tensor) -> Tensor | None:
    graph, target, length = rounding_graph(node), rounding_of(node), rows.shape[-1]
    if target is None or not rows.is_quantized or length > _LONGEST_SOFTMAX["int16"]:
        return None
    # The layer needs its input's step within these bounds, and gives 16 bits at most.
    if not 2**-26 < rows.scale < 16 or target.scale < 2**-16:
        return None
    layer = Softmax(input_shape=rows.shape, dtype="int8", scale=rows.scale, result_dtype="int8")
    stored = rows.signed(graph).stored(graph)
    is_native = (target.scale, target.zero_point) == (1 / 256, -128)
    if is_native and length <= _LONGEST_SOFTMAX["int8"]:
        return Tensor.of(layer.emit(graph, stored), target.coding)

    def rescale(share: Any) -> Any:
        value = requantize(
            share.astype("int32") + 2**15, *quantize_multiplier(2**-16 / target.scale)
        )
        return saturate(value + target.zero_point, "int8")

    shares = replace(layer, result_dtype="int16").emit(graph, stored)
    # This step fuses with any conversion to float, and the softmax must not look like a fallback.
    graph.sources = graph.sources[-1:]
    return Tensor.of(elementwise(graph, "requantize", rescale, shares), target.coding)


@converts("CumSum", "CumProd")
def accumulate(node: Node) -> Value:
    axis, is_sum = node.axis(int(node.array(1).item())), node.type == "CumSum"
    skipped, length = int(node.attribute("exclusive", 0)), node.shape(0)[axis]

    def definition(data: Any) -> Any:
        k = te.reduce_axis((0, length), "k")
        neutral = tirx.const(0 if is_sum else 1, node.dtype(0))

        def element(*index: Any) -> Any:
            at = index[axis]
            counts = k >= at + skipped if node.attribute("reverse") else k <= at - skipped
            term = tirx.Select(counts, data(*index[:axis], k, *index[axis + 1 :]), neutral)
            return (te.sum if is_sum else product)(term, axis=k)

        return te.compute(data.shape, element, "running")

    return node.graph.compute(node.type.lower(), definition, node.value(0))
