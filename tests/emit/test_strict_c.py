"""The generated C draws no warning and is right, however a firmware engineer builds it."""

import subprocess
from functools import cache
from pathlib import Path

import pytest

from kit.checks import microdeploy, require_board, require_programs
from kit.rig import SANITIZED, STRICT, Build, Case, faults_of
from kit.strict_cases import CASES, int8_kernels, other_types, state
from microdeploy.cpus import find_cpu
from microdeploy.options import CompileOptions
from microdeploy.validate.references import Referee

_FRAME_POINTER = "-fno-omit-frame-pointer"
# Only these models' code depends much on the CPU. `benchmarks/strict_c.py` runs every pairing.
BUILDS = {
    Build("generic", "gcc", f"-O0 -funsigned-char {SANITIZED}"): CASES,
    Build("generic", "gcc", "-O3 -flto"): CASES,
    Build("generic", "clang", f"-Os {_FRAME_POINTER}"): CASES,
    Build("cortex-m4", "gcc", f"-O0 {_FRAME_POINTER}"): [int8_kernels, state],
    Build("cortex-m4", "gcc", "-O3 -flto"): [int8_kernels],
    Build("cortex-m4", "clang", "-Os"): [int8_kernels, state],
    Build("cortex-m55", "gcc", f"-Os {_FRAME_POINTER}"): [int8_kernels],
    Build("cortex-m55", "clang", "-O3"): [int8_kernels],
    Build("cortex-m0", "gcc", f"-Os {_FRAME_POINTER}"): [int8_kernels, other_types, state],
    Build("cortex-m3", "clang", "-O0"): [int8_kernels],
    Build("rv32imac", "clang", "-Os"): [int8_kernels],
}


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    @cache
    def compile_for(model, cpu):
        options = CompileOptions(model.__name__, find_cpu(cpu), **CASES[model])
        return Case.of(model(folder / model.__name__), options, referee.expected)

    with Referee() as referee:
        yield compile_for


@pytest.mark.parametrize("build", BUILDS, ids=str)
def test_no_warning_and_right_results(build, compiled, tmp_path):
    require_board(build.board_name)
    require_programs(build.compiler[0])
    faults = faults_of([compiled(model, build.cpu) for model in BUILDS[build]], build, tmp_path)
    assert not faults, "\n".join(f"{name}: {fault}" for name, fault in faults.items())


def test_an_unaligned_access_would_be_caught_on_cortex_m0(compiled, tmp_path):
    build, case = Build("cortex-m0", "gcc", "-O0"), compiled(int8_kernels, "cortex-m0")
    require_board(build.board_name)
    name = "src/int8_kernels.c"
    load = "    model = *(int8_kernels_t *volatile *)((uintptr_t)model + 1);\n"
    text = case.files[name].replace("    md_barrier();\n", load)
    spoilt = Case(case.options, case.files | {name: text}, case.samples, case.expected)
    assert "CPU fault 3" in faults_of([spoilt], build, tmp_path)[case.name]


@pytest.mark.parametrize("toolchain", ["gcc", "clang"])
def test_the_header_serves_cpp(toolchain, tmp_path):
    compiler = Build(toolchain=toolchain).compiler
    require_programs(compiler[0], "g++")
    model = other_types(tmp_path / "net")
    # The pools' names are keywords of C++.
    microdeploy("compile", model, "-o", "lib", "--pool", "new=64", "--pool", "class")
    Path("main.cpp").write_text(
        """
        #include "net.h"
        static net_t model;
        static NET_POOL(first, NET_POOL_NEW_BYTES);
        static NET_POOL(second, NET_POOL_CLASS_BYTES);
        int main() {
            const int shape[] = NET_INPUT0_SHAPE;
            if (net_init_pools(&model, first, second) != 0) return 1;
            *static_cast<int16_t *>(net_input(&model, 0)) = net_input0_from_float(0.5f);
            return net_run(&model) + (shape[1] != 3);
        }\n"""
    )
    flags = [*STRICT[1:], "-Werror", "-Ilib/include", "-c"]
    for standard in ("c++98", "c++20"):
        subprocess.run([*compiler, f"-std={standard}", *flags, "main.cpp"], check=True)
    sources = Path("lib/src").glob("*.c")
    subprocess.run([*compiler, "-Ilib/include", "main.o", *sources, "-lm"], check=True)
    subprocess.run(["./a.out"], check=True)
