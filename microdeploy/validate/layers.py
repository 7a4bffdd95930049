"""Finds the first function whose result differs from its operator's in a reference.

One operator may take several functions, and only some of them hold a tensor of the model file. So
an operator is wrong when no function holds its result, although one of the right size should.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any, Literal

import numpy as np

from microdeploy.device.tracer import Trace
from microdeploy.metadata import Function
from microdeploy.validate.comparison import Difference, compare
from microdeploy.validate.references import Expected


@dataclass(frozen=True)
class LayerResult:
    function: str
    source_ops: list[dict[str, Any]]
    # A function is unchecked if the reference has no tensor for it.
    verdict: Literal["agrees", "differs", "unchecked"]
    # The first sample that differs, or else the one with the largest error, and its worst element.
    sample: int | None = None
    difference: Difference | None = None


@dataclass(frozen=True)
class _Pairing:
    """An output of a function against a result of an operator."""

    function: int
    output: int
    operator: int
    result: int
    # By sample.
    differences: dict[int, Difference]

    @property
    def wrong_elements(self) -> int:
        return sum(item.wrong_elements for item in self.differences.values())


def compare_layers(
    functions: Sequence[Function], traces: list[Trace], expected: Expected
) -> tuple[LayerResult, ...]:
    """In the order in which the functions run."""
    pairings = [
        pairing
        for index, output in sorted({key for trace in traces for key in trace})
        for pairing in _pairings(functions, index, output, traces, expected)
    ]
    agreeing = [pairing for pairing in pairings if not pairing.wrong_elements]
    chosen = {pairing.function: pairing for pairing in agreeing}
    chosen |= {pairing.function: pairing for pairing in _culprits(functions, pairings, agreeing)}
    return tuple(_result(function, chosen.get(index)) for index, function in enumerate(functions))


def first_difference(layers: tuple[LayerResult, ...], has_state: bool) -> LayerResult | None:
    """State can carry a late function's fault into an early one, in a later sample."""
    differing = [layer for layer in layers if layer.verdict == "differs"]
    return min(differing, key=lambda layer: (layer.sample or 0) * has_state, default=None)


def _operators(function: Function) -> list[int]:
    """None inside a loop or branch, where a reference keeps nothing."""
    ops = function.source_ops
    return [] if any(op.subgraph for op in ops) else sorted(op.index for op in ops)


def _pairings(
    functions: Sequence[Function], index: int, output: int, traces: list[Trace], expected: Expected
) -> Iterator[_Pairing]:
    found: dict[tuple[int, int, int], dict[int, Difference]] = {}
    for sample, (trace, tensors) in enumerate(zip(traces, expected.intermediates, strict=False)):
        if (actual := trace.get((index, output))) is None:
            continue
        for operator in _operators(functions[index]):
            for result, tensor in enumerate(tensors.get(operator, [])):
                for number, view in enumerate(_views(tensor, actual, functions[index], expected)):
                    computed = np.where(np.ma.getmaskarray(actual), view, actual.data)
                    difference = compare(computed, view, expected.tolerance)
                    found.setdefault((operator, result, number), {})[sample] = difference
    for (operator, result, _), differences in found.items():
        yield _Pairing(index, output, operator, result, differences)


def _views(
    tensor: np.ndarray, actual: np.ndarray, function: Function, expected: Expected
) -> Iterator[np.ndarray]:
    """A reference's tensor in each form in which the device may hold it."""
    if (tensor.dtype, actual.dtype) == (np.uint8, np.int8):
        tensor = (tensor ^ 0x80).view(np.int8)
    kept, channels = function.kept_channels or [0], function.source_channels or 1
    if tensor.dtype != actual.dtype or tensor.size * len(kept) != actual.size * channels:
        return iter(())
    # A channels-first model is channels-last inside.
    layouts = [tensor, *([np.moveaxis(tensor, 1, -1)] if tensor.ndim > 2 else [])]
    if expected.reference.startswith("ONNX"):
        # Its transposes wait until a reader needs them, and a reshape may stand on either side.
        own, held = tensor.squeeze(), tensor.reshape(*actual.shape[:-1], -1).squeeze()
        layouts = [own.transpose(order) for order in permutations(range(own.ndim))]
        for axes in permutations(range(held.ndim)):
            layouts.append(tensor.reshape(held.transpose(axes).shape).transpose(np.argsort(axes)))
    return (layout.reshape(-1, channels)[:, kept].reshape(actual.shape) for layout in layouts)


def _culprits(
    functions: Sequence[Function], pairings: list[_Pairing], agreeing: list[_Pairing]
) -> list[_Pairing]:
    operators = list(map(_operators, functions))
    # Their results exist only inside the function of a later operator.
    absorbed = {operator for listed in operators for operator in listed[:-1]}
    found = {(pairing.operator, pairing.result) for pairing in agreeing}
    explained = {(pairing.function, pairing.output) for pairing in agreeing}
    suspects: dict[tuple[int, int], list[_Pairing]] = {}
    for pairing in pairings:
        result = pairing.operator, pairing.result
        is_settled = result in found or (pairing.function, pairing.output) in explained
        if not is_settled and pairing.operator not in absorbed:
            suspects.setdefault(result, []).append(pairing)
    return [
        min(group, key=lambda pairing: (pairing.wrong_elements, -pairing.function))
        for group in suspects.values()
    ]


def _result(function: Function, pairing: _Pairing | None) -> LayerResult:
    name, ops = function.name, [op.as_dict() for op in function.source_ops]
    if pairing is None:
        return LayerResult(name, ops, "unchecked")
    differences = pairing.differences
    if wrong := [sample for sample, item in differences.items() if item.wrong_elements]:
        worst = differences[wrong[0]]
        kept = function.kept_channels
        if kept and function.outputs[pairing.output].shape[-1:] == [len(kept)]:
            # As the model file counts them.
            worst = replace(worst, index=(*worst.index[:-1], kept[worst.index[-1]]))
        return LayerResult(name, ops, "differs", wrong[0], worst)
    sample = max(differences, key=lambda sample: differences[sample].error)
    return LayerResult(name, ops, "agrees", sample, differences[sample])
