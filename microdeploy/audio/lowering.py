"""Takes a front end's graphs through the compiler."""

from microdeploy.aot.executor import Executor
from microdeploy.audio.fitting import fitted_frontend
from microdeploy.audio.graphs import graphs_for
from microdeploy.audio.programs import (
    FRAMES,
    HISTORY,
    SAMPLES,
    FrontendPrograms,
    in_state,
    prefixed,
)
from microdeploy.audio_parameters import parameters_of
from microdeploy.frontend.tflite.importer import import_tflite
from microdeploy.ops.graph import Model
from microdeploy.options import CompileOptions
from microdeploy.passes import pipeline
from microdeploy.program import Program


def lower_frontend(model: Model, options: CompileOptions) -> FrontendPrograms:
    assert options.frontend is not None
    frontend = fitted_frontend(options, model.inputs, model.outputs, bool(model.states))
    graphs = graphs_for(parameters_of(options.frontend), model.inputs[0])
    plain = CompileOptions(options.name, options.cpu, options.optimize, fuse=options.fuse)
    frame, history = prefixed(_program(graphs.frame, plain), "audio_"), None
    if graphs.history:
        history = in_state(prefixed(_program(graphs.history, plain), "audio_all_"), HISTORY, FRAMES)
    return FrontendPrograms(frontend, in_state(frame, SAMPLES), history, graphs.context_samples)


def _program(graph: bytes, options: CompileOptions) -> Program:
    model = import_tflite(graph, {})
    module = model.module
    for _, apply in pipeline(options):
        module = apply(module)
    return Executor(model, module, options).program()
