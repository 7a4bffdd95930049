"""Finds the rows of a model's first input, and has the graph read it channels last."""

import math
from dataclasses import replace
from typing import Any

import tvm
from tvm import relax, topi

from microdeploy.errors import InputError
from microdeploy.ops.conv import Conv
from microdeploy.ops.graph import (
    GraphBuilder,
    Model,
    Value,
    bindings,
    constant,
    constant_data,
    shape_of,
)
from microdeploy.ops.layer import SlidingLayer, is_call_to, layer_of
from microdeploy.ops.lookup import Lookup
from microdeploy.ops.moves import channels_last, inverse, transposed
from microdeploy.ops.quantize import Quantize
from microdeploy.passes.folds.operators import operators_to_layers
from microdeploy.passes.patterns import order_of, with_operands
from microdeploy.passes.rewriting import rewrite
from microdeploy.program import Port, Shape

# For each axis of a value, the axis of the input that it is, if any.
_Axes = tuple[int | None, ...]
# TVM's kind of operator in which each result comes from one element.
_INJECTIVE = 2
_SCALINGS = [f"relax.{name}" for name in ("add", "subtract", "multiply", "divide", "astype")]


def with_streamed_input(model: Model) -> Model:
    """The input keeps its shape in the graph, but its bytes are in the order of `row_shape`."""
    if not model.inputs or not model.inputs[0].bytes:
        raise InputError("--stream-input needs a first input, and one that is not empty.")
    port = _with_rows(model.inputs[0], operators_to_layers(model.module)["main"])
    module = rewrite(model.module, _Reader(model.module, port).visit)
    return replace(model, module=module, inputs=(port, *model.inputs[1:]))


def _with_rows(port: Port, main: Any) -> Port:
    shape, (channel_axis, unfolded) = port.shape, _first_use(main)
    is_picture = len(shape) == 4 and shape[1] == 3 and shape[3] > 4
    is_first = is_picture if channel_axis is None else channel_axis == 1
    is_first = is_first and len(shape) > 2 and shape[1] > 1
    if is_first:
        shape = tuple(shape[axis] for axis in channels_last(len(shape)))
    if len(shape) == 4 and shape[0] > 1:
        shape = (shape[0] * shape[1], *shape[2:])
    if len(_without_batch(shape)) < 2:
        shape = unfolded or shape
    shape = _without_batch(shape)
    rows = shape if len(shape) > 1 else (1, math.prod(shape))
    return replace(port, row_shape=rows, is_channels_first=is_first)


def _without_batch(shape: Shape) -> Shape:
    return shape[next((axis for axis, n in enumerate(shape) if n > 1), len(shape)) :]


def _first_use(main: Any) -> tuple[int | None, Shape | None]:
    """The axis that the first window takes for its channels; or the shape it is reshaped to."""
    data = main.params[0]
    axes: dict[Value, _Axes] = {data: tuple(range(len(shape_of(data))))}
    unfolded = None
    for binding in bindings(main):
        value, result = binding.value, binding.var
        read = next((item for item in relax.analysis.free_vars(value) if item in axes), None)
        if read is None or not isinstance(result.ty, relax.TensorType):
            continue
        layer, _ = layer_of(value) or (None, [])
        before, after = shape_of(read), shape_of(result)
        if isinstance(layer, SlidingLayer):
            if not (isinstance(layer, Conv) and layer.kind == "dense"):
                # A lone channel has no place of its own, and is as good as last.
                return (-1 if axes[read][-1] is None else axes[read][-1]), unfolded
        elif is_call_to(value, "relax.permute_dims"):
            axes[result] = tuple(axes[read][axis] for axis in order_of(value))
        elif not is_call_to(value, "relax.reshape", "relax.squeeze", "relax.expand_dims"):
            axes |= {result: axes[read]} if len(before) == len(after) else {}
        elif [n for n in before if n > 1] == [n for n in after if n > 1]:
            kept = (axis for axis, n in zip(axes[read], before, strict=True) if n > 1)
            axes[result] = tuple(next(kept) if n > 1 else None for n in after)
        elif math.prod(after) == math.prod(shape_of(data)):
            axes[result], unfolded = (None,) * len(after), unfolded or after
    return None, None


