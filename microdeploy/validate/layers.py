"""Finds the first function whose result differs from its operator's in a reference.

One operator may take several functions, and only some of them hold a tensor of the model file. So
an operator is wrong when no function holds its result, although one of the right size should.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from microdeploy.device.tracer import Trace
from microdeploy.metadata import Function
from microdeploy.validate.comparison import Difference, compare, nearest
from microdeploy.validate.pairings import Pairing, best_pairings, operators_of
from microdeploy.validate.references import Expected

# A few times the last bit of a float.
_SHARE_OF_THE_TERMS = 1e-6
# Such a value only hides an element from a softmax, and is in no sum.
_LEAST_MASK = 1e4
_LEAST_DISORDER = 0.2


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
class Compared:
    pairing: Pairing
    # By sample.
    differences: dict[int, Difference]
    # Whether it has the right values, in an order that we cannot follow.
    is_shuffled: bool

    @property
    def wrong_elements(self) -> int:
        return sum(item.wrong_elements for item in self.differences.values())


def compare_pairings(
    functions: Sequence[Function], traces: list[Trace], expected: Expected
) -> list[Compared]:
    return [
        _compared(item, traces, expected, _float_allowance(functions, item, expected))
        for item in best_pairings(functions, traces, expected)
    ]


def layer_results(
    functions: Sequence[Function], compared: list[Compared]
) -> tuple[LayerResult, ...]:
    """In the order in which the functions run."""
    chosen = {item.pairing.key[0]: item for item in compared if not item.wrong_elements}
    chosen |= {item.pairing.key[0]: item for item in _culprits(functions, compared)}
    return tuple(_result(function, chosen.get(index)) for index, function in enumerate(functions))


def first_difference(layers: tuple[LayerResult, ...], has_state: bool) -> LayerResult | None:
    """State can carry a late function's fault into an early one, in a later sample."""
    differing = [layer for layer in layers if layer.verdict == "differs"]
    return min(differing, key=lambda layer: (layer.sample or 0) * has_state, default=None)


def _float_allowance(functions: Sequence[Function], pairing: Pairing, expected: Expected) -> float:
    """A tensor may cancel to nearly nothing, in one sample or in all, and its rounding does not."""
    if pairing.dtype.kind != "f":
        return 0
    function = functions[pairing.key[0]]
    read = {(item.place.buffer or "").partition(".")[0] for item in function.inputs}
    writers = [f for f in functions if any(item.place.buffer in read for item in f.outputs)]
    operators = {operator for item in (function, *writers) for operator in operators_of(item)}
    kept = expected.intermediates[0]
    terms = (np.abs(x) for op in operators for x in kept.get(op, ()) if x.dtype.kind == "f")
    largest = max((float(x[x < _LEAST_MASK].max(initial=0)) for x in terms), default=0)
    own = max(expected.tolerance.allowed(tensor) for tensor in pairing.tensors(expected))
    return max(own, _SHARE_OF_THE_TERMS * largest)


def _compared(
    pairing: Pairing, traces: list[Trace], expected: Expected, allowance: float
) -> Compared:
    tolerance, sides = replace(expected.tolerance, relative=0, absolute=allowance), {}
    for sample, trace in enumerate(traces):
        if (actual := trace.get(pairing.key)) is not None:
            views = [pairing.view(run, sample) for run in (expected, *expected.others)]
            sides[sample] = np.where(np.ma.getmaskarray(actual), views[0], actual.data), views

    def difference(actual: np.ndarray, views: list[np.ndarray]) -> Difference:
        return compare(actual, nearest(actual, views), tolerance)

    differences = {sample: difference(*side) for sample, side in sides.items()}
    wrong = sum(item.wrong_elements for item in differences.values())
    # Sorting would also hide a few wrong elements among many right ones.
    disorder = max(pairing.misfit, wrong / (pairing.positions.size * len(sides)))
    is_shuffled = (
        expected.channels_first
        and bool(wrong)
        and disorder >= _LEAST_DISORDER
        and not any(
            difference(np.sort(actual, None), [np.sort(x, None) for x in views]).wrong_elements
            for actual, views in sides.values()
        )
    )
    return Compared(pairing, differences, is_shuffled)


def absorbed_operators(functions: Sequence[Function]) -> set[int]:
    """Their results may exist only inside the function of a later operator."""
    return {operator for function in functions for operator in operators_of(function)[:-1]}


def _culprits(functions: Sequence[Function], compared: list[Compared]) -> list[Compared]:
    absorbed = absorbed_operators(functions)
    right = [item.pairing for item in compared if item.is_shuffled or not item.wrong_elements]
    found, explained = {item.place for item in right}, {item.key for item in right}
    suspects: dict[tuple[int, int], list[Compared]] = {}
    for item in compared:
        key, place = item.pairing.key, item.pairing.place
        if place not in found and key not in explained and place[0] not in absorbed:
            suspects.setdefault(place, []).append(item)
    return [
        min(group, key=lambda item: (item.wrong_elements, -item.pairing.key[0]))
        for group in suspects.values()
    ]


def _result(function: Function, compared: Compared | None) -> LayerResult:
    name, ops = function.name, [op.as_dict() for op in function.source_ops]
    if compared is None:
        return LayerResult(name, ops, "unchecked")
    differences = compared.differences
    if wrong := [sample for sample, item in differences.items() if item.wrong_elements]:
        worst = differences[wrong[0]]
        kept = function.kept_channels
        if kept and function.outputs[compared.pairing.key[1]].shape[-1:] == [len(kept)]:
            # As the model file counts them.
            worst = replace(worst, index=(*worst.index[:-1], kept[worst.index[-1]]))
        return LayerResult(name, ops, "differs", wrong[0], worst)
    sample = max(differences, key=lambda sample: differences[sample].error)
    return LayerResult(name, ops, "agrees", sample, differences[sample])
