"""A seeded set of random networks. `benchmarks/random_networks.py` runs thousands."""

from dataclasses import replace

import pytest

from kit.checks import require_board
from kit.fuzz.recipes import draw_recipes
from kit.fuzz.trials import run_trials, shrink
from kit.reference import Reference
from kit.rig import SANITIZED, Build
from microdeploy import kernels
from microdeploy.kernels.microkernel import Offer
from microdeploy.kernels.portable import tiled
from microdeploy.kernels.portable.epilogue import has_known_arithmetic
from microdeploy.ops.conv import Conv

COUNTS = {
    Build("generic", "gcc", f"-O0 {SANITIZED}"): 16,
    Build("cortex-m4", "gcc", "-O0"): 16,
    Build("cortex-m55", "gcc", "-O0"): 10,
    Build("cortex-m0", "gcc", "-O0"): 5,
    Build("rv32imac", "gcc", "-O0"): 5,
}


@pytest.fixture
def reference():
    with Reference() as child:
        yield child


@pytest.mark.parametrize(("seed", "build"), [*enumerate(COUNTS)], ids=[item.cpu for item in COUNTS])
def test_random_networks_equal_the_reference(seed, build, reference):
    require_board(build.board_name)
    trials = run_trials(draw_recipes(seed, COUNTS[build]), build, reference)
    failed = [trial for trial in trials if trial.outcome in ("fault", "refused")]
    assert not failed, "\n\n".join(f"{trial.recipe}\n{trial.detail}" for trial in failed)
    assert sum("varied output" in trial.features for trial in trials) > len(trials) / 2


def test_a_kernel_that_understates_its_lead_is_found_and_shrunk(reference, monkeypatch):
    def careless(layer, cpu):
        return [replace(kernel, leads=(0,)) for kernel in tiled.variants(layer, cpu)]

    offer = Offer(Conv, has_known_arithmetic, careless)
    monkeypatch.setattr(kernels, "_INSTRUCTION_SETS", ((set(), [offer]),))
    require_board("host")
    build, steps = Build(flags="-O0"), [{"op": "conv", "size": (3, 3)}, {"op": "regroup"}]
    (trial,) = run_trials([{"steps": steps}], build, reference)
    assert trial.outcome == "fault" and "wrong_elements" in trial.detail
    smallest = shrink(trial, build, reference)
    assert [step["op"] for step in smallest.recipe["steps"]] == ["conv"]
