"""Judges a device's outputs, and the tensors inside, by a reference."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from microdeploy.device.tracer import Key, Trace, Wanted
from microdeploy.metadata import Function
from microdeploy.validate.comparison import Difference, compare, nearest
from microdeploy.validate.layers import (
    Compared,
    LayerResult,
    absorbed_operators,
    compare_pairings,
    first_difference,
    layer_results,
)
from microdeploy.validate.pairings import Pairing, operators_of, pairings
from microdeploy.validate.references import Expected, Job, Referee
from microdeploy.validate.references.child import RefusedError
from microdeploy.validate.references.runtime import Place
from microdeploy.validate.samples import Sample

# Floats cannot be guessed to the bit, so they cross the line. Beyond this many bytes a sample, the
# larger tensors take turns.
_FLOAT_BYTES = 32_768
_SMALL_TENSOR_BYTES = 1024
_ORDERS_GUESSED = 2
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
    # This many samples, from the first, were judged layer by layer on the device's own inputs.
    on_own_inputs: int = 0

    @property
    def outputs_agree(self) -> bool:
        return not any(item.wrong_elements for row in self.differences for item in row)

    @property
    def passed(self) -> bool:
        return self.outputs_agree and all(layer.verdict != "differs" for layer in self.layers)


@dataclass(frozen=True)
class Judge:
    referee: Referee
    job: Job
    functions: Sequence[Function]
    device: Device
    # Whether to fetch every tensor of every inspected sample, however long that takes.
    is_thorough: bool = False

    def verdict(self, expected: Expected) -> Verdict:
        is_live = expected.runtime is not None
        # No one tolerance for the whole of such a model is both sharp and fair.
        if is_live and expected.amplifies_ties and expected.tolerance.margins:
            return self._on_own_inputs(expected)
        verdict = self._plainly(expected)
        if verdict.passed or not is_live:
            return verdict
        second = self.referee.second_opinion(self.job, expected)
        if second.runtime == expected.runtime:
            verdict = replace(verdict, expected=second)
        else:
            verdict = self._plainly(second)
        may_be_rounding = second.amplifies_ties or (verdict.outputs_agree and _rounds(second))
        try:
            if may_be_rounding and not verdict.passed:
                verdict = self._with_every_sample(second)
            return self._past_overflows(verdict)
        except RefusedError as reason:
            note = f"The reference could not run on the board's own tensors: {reason}."
            return replace(verdict, expected=replace(second, notes=(*second.notes, note)))

    def _past_overflows(self, verdict: Verdict) -> Verdict:
        """If the first difference is the reference's overflow, such operators are done in float."""
        expected, first = verdict.expected, first_difference(verdict.layers, has_state=True)
        if first is None or first.sample is None:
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
            if self.referee.overflows(self.job, expected, index, first.sample):
                alike = {other for other, type in sums.items() if type == sums[index]}
                judge = replace(self, job=replace(self.job, in_float=self.job.in_float | alike))
                note = (
                    f"The references overflow in #{index} {sums[index]}, so LiteRT computes each "
                    f"{sums[index]} in float."
                )
                real = self.referee.in_float(judge.job)
                real = replace(real, notes=(*expected.notes, note), skipped=expected.skipped)
                return judge._past_overflows(judge._with_every_sample(real))
        return verdict

    def _plainly(self, expected: Expected) -> Verdict:
        likely = list(pairings(self.functions, expected, _ORDERS_GUESSED))
        turns = {} if self.is_thorough else _turns(likely, _inspected(expected))
        has_failed = False

        def wanted(sample: int, traces: list[Trace]) -> Wanted:
            nonlocal has_failed
            if traces and not (self.is_thorough or has_failed or _rounds(expected)):
                # After a fault every guess is wrong, and one sample is enough to locate it.
                last = [*[{}] * (sample - 1), traces[-1]]
                has_failed = not _all_guessed(likely, expected, sample - 1, traces[-1]) and any(
                    layer.verdict == "differs" for layer in self._layers(last, expected)
                )
            guesses = {} if has_failed else _guesses(likely, expected, sample)
            return {key: x for key, x in guesses.items() if sample in turns.get(key, [sample])}

        results, traces = self.device(wanted)
        compared = compare_pairings(self.functions, traces, expected)
        return self._verdict(expected, results, _differences(results, expected), compared)

    def _with_every_sample(self, expected: Expected) -> Verdict:
        job = replace(self.job, inspected=len(self.job.samples))
        if job.inspected > self.job.inspected:
            assert expected.runtime
            answer = self.referee.ask(expected.runtime, job)
            expected = replace(expected, intermediates=answer.intermediates)
        return replace(self, job=job)._on_own_inputs(expected)

    def _on_own_inputs(self, expected: Expected) -> Verdict:
        """Gives the reference the device's tensors, so that each layer is judged on its own."""
        assert expected.runtime
        likely = list(pairings(self.functions, expected, _ORDERS_GUESSED))
        results, traces = self.device(lambda sample, _: _guesses(likely, expected, sample))
        count = min(self.job.inspected, len(results))
        traces, own = traces[:count], expected
        given = _to_give(self.functions, compare_pairings(self.functions, traces, expected))
        shuffled: set[tuple[Key, Place]] = set()
        # Without the drift of earlier layers, later ones may be recognised.
        for _ in range(len(self.functions) + 1):
            tensors = [
                {at: item.restored(trace[item.key], own, sample) for at, item in given.items()}
                for sample, trace in enumerate(traces)
            ]
            job = replace(self.job, samples=self.job.samples[:count], given=tensors)
            own = self.referee.ask(expected.runtime, job)
            compared = compare_pairings(self.functions, traces, own)
            shuffled |= {(c.pairing.key, c.pairing.place) for c in compared if c.is_shuffled}
            known = (c for c in compared if (c.pairing.key, c.pairing.place) not in shuffled)
            before, given = given, _to_give(self.functions, known)
            if _are_the_same(before, given):
                break
        differences = _differences(results, expected)
        if expected.amplifies_ties:
            differences[:count] = _differences(results[:count], own)
        verdict = self._verdict(expected, results, differences, compared)
        return replace(verdict, on_own_inputs=count * expected.amplifies_ties)

    def _layers(self, traces: list[Trace], expected: Expected) -> tuple[LayerResult, ...]:
        return layer_results(self.functions, compare_pairings(self.functions, traces, expected))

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


