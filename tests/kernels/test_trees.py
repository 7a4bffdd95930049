"""Each form of trees gives ONNX Runtime's bits, on thresholds, their neighbours and NaN."""

import subprocess
from dataclasses import replace

import numpy as np

from kit.checks import kernels_of, require_board, require_programs
from kit.fuzz.classical_graphs import RandomPipeline
from kit.rig import TRAPPING, Build, Case, faults_of
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.emit.helpers import Helpers
from microdeploy.options import CompileOptions
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.references import Job, onnx_runtime

M0 = find_cpu("cortex-m0")
EVERY_MODE = {"modes": ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"], "missing": 0.5}
BOOSTED = {"leaves": "boosted", "trees": 30, "base": True}
# The kernel, the recipe, and its trees.
CASES = {
    "grid": ("thumb", {"features": 40}, {"thresholds": "halves", "splits": 90, "targets": 10}),
    "far_ranks": ("thumb", {"features": 200, "rows": 2}, {"thresholds": "few", "splits": 300}),
    "many_thresholds": ("thumb", {"features": 1}, {"thresholds": "many", "splits": 400}),
    "tied_votes": ("thumb", {}, {"targets": 1, "trees": 10, "labels": "spread"}),
    "awkward": ("thumb", {}, {"thresholds": "awkward", "splits": 20, **EVERY_MODE}),
    "wide_integers": ("thumb", {"dtype": "int64"}, {"thresholds": "wide", **EVERY_MODE}),
    "long_ranks": (
        "table",
        {"features": 1},
        {"thresholds": "many", **BOOSTED, "splits": 60, **EVERY_MODE},
    ),
    "wide_heads": ("table", {"features": 300}, {"leaves": "shares", "splits": 200}),
    "unscored": ("table", {"dtype": "int32"}, {"leaves": "negative", "targets": 5}),
    "sets": ("table", {}, {"form": "ensemble", "aggregate": "MIN", **BOOSTED, **EVERY_MODE}),
    "doubles": ("table", {"dtype": "float64"}, {**BOOSTED, **EVERY_MODE}),
    "two_sums": ("table", {}, {"targets": 2, "base": True, "labels": "spread"}),
    "only_leaves": ("table", {}, {"form": "regressor", "splits": 0, "leaves": "shares"}),
    "boosted": ("levels", {"rows": 2}, {"balanced": True, "missing": 0.5, **BOOSTED}),
    "few_weights": (
        "levels",
        {},
        {"targets": 1, "leaves": "shares", "balanced": True, "trees": 30},
    ),
    "one_margin": ("levels", {}, {"targets": 1, "balanced": True, **BOOSTED}),
}


def test_every_form_gives_the_same_bits_on_a_cortex_m0(tmp_path):
    build, cases = Build("cortex-m0", "gcc", f"-O0 {TRAPPING}"), []
    require_board(build.board_name)
    for name, (kernel, recipe, trees) in CASES.items():
        graph = RandomPipeline(recipe | {"samples": 100, "steps": [{"op": "trees", **trees}]})
        path, samples = graph.write(tmp_path / name), [[row] for row in graph.samples[0]]
        expected = onnx_runtime.run(Job(path, samples, len(graph.results), inspected=range(100)))
        exact = replace(expected, tolerance=Tolerance(relative=0, absolute=0))
        options = CompileOptions(name, M0)
        cases.append(Case(options, compile_model(path, options), samples, exact))
        assert f"trees_{kernel}" in kernels_of(cases[-1].metadata), name
    assert not faults_of(cases, build, tmp_path)


def applied(helper, call, operands, folder):
    """A helper as a CPU without an FPU has it, on each row of `operands`, known as `x`."""
    require_programs("gcc")
    helpers = Helpers(M0)
    (folder / "main.c").write_text(f"""#include <stdint.h>
        #include <stdio.h>
        {helpers[helper] and helpers.definitions[helper]}
        int main(void) {{
            union {{ float value; uint32_t bits; }} x[{operands.shape[1]}];
            while (fread(x, sizeof x, 1, stdin)) fwrite(&(float){{{call}}}, 4, 1, stdout);
        }}""")
    subprocess.run(["gcc", *TRAPPING.split(), "main.c"], cwd=folder, check=True)
    done = subprocess.run(folder / "a.out", input=operands.tobytes(), stdout=subprocess.PIPE)
    return np.frombuffer(done.stdout, np.float32)


def test_sums_without_an_fpu_round_as_ieee_754(tmp_path):
    random, shape = np.random.default_rng(0), (500_000, 2)
    # Few digits make ties, and those at either end of a binade make carries and borrows.
    digits = random.integers(2**23, size=shape) >> random.integers(24, size=shape)
    digits = digits << random.integers(23, size=shape) & 2**23 - 1
    digits = np.where(random.random(shape) < 0.3, 2**23 - 1 - digits, digits)
    powers = random.integers(-70, 70, (shape[0], 1)) + random.integers(-19, 20, shape)
    signs = random.choice([-1, 1, 0], shape, p=[0.49, 0.49, 0.02])
    pairs = np.float32(signs * (1 + digits / 2**23) * 2.0**powers)
    sums = applied("add_to_sum", "md_add_to_sum(x[0].value, x[1].bits)", pairs, tmp_path)
    np.testing.assert_array_equal(sums.view("u4"), (pairs[:, 0] + pairs[:, 1]).view("u4"))


def test_the_exponential_without_an_fpu_is_within_two_steps(tmp_path):
    sizes = np.float32([0, *np.geomspace(1e-42, 1, 5000), *np.linspace(-86.99, 86.99, 100_000)])
    values = np.append(sizes, np.float32([87, -np.inf, np.nan]))
    results = applied("decay", "md_decay(x[0].value)", values[:, None], tmp_path)
    np.testing.assert_allclose(results[:-3], np.exp(-np.abs(np.float64(sizes))), 2**-22)
    np.testing.assert_array_equal(results[[0, -3, -2, -1]], [1, 0, 0, np.nan])
