"""Turns an exported program into a model."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from microdeploy.errors import InputError
from microdeploy.frontend.input_shapes import resolve_inputs
from microdeploy.frontend.onnx.importer import Graph, import_graph
from microdeploy.frontend.onnx.operation import Operation
from microdeploy.frontend.torch.calls import Call
from microdeploy.frontend.torch.layers import LAYERS
from microdeploy.frontend.torch.tvm_converters import through_tvm
from microdeploy.model_files.torch_file import graph_arguments, quiet_torch, user_outputs
from microdeploy.ops.graph import Model
from microdeploy.program import Port, Shape, SourceOp

_OPSET = 21


def import_program(program: Any, input_shapes: dict[str, Shape]) -> Model:
    ports = _input_ports(program, input_shapes)
    originals = [node for node in program.graph.nodes if node.op == "call_function"]
    source_ops = [SourceOp(at, _type(node), node.name) for at, node in enumerate(originals)]
    try:
        with quiet_torch(), torch.no_grad():
            program = _decomposed(program)
            examples = _examples(program, ports)
    except Exception as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"PyTorch cannot run it with these input shapes: {reason}") from error
    if any(spec.kind.name == "BUFFER_MUTATION" for spec in program.graph_signature.output_specs):
        raise InputError(
            "it changes its own buffers as it runs.",
            "Call .eval() before exporting, and pass any state as inputs and outputs.",
        )
    constants: dict[str, np.ndarray] = {}
    operations = list(_operations(program, examples, ports, source_ops, constants))
    results = user_outputs(program, program.graph.output_node().args[0])
    outputs = [getattr(result, "name", str(result)) for result in results]
    return import_graph(Graph(ports, outputs, constants, operations, source_ops, {"": _OPSET}))


def _type(node: Any) -> str:
    return str(node.target) if hasattr(node.target, "_schema") else node.target.__name__


def _input_ports(program: Any, input_shapes: dict[str, Shape]) -> list[Port]:
    names = program.graph_signature.user_inputs
    values = {
        node.name: node.meta["val"]
        for node in program.graph.find_nodes(op="placeholder")
        if node.name in names and isinstance(node.meta.get("val"), torch.Tensor)
    }
    declared = [
        (name, [n if isinstance(n, int) else None for n in v.shape], str(v.dtype).split(".")[1])
        for name, v in values.items()
    ]
    ports = resolve_inputs(declared, input_shapes)
    for (name, extents, _), port in zip(declared, ports, strict=True):
        if extents and extents[0] not in (None, port.shape[0]):
            hint = "Export it with that batch, or with a dynamic one."
            raise InputError(f"the batch of '{name}' is fixed at {extents[0]}.", hint)
    return ports


def _decomposed(program: Any) -> Any:
    """Into the core operators that TVM knows, except for those that become layers."""
    table = torch.export.default_decompositions()
    for target in [target for target in table if str(target) in LAYERS]:
        table.pop(target)
    return program.run_decompositions(table)


def _examples(program: Any, ports: list[Port]) -> dict[Any, Any]:
    """One run gives every node's shape, and the value of those that no input reaches."""
    interpreter = torch.fx.Interpreter(program.graph_module, garbage_collect_values=False)
    # From 0 to 1, so that an index is 0 and a matrix is regular.
    inputs = [np.array(np.random.default_rng(0).random(p.shape), p.dtype) for p in ports]
    interpreter.run(*graph_arguments(program, inputs))
    return dict(interpreter.env)


def _operations(
    program: Any,
    examples: dict[Any, Any],
    ports: list[Port],
    source_ops: list[SourceOp],
    constants: dict[str, np.ndarray],
) -> Iterator[Operation]:
    positions = {source.name: source.index for source in source_ops}
    varying, source = {port.name for port in ports}, 0
    for node in program.graph.nodes:
        example = examples[node]
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        is_computed = is_random or any(other.name in varying for other in node.all_input_nodes)
        is_size = str(node.target).startswith("aten.sym_")
        if node.op == "call_function" and is_computed and not is_size and example is not None:
            varying.add(node.name)
            origins = (origin.name for origin in node.meta.get("from_node", ()))
            source = next((positions[name] for name in origins if name in positions), source)
            call = Call(node, source, examples, varying, constants)
            if node.target is operator.getitem:
                call.add("Identity", f"{node.args[0].name}:{node.args[1]}")
            elif not (str(node.target) in LAYERS and LAYERS[str(node.target)](call)):
                through_tvm(call)
            yield from call.finished()
        elif isinstance(example, torch.Tensor) and node.name not in varying:
            constants[node.name] = example.detach().numpy()
