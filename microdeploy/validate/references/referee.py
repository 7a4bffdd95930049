"""Chooses which reference to ask, and asks it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import util
from typing import Self

import numpy as np

from microdeploy.errors import ToolError
from microdeploy.model_files.reading import read_model_file
from microdeploy.validate.comparison import Tolerance, differences
from microdeploy.validate.references.child import Child, RefusedError, TooSlowError
from microdeploy.validate.references.cut_models import as_in_the_whole, cut_out
from microdeploy.validate.references.runtime import Expected, Job, Runtime, signature_first
from microdeploy.validate.samples import Sample

# For each model format, in order of preference.
RUNTIMES = {
    "tflite": (
        Runtime("TFLite Micro", "tflite_micro", "tflite-micro", f"{__package__}.tflite_micro"),
        Runtime("LiteRT", "ai_edge_litert", "ai-edge-litert", f"{__package__}.litert"),
    ),
    "onnx": (Runtime("ONNX Runtime", "onnxruntime", "onnxruntime", f"{__package__}.onnx_runtime"),),
    "pt2": (Runtime("PyTorch", "torch", "torch", f"{__package__}.pytorch"),),
    "relax": (Runtime("Relax VM", "tvm", "apache-tvm", f"{__package__}.relax_vm"),),
}

_SECONDS_TO_START = 120
_SECONDS_PER_SAMPLE = 30
# A reference that fails on this many samples, and has run none, fails on the model itself.
_HOPELESS_SAMPLES = 8
_NUMBERS_SHOWN = 8
# Of the largest value of its type. No rounding reaches it.
_OVERFLOW_SHARE = 1 / 32
# The references add up a softmax's terms, each at most 1, in 12 whole bits.
_SOFTMAX_TERMS = 4096


class Referee:
    """For a `with` block, in which one child process serves every question."""

    def __init__(self) -> None:
        self._child = Child()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.close()

    def ask(self, runtime: Runtime, job: Job) -> Expected:
        if job.cut:
            with cut_out(job) as part:
                return as_in_the_whole(self.ask(runtime, part), job.cut)
        if job.stand_ins:
            from microdeploy.validate.references.custom_operators import with_stand_ins

            with signature_first(job) as restated:
                return with_stand_ins(partial(self.ask, runtime), restated)
        if not _is_installed(runtime):
            raise RefusedError("it is not installed")
        seconds = _SECONDS_TO_START + _SECONDS_PER_SAMPLE * len(job.samples)
        answer = self._child.call(partial(runtime.run, _anchored(job)), seconds)
        return replace(answer, runtime=runtime)

    def search(
        self, job: Job, search: Callable[[Callable[[Job], Expected], Job], list[Sample]]
    ) -> list[Sample]:
        """Samples that exercise the model, unless no reference will run it over and over."""
        # The last is the quickest.
        for runtime in filter(_is_installed, reversed(_runtimes(job))):
            with suppress(RefusedError), cut_out(job) as part:
                function = partial(search, runtime.run, _anchored(part))
                return self._child.call(function, _SECONDS_TO_START)
        return []

    def expected(self, job: Job) -> Expected:
        """The answer of the first reference that runs every sample, or failing that, some."""
        failures: dict[Runtime, RefusedError] = {}

        def notes() -> list[str]:
            return [f"{r.title} cannot run this model: {why}." for r, why in failures.items()]

        for runtime in _runtimes(job):
            try:
                return replace(self.ask(runtime, job), notes=tuple(notes()))
            except RefusedError as reason:
                failures[runtime] = reason
        for runtime, why in failures.items():
            if not isinstance(why, TooSlowError):
                with suppress(RefusedError):
                    return _on_the_rest(partial(self.ask, runtime), job, runtime.title, why)
        absent = [runtime.distribution for runtime in failures if not _is_installed(runtime)]
        raise ToolError(
            f"No reference can run {job.model}:\n" + "\n".join(f"  {line}" for line in notes()),
            (f"Install one: pip install {absent[-1]}. Or v" if absent else "V")
            + "alidate with --save-golden FILE where a reference runs, and with --golden FILE here."
            + " If it fails only on these samples, give others with --data." * (not absent),
        )

    def for_keeping(self, job: Job, expected: Expected) -> Expected:
        """With a tolerance that holds where the reference cannot be asked about each layer."""
        if not (expected.runtime and expected.amplifies_ties and expected.tolerance.margins):
            return expected
        answer = self.ask(expected.runtime, replace(job, inspected=()))
        note = "The tolerance is for the whole model, and far wider than that of its layers."
        return replace(answer, notes=(*expected.notes, note))

    def second_opinion(self, job: Job, expected: Expected) -> Expected:
        """For a device that differs: `expected`, unless a second reference shows it to be wrong."""
        first, *others = _runtimes(job)
        if not others or expected.runtime != first:
            return expected
        try:
            second = self.ask(others[0], job)
        except RefusedError as reason:
            note = f"{others[0].title} could not give a second opinion: {reason}."
            return replace(expected, notes=(*expected.notes, note))
        rounding = Tolerance() if second.misleads_micro else second.tolerance
        gap = _gap(expected.outputs, second.outputs, rounding)
        if second.misleads_micro and not gap:
            gap = _gap(_inner(expected, second), _inner(second, expected), rounding)
        if not gap:
            return expected
        amount = f"by up to {gap:.3g}" if gap < float("inf") else "completely"
        note = (
            f"{first.title} and {others[0].title} disagree on this model {amount}, which is beyond "
            f"rounding, so {others[0].title} is the judge."
        )
        return replace(second, notes=(*expected.notes, note), skipped=expected.skipped)

    def overflows(self, job: Job, expected: Expected, operator: int, type: str) -> bool:
        """Whether a quantised TFLite operator's result is ever far from the same in float."""
        samples, in_float = job.samples[: expected.inspected[-1] + 1], job.in_float | {operator}
        try:
            real = self.in_float(replace(job, samples=samples, in_float=in_float))
        except RefusedError:
            return False
        stored, right = (
            [run.intermediates[sample][operator] for sample in expected.inspected]
            for run in (expected, real)
        )
        if type == "SOFTMAX" and any(map(_has_wrapped, stored, right)):
            return True
        steps = int(np.iinfo(stored[0][0].dtype).max * _OVERFLOW_SHARE)
        return 0 < _gap(stored, right, Tolerance(steps)) < float("inf")

    def in_float(self, job: Job) -> Expected:
        return self.ask(_runtimes(job)[-1], job)