class _Reader:
    """Puts the input back in the file's layout, after any quantising and scaling that it gets.

    The folds then cancel that against the transposes and reshapes of the first layers.
    """

    def __init__(self, module: tvm.IRModule, port: Port) -> None:
        self.data, self.port = module["main"].params[0], port
        self.annotated = relax.transform.AnnotateTIROpPattern()(module)
        self.restored: Value = None
        # For values in the file's layout: the same by rows.
        self.by_rows: dict[Value, Value] = {}

    def visit(self, graph: GraphBuilder, _: Value, value: Value) -> Value | None:
        if self.data in set(relax.analysis.free_vars(value)):
            if self.restored is None:
                plain = GraphBuilder(graph.blocks)
                rows = plain.reshape(self.data, (1, *self.port.row_shape))
                self.restored = self._restore(plain, rows)
            value = graph.blocks.normalize(self._substituted(value))
            scaled = self._scaled(graph, value)
            return graph.emit(value) if scaled is None else scaled
        return self._scaled(graph, value)

    def _restore(self, graph: GraphBuilder, rows: Value) -> Value:
        shape, value = self.port.shape, rows
        if self.port.is_channels_first:
            order = channels_last(len(shape))
            value = graph.reshape(rows, [shape[axis] for axis in order])
            value = transposed(graph, value, inverse(order))
        if (value := graph.reshape(value, shape)) is not rows:
            self.by_rows[value] = rows
        return value

    def _scaled(self, graph: GraphBuilder, value: Value) -> Value | None:
        layer, operands = layer_of(value) or (None, [])
        if isinstance(layer, Lookup | Quantize) and operands[0] in self.by_rows:
            rows = self.by_rows[operands[0]]
            result = replace(layer, input_shape=shape_of(rows)).emit(graph, rows)
        elif is_call_to(value, *_SCALINGS) and shape_of(value) == self.port.shape:
            operands = [self.by_rows.get(item, _scalar(item)) for item in value.args]
            if any(item is None for item in operands) or not self.by_rows.keys() & set(value.args):
                return None
            result = with_operands(graph, value, *operands)
        elif self._is_elementwise_loop(value):
            # Its shape is fixed. Between two reshapes that TVM can fuse with it, it has rows.
            data, *rest = value.args[1].fields
            rows = self.by_rows[data]
            fields = relax.Tuple([_fusable_reshape(graph, rows, self.port.shape), *rest])
            result = graph.emit(tvm.ir.Call(value.op, [value.args[0], fields], None, value.ty_args))
            result = _fusable_reshape(graph, result, shape_of(rows))
        else:
            return None
        return self._restore(GraphBuilder(graph.blocks), result)

    def _is_elementwise_loop(self, value: Value) -> bool:
        """Of the input, in a shape that hides its rows."""
        shape, rows = self.port.shape, self.port.row_shape[0]
        if self.port.is_channels_first or rows == 1 or shape[:2] == (1, rows):
            return False
        return (
            is_call_to(value, "relax.call_tir")
            and int(self.annotated[value.args[0].name_hint].attrs["op_pattern"]) <= _INJECTIVE
            and any(item in self.by_rows for item in list(value.args[1].fields)[:1])
            and isinstance(value.ty, relax.TensorType)
            and shape_of(value) == shape
        )

    def _substituted(self, value: Value) -> Value:
        if isinstance(value, tvm.ir.Tuple):
            return relax.Tuple(list(map(self._substituted, value.fields)))
        if isinstance(value, tvm.ir.Call):
            arguments = list(map(self._substituted, value.args))
            return tvm.ir.Call(value.op, arguments, value.attrs, value.ty_args)
        return self.restored if value.same_as(self.data) else value


def _fusable_reshape(graph: GraphBuilder, value: Value, shape: Shape) -> Value:
    return graph.compute("reshape", lambda data: topi.reshape(data, shape), value)


def _scalar(value: Value) -> Value | None:
    array = constant_data(value)
    return constant(array.reshape(())) if array is not None and array.size == 1 else None
