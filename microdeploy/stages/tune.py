"""Measures the kernel variants of a model's hottest functions."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from microdeploy.config.tuning_log import Measurement, append_to_log, best_kernels, read_log
from microdeploy.errors import CheckError
from microdeploy.report.profile import Profile
from microdeploy.stages.compile import quantized
from microdeploy.stages.profile import profile_model
from microdeploy.stages.settings import Settings
from microdeploy.stages.validate import validate_model

DEFAULT_LOG = Path("tuning.jsonl")
# Without --top, the hottest workloads that together take this share of the time.
_HOT_SHARE = 0.9
# A kernel whose own estimate is this many times the default's is not worth a build.
_HOPELESS_RATIO = 1.5
_CHECKED_SAMPLES = 2

_log = logging.getLogger(__name__)
# The name of a kernel for each workload.
Trial = dict[str, str]


@dataclass(frozen=True)
class TunedWorkload:
    workload: str
    functions: list[str]
    default: Measurement
    best: Measurement


@dataclass(frozen=True)
class Tuning:
    log: Path
    workloads: list[TunedWorkload]
    measured: int
    # Variants that the budget left no time for.
    remaining: int


def tune_model(settings: Settings, top: int | None = None, budget: float | None = None) -> Tuning:
    """Each build tries one variant of every hot workload. What the log has is not repeated."""
    from microdeploy.compiler import kernel_variants

    deadline = time.monotonic() + (float("inf") if budget is None else budget)
    settings = quantized(settings)
    tuner = _Tuner(settings)
    baseline = tuner.profile({})
    hot = _hottest(baseline, top)
    variants = kernel_variants(settings.model, settings.options)
    defaults = {workload: next(iter(variants[workload])) for workload in hot if variants[workload]}
    known = tuner.logged(_unit(baseline))
    tuner.record(
        baseline, {w: kernel for w, kernel in defaults.items() if (w, kernel) not in known}
    )
    pending = {
        workload: [
            kernel
            for kernel, cycles in variants[workload].items()
            if kernel != default
            and (workload, kernel) not in known
            and cycles <= _HOPELESS_RATIO * variants[workload][default]
        ]
        for workload, default in defaults.items()
    }
    measured = 0
    while any(pending.values()) and time.monotonic() < deadline:
        trial = {workload: kernels.pop(0) for workload, kernels in pending.items() if kernels}
        _log.info("Trying %s", ", ".join(sorted(set(trial.values()))))
        tuner.measure(trial, baseline)
        measured += len(trial)
    known = tuner.logged(_unit(baseline))
    best = best_kernels(list(known.values()), baseline.metadata.cpu)
    workloads = [
        TunedWorkload(
            workload, _functions(baseline, workload), known[workload, default], best[workload]
        )
        for workload, default in defaults.items()
        if workload in best
    ]
    return Tuning(tuner.log, workloads, measured, sum(map(len, pending.values())))


class _Tuner:
    def __init__(self, settings: Settings) -> None:
        self.log = settings.choices.tuning_log or DEFAULT_LOG
        # A damaged log is reported before minutes are spent.
        self._read()
        samples = settings.choices.samples or _CHECKED_SAMPLES
        choices = replace(settings.choices, tuning_log=None, golden=None, samples=samples)
        self.settings = replace(settings, choices=choices, out=settings.out / "tuning")

    def _read(self) -> list[Measurement]:
        return read_log(self.log) if self.log.exists() else []

    def _with(self, trial: Trial) -> Settings:
        options = replace(self.settings.options, kernel_choices=tuple(sorted(trial.items())))
        return replace(self.settings, options=options)

    def logged(self, unit: str) -> dict[tuple[str, str], Measurement]:
        here = (self.settings.options.cpu.name, self.settings.target.name, unit)
        own = (item for item in self._read() if (item.cpu, item.board, item.unit) == here)
        return {(item.workload, item.kernel): item for item in own}

    def profile(self, trial: Trial) -> Profile:
        return profile_model(self._with(trial))

    def measure(self, trial: Trial, baseline: Profile) -> None:
        """If variants fail together, each is tried alone, so that only the culprit is rejected."""
        try:
            is_right = validate_model(self._with(trial), per_layer=True).passed
            reason = "" if is_right else "its output differs from the reference"
        except CheckError as error:
            reason = error.message.splitlines()[0]
        if not reason:
            self.record(self.profile(trial), trial)
        elif len(trial) == 1:
            _log.warning("%s is rejected: %s", *trial.values(), reason)
            self.record(baseline, trial, reason)
        else:
            for workload, kernel in trial.items():
                self.measure({workload: kernel}, baseline)

    def record(self, profile: Profile, trial: Trial, rejected: str | None = None) -> None:
        totals = _totals(profile)
        measurements = [
            Measurement(
                cpu=profile.metadata.cpu,
                workload=workload,
                kernel=kernel,
                board=profile.board,
                unit=_unit(profile),
                count=None if rejected else totals[workload] // len(_functions(profile, workload)),
                rejected=rejected,
            )
            for workload, kernel in trial.items()
        ]
        append_to_log(self.log, measurements)


def _unit(profile: Profile) -> str:
    return profile.unit if profile.estimated_cycles is None else "estimated cycles"


def _functions(profile: Profile, workload: str) -> list[str]:
    entries = profile.metadata.functions
    return [entry.name for entry in entries if entry.workload == workload]


def _totals(profile: Profile) -> Counter[str]:
    workloads = {entry.name: entry.workload for entry in profile.metadata.functions}
    totals: Counter[str] = Counter()
    for function in profile.functions:
        totals[workloads[function.name]] += function.estimated_cycles or function.count
    return totals


def _hottest(profile: Profile, top: int | None) -> list[str]:
    totals = _totals(profile)
    hot: list[str] = []
    covered = 0
    for workload, count in totals.most_common():
        if len(hot) == top or (top is None and covered >= _HOT_SHARE * totals.total()):
            break
        covered += count
        hot += [workload] if workload else []
    return hot
