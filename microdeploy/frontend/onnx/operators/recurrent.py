"""LSTM, GRU and RNN: a loop over time, whose body is two dense layers and the gates."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from microdeploy.frontend.onnx.node import Node, converts
from microdeploy.frontend.onnx.operation import require
from microdeploy.frontend.onnx.tensors import Tensor, elementwise
from microdeploy.ops.control_flow import scan
from microdeploy.ops.dense import emit_float_dense
from microdeploy.ops.elements import clip
from microdeploy.ops.formulas import Index, as_operand, as_value, generate, reshaped
from microdeploy.ops.graph import Value, constant, shape_of
from microdeploy.ops.selection import selected

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: te.max(x, 0.0), ()),
    "tanh": (te.tanh, ()),
    "sigmoid": (te.sigmoid, ()),
    "softsign": (lambda x: x / (1.0 + te.abs(x)), ()),
    "softplus": (lambda x: te.max(x, 0.0) + tirx.log1p(te.exp(-te.abs(x))), ()),
    "leakyrelu": (lambda a, x: tirx.Select(x < 0.0, x * a, x), (0.01,)),
    "thresholdedrelu": (lambda a, x: tirx.Select(x > a, x, tirx.const(0, "float32")), (1.0,)),
    "elu": (lambda a, x: tirx.Select(x < 0.0, (te.exp(x) - 1.0) * a, x), (1.0,)),
    "affine": (lambda a, b, x: x * a + b, (1.0, 0.0)),
    "scaledtanh": (lambda a, b, x: te.tanh(x * b) * a, (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: clip(x * a + b, 0, 1), (0.2, 0.5)),
}
_DEFAULT_ACTIVATIONS = {
    "RNN": ["tanh"],
    "GRU": ["sigmoid", "tanh"],
    "LSTM": ["sigmoid", "tanh", "tanh"],
}
_INPUT, _WEIGHTS, _RECURRENCE, _BIAS, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(8)


@converts(_DEFAULT_ACTIVATIONS)
def recurrent(node: Node) -> list[Tensor | None]:
    require(node.dtype(_INPUT) == "float32", "supported only for float32")
    _check_shapes(node)
    graph, is_batch_first = node.graph, node.attribute("layout", 0)
    time_first = (1, 0, 2) if is_batch_first else (0, 1, 2)
    sequence = node.tensor(_INPUT).transposed(time_first).read(graph)
    runs = [_Direction(node, index).run(sequence) for index in range(node.shape(_WEIGHTS)[0])]

    def joined(position: int) -> Tensor | None:
        if not node.is_read(position):
            return None
        parts, axis = [run[position] for run in runs], 0 if position else 1
        parts = [graph.emit(relax.op.expand_dims(part, axis)) for part in parts]
        whole = Tensor.of(graph.emit(relax.op.concat(parts, axis)) if parts[1:] else parts[0])
        order = time_first if position else (2, 0, 1, 3)
        return whole.transposed(order) if is_batch_first else whole

    return [joined(position) for position in range(len(node.outputs))]


def _check_shapes(node: Node) -> None:
    """ONNX's own inference looks at the data alone."""
    shape, recurrence = node.shape(_INPUT), node.shape(_RECURRENCE)
    require(len(shape) == len(recurrence) == 3, "its data and weights must have three dimensions")
    ways, size = 1 + (node.attribute("direction") == "bidirectional"), recurrence[2]
    rows = size * {"RNN": 1, "GRU": 3, "LSTM": 4}[node.type]
    state = (shape[0], ways, size) if node.attribute("layout") else (ways, shape[1], size)
    wanted = {
        _WEIGHTS: (ways, rows, shape[2]),
        _RECURRENCE: (ways, rows, size),
        _BIAS: (ways, 2 * rows),
        _LENGTHS: (shape[0 if node.attribute("layout") else 1],),
        _HIDDEN: state,
        _CELL: state,
        _PEEPHOLES: (ways, 3 * size),
    }
    for at in filter(node.has, wanted):
        reason = f"input {at} has the shape {node.shape(at)}, and needs {wanted[at]}"
        require(tuple(node.shape(at)) == wanted[at], reason)


