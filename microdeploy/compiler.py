"""The whole compiler: a model file in, the files of a C library out."""

from pathlib import Path
from typing import Any

from microdeploy.aot.dump import graph_dump, loops_dump
from microdeploy.aot.executor import build_program
from microdeploy.emit.library import emit_library
from microdeploy.emit.symbols import Symbols
from microdeploy.frontend import load_model
from microdeploy.kernels import kernels_for
from microdeploy.memory.planner import plan_memory
from microdeploy.model_files.limits import check_memory_bytes
from microdeploy.ops.layer import Layer
from microdeploy.options import CompileOptions
from microdeploy.passes import pipeline, run_passes
from microdeploy.program import Kernel


def compile_model(path: Path, options: CompileOptions) -> dict[str, str]:
    model = load_model(path, options)
    program = build_program(model, run_passes(model.module, options), options)
    plan = plan_memory(program, options)
    constants = {*program.constants, *(c for call in program.calls for c in call.kernel.constants)}
    check_memory_bytes(f"{path}: its constants", sum(item.data.nbytes for item in constants))
    check_memory_bytes(f"{path}: its tensors", plan.ram_bytes)
    return emit_library(plan, options)


def kernel_variants(path: Path, options: CompileOptions) -> dict[str, dict[str, int]]:
    """For each workload, the estimated cycles of each distinct kernel, the default first."""
    model = load_model(path, options)
    origins: dict[str, Any] = {}
    build_program(model, run_passes(model.module, options), options, origins)
    layers = {item.workload: item for item in origins.values() if isinstance(item, Layer)}
    variants = {}
    for workload, layer in layers.items():
        by_code: dict[str, Kernel] = {}
        for kernel in kernels_for(layer, options):
            by_code.setdefault(kernel.body, kernel)
        variants[workload] = {kernel.name: kernel.cycles for kernel in by_code.values()}
    return variants


def dump_ir(path: Path, options: CompileOptions, files: dict[str, str]) -> None:
    """Adds to `files` as it goes, so that a pass that fails leaves those before it."""
    model = load_model(path, options)
    module = model.module
    files["00_import.txt"] = graph_dump(module, model)
    for number, (name, apply) in enumerate(pipeline(options), 1):
        module = apply(module)
        files[f"{number:02}_{name}.txt"] = graph_dump(module, model)
    origins: dict[str, Any] = {}
    plan = plan_memory(build_program(model, module, options, origins), options)
    layers = emit_library(plan, options)[f"src/{options.name}_layers.c"]
    symbols = Symbols(options.name, plan.program)
    for call in plan.program.calls:
        files[f"functions/{call.name}.c"] = _definition(symbols.function(call).symbol, layers)
        files[f"functions/{call.name}.txt"] = loops_dump(call, origins.get(call.name))


def _definition(symbol: str, source: str) -> str:
    """With the comment above it, as the library has them."""
    head = source.index(f"\nvoid {symbol}(")
    return source[source.rindex("\n/* ", 0, head) + 1 : source.index("\n}\n", head) + 3]
