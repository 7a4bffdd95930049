"""The outline of a TensorFlow Lite file. It reads no weights, and needs no TVM."""

import struct
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from microdeploy.errors import InputError, suggestion
from microdeploy.model_files import limits
from microdeploy.model_files.outlines import Key, Operator, Outline, Tensor

_TYPES = {
    number: name.lower() for name, number in vars(schema.TensorType).items() if name.isupper()
}
_CODES = {number: name for name, number in vars(schema.BuiltinOperator).items() if name.isupper()}


def tflite_outline(data: bytes, signature: str | None) -> Outline:
    try:
        model = schema.Model.GetRootAsModel(data, 0)
        graphs = (model.Subgraphs(at) for at in range(model.SubgraphsLength()))
        limits.check_operator_count(sum(graph.OperatorsLength() for graph in graphs))
        return _outline(schema.ModelT.InitFromObj(model), signature)
    except (struct.error, LookupError, ValueError, TypeError) as error:
        hint = "Copy, download or convert it again."
        raise InputError("the TensorFlow Lite file is truncated or damaged.", hint) from error


def callees(operator: Any) -> list[int]:
    tables = filter(None, (operator.builtinOptions, operator.builtinOptions2))
    return [
        n for table in tables for name, n in vars(table).items() if name.endswith("SubgraphIndex")
    ]


def _outline(model: Any, key: str | None) -> Outline:
    signature = _signature(model, key)
    graph = model.subgraphs[signature.subgraphIndex if signature else 0]
    entries = [*(signature.inputs or ()), *(signature.outputs or ())] if signature else []
    aliases = {entry.tensorIndex: _text(entry.name) for entry in entries}
    operators = _operators(model, graph, {})
    inputs, outputs = _indices(graph.inputs), _indices(graph.outputs)
    used = [*inputs, *(at for op in operators for at in (*op.reads, *op.writes)), *outputs]
    tensors = {
        at: _tensor(model, graph, int(at), aliases.get(at, "")) for at in dict.fromkeys(used)
    }
    return Outline(tensors, operators, inputs, outputs)


def _signature(model: Any, key: str | None) -> Any:
    signatures = {_text(item.signatureKey): item for item in reversed(model.signatureDefs or [])}
    if key is None:
        return next((x for x in model.signatureDefs or [] if x.subgraphIndex == 0), None)
    if key not in signatures:
        hint = f"{suggestion(key, signatures)}Its signatures are: {', '.join(sorted(signatures))}."
        raise InputError(f"it has no signature '{key}'.", hint * bool(signatures))
    return signatures[key]


def _operators(model: Any, graph: Any, known: dict[int, list[Operator]]) -> list[Operator]:
    """`known` has those of the subgraphs so far, which also ends a recursion in a damaged file."""
    operators = []
    handles: dict[Key, Hashable] = {}
    for index, table in enumerate(graph.operators or []):
        code = model.operatorCodes[table.opcodeIndex]
        kind = _CODES.get(max(code.builtinCode, code.deprecatedBuiltinCode), "UNKNOWN")
        kind = f"CUSTOM:{_text(code.customCode)}" if kind == "CUSTOM" else kind
        operator = Operator(index, kind, _indices(table.inputs), _indices(table.outputs))
        own = {handles[key] for key in operator.reads if key in handles}
        if kind == "VAR_HANDLE" and operator.writes:
            name = (
                getattr(table.builtinOptions, x, b"") or b"" for x in ("container", "sharedName")
            )
            handles[operator.writes[0]] = tuple(name)
        subgraphs = set(callees(table))
        for number in callees(table):
            if number not in known:
                known[number] = []
                known[number] = _operators(model, model.subgraphs[number], known)
            for inner in known[number]:
                own |= inner.states_read | inner.states_set
                subgraphs |= inner.subgraphs
        read = frozenset(own if kind not in ("ASSIGN_VARIABLE", "CALL_ONCE") else ())
        written = frozenset(own if kind != "READ_VARIABLE" else ())
        operators.append(
            replace(operator, states_read=read, states_set=written, subgraphs=frozenset(subgraphs))
        )
    return operators


def _tensor(model: Any, graph: Any, index: int, alias: str) -> Tensor:
    tensor = graph.tensors[index]
    buffer = model.buffers[tensor.buffer] if tensor.buffer else schema.BufferT()
    stored, marked = _listed(tensor.shape), _listed(tensor.shapeSignature)
    # An open extent is stored as 1, unless the converter knew better.
    is_open = [n < 0 or (n == 1 and marked[at : at + 1] == [-1]) for at, n in enumerate(stored)]
    return Tensor(
        key=index,
        name=_text(tensor.name),
        dtype=_TYPES.get(tensor.type, ""),
        shape=tuple(None if unknown else n for n, unknown in zip(stored, is_open, strict=True)),
        alias=alias,
        is_constant=buffer.offset > 1 or (buffer.data is not None and len(buffer.data) > 0),
        is_state=bool(tensor.isVariable),
    )


def _listed(vector: Any) -> list[int]:
    return [] if vector is None else list(map(int, vector))


def _indices(vector: Any) -> tuple[Key, ...]:
    """-1 stands for an optional input that is absent."""
    return tuple(index for index in _listed(vector) if index >= 0)


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")
