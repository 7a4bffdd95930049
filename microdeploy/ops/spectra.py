"""Float transforms of any length along the last axis, made of `Fourier` layers.

A complex row has twice as many elements as it has numbers.
"""

from collections.abc import Callable
from typing import Any

from microdeploy.model_files.limits import check_tensor
from microdeploy.ops.elements import Element, equal, libm, where
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.fourier import Fourier
from microdeploy.ops.graph import GraphBuilder, Value, shape_of


def complex_transform(graph: GraphBuilder, rows: Value, length: int, inverse: bool) -> Value:
    return _layer(graph, rows, signal="complex", length=length, inverse=inverse)


def half_spectrum(graph: GraphBuilder, rows: Value, length: int) -> Value:
    """Of real rows, the bins up to half the sampling rate."""
    if length % 2 == 0:
        return _layer(graph, rows, signal="real", length=length)
    whole = complex_transform(graph, as_complex(graph, rows), length, inverse=False)
    return _resized(graph, whole, length + 1)


def real_signal(graph: GraphBuilder, half: Value, length: int) -> Value:
    """The inverse of `half_spectrum`. Bins that are missing count as zero."""
    half = _resized(graph, half, 2 * (length // 2 + 1))
    if length % 2 == 0:
        return _layer(graph, half, signal="real", length=length, inverse=True)
    whole = complex_transform(graph, whole_spectrum(graph, half, length), length, inverse=True)
    return _along_rows(graph, "real_parts", whole, length, lambda at, read: read(2 * at))


def whole_spectrum(graph: GraphBuilder, half: Value, length: int) -> Value:
    """With the bins above half the sampling rate, which mirror those below."""

    def element(at: Element, read: Any) -> Element:
        mirrored = read(2 * (length - at // 2) + at % 2)
        above = where(equal(at % 2, 0), mirrored, -mirrored)
        return where(at < 2 * (length // 2 + 1), read(at), above)

    return _along_rows(graph, "mirror", half, 2 * length, element)


def as_complex(graph: GraphBuilder, rows: Value) -> Value:
    def element(at: Element, read: Any) -> Element:
        return where(equal(at % 2, 0), read(at // 2), 0.0)

    return _along_rows(graph, "as_complex", rows, 2 * shape_of(rows)[-1], element)


def magnitudes(graph: GraphBuilder, rows: Value) -> Value:
    def element(at: Element, read: Any) -> Element:
        re, im = read(2 * at), read(2 * at + 1)
        return libm("sqrt", re * re + im * im)

    return _along_rows(graph, "magnitude", rows, shape_of(rows)[-1] // 2, element)


def _layer(graph: GraphBuilder, rows: Value, **fields: Any) -> Value:
    layer = Fourier(input_shape=shape_of(rows), dtype="float32", **fields)
    check_tensor("its result", layer.output_shape, 4)
    return layer.emit(graph, rows)


def _resized(graph: GraphBuilder, rows: Value, size: int) -> Value:
    if (count := shape_of(rows)[-1]) == size:
        return rows
    return _along_rows(graph, "resize", rows, size, lambda at, x: where(at < count, x(at), 0.0))


def _along_rows(
    graph: GraphBuilder, name: str, rows: Value, size: int, formula: Callable[..., Element]
) -> Value:
    """`formula` gets a place in the new row, and a function that reads the old one."""

    def element(index: Index, read: Any) -> Element:
        return formula(index[-1], lambda at: read(*index[:-1], at))

    return generate(graph, name, (*shape_of(rows)[:-1], size), element, rows)
