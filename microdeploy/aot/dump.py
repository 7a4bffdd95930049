"""TVM's intermediate forms as text for people."""

from typing import Any

import tvm
from tvm import relax

from microdeploy.aot.schedule import lower_to_loops
from microdeploy.ops.graph import GraphBuilder, Model, bindings, sources_of, tensor_type
from microdeploy.ops.layer import Layer
from microdeploy.passes.rewriting import graph_functions
from microdeploy.program import Call, SourceOp


def graph_dump(module: tvm.IRModule, model: Model) -> str:
    """TVMScript, with each binding's source operators in a comment."""
    comments = {
        binding: _labels([model.source_ops[position] for position in sources])
        for _, function in graph_functions(module)
        for binding in bindings(function)
        if (sources := sources_of(binding.var))
    }
    return f"{module.script(obj_to_annotate=comments)}\n"


def loops_dump(call: Call, origin: Any) -> str:
    """`origin` is the layer or the TIR function that became `call`."""
    parts = [f"# {call.name}: {_labels(call.source_ops) or 'no source operator'}"]
    if origin is None or (isinstance(origin, Layer) and type(origin).define is Layer.define):
        parts.append(f"# The kernel {call.kernel.name} is written as C, with no loops from TVM.")
    elif isinstance(origin, Layer):
        parts.append(f"# The kernel {call.kernel.name} stands in for this plain definition.")
        parts.append(_definition(origin, call).script())
    else:
        parts += ["# As defined:", origin.script()]
        parts += ["# Scheduled and lowered:", lower_to_loops(origin).script()]
    return "\n\n".join(parts) + "\n"


def _labels(ops: list[SourceOp] | tuple[SourceOp, ...]) -> str:
    return ", ".join(f"#{op.index} {op.type}" for op in ops)


def _definition(layer: Layer, call: Call) -> tvm.IRModule:
    blocks = relax.BlockBuilder()
    inputs = [relax.Var("input", tensor_type(item.shape, item.dtype)) for item in call.inputs]
    with blocks.function(layer.label, inputs):
        with blocks.dataflow():
            result = blocks.emit_output(layer.define(GraphBuilder(blocks), *inputs))
        blocks.emit_func_output(result)
    return relax.transform.LegalizeOps()(blocks.get())
