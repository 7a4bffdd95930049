"""Builds libraries in many ways with every warning on, and compares them with a reference.

python -m benchmarks.strict_c [MODEL...] [--cpu CPU]... [--flags FLAGS]...
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import click

CPUS = ("generic", "cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55", "rv32imac")
FLAGS = ("-O0 -funsigned-char", "-Os -fsigned-char -fno-omit-frame-pointer", "-O3 -flto")


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--cpu", "cpus", multiple=True, default=CPUS)
@click.option("--toolchain", "toolchains", multiple=True, default=("gcc", "clang"))
@click.option("--flags", "flag_sets", multiple=True, default=FLAGS)
def main(
    models: tuple[Path, ...],
    cpus: tuple[str, ...],
    toolchains: tuple[str, ...],
    flag_sets: tuple[str, ...],
) -> None:
    from kit.rig import Build, Case, faults_of
    from kit.strict_cases import CASES
    from microdeploy.cpus import find_cpu
    from microdeploy.options import CompileOptions
    from microdeploy.validate.references import expected_outputs

    is_clean = True
    with tempfile.TemporaryDirectory() as folder:
        settings = {model.resolve(): {} for model in models} or {
            build(Path(folder, build.__name__)): options for build, options in CASES.items()
        }
        for cpu in cpus:
            cases = [
                Case.of(
                    model, CompileOptions(f"m{number}", find_cpu(cpu), **options), expected_outputs
                )
                for number, (model, options) in enumerate(settings.items())
            ]
            for toolchain, flags in product(toolchains, flag_sets):
                # GCC links, and cannot read clang's intermediate code.
                build = Build(
                    cpu, toolchain, flags.replace("-flto", "") if toolchain == "clang" else flags
                )
                with tempfile.TemporaryDirectory() as objects:
                    faults = faults_of(cases, build, objects)
                print(f"{build}: {len(cases) - len(faults)} of {len(cases)} are clean", flush=True)
                for case, model in zip(cases, settings, strict=True):
                    if case.name in faults:
                        print(f"{model.name}: {faults[case.name]}", flush=True)
                is_clean &= not faults
    sys.exit(not is_clean)


if __name__ == "__main__":
    main()
