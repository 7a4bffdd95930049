"""Turns a caller's own Relax module into a model."""

from functools import partial
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, tirx
from tvm.relax import transform

from microdeploy.errors import InputError
from microdeploy.frontend.input_shapes import resolve_inputs
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tvm_converters import emit_checked
from microdeploy.model_files.relax_file import entry_name, load_module, with_weights
from microdeploy.ops.control_flow import module_of, trace
from microdeploy.ops.graph import GraphBuilder, Model, Value, constant_data, dtype_of, tensor_type
from microdeploy.program import C_TYPES, Port, Shape, SourceOp


def import_module(data: bytes, input_shapes: dict[str, Shape]) -> Model:
    module = with_weights(load_module(data))
    name = entry_name(module)
    declared = [(p.name, _extents(p), dtype_of(p)) for p in module[name].params]
    inputs = resolve_inputs(declared, input_shapes)
    module[name] = _with_static_shapes(module[name], inputs).with_attr("global_symbol", name)
    for simplify in (transform.InlinePrivateFunctions(), transform.CanonicalizeBindings()):
        module = simplify(module)
    function = relax.analysis.remove_all_unused(module[name])

    parameters = [relax.Var("input", tensor_type(port.shape, port.dtype)) for port in inputs]
    blocks = relax.BlockBuilder()
    copier = _Copier(module, blocks, dict(zip(function.params, parameters, strict=True)))
    body = trace(GraphBuilder(blocks), lambda: copier.results(function))
    outputs = [
        Port(f"output{at}", tuple(map(int, ty.shape)), str(ty.dtype))
        for at, ty in enumerate(body.ty.fields)
    ]
    module = module_of(blocks, body, parameters)
    return Model(module, tuple(inputs), tuple(outputs), tuple(copier.source_ops))


def _extents(parameter: Any) -> tuple[int | None, ...]:
    ty = parameter.ty
    if not (isinstance(ty, relax.TensorType) and isinstance(ty.shape, relax.ShapeExpr)):
        raise InputError(f"the input '{parameter.name}' is not a tensor with a shape.")
    return tuple(int(n) if isinstance(n, tirx.IntImm) else None for n in ty.shape)


def _with_static_shapes(function: Any, ports: list[Port]) -> Any:
    sizes: dict[Any, int] = {}
    for parameter, port in zip(function.params, ports, strict=True):
        for extent, size in zip(parameter.ty.shape, port.shape, strict=True):
            if isinstance(extent, tirx.Var):
                sizes.setdefault(extent, size)
    if sizes:
        function = function.bind_symbolic_vars({n: tirx.IntImm("int64", sizes[n]) for n in sizes})
    for parameter, port in zip(function.params, ports, strict=True):
        if _extents(parameter) != port.shape:
            raise InputError(f"the input '{port.name}' cannot take the shape {list(port.shape)}.")
    return function


class _Copier:
    """Copies one call at a time, each checked and labelled as a source operator."""

    def __init__(self, module: Any, blocks: relax.BlockBuilder, known: dict[Any, Any]) -> None:
        self.module, self.blocks, self.known = module, blocks, known
        self.source_ops: list[SourceOp] = []

    def results(self, function: Any) -> list[Value]:
        place = "its result"
        try:
            for binding in (item for block in function.body.blocks for item in block.bindings):
                place = f"'{binding.var.name}' ({_type(binding.value)})"
                self.known[binding.var] = self._bound(binding.value, binding.var.name)
            place = "its result"
            results = _flat(self._named(function.body.body))
            require(results, "it holds no tensor")
            return results
        except Exception as error:
            reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
            message = f"{place} cannot be compiled: {reason.rstrip('.')}."
            raise InputError(message, "Replace it, or do its work in your firmware.") from error

    def _bound(self, value: Value, name: str) -> Any:
        if not isinstance(value, tvm.ir.Call):
            return self._named(value)
        require(isinstance(value.op, tvm.ir.Op), "only operators and private functions are called")
        position = len(self.source_ops)
        self.source_ops.append(SourceOp(position, _type(value), name))
        read = list(relax.analysis.free_vars(value))
        tensors = _flat([self.known[variable] for variable in read])
        convert = partial(self._call, value, read)
        results = emit_checked(GraphBuilder(self.blocks, (position,)), convert, tensors)
        for dtype in map(dtype_of, results):
            require(dtype in C_TYPES, f"the type {dtype} is not supported")
        return results if isinstance(value.ty, tvm.ir.TupleType) else results[0]

    def _named(self, value: Value) -> Any:
        """What an expression that computes nothing stands for. A tuple is a list."""
        if isinstance(value, relax.Var):
            return self.known[value]
        if isinstance(value, tvm.ir.Tuple):
            return [self._named(field) for field in value.fields]
        if isinstance(value, tvm.ir.TupleGetItem):
            return self._named(value.tuple_value)[value.index]
        require(constant_data(value) is not None, "only calls, tuples and constants are supported")
        return value

    def _call(self, call: Any, read: list[Any], blocks: relax.BlockBuilder, flat: list[Any]) -> Any:
        remaining = iter(flat)

        def nested(like: Any) -> Value:
            is_tuple = isinstance(like, list)
            return relax.Tuple([nested(item) for item in like]) if is_tuple else next(remaining)

        stand_ins = {variable: nested(self.known[variable]) for variable in read}

        def argument(value: Value) -> Value:
            if isinstance(value, tvm.ir.GlobalVar):
                return blocks.add_func(_checked_loops(self.module[value]), value.name_hint)
            if isinstance(value, tvm.ir.Tuple):
                return relax.Tuple([argument(field) for field in value.fields])
            return stand_ins.get(value, value) if isinstance(value, relax.Var) else value

        return tvm.ir.Call(call.op, list(map(argument, call.args)), call.attrs, call.ty_args)


def _checked_loops(function: Any) -> Any:
    require(isinstance(function, tirx.PrimFunc), "it calls a function that is not TIR")
    extents = [n for parameter in function.params for n in getattr(parameter, "shape", [None])]
    require(
        all(isinstance(n, tirx.IntImm) for n in extents),
        "its TIR function has open shapes, so give the module before LegalizeOps",
    )
    statements: list[Any] = []
    tvm_ffi.structural_walk(function.body, [(tirx.Evaluate, statements.append)])
    require(
        all(isinstance(statement.value, tirx.IntImm) for statement in statements),
        "its TIR function calls outside code",
    )
    return function.without_attr("global_symbol")


def _type(value: Value) -> str:
    if not isinstance(value, tvm.ir.Call):
        return type(value).__name__
    callee = (
        value.args[0] if value.args and isinstance(value.args[0], tvm.ir.GlobalVar) else value.op
    )
    name = getattr(callee, "name_hint", None) or getattr(callee, "name", type(callee).__name__)
    return str(name).removeprefix("relax.")


def _flat(value: Any) -> list[Value]:
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, list) else [value]