def _inspected(expected: Expected) -> int:
    return sum(map(bool, expected.intermediates))


def _rounds(expected: Expected) -> bool:
    """Whether a right device may differ from it inside."""
    tensors = (tensor for results in expected.intermediates[0].values() for tensor in results)
    return bool(expected.tolerance.steps) or any(tensor.dtype.kind == "f" for tensor in tensors)


def _guesses(likely: list[Pairing], expected: Expected, sample: int) -> Wanted:
    guesses: dict[Key, list[bytes]] = {}
    for pairing in likely if expected.intermediates[sample] else ():
        guesses.setdefault(pairing.key, []).append(pairing.view(expected, sample).tobytes())
    return guesses


def _all_guessed(likely: list[Pairing], expected: Expected, sample: int, trace: Trace) -> bool:
    return trace.keys() == {
        item.key
        for item in likely
        if item.key in trace and np.ma.allequal(trace[item.key], item.view(expected, sample))
    }


def _turns(likely: list[Pairing], samples: int) -> dict[Key, range]:
    """The samples in which each large float tensor is fetched. Each has at least one."""
    sizes = {x.key: x.positions.size * x.dtype.itemsize for x in likely if x.dtype.kind == "f"}
    # The last two hold what comes before a softmax or another saturating end.
    large = [key for key in list(sizes)[:-2] if sizes[key] > _SMALL_TENSOR_BYTES]
    period = min(math.ceil(sum(sizes[key] for key in large) / _FLOAT_BYTES), samples)
    return {key: range(number % period, samples, period) for number, key in enumerate(large)}


def _differences(results: list[Sample], expected: Expected) -> list[list[Difference]]:
    runs = [run.outputs for run in (expected, *expected.others)]
    return [
        [
            compare(mine, nearest(mine, theirs), expected.tolerance.of_output(index))
            for index, (mine, *theirs) in enumerate(zip(*sample, strict=True))
        ]
        for sample in zip(results, *runs, strict=True)
    ]


def _to_give(functions: Sequence[Function], compared: Iterable[Compared]) -> dict[Place, Pairing]:
    """Of a function's operators, those whose result its own resembles most."""
    # Before an operator's last function, a tensor may only be close to its result.
    last = {op: index for index, function in enumerate(functions) for op in operators_of(function)}
    # So may one that a later operator has rescaled in the same function.
    absorbed = absorbed_operators(functions)
    held = (
        item.pairing
        for item in compared
        if last[item.pairing.place[0]] == item.pairing.key[0]
        and not (item.wrong_elements and item.pairing.place[0] in absorbed)
    )
    least: dict[Key, float] = {}
    given: dict[Place, Pairing] = {}
    for pairing in sorted(held, key=lambda item: item.misfit):
        if pairing.misfit <= least.setdefault(pairing.key, min(pairing.misfit, _MOST_MISFIT)):
            given.setdefault(pairing.place, pairing)
    return given


def _are_the_same(first: dict[Place, Pairing], second: dict[Place, Pairing]) -> bool:
    return first.keys() == second.keys() and all(
        item.key == second[place].key and np.array_equal(item.positions, second[place].positions)
        for place, item in first.items()
    )
