"""Walks one subgraph, and hands each operator to its converter."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from tvm import relax

from microdeploy.errors import InputError
from microdeploy.frontend.tflite.hidden_states import hidden_states
from microdeploy.frontend.tflite.plugin_operators import offers_of, supplied_results
from microdeploy.frontend.tflite.reader import Operator, Subgraph, Tensor
from microdeploy.frontend.tflite.refusals import DEPENDS_ON_DATA, Refusals, missing_converter
from microdeploy.frontend.tflite.registry import (
    CONVERTERS,
    Node,
    NotConstantError,
    UnsupportedError,
    convert,
    require,
    type_problem,
)
from microdeploy.frontend.tflite.spectra import with_real_spectra
from microdeploy.frontend.tflite.states import Resource, States, cleared
from microdeploy.frontend.tflite.tensor_lists import with_row_stores
from microdeploy.frontend.unexplained import UNEXPLAINED, log_failure
from microdeploy.model_files.cuts import OUTSIDE
from microdeploy.model_files.limits import TensorLimitError, check_operator_count
from microdeploy.ops.control_flow import ShapeChangeError, branch
from microdeploy.ops.formulas import Operand, as_value, operand_dtype
from microdeploy.ops.graph import GraphBuilder, Value, dtype_of, shape_of
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, SourceOp

# The options by which an operator names a subgraph that it runs.
_CALLS = tuple(f"{role}_subgraph_index" for role in ("cond", "body", "then", "else"))
_REFUSING = (UnsupportedError, ShapeChangeError, TensorLimitError, ValueError, LookupError)


@dataclass(frozen=True)
class Pause:
    """A converter's result, when the rest of the graph is to run only if `proceed` is true."""

    result: Value
    proceed: Value


class Conversion:
    """What all the subgraphs of a file share."""

    def __init__(
        self,
        subgraphs: Sequence[Subgraph],
        options: CompileOptions | None,
        whole: Sequence[Subgraph],
    ) -> None:
        """`whole` has the operators that a cut left out of `subgraphs` too."""
        self.options = options
        self.subgraphs = [with_real_spectra(with_row_stores(graph)) for graph in subgraphs]
        self.source_ops = tuple(
            SourceOp(operator.index, operator.type, operator.name, number)
            for number, graph in enumerate(whole)
            for operator in graph.operators
        )
        self.first_positions = [0, *accumulate(len(graph.operators) for graph in whole)]
        self.blocks = relax.BlockBuilder()
        self.states = States()
        self.refusals = Refusals()
        kept = {operator for graph in subgraphs for operator in graph.operators}
        listed = enumerate(operator for graph in whole for operator in graph.operators)
        self.reasons = {position: OUTSIDE for position, op in listed if op not in kept}
        # Loops whose turns are written out make more operators than the file has.
        self.steps = 0

    @cached_property
    def written_states(self) -> list[Hashable]:
        """Those that a run may write. Any other variable is a constant, often a weight."""
        return Scope(self, 0).written_states(self.subgraphs[0].operators)


