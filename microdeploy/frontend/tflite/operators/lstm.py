"""The fused LSTM: in float, with int8 weights on float, and in integers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from microdeploy.frontend.tflite.attributes import require_one_type, require_quantized, rescale
from microdeploy.frontend.tflite.dense import float_product, integer_product
from microdeploy.frontend.tflite.registry import Node, converts, require
from microdeploy.ops import sigmoid
from microdeploy.ops.control_flow import scan
from microdeploy.ops.elements import Element, cast, clip, libm, limits_of, saturate
from microdeploy.ops.floats import logistic
from microdeploy.ops.formulas import Index, generate
from microdeploy.ops.graph import Value
from microdeploy.ops.moves import transposed

# Positions of the inputs. Each group is in the order of the gates.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_HIDDEN, _CELL = 18, 19
_VARIANTS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer norms": (20, 21, 22, 23)}
_INPUT_GATE, _FORGET_GATE, _CANDIDATE, _OUTPUT_GATE = range(4)
# The scales of an integer gate before and after its activation.
_GATE_SCALE, _UNIT_SCALE = 2.0**-12, 2.0**-15


@converts(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    dtypes=("int8", "int16", "float32"),
    note="Hybrid too. Four gates and tanh; no peepholes, projection or layer norms.",
)
def lstm(node: Node) -> Value:
    _check(node)
    graph, scope, is_time_major = node.graph, node.scope, node.option("time_major")
    sequence = node.value(0) if is_time_major else transposed(graph, node.value(0), (1, 0, 2))
    length, batch = node.shape(0)[:2] if is_time_major else node.shape(0)[1::-1]
    shape = (batch, node.shape(_INPUT_WEIGHTS[0])[0])
    fits = all(math.prod(node.shape(at)) == math.prod(shape) for at in (_HIDDEN, _CELL))
    require(fits, f"its states do not fit a batch of {batch}")
    states = [graph.reshape(node.value(at), shape) for at in (_HIDDEN, _CELL)]
    arithmetic = _Floats(node) if node.output.dtype == "float32" else _Integers(node)
    step = partial(_step, arithmetic, shape)
    if length == 1:
        states, outputs = step(states, [graph.reshape(sequence, (batch, node.shape(0)[2]))])
    else:
        states, outputs = scan(graph, step, states, [sequence])
    for position, value in zip((_HIDDEN, _CELL), states, strict=True):
        scope.states.write(graph, scope.variable(node.tensor(position)), value)
    output = graph.reshape(outputs[0], (length, *shape))
    return output if is_time_major else transposed(graph, output, (1, 0, 2))


def _check(node: Node) -> None:
    for variant, positions in _VARIANTS.items():
        require(not any(map(node.has, positions)), f"an LSTM with {variant} is not supported")
    require(node.has(_INPUT_WEIGHTS[0]), "an LSTM without an input gate is not supported")
    activation = node.option("fused_activation_function")
    require(activation == schema.ActivationFunctionType.TANH, "its activation must be tanh")
    require(len(node.shape(0)) == 3, "its input must have three dimensions")
    heights = {node.shape(at)[0] for at in (*_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS, *_BIASES)}
    require(len(heights) == 1, "its gates differ in size")
    states = node.tensor(_HIDDEN), node.tensor(_CELL)
    require(all(state.is_variable for state in states), "its states must be variable tensors")
    require_one_type(node.tensor(0), states[0], node.output)
    cell_type = "float32" if node.output.dtype == "float32" else "int16"
    require(states[1].dtype == cell_type, f"its cell state must be {cell_type}")


def _step(
    arithmetic: "_Floats | _Integers",
    shape: tuple[int, int],
    states: list[Value],
    rows: list[Value],
) -> tuple[list[Value], list[Value]]:
    graph, (hidden, cell) = arithmetic.node.graph, states
    products = arithmetic.products(rows[0], hidden)

    def formula(update: Callable[..., Element]) -> Callable[..., Element]:
        def element(index: Index, first: Any, second: Any, cells: Any, *tables: Any) -> Element:
            def gate(number: int) -> Element:
                place = index[0], number * shape[1] + index[1]
                return arithmetic.add(first(*place), second(*place))

            return update(gate, cells(*index), *tables)

        return element

    for_cell, for_hidden = formula(arithmetic.next_cell), formula(arithmetic.next_hidden)
    cell = generate(graph, "lstm_cell", shape, for_cell, *products, cell, *arithmetic.tables)
    hidden = generate(graph, "lstm_hidden", shape, for_hidden, *products, cell, *arithmetic.tables)
    return [hidden, cell], [hidden]


class _Floats:
    tables = ()

    def __init__(self, node: Node) -> None:
        self.node = node

    def products(self, row: Value, hidden: Value) -> list[Value]:
        return [
            float_product(self.node, row, _INPUT_WEIGHTS, _biases(self.node)),
            float_product(self.node, hidden, _RECURRENT_WEIGHTS),
        ]

    def add(self, a: Element, b: Element) -> Element:
        return a + b

    def next_cell(self, gate: Any, cell: Element) -> Element:
        kept = logistic(gate(_FORGET_GATE)) * cell
        total = kept + logistic(gate(_INPUT_GATE)) * libm("tanh", gate(_CANDIDATE))
        limit = self.node.option("cell_clip")
        return clip(total, -limit, limit) if limit > 0 else total

    def next_hidden(self, gate: Any, cell: Element) -> Element:
        return libm("tanh", cell) * logistic(gate(_OUTPUT_GATE))


class _Integers:
    def __init__(self, node: Node) -> None:
        self.node, self.hidden, self.cell = node, node.tensor(_HIDDEN), node.tensor(_CELL)
        require_quantized(self.hidden, self.cell)
        self.tables = (sigmoid.sigmoid_table(),)

    def products(self, row: Value, hidden: Value) -> list[Value]:
        node, gate = self.node, ("int16", _GATE_SCALE)
        return [
            integer_product(node, row, node.tensor(0), _INPUT_WEIGHTS, gate, _biases(node)),
            integer_product(node, hidden, self.hidden, _RECURRENT_WEIGHTS, gate),
        ]

    def add(self, a: Element, b: Element) -> Element:
        return saturate(cast(a, "int32") + cast(b, "int32"), "int16")

    def next_cell(self, gate: Any, cell: Element, table: Any) -> Element:
        forget, admit = (
            sigmoid.logistic_16(gate(number), _GATE_SCALE, table)
            for number in (_FORGET_GATE, _INPUT_GATE)
        )
        candidate = sigmoid.tanh_16(gate(_CANDIDATE), _GATE_SCALE, table)
        kept = saturate(_product(forget, cell, _UNIT_SCALE), "int16")
        added = saturate(_product(admit, candidate, _UNIT_SCALE**2 / self.cell.scale), "int16")
        total = cast(kept, "int32") + cast(added, "int32")
        cell_clip = self.node.option("cell_clip")
        limit = int(min(cell_clip / self.cell.scale, 32767))
        return cast(
            clip(total, *((-limit, limit) if cell_clip > 0 else limits_of("int16"))), "int16"
        )

    def next_hidden(self, gate: Any, cell: Element, table: Any) -> Element:
        squashed = sigmoid.tanh_16(cell, 2.0 ** round(math.log2(self.cell.scale)), table)
        shown = sigmoid.logistic_16(gate(_OUTPUT_GATE), _GATE_SCALE, table)
        return self.hidden.stored(_product(squashed, shown, _UNIT_SCALE**2 / self.hidden.scale))


def _product(a: Element, b: Element, factor: float) -> Element:
    return rescale(cast(a, "int32") * cast(b, "int32"), factor)


def _biases(node: Node) -> np.ndarray:
    return np.concatenate([node.array(position).ravel() for position in _BIASES])
