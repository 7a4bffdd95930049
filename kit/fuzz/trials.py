"""Compiles recipes, and compares them with TFLite Micro or ONNX Runtime."""

import tempfile
import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import numpy as np

from kit.fuzz.graphs import RandomGraph
from kit.fuzz.onnx_graphs import RandomOnnxGraph
from kit.fuzz.recipes import simplifications
from kit.rig import Case, faults_of
from microdeploy import kernels
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.errors import MicrodeployError
from microdeploy.options import CompileOptions, Pool
from microdeploy.validate.references import Job


@dataclass
class Trial:
    recipe: dict
    # `equal`, `fault`, `refused` by microdeploy, or `skipped` since the reference failed.
    outcome: str = "equal"
    detail: str = ""
    # What the library exercises: its kernels, and the savings of the passes and the planner.
    features: list = field(default_factory=list)


def run_trials(recipes, build, reference):
    trials, cases = {f"g{n}": Trial(recipe) for n, recipe in enumerate(recipes)}, []
    with tempfile.TemporaryDirectory() as folder:
        for name, trial in trials.items():
            if case := _prepare(trial, Path(folder, name), build, reference):
                cases.append(case)
                trial.features = _features(case)
        for name, fault in faults_of(cases, build, folder).items():
            trials[name].outcome, trials[name].detail = "fault", fault
    return list(trials.values())


def shrink(trial, build, reference):
    """Leaves out steps and settings for as long as a fault remains."""
    simpler = trial
    while simpler:
        trial = simpler
        tried = (run_trials([new], build, reference)[0] for new in simplifications(trial.recipe))
        simpler = next((item for item in tried if item.outcome == "fault"), None)
    return trial


def _prepare(trial, stem, build, reference):
    recipe = trial.recipe
    graph = (RandomOnnxGraph if recipe.get("format") == "onnx" else RandomGraph)(recipe)
    path = graph.write(stem)
    samples = [list(sample) for sample in zip(*graph.samples, strict=True)]
    try:
        expected = reference.run(Job(path, samples, len(graph.results)))
    except RuntimeError as error:
        trial.outcome, trial.detail = "skipped", str(error)
        return None
    max_ram, fast_pool = (
        share and max(int(share * graph.largest_bytes), 8)
        for share in map(recipe.get, ("max_ram", "fast_pool"))
    )
    options = CompileOptions(
        path.stem,
        find_cpu(build.cpu),
        recipe.get("optimize", "speed"),
        separate_io=recipe.get("separate_io", False),
        max_ram=max_ram,
        pools=(Pool("fast", fast_pool), Pool("slow")) if fast_pool else (),
    )
    try:
        with _preferring(recipe.get("variant", 0)):
            return Case(options, compile_model(path, options), samples, expected)
    except MicrodeployError as error:
        trial.outcome, trial.detail = "refused", str(error)
    except Exception:
        trial.outcome, trial.detail = "fault", traceback.format_exc()
    return None


def _preferring(variant):
    """Stands for a tuning log that chose that kernel for every layer."""
    in_order = kernels._offered

    def rotated(layer, cpu):
        found = list(in_order(layer, cpu))
        return [replace(found[variant % len(found)], needs_measuring=False)] if found else []

    return mock.patch.object(kernels, "_offered", rotated if variant else in_order)


def _input_count(function):
    return sum(argument["role"] == "input" for argument in function["arguments"])


def _features(case):
    functions, memory = case.metadata["functions"], case.metadata["memory"]
    last_outputs = np.concatenate([sample[-1].ravel() for sample in case.expected.outputs])
    tuned = [function for function in functions if function["kernel"] != "tvm_loops"]
    facts = {
        "chains": memory["chains"],
        "state": memory["state_bytes"],
        "moves": memory["moved_bytes"],
        "onnx": case.expected.reference.startswith("ONNX"),
        "pools": case.options.pools,
        "separate io": case.options.separate_io,
        "pruned channels": any("kept_channels" in function for function in functions),
        "fused residual": any(item["macs"] and _input_count(item) > 1 for item in tuned),
        "varied output": len(np.unique(last_outputs)) >= min(8, last_outputs.size // 2 + 1),
    }
    names = {function["kernel"] for function in functions}
    return sorted(names | {name for name, holds in facts.items() if holds})
