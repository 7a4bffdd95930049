"""Judges a device's outputs, and the tensors inside, by a reference."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from microdeploy.device.tracer import Key, Trace, Wanted
from microdeploy.metadata import Function
from microdeploy.validate.comparison import Difference, compare, nearest
from microdeploy.validate.fetching import Fetcher
from microdeploy.validate.layers import (
    Compared,
    LayerResult,
    absorbed_operators,
    compare_pairings,
    first_difference,
    layer_results,
)
from microdeploy.validate.pairings import Pairing, operators_of
from microdeploy.validate.references import Expected, Job, Referee
from microdeploy.validate.references.child import RefusedError
from microdeploy.validate.references.runtime import Place
from microdeploy.validate.samples import Sample

# Above this, the device's tensor is another, or wrong, and no layer should be judged on it.
_MOST_MISFIT = 0.5
_NARROW = (np.int8, np.uint8, np.int16)
# The TFLite operators that we widen where the references' 32 bits might not do.
_WIDENED = (
    *("ADD", "ADD_N", "AVERAGE_POOL_2D", "BATCH_MATMUL", "CONV_2D", "CUMSUM", "DEPTHWISE_CONV_2D"),
    *("DIV", "FULLY_CONNECTED", "L2_NORMALIZATION", "LOGISTIC", "LOG_SOFTMAX", "MEAN", "MUL"),
    *("SOFTMAX", "SUB", "SUM", "SVDF", "TANH", "TRANSPOSE_CONV"),
)

# Runs every sample from a fresh start, and fetches the tensors that it is told to for each.
Device = Callable[[Callable[[int, list[Trace]], Wanted]], tuple[list[Sample], list[Trace]]]


@dataclass(frozen=True)
class Verdict:
    expected: Expected
    results: list[Sample]
    # For each sample, for each output.
    differences: list[list[Difference]]
    layers: tuple[LayerResult, ...]
    # Those that agree.
    pairings: list[Pairing]
    # How many samples were judged layer by layer on the device's own inputs.
    on_own_inputs: int = 0

    @property
    def wrong_samples(self) -> list[int]:
        """By their outputs."""
        rows = enumerate(self.differences)
        return [sample for sample, row in rows if any(item.wrong_elements for item in row)]

    @property
    def layers_agree(self) -> bool:
        return all(layer.verdict != "differs" for layer in self.layers)

    @property
    def passed(self) -> bool:
        return self.layers_agree and not self.wrong_samples


@dataclass(frozen=True)
class Judge:
    referee: Referee
    job: Job
    functions: Sequence[Function]
    device: Device
    # Whether to fetch every tensor of every inspected sample, however long that takes.
    is_thorough: bool = False
    has_state: bool = False

    def verdict(self, expected: Expected) -> Verdict:
        if expected.runtime is None:
            return self._plainly(expected)
        verdict, inspected = self._with_excuses(expected), set(self.job.inspected)
        wrong = verdict.wrong_samples
        if not (wrong and verdict.layers_agree and inspected.isdisjoint(wrong)):
            return verdict
        # Only a look inside can locate these, or excuse them. One real fault ends the search.
        inspected.update(wrong[: len(inspected) or 1])
        job = replace(
            self.job, inspected=range(max(inspected) + 1) if self.has_state else inspected
        )
        try:
            intermediates = self.referee.ask(expected.runtime, job).intermediates
        except RefusedError:
            return verdict
        return replace(self, job=job).verdict(replace(expected, intermediates=intermediates))

    def _with_excuses(self, expected: Expected) -> Verdict:
        """A difference stands unless the reference's own fault, or a near tie, explains it."""
        try:
            # No one tolerance for the whole of such a model is both sharp and fair.
            if expected.amplifies_ties and expected.tolerance.margins:
                return self._on_own_inputs(expected)
        except RefusedError as reason:
            return _with_refusal(
                self._plainly(self.referee.for_keeping(self.job, expected)), reason
            )
        verdict = self._plainly(expected)
        if verdict.passed:
            return verdict
        second = self.referee.second_opinion(self.job, expected)
        if second.runtime == expected.runtime:
            verdict = replace(verdict, expected=second)
        else:
            verdict = self._plainly(second)
        may_be_rounding = second.amplifies_ties or not (verdict.wrong_samples or second.is_exact)
        try:
            if may_be_rounding and not verdict.passed:
                verdict = self._on_own_inputs(second)
            return self._past_overflows(verdict)
        except RefusedError as reason:
            return _with_refusal(verdict, reason)

    def _past_overflows(self, verdict: Verdict) -> Verdict:
        """If the first difference is the reference's overflow, such operators are done in float."""
        expected, first = verdict.expected, first_difference(verdict.layers, has_state=True)
        if first is None:
            return verdict
        sources = [op for item in self.functions for op in item.source_ops if not op.subgraph]
        sums = {
            op.index: op.type
            for op in sources
            if op.type in _WIDENED
            and op.index not in self.job.in_float
            and any(x.dtype in _NARROW for x in expected.intermediates[0].get(op.index, ()))
        }
        for index in sorted(sums.keys() & {op["index"] for op in first.source_ops}):
            if self.referee.overflows(self.job, expected, index, sums[index]):
                alike = {other for other, type in sums.items() if type == sums[index]}
                judge = replace(self, job=replace(self.job, in_float=self.job.in_float | alike))
                note = (
                    f"The references overflow in #{index} {sums[index]}, so LiteRT computes each "
                    f"{sums[index]} in float."
                )
                real = self.referee.in_float(judge.job)
                real = replace(real, notes=(*expected.notes, note), skipped=expected.skipped)
                return judge._past_overflows(judge._on_own_inputs(real))
        return verdict

    def _plainly(self, expected: Expected) -> Verdict:
        results, traces = self.device(Fetcher(self.functions, expected, self.is_thorough))
        compared = compare_pairings(self.functions, traces, expected)
        return self._verdict(expected, results, _differences(results, expected), compared)

    def _on_own_inputs(self, expected: Expected) -> Verdict:
        """Gives the reference the device's tensors, so that each layer is judged on its own."""
        results, traces = self.device(Fetcher(self.functions, expected, is_thorough=True))
        verdict = self._given(expected, results, traces, absorbed_too=True)
        if verdict.passed or not absorbed_operators(self.functions):
            return verdict
        # A few elements that were rescaled may resemble what they were before, by chance.
        wary = self._given(expected, results, traces, absorbed_too=False)
        return wary if wary.passed else verdict

    def _given(
        self, expected: Expected, results: list[Sample], traces: list[Trace], absorbed_too: bool
    ) -> Verdict:
        assert expected.runtime
        to_give = partial(_to_give, self.functions, absorbed_too=absorbed_too)
        given = to_give(compare_pairings(self.functions, traces, expected))
        chosen = sorted(set(self.job.inspected).intersection(range(len(results))))
        samples, own = [self.job.samples[sample] for sample in chosen], expected
        shuffled: set[tuple[Key, Place]] = set()
        # Without the drift of earlier layers, later ones may be recognised.
        for _ in range(len(self.functions) + 1):
            tensors = [
                {
                    at: item.restored(traces[sample][item.key], own, sample)
                    for at, item in given.items()
                }
                for sample in chosen
            ]
            job = replace(self.job, samples=samples, inspected=range(len(chosen)), given=tensors)
            own = _in_place(self.referee.ask(expected.runtime, job), chosen, expected)
            compared = compare_pairings(self.functions, traces, own)
            shuffled |= {(c.pairing.key, c.pairing.place) for c in compared if c.is_shuffled}
            known = (c for c in compared if (c.pairing.key, c.pairing.place) not in shuffled)
            before, given = given, to_give(known)
            if _are_the_same(before, given):
                break
        differences = _differences(results, expected)
        if expected.amplifies_ties:
            sharper = _differences(results, own)
            differences = [sharper[n] if n in chosen else row for n, row in enumerate(differences)]
        verdict = self._verdict(expected, results, differences, compared)
        return replace(verdict, on_own_inputs=len(chosen) * expected.amplifies_ties)

    def _verdict(
        self,
        expected: Expected,
        results: list[Sample],
        differences: list[list[Difference]],
        compared: list[Compared],
    ) -> Verdict:
        agreeing = [item.pairing for item in compared if not item.wrong_elements]
        layers = layer_results(self.functions, compared)
        return Verdict(expected, results, differences, layers, agreeing)


