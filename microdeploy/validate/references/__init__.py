"""Outside runtimes that say what the right answer is. None of this is our own arithmetic."""

from dataclasses import replace
from functools import partial

from microdeploy.errors import ToolError
from microdeploy.model_files.reading import read_model_file
from microdeploy.validate.comparison import Difference, Tolerance, compare
from microdeploy.validate.references.child import RefusedError, run_in_child
from microdeploy.validate.references.runtime import Expected, Job, Runtime
from microdeploy.validate.samples import Sample

__all__ = ["Expected", "Job", "differences", "expected_outputs", "judge"]

# For each model format, in order of preference.
RUNTIMES = {
    "tflite": (
        Runtime("TFLite Micro", "tflite_micro", "tflite-micro", f"{__name__}.tflite_micro"),
        Runtime("LiteRT", "ai_edge_litert", "ai-edge-litert", f"{__name__}.litert"),
    ),
    "onnx": (Runtime("ONNX Runtime", "onnxruntime", "onnxruntime", f"{__name__}.onnx_runtime"),),
    "pt2": (Runtime("PyTorch", "torch", "torch", f"{__name__}.pytorch"),),
    "relax": (Runtime("Relax VM", "tvm", "apache-tvm", f"{__name__}.relax_vm"),),
}


def expected_outputs(job: Job) -> Expected:
    """The answer of the first reference that runs the model."""
    runtimes = _runtimes(job)
    failures: list[str] = []
    for runtime in runtimes:
        try:
            return replace(_ask(runtime, job), notes=tuple(failures))
        except RefusedError as reason:
            failures.append(f"{runtime.title} cannot run this model: {reason}.")
    raise ToolError(
        f"No reference can run {job.model}:\n" + "\n".join(f"  {line}" for line in failures),
        f"If one is missing: pip install {runtimes[-1].distribution}. Or validate with "
        "--save-golden FILE where a reference runs, and with --golden FILE here.",
    )


def judge(job: Job, expected: Expected, results: list[Sample]) -> Expected:
    """What `results` must equal: `expected`, unless a second reference shows it to be wrong."""
    first, *others = _runtimes(job)
    is_first = expected.reference.startswith(first.title)
    if not (others and is_first and _any_wrong(results, expected.outputs, expected.tolerance)):
        return expected
    try:
        second = _ask(others[0], job)
    except RefusedError as reason:
        note = f"{others[0].title} could not give a second opinion: {reason}."
        return replace(expected, notes=(note,))
    rounding = expected.tolerance if second.misleads_micro else second.tolerance
    if not _any_wrong(expected.outputs, second.outputs, rounding):
        return expected
    gap = max(
        d.error for row in differences(expected.outputs, second.outputs, rounding) for d in row
    )
    amount = f"by up to {gap:.3g}" if gap < float("inf") else "completely"
    note = (
        f"{first.title} and {others[0].title} disagree on this model {amount}, which is beyond "
        f"rounding, so {others[0].title} is the judge."
    )
    return replace(second, notes=(note,))


def differences(
    actual: list[Sample], expected: list[Sample], tolerance: Tolerance
) -> list[list[Difference]]:
    """For each sample, for each output."""
    return [
        [
            compare(mine, theirs, tolerance.of_output(index))
            for index, (mine, theirs) in enumerate(zip(*pair, strict=True))
        ]
        for pair in zip(actual, expected, strict=True)
    ]


def _ask(runtime: Runtime, job: Job) -> Expected:
    if not job.stand_ins:
        return run_in_child(runtime, job)
    from microdeploy.validate.references.custom_operators import with_stand_ins

    return with_stand_ins(partial(run_in_child, runtime), job)


def _any_wrong(actual: list[Sample], expected: list[Sample], tolerance: Tolerance) -> bool:
    return any(d.wrong_elements for row in differences(actual, expected, tolerance) for d in row)


def _runtimes(job: Job) -> tuple[Runtime, ...]:
    return RUNTIMES[read_model_file(job.model)[1]]
