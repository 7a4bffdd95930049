"""The whole compiler: a model file in, the files of a C library out."""

from pathlib import Path

from microdeploy.aot.executor import build_program
from microdeploy.emit.library import emit_library
from microdeploy.frontend import load_model
from microdeploy.memory.planner import plan_memory
from microdeploy.options import CompileOptions
from microdeploy.passes import run_passes


def compile_model(path: Path, options: CompileOptions) -> dict[str, str]:
    model = load_model(path, options)
    program = build_program(model, run_passes(model.module, options), options)
    return emit_library(plan_memory(program, options), options)