class _Direction:
    def __init__(self, node: Node, index: int) -> None:
        self.node, self.graph, self.index = node, node.graph, index
        self.size = node.shape(_RECURRENCE)[2]
        self.batch = node.shape(_INPUT)[0 if node.attribute("layout") else 1]
        count = len(_DEFAULT_ACTIVATIONS[node.type])
        self.activations = _activations(node)[index * count :][:count]

    def run(self, sequence: Value) -> list[Value | None]:
        """All hidden states if they are wanted, then the last of each state."""
        node, length = self.node, shape_of(sequence)[0]
        cell: Any = {"RNN": self.simple, "GRU": self.gated, "LSTM": self.long_short_term}[node.type]
        is_full = node.is_known(_LENGTHS) and np.all(node.array(_LENGTHS, length) == length)
        lengths = None if is_full else node.tensor(_LENGTHS).reshaped((-1, 1)).read(self.graph)
        times = [] if is_full else [constant(np.arange(length, dtype=np.int32))]

        def step(states: list[Value], rows: list[Value]) -> tuple[list[Value], list[Value]]:
            updated = cell(rows[0], *states)
            result = updated[0]
            if lengths is not None:
                zero = constant(np.zeros((), np.float32))
                masked = functools.partial(
                    elementwise, self.graph, "mask", _until, rows[1], lengths
                )
                result, updated = masked(result, zero), list(map(masked, updated, states))
            return updated, [result] if node.is_read(0) else []

        initial = [self.initial(at) for at in (_HIDDEN, _CELL)[: 1 + (node.type == "LSTM")]]
        reverse = self.index == 1 or node.attribute("direction") == "reverse"
        finals, stacks = scan(self.graph, step, initial, [sequence, *times], reverse=reverse)
        return [stacks[0] if stacks else None, *finals]

    def simple(self, x: Value, hidden: Value) -> list[Value]:
        return [self.gates(lambda a, b: self.activations[0](a(0) + b(0)), *self.sums(x, hidden))]

    def gated(self, x: Value, hidden: Value) -> list[Value]:
        gate, squash = self.activations
        fresh, resets_sums = self.dense(x, _WEIGHTS), self.node.attribute("linear_before_reset")
        if resets_sums:
            recalled = proposal = self.dense(hidden, _RECURRENCE)
        else:
            recalled = self.dense(hidden, _RECURRENCE, 0, 2)
            reset = self.gates(lambda a, b, h: gate(a(1) + b(1)) * h(0), fresh, recalled, hidden)
            proposal = self.dense(reset, _RECURRENCE, 2, 3)

        def update(a: Any, b: Any, c: Any, h: Any) -> Any:
            candidate = squash(a(2) + (gate(a(1) + b(1)) * c(2) if resets_sums else c(0)))
            return candidate + gate(a(0) + b(0)) * (h(0) - candidate)

        return [self.gates(update, fresh, recalled, proposal, hidden)]

    def long_short_term(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        gate, squash, squash_cell = self.activations
        sums = self.sums(x, hidden)
        peepholes, width = [], 3 * self.size
        if self.node.has(_PEEPHOLES):
            peepholes = [self.graph.reshape(self.part(_PEEPHOLES, range(width)), (1, width))]

        def opening(index: int, a: Any, b: Any, c: Any, *peephole: Any) -> Any:
            """The gates are input, output and forget."""
            total = a(index) + b(index)
            return gate(total + peephole[0](index) * c(0) if peephole else total)

        def remember(a: Any, b: Any, c: Any, *peephole: Any) -> Any:
            admitted = opening(0, a, b, c, *peephole)
            is_coupled = self.node.attribute("input_forget")
            kept = 1.0 - admitted if is_coupled else opening(2, a, b, c, *peephole)
            return kept * c(0) + admitted * squash(a(3) + b(3))

        def reveal(a: Any, b: Any, c: Any, *peephole: Any) -> Any:
            return opening(1, a, b, c, *peephole) * squash_cell(c(0))

        cell = self.gates(remember, *sums, cell, *peepholes)
        return [self.gates(reveal, *sums, cell, *peepholes), cell]

    def sums(self, x: Value, hidden: Value) -> tuple[Value, Value]:
        return self.dense(x, _WEIGHTS), self.dense(hidden, _RECURRENCE)

    def dense(self, x: Value, position: int, first_gate: int = 0, end_gate: int = 4) -> Value:
        node, graph = self.node, self.graph
        units = node.shape(position)[1]
        rows = range(units)[first_gate * self.size : end_gate * self.size]
        bias_rows = range(2 * units)[units * (position == _RECURRENCE) :][rows.start : rows.stop]
        if not node.is_known(position, _BIAS):
            weights = graph.emit(relax.op.permute_dims(self.part(position, rows)))
            total = graph.emit(relax.op.matmul(x, weights))
            return graph.emit(total + self.part(_BIAS, bias_rows)) if node.has(_BIAS) else total
        bias = node.array(_BIAS, np.zeros((2, 2 * units)))[self.index, bias_rows]
        return emit_float_dense(graph, x, node.array(position)[self.index, rows], bias)

    def gates(self, formula: Callable[..., Any], *values: Value) -> Value:
        """`formula` gets, for each value, a function from a gate's number to its element."""

        def element(index: Index, *readers: Any) -> Any:
            def load(read: Any, value: Value) -> Callable[[int], Any]:
                row = index[0] if shape_of(value)[0] > 1 else 0
                return lambda gate: read(row, gate * self.size + index[1])

            return formula(*map(load, readers, values))

        name = f"{self.node.type.lower()}_gates"
        return generate(self.graph, name, (self.batch, self.size), element, *values)

    def initial(self, position: int) -> Value:
        if not self.node.has(position):
            return constant(np.zeros((self.batch, self.size), np.float32))
        order = (1, 0, 2) if self.node.attribute("layout") else (0, 1, 2)
        return self.own(self.node.tensor(position).transposed(order))

    def part(self, position: int, rows: range) -> Value:
        return selected(self.graph, "slice", self.own(self.node.tensor(position)), {0: rows})

    def own(self, tensor: Tensor) -> Value:
        """This direction's entry. It may be inside the loop, so the tensor must not keep it."""
        value = Tensor(tensor.value, tensor.layout, tensor.coding).read(self.graph)
        entry = selected(self.graph, "slice", as_operand(value), {0: [self.index]})
        return as_value(reshaped(self.graph, entry, tensor.shape[1:]))


def _until(time: Any, length: Any, during: Any, after: Any) -> Any:
    return tirx.Select(time < length, during, after)


def _activations(node: Node) -> list[Callable[[Any], Any]]:
    given = [iter(node.attribute(f"activation_{name}", [])) for name in ("alpha", "beta")]
    limit = node.attribute("clip", np.inf)
    functions: list[Callable[[Any], Any]] = []
    for name in node.attribute("activations") or _DEFAULT_ACTIVATIONS[node.type] * 2:
        require(name.lower() in _ACTIVATIONS, f"the activation {name} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        bound = functools.partial(function, *map(next, given, defaults))
        # An LSTM's last activation takes the cell, which is not clipped.
        is_clipped = node.type != "LSTM" or len(functions) % 3 < 2
        functions.append(functools.partial(_clipped, bound, limit if is_clipped else np.inf))
    return functions


def _clipped(function: Callable[[Any], Any], limit: float, x: Any) -> Any:
    return function(clip(x, -limit, limit))
