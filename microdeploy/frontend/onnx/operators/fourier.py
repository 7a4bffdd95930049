"""Fourier transforms. A tensor's last axis holds a real number, or the parts of a complex one."""

import math
from typing import Any

from microdeploy.frontend.onnx.node import Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tensors import Tensor
from microdeploy.ops import spectra
from microdeploy.ops.elements import Element
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.fourier import LONGEST
from microdeploy.ops.graph import Value, shape_of


@converts("DFT")
def transform(node: Node) -> Tensor:
    shape, parts = node.shape(0), _parts(node)
    axis = node.axis(node.attribute("axis", 1) if node.opset < 20 else int(node.number(2, -2)))
    require(axis < len(shape) - 1, "its axis is the last, which holds the parts of its numbers")
    inverse, onesided = (bool(node.attribute(name)) for name in ("inverse", "onesided"))
    length = int(node.number(1, 2 * (shape[axis] - 1) if inverse and onesided else shape[axis]))
    outer = [other for other in range(len(shape) - 1) if other != axis]
    order = (*outer, axis, len(shape) - 1)
    rows = node.tensor(0).transposed(order).reshaped((1, -1, shape[axis] * parts))
    result = _transformed(node, rows.read(node.graph), length, inverse, onesided)
    sizes = (*(shape[other] for other in outer), -1, 1 if inverse and onesided else 2)
    return Tensor.of(result).reshaped(sizes).restored(order)


@converts("STFT")
def short_time_transform(node: Node) -> Tensor:
    shape, graph = node.shape(0), node.graph
    require(len(shape) == 3, "its signal must have three axes")
    (batch, samples, _), parts, step = shape, _parts(node), int(node.number(1))
    length = int(node.number(3, math.prod(node.shape(2)) if node.has(2) else samples))
    require(step > 0, f"its frame_step is {step:,}")
    require(0 < length <= samples, f"its frames of {length:,} do not fit {samples:,} samples")
    require(
        not node.has(2) or node.shape(2) == (length,), f"its window must hold {length:,} values"
    )
    frames, step = (samples - length) // step + 1, min(step, samples)

    def element(index: Index, signal: Any, window: Any = None) -> Element:
        _, row, at = index
        sample = signal(row // frames, row % frames * step + at // parts, at % parts)
        return sample * window(at // parts) if window else sample

    inputs = [node.value(at) for at in (0, 2) if node.has(at)]
    rows = generate(graph, "frames", (1, batch * frames, length * parts), element, *inputs)
    result = _transformed(node, rows, length, False, bool(node.attribute("onesided", 1)))
    return Tensor.of(result).reshaped((batch, frames, shape_of(result)[-1] // 2, 2))


def _parts(node: Node) -> int:
    shape = node.shape(0)
    require(node.dtype(0) == "float32", "supported only for float32")
    require(len(shape) > 1 and shape[-1] in (1, 2), "its last axis must have 1 or 2 elements")
    require(0 not in shape, "its input is empty")
    return shape[-1]


def _transformed(node: Node, rows: Value, length: int, inverse: bool, onesided: bool) -> Value:
    graph, is_real = node.graph, node.shape(0)[-1] == 1
    require(0 < length <= LONGEST, f"its length is {length:,}, and must be from 1 to {LONGEST:,}")
    if onesided:
        require(is_real != inverse, f"with onesided, it takes {('real', 'complex')[inverse]} input")
        return (spectra.real_signal if inverse else spectra.half_spectrum)(graph, rows, length)
    if is_real and not inverse and length % 2 == 0:
        return spectra.whole_spectrum(graph, spectra.half_spectrum(graph, rows, length), length)
    rows = spectra.as_complex(graph, rows) if is_real else rows
    return spectra.complex_transform(graph, rows, length, inverse)