class Scope:
    def __init__(self, conversion: Conversion, number: int) -> None:
        self.conversion, self.number = conversion, number
        self.subgraph, self.states = conversion.subgraphs[number], conversion.states
        # By tensor index: an `Operand`, or a `Resource`.
        self.values: dict[int, Any] = {}
        # Tensors that follow from a refused operator whose result is anyone's guess.
        self.guessed: set[int] = set()
        # Whether this is the subgraph of a CALL_ONCE, which sets what the states start from.
        self.initializes = False

    def nested(self, number: int) -> "Scope":
        require(0 < number < len(self.conversion.subgraphs), f"there is no subgraph {number}")
        return Scope(self.conversion, number)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        inputs = self.subgraph.inputs
        require(len(arguments) == len(inputs), f"subgraph {self.number} takes {len(inputs)} values")
        _require_declared_types(inputs, arguments)
        self.values.update(zip((tensor.index for tensor in inputs), arguments, strict=True))
        return self._walk(self.subgraph.operators)

    def variable(self, tensor: Tensor) -> Hashable:
        """The state that a tensor of this subgraph stands for."""
        key = (self.number, tensor.index)
        self.states.declare(key, cleared(tensor))
        return key

    def explain(self, node: Node, reason: str) -> None:
        """Say why an operator has no code of its own."""
        self.conversion.reasons.update(dict.fromkeys(node.graph.sources, reason))

    def written_states(self, operators: Sequence[Operator]) -> list[Hashable]:
        """The states that `operators` may write, each declared."""
        handles = {i: value for i, value in self.values.items() if isinstance(value, Resource)}
        keys: list[Hashable] = []
        for operator in operators:
            present = [tensor for tensor in operator.inputs if tensor]
            keys += [self.variable(t) for t in (*present, *operator.outputs) if t.is_variable]
            keys += hidden_states(self.states, self.number, operator)
            if operator.type == "CUSTOM:CIRCULAR_BUFFER":
                keys += [self.variable(operator.outputs[0]), self.run_count(operator)]
            if operator.type == "VAR_HANDLE" and operator.outputs:
                handles[operator.outputs[0].index] = resource_of(operator)
            if operator.type == "ASSIGN_VARIABLE":
                is_whole = len(present) == 2 and present[0].index in handles
                require(is_whole, f"#{operator.index} assigns to no variable")
                keys.append(handles[present[0].index])
                self.states.declare(keys[-1], cleared(present[1]))
            passed = present[1:] if operator.type == "IF" else present
            for number in (operator.options[name] for name in _CALLS if name in operator.options):
                inner = self.nested(number)
                pairs = zip(inner.subgraph.inputs, passed, strict=False)
                inner.values = {own.index: handles.get(outer.index) for own, outer in pairs}
                keys += inner.written_states(inner.subgraph.operators)
            if operator.type == "WHILE":
                pairs = zip(operator.outputs, passed, strict=False)
                handles |= {
                    new.index: handles[old.index] for new, old in pairs if old.index in handles
                }
        return list(dict.fromkeys(keys))

    def run_count(self, operator: Operator) -> Hashable:
        """A state that counts the runs of an operator."""
        key = (self.number, operator.index, "runs")
        self.states.declare(key, np.zeros((), np.int32))
        return key

    def _walk(self, operators: Sequence[Operator]) -> list[Any]:
        for at, operator in enumerate(operators):
            self.conversion.steps += 1
            check_operator_count(self.conversion.steps)
            position = self.conversion.first_positions[self.number] + operator.index
            graph = GraphBuilder(self.conversion.blocks, (position,))
            if (proceed := self._step(operator, graph)) is not None:
                return self._walk_if(proceed, operators[at + 1 :], graph)
        try:
            return [self._value_of(tensor) for tensor in self.subgraph.outputs]
        except UnsupportedError as error:
            raise InputError(f"an output of subgraph {self.number} is never written.") from error

    def _walk_if(self, proceed: Value, rest: Sequence[Operator], graph: GraphBuilder) -> list[Any]:
        """When the rest does not run, the outputs are those of the last run that did."""
        states, outputs = self.states, self.subgraph.outputs
        keys = self.written_states(rest)
        # An output that is already written is current on every run.
        late = [tensor for tensor in outputs if tensor.index not in self.values]
        held: list[Hashable] = [(tensor.index, "held") for tensor in late]

        def run_rest() -> list[Value]:
            with states.local():
                results = dict(zip(outputs, map(as_value, self._walk(rest)), strict=True))
                for key, tensor in zip(held, late, strict=True):
                    shape = shape_of(results[tensor])
                    states.declare(key, cleared(tensor, shape).astype(dtype_of(results[tensor])))
                return [*(results[tensor] for tensor in late), *states.read_all(keys)]

        results = branch(graph, proceed, run_rest, lambda: states.read_all([*held, *keys]))
        states.write_all([*held, *keys], results)
        self.values.update(zip((tensor.index for tensor in late), results, strict=False))
        return [self.values[tensor.index] for tensor in outputs]

    def _step(self, operator: Operator, graph: GraphBuilder) -> Value | None:
        """Returns the condition of a `Pause`."""
        proceed, guessing = None, any(t and t.index in self.guessed for t in operator.inputs)
        try:
            is_known = operator.type in CONVERTERS or offers_of(operator, self.conversion.options)
            require(is_known, missing_converter(operator))
            node = Node(operator, tuple(map(self._value_of, operator.inputs)), graph, self)
            results = supplied_results(node, self.conversion.options) or convert(node)
            require(len(results) == len(operator.outputs), "it has the wrong number of outputs")
            if results and isinstance(results[0], Pause):
                proceed, results = results[0].proceed, [results[0].result]
            _require_declared_types(operator.outputs, results)
            for tensor, result in zip(operator.outputs, results, strict=True):
                if tensor.is_variable:
                    self.states.write(graph, self.variable(tensor), result)
        except _REFUSING as error:
            is_certain = operator.type not in CONVERTERS or str(error) == type_problem(operator)
            if is_certain or not guessing:
                self.conversion.refusals.add(self.number, operator, _reason(error))
            guessing = guessing or any(map(_may_be_stale, operator.outputs))
            # Stand-ins let the walk go on, so that one message lists every refusal.
            results = [_stand_in(tensor, graph) for tensor in operator.outputs]
        indices = [tensor.index for tensor in operator.outputs]
        self.values.update(zip(indices, results, strict=True))
        self.guessed.update(indices if guessing else ())
        return proceed

    def _value_of(self, tensor: Tensor | None) -> Any:
        if tensor is None:
            return None
        _require_readable(tensor)
        if tensor.is_variable:
            return self.states.read(self.variable(tensor))
        value = self.values.get(tensor.index, tensor.data)
        if value is None and 0 in tensor.shape and tensor.dtype in C_TYPES:
            return np.zeros(tensor.shape, tensor.dtype)
        require(value is not None, f"nothing writes its input '{tensor.name}'")
        return value