def _on_the_rest(ask: Callable[[Job], Expected], job: Job, title: str, why: Exception) -> Expected:
    """Without the samples that the reference cannot run on their own."""
    skipped: list[int] = []
    for index, sample in enumerate(job.samples if len(job.samples) > 1 else ()):
        try:
            ask(replace(job, samples=[sample], inspected=()))
        except RefusedError:
            skipped.append(index)
            if len(skipped) == index + 1 == min(_HOPELESS_SAMPLES, len(job.samples)):
                raise
    if not skipped:
        raise why
    numbers = ", ".join(map(str, skipped[:_NUMBERS_SHOWN])) + "..." * (
        len(skipped) > _NUMBERS_SHOWN
    )
    note = (
        f"{title} fails on {len(skipped)} of {len(job.samples)} samples ({numbers}): {why}. "
        "The board is judged by the rest."
    )
    return replace(ask(job.without(skipped)), notes=(note,), skipped=tuple(skipped))


def _has_wrapped(stored: Sample, right: Sample) -> bool:
    """A softmax's sum that overflows gives a step or more to a row whose shares all round to 0."""
    (stored_rows,), (right_rows,) = stored, right
    if right_rows.shape[-1] < _SOFTMAX_TERMS or stored_rows.shape != right_rows.shape:
        return False
    lowest = np.iinfo(right_rows.dtype).min
    return bool(((right_rows == lowest).all(-1) & (stored_rows > lowest).any(-1)).any())


def _inner(own: Expected, other: Expected) -> list[Sample]:
    """For each sample, the tensors that both references keep."""
    return [
        [tensor for op in sorted(mine.keys() & theirs.keys()) for tensor in mine[op]]
        for mine, theirs in zip(own.intermediates, other.intermediates, strict=True)
    ]


def _gap(first: list[Sample], second: list[Sample], rounding: Tolerance) -> float:
    """The largest difference beyond rounding."""
    rows = differences(first, second, rounding)
    return max((item.error for row in rows for item in row if item.wrong_elements), default=0)


def _anchored(job: Job) -> Job:
    """The child stays in the folder that it was started in."""
    return replace(job, model=job.model.absolute())


def _is_installed(runtime: Runtime) -> bool:
    return util.find_spec(runtime.package) is not None


def _runtimes(job: Job) -> tuple[Runtime, ...]:
    return RUNTIMES[read_model_file(job.model)[1]]
