"""Lets an operator do the work of those before it, such as a convolution that of a PAD.

Each fold converts the operator anew from an earlier tensor. What it leaves unread is dropped
with the rest of the dead code, and what others still read stays.
"""

from dataclasses import replace

import numpy as np
import tflite

from microdeploy.frontend.tflite.plugin_operators import is_offered
from microdeploy.frontend.tflite.reader import Tensor
from microdeploy.frontend.tflite.registry import Node, convert
from microdeploy.ops.formulas import Operand, elementwise, reshaped
from microdeploy.ops.graph import GraphBuilder, shape_of
from microdeploy.program import Shape

Producers = dict[int, Node]

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_VIEWS = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")
_BYTES = ("int8", "uint8")
# Those that the converter leaves in float in an int8 model.
_FLOAT_FUNCTIONS = ("CEIL", "COS", "ELU", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQRT", "SQUARE")


def fold(node: Node, producers: Producers) -> Operand | None:
    """The result of `node`, if a fold applies to it."""
    if node.operator.type == "BATCH_TO_SPACE_ND":
        return _dilated(node, producers)
    if node.operator.type == "QUANTIZE":
        return _float_detour(node, producers)
    if node.operator.type in _CONVOLUTIONS and _is_simple(node):
        padded = _with_padding(node, node.tensor(0), producers)
        return convert(padded)[0] if padded else None
    return None


def _float_detour(quantize: Node, producers: Producers) -> Operand | None:
    """DEQUANTIZE, functions of one variable and QUANTIZE are a table, which needs no FPU."""
    steps, node = [quantize], producers.get(quantize.tensor(0).index)
    while node and node.operator.type in _FLOAT_FUNCTIONS and len(steps) <= len(producers):
        steps.insert(0, node)
        node = producers.get(node.tensor(0).index)
    if not (node and node.operator.type == "DEQUANTIZE") or node.is_constant(0):
        return None
    steps.insert(0, node)
    if any(t.dtype not in _BYTES or t.scales.size != 1 for t in (node.tensor(0), quantize.output)):
        return None
    if any(is_offered(step.operator, step.scope.conversion.options) for step in steps):
        return None

    def table(values: np.ndarray) -> np.ndarray:
        for step in steps:
            (values,) = convert(replace(step, values=(values,)))
        return values

    sources = tuple(source for step in steps for source in step.graph.sources)
    graph = GraphBuilder(quantize.graph.blocks, sources)
    return elementwise(graph, steps[-2].operator.type.lower(), table, node.value(0))


def _dilated(to_space: Node, producers: Producers) -> Operand | None:
    """SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND are one dilated convolution."""
    conv, views_after = _behind_views(to_space.tensor(0), producers)
    if not (conv and conv.operator.type in _CONVOLUTIONS and _is_simple(conv)):
        return None
    to_batch, views_before = _behind_views(conv.tensor(0), producers)
    if not (to_batch and to_batch.operator.type == "SPACE_TO_BATCH_ND"):
        return None
    steps = ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")
    is_dense = all(conv.option(name, 1) == 1 for name in steps)
    # A hybrid layer scales each image of its batch apart, so the rearrangement shows.
    is_hybrid = conv.tensor(0).dtype == "float32" != conv.tensor(1).dtype
    is_known = all(node.is_constant(i) for node in (to_batch, to_space) for i in (1, 2))
    if is_hybrid or not (is_dense and is_known and conv.option("padding") == tflite.Padding.VALID):
        return None
    block = to_batch.array(1).ravel()
    if not np.array_equal(block, to_space.array(1).ravel()) or not _same_zero(to_batch, conv):
        return None
    border = (to_batch.array(2) - to_space.array(2)).reshape(-1, 2)
    shape, batched = to_batch.shape(0), shape_of(to_batch.scope.values[to_batch.output.index])
    convolved = shape_of(conv.scope.values[conv.output.index])
    # A one-dimensional convolution has a unit axis that the other two operators do not see.
    for unit in (1, 2) if len(shape) == 3 else (None,):
        if (_insert(batched, unit), _insert(to_space.shape(0), unit)) == (conv.shape(0), convolved):
            break
    else:
        return None
    if unit is not None:
        block, border = np.insert(block, unit - 1, 1), np.insert(border, unit - 1, 0, axis=0)
    if len(block) != 2 or border.min() < 0 or to_batch.is_constant(0):
        return None
    members = [to_batch, *views_before, *views_after, to_space]
    dilation = {"dilation_h_factor": int(block[0]), "dilation_w_factor": int(block[1])}
    dilated = _reading(conv, to_batch, _insert(shape, unit), border, members, dilation)
    if not _border_is_read(dilated):
        return None
    result = convert(_with_padding(dilated, to_batch.tensor(0), producers) or dilated)[0]
    kept = [extent for axis, extent in enumerate(shape_of(result)) if axis != unit]
    return dilated.graph.reshape(result, kept)


def _with_padding(conv: Node, source: Tensor, producers: Producers) -> Node | None:
    """`conv`, whose input holds the elements of `source`, doing the work of a PAD before it."""
    pad, views = _behind_views(source, producers)
    if not (pad and pad.operator.type in ("PAD", "PADV2") and pad.is_constant(1)):
        return None
    zero = pad.output.zero_point if pad.output.is_quantized else 0
    is_zero = not pad.has(2) or (pad.is_constant(2) and (pad.array(2) == zero).all())
    if pad.is_constant(0) or not (is_zero and _same_zero(pad, conv)):
        return None
    # The views may only add and remove unit axes, none of which is padded.
    borders = pad.array(1).reshape(-1, 2)
    padded = pad.shape(0) + borders.sum(axis=1)
    axes = [axis for axis, extent in enumerate(conv.shape(0)) if extent != 1]
    if [conv.shape(0)[axis] for axis in axes] != list(padded[padded != 1]):
        return None
    border = np.zeros((4, 2), int)
    border[axes] = borders[padded != 1]
    if border[[0, 3]].any() or border.min() < 0 or 0 in pad.shape(0):
        return None
    shape = tuple(map(int, conv.shape(0) - border.sum(axis=1)))
    result = _reading(conv, pad, shape, border[1:3], [pad, *views], {})
    return result if _border_is_read(result) else None


def _reading(
    conv: Node, first: Node, shape: Shape, border: np.ndarray, members: list[Node], options: dict
) -> Node:
    """`conv` on the input of `first`, with more border, and standing for `members` as well."""
    sources = tuple(source for node in (conv, *members) for source in node.graph.sources)
    graph = GraphBuilder(conv.graph.blocks, sources)
    total = np.add(conv.option("border", ((0, 0), (0, 0))), border).tolist()
    operator = replace(conv.operator, options={**conv.operator.options, **options, "border": total})
    values = (reshaped(graph, first.value(0), shape), *conv.values[1:])
    return replace(conv, operator=operator, values=values, graph=graph)


def _border_is_read(conv: Node) -> bool:
    """Kernels expect every window to touch the input, and SAME padding adds a border too."""
    dilation = (conv.option("dilation_h_factor", 1), conv.option("dilation_w_factor", 1))
    reach = (np.array(conv.shape(1)[1:3]) - 1) * dilation
    is_valid = conv.option("padding") == tflite.Padding.VALID
    return is_valid and bool((np.max(conv.option("border"), axis=1) <= reach).all())


def _is_simple(conv: Node) -> bool:
    return conv.is_constant(1) and len(conv.shape(0)) == len(conv.shape(1)) == 4


def _same_zero(writer: Node, conv: Node) -> bool:
    return len({t.zero_point for t in (writer.tensor(0), writer.output, conv.tensor(0))}) == 1


def _behind_views(tensor: Tensor, producers: Producers) -> tuple[Node | None, list[Node]]:
    views: list[Node] = []
    node = producers.get(tensor.index)
    while node and node.operator.type in _VIEWS and len(views) < len(producers):
        views.append(node)
        node = producers.get(node.tensor(0).index)
    return node, views


def _insert(shape: Shape, unit: int | None) -> Shape:
    return shape if unit is None else (*shape[:unit], 1, *shape[unit:])
