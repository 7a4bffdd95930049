"""A TensorFlow Lite file as a `Model`."""

from collections.abc import Iterator

from tvm import relax

from microdeploy.errors import InputError
from microdeploy.frontend.input_shapes import require_c_type, resolve_inputs
from microdeploy.frontend.tflite import operators  # noqa: F401  (registers the converters)
from microdeploy.frontend.tflite.checks import check_subgraphs
from microdeploy.frontend.tflite.cut_graph import cut_subgraphs
from microdeploy.frontend.tflite.reader import Tensor, read_file
from microdeploy.frontend.tflite.registry import ADAPTERS, CONVERTERS
from microdeploy.frontend.tflite.scope import Conversion, Scope
from microdeploy.frontend.tflite.signatures import with_main
from microdeploy.model_files.cuts import Cut
from microdeploy.ops.control_flow import module_of, trace
from microdeploy.ops.formulas import as_value
from microdeploy.ops.graph import GraphBuilder, Model, Value, shape_of, tensor_type
from microdeploy.options import CompileOptions
from microdeploy.program import Port, Shape


def import_tflite(
    data: bytes,
    input_shapes: dict[str, Shape],
    options: CompileOptions | None = None,
    signature: str | None = None,
    cut: Cut | None = None,
) -> Model:
    whole = with_main(*read_file(data), signature)
    subgraphs = cut_subgraphs(whole, cut) if cut else whole
    check_subgraphs(subgraphs)
    conversion = Conversion(subgraphs, options, whole)
    main, blocks, states = conversion.subgraphs[0], conversion.blocks, conversion.states
    if not main.outputs:
        raise InputError("the model has no outputs.")
    for tensor in (*main.inputs, *main.outputs):
        if tensor.obstacle:
            raise InputError(f"'{tensor.name}' {tensor.obstacle}, which is not supported.")
    for tensor in main.outputs:
        require_c_type(tensor.name, tensor.dtype)
    declared = [
        (t.name, [None if axis in t.dynamic_axes else n for axis, n in enumerate(t.shape)], t.dtype)
        for t in main.inputs
    ]
    shapes = [port.shape for port in resolve_inputs(declared, input_shapes)]
    inputs = tuple(map(_port, main.inputs, shapes))
    parameters = [relax.Var("input", tensor_type(port.shape, port.dtype)) for port in inputs]
    results: list[Value] = []

    def build() -> list[Value]:
        results.extend(map(as_value, Scope(conversion, 0).run(parameters)))
        conversion.refusals.raise_any()
        return [*results, *states.read_all(list(states.parameters))]

    body = trace(GraphBuilder(blocks), build)
    return Model(
        module=module_of(blocks, body, [*parameters, *states.parameters.values()]),
        inputs=inputs,
        outputs=tuple(map(_port, main.outputs, map(shape_of, results))),
        source_ops=conversion.source_ops,
        states=tuple(states.initial[key] for key in states.parameters),
        elimination_reasons=conversion.reasons,
    )


def _port(tensor: Tensor, shape: Shape) -> Port:
    scale, zero_point = (tensor.scale, tensor.zero_point) if tensor.is_quantized else (None, None)
    own_name = tensor.stored_name or tensor.name
    return Port(tensor.name, shape, tensor.dtype, scale, zero_point, own_name)


def supported_operators() -> Iterator[tuple[str, tuple[str, ...], str]]:
    """Each one's name; the types of its first input, and then other quantisations; and its note."""
    for name, converter in sorted(CONVERTERS.items()):
        kinds = sorted((each.kind for each in ADAPTERS if name in each.types), reverse=True)
        types = tuple(dict.fromkeys([*(converter.dtypes or ["any"]), *kinds]))
        if not name.startswith("_"):
            yield name, types[:1] if types == ("any", "uint8") else types, converter.note
