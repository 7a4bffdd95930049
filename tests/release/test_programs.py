"""Plug-ins, firmware, tests and CMake projects that were written against the release."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pytest_microdeploy
from kit.checks import compiled, kernels_of, require_programs, validated
from kit.integration import cmake_arguments
from tests.release.interface import DIGITS, FROZEN

POOLS = "--pool fast=256@.fast --pool slow"


@pytest.mark.parametrize(
    ("plugin", "kernel"),
    [("plugin_dense/in_out.py", "in_out.dense"), ("plugin_accelerator/npu.py", "npu.conv_pool")],
)
def test_a_plugin_takes_its_layers_and_is_right(plugin, kernel):
    verdict, metadata = validated(DIGITS, "host", "--plugin", FROZEN / plugin)
    assert verdict["passed"] and kernel in kernels_of(metadata)


def test_a_plugin_brings_a_custom_operator():
    runpy.run_path(FROZEN / "plugin_operator/make_model.py")
    plugin = FROZEN / "plugin_operator/median.py"
    verdict, metadata = validated(Path("despike.tflite"), "host", "--plugin", plugin)
    assert verdict["passed"] and "median.median_filter" in kernels_of(metadata)


def assert_gives_the_golden_scores(program):
    with np.load(FROZEN / "golden.npz") as golden:
        for image, scores in zip(golden["input0"], golden["output0"], strict=True):
            assert subprocess.check_output(program, input=image.tobytes()) == scores.tobytes()


@pytest.mark.parametrize(
    ("flags", "defines"),
    [
        ("", ""),
        ("--separate-io --microtvm-api", "-DWITH_SEPARATE_IO -DWITH_MICROTVM"),
        (f"{POOLS} --microtvm-api", "-DWITH_POOLS -DWITH_MICROTVM"),
    ],
)
def test_a_c_program(flags, defines):
    require_programs("cc")
    compiled(DIGITS, "--name", "digits", *flags.split())
    build = ["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-Ilibrary/include", f"-I{FROZEN}"]
    build += ['-DDIGITS_CONFIG_HEADER="hooks.h"', *defines.split()]
    sources = [FROZEN / "firmware.c", *Path("library/src").glob("*.c")]
    subprocess.run([*build, *sources, "-o", "firmware"], check=True)
    assert_gives_the_golden_scores("./firmware")


def test_a_cmake_project(stored):
    require_programs("cmake", "make", "cc")
    for arguments in (["-S.", "-Bbuild", *cmake_arguments()], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], check=True)
    assert_gives_the_golden_scores("build/firmware")


@pytest.mark.parametrize(
    "options",
    [
        "--microdeploy-board host --microdeploy-require-tools",
        "--strict-config -o microdeploy_boards=host -o microdeploy_require_tools=true",
    ],
)
def test_tests_on_the_pytest_plugin(options, stored, monkeypatch, capsys):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    # Python would remember a module of the same name from the other case.
    tests = Path("users_tests.py").rename(f"users_tests_{len(options)}.py")
    pytest.main([str(tests), "--import-mode=importlib", *options.split()], [pytest_microdeploy])
    assert " 2 passed in " in capsys.readouterr().out