def _with_refusal(verdict: Verdict, reason: RefusedError) -> Verdict:
    note = f"The reference could not run on the board's own tensors: {reason}."
    return replace(
        verdict, expected=replace(verdict.expected, notes=(*verdict.expected.notes, note))
    )


def _in_place(part: Expected, samples: list[int], whole: Expected) -> Expected:
    """The answer for some `samples`, among the others of `whole`."""
    outputs, intermediates = list(whole.outputs), list(whole.intermediates)
    for at, sample in enumerate(samples):
        outputs[sample], intermediates[sample] = part.outputs[at], part.intermediates[at]
    others = tuple(_in_place(other, samples, whole) for other in part.others)
    return replace(part, outputs=outputs, intermediates=intermediates, others=others)


def _differences(results: list[Sample], expected: Expected) -> list[list[Difference]]:
    runs = [run.outputs for run in (expected, *expected.others)]
    return [
        [
            compare(mine, nearest(mine, theirs), expected.tolerance.of_output(index))
            for index, (mine, *theirs) in enumerate(zip(*sample, strict=True))
        ]
        for sample in zip(results, *runs, strict=True)
    ]


def _to_give(
    functions: Sequence[Function], compared: Iterable[Compared], absorbed_too: bool
) -> dict[Place, Pairing]:
    """Of a function's operators, those whose result its own resembles most."""
    # Before an operator's last function, integers may only be close to its result.
    last = {op: index for index, function in enumerate(functions) for op in operators_of(function)}
    # So may those that a later operator has rescaled in the same function.
    absorbed = absorbed_operators(functions)

    def is_held(item: Compared) -> bool:
        (function, _), (operator, _) = item.pairing.key, item.pairing.place
        if item.wrong_elements or (operator in absorbed and not absorbed_too):
            return last[operator] == function and operator not in absorbed
        return last[operator] == function or item.pairing.dtype.kind == "f"

    def resembles(item: Compared) -> bool:
        # In a tensor that hardly varies, an error of one step is a large share of the variation.
        agrees = not item.wrong_elements and item.pairing.place[0] not in absorbed
        return agrees or item.pairing.misfit <= _MOST_MISFIT

    held = (item.pairing for item in compared if is_held(item) and resembles(item))
    least: dict[Key, float] = {}
    given: dict[Place, Pairing] = {}
    for pairing in sorted(held, key=lambda item: item.misfit):
        if pairing.misfit <= least.setdefault(pairing.key, pairing.misfit):
            given.setdefault(pairing.place, pairing)
    return given


def _are_the_same(first: dict[Place, Pairing], second: dict[Place, Pairing]) -> bool:
    return first.keys() == second.keys() and all(
        item.key == second[place].key and np.array_equal(item.positions, second[place].positions)
        for place, item in first.items()
    )