def resource_of(operator: Operator) -> Resource:
    options = operator.options
    return Resource((options.get("container") or b"", options.get("shared_name") or b""))


def _require_readable(tensor: Tensor) -> None:
    require(not tensor.obstacle, f"'{tensor.name}' {tensor.obstacle}, which is not supported")


def _require_declared_types(tensors: Sequence[Tensor], values: Sequence[Any]) -> None:
    """Converters, and the library's header, go by the type in the file."""
    for tensor, value in zip(tensors, values, strict=True):
        _require_readable(tensor)
        require(value is not None, f"nothing is given for '{tensor.name}'")
        dtype = "resource" if isinstance(value, Resource) else operand_dtype(value)
        is_stand_in = tensor.dtype not in (*C_TYPES, "resource") and dtype == "int32"
        reason = f"'{tensor.name}' is declared as {tensor.dtype}, and gets {dtype}"
        require(dtype == tensor.dtype or is_stand_in, reason)


def _reason(error: Exception) -> str:
    is_shape = isinstance(error, NotConstantError) and error.holds_shape
    if is_shape or isinstance(error, ShapeChangeError):
        return f"{DEPENDS_ON_DATA}: {error}"
    if isinstance(error, UnsupportedError):
        return str(error)
    if isinstance(error, TensorLimitError):
        return error.message.rstrip(".")
    log_failure(error)
    return UNEXPLAINED


def _may_be_stale(tensor: Tensor) -> bool:
    """Whether the stored shape may be wrong, or the contents may be another tensor's shape."""
    is_data = tensor.dtype in ("float32", "int8", "uint8", "int16", "bool")
    return not is_data or any(tensor.dynamic_axes)


def _stand_in(tensor: Tensor, graph: GraphBuilder) -> Operand:
    dtype = tensor.dtype if tensor.dtype in C_TYPES else "int32"
    return graph.emit(relax.op.zeros(relax.ShapeExpr([max(n, 0) for n in tensor.shape]), dtype))
