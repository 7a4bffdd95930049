"""Finds whether a lowered function works row by row, and which input rows each row reads."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from microdeploy.aot.schedule import nodes_in
from microdeploy.literals import times
from microdeploy.program import RowWindow


@dataclass(frozen=True)
class _Tensor:
    rows: int
    row_elements: int
    row_bytes: int


@dataclass(frozen=True)
class RowLoop:
    """The loop whose turns each write one row of the output, and nothing else that lasts."""

    loop: Any
    window: RowWindow
    output: _Tensor
    # By parameter name, the inputs that are read through the window. Any other is needed whole.
    inputs: dict[str, _Tensor]

    @property
    def preamble(self) -> list[str]:
        if not self.inputs:
            return []
        stride, padding = self.window.stride, self.window.padding
        first = times("first_row", stride)
        first = f"md_max_i32({first} - {padding}, 0)" if padding else first
        return [f"const int32_t first_input_row = {first};"]

    def index(self, name: str, text: str) -> str:
        """The index of a whole tensor, as seen from the pointer that a row kernel gets."""
        if name == "output":
            return f"({text}) - {times('first_row', self.output.row_elements)}"
        if name in self.inputs:
            return f"({text}) - {times('first_input_row', self.inputs[name].row_elements)}"
        return text

    def lead(self, name: str) -> int | None:
        if name not in self.inputs:
            return None
        rows = np.arange(self.output.rows)
        top = np.maximum(rows * self.window.stride - self.window.padding, 0)
        overrun = (rows + 1) * self.output.row_bytes - top * self.inputs[name].row_bytes
        return int(overrun.max())


def sole_loop(function: Any) -> Any:
    """The loop that is all of its body, if there is one and it counts from 0 to a constant."""
    body = list(function.body.seq) if isinstance(function.body, tirx.SeqStmt) else [function.body]
    loop = body.pop()
    if not all(isinstance(statement, tirx.DeclBuffer) for statement in body):
        return None
    if not isinstance(loop, tirx.For) or not isinstance(loop.extent, tirx.IntImm):
        return None
    return loop if tvm.sym.Analyzer().can_prove_equal(loop.min, 0) else None


def find_row_loop(function: Any, names: list[str]) -> RowLoop | None:
    """`names` are those of the function's parameters."""
    tensors = {name: _tensor(item) for name, item in zip(names, function.params, strict=True)}
    output, loop = tensors.pop("output", None), sole_loop(function)
    if output is None or loop is None or int(loop.extent) != output.rows:
        return None
    reaches = _Reaches(loop.loop_var, dict(zip(function.params, names, strict=True)))
    reaches.visit(function.body)
    if reaches.window("output", output) != (1, 0, 0):
        return None
    # One window serves all inputs, so they must agree in height and stride.
    groups: dict[tuple[int, int], dict[str, tuple[_Tensor, int, int]]] = {}
    for name, tensor in tensors.items():
        if tensor and (found := reaches.window(name, tensor)):
            groups.setdefault((tensor.rows, found[0]), {})[name] = (tensor, *found[1:])
    if not groups:
        return RowLoop(loop, RowWindow(), output, {})
    (_, stride), group = max(groups.items(), key=lambda item: len(item[1]))
    top = min(0, *(first for _, first, _ in group.values()))
    bottom = max(top, *(last for _, _, last in group.values()))
    inputs = {name: tensor for name, (tensor, _, _) in group.items()}
    return RowLoop(loop, RowWindow(bottom - top + 1, stride, -top), output, inputs)


def _tensor(parameter: Any) -> _Tensor | None:
    shape = [int(extent) for extent in parameter.shape]
    if len(shape) < 3 or shape[0] != 1 or shape[1] < 2 or 0 in shape:
        return None
    elements = math.prod(shape[2:])
    return _Tensor(shape[1], elements, elements * np.dtype(str(parameter.dtype)).itemsize)


class _Reaches:
    """For each access to a parameter: the elements that its index gains with each row, and the
    least and the most that it is beyond that. None where it does not move with the row."""

    def __init__(self, row: Any, names: dict[Any, str]) -> None:
        self.row, self.names = row, names
        self.analyzer = tvm.sym.Analyzer()
        self.found: dict[str, list[tuple[int, int, int] | None]] = {}

    def window(self, name: str, tensor: _Tensor) -> tuple[int, int, int] | None:
        """The stride, and the first and last row read, counted from the row times the stride."""
        reaches = [reach for reach in self.found.get(name, ()) if reach]
        if len(reaches) != len(self.found.get(name, ())) or len({r[0] for r in reaches}) != 1:
            return None
        stride, rest = divmod(reaches[0][0], tensor.row_elements)
        first = min(reach[1] for reach in reaches) // tensor.row_elements
        last = max(reach[2] for reach in reaches) // tensor.row_elements
        is_local = max(-first, last) <= 2 * tensor.rows
        return (stride, first, last) if stride > 0 and not rest and is_local else None

    def visit(self, root: Any) -> None:
        kinds = (tirx.For, tirx.DeclBuffer, tirx.BufferStore, tvm.ir.TensorLoad, tvm.ir.Call)
        tvm_ffi.structural_walk(root, [(kinds, self._enter)], order="pre")

    def _enter(self, node: Any) -> Any:
        if isinstance(node, tirx.For):
            self.analyzer.bind(node.loop_var, tvm.ir.Range(node.min, node.min + node.extent), True)
        elif isinstance(node, tirx.DeclBuffer):
            for owner in filter(self.names.__contains__, nodes_in(node.data, tirx.Var)):
                self.names[node.buffer] = self.names[owner]
        elif isinstance(node, tirx.BufferStore):
            self._access(node.buffer, node.indices[0])
        elif isinstance(node, tvm.ir.TensorLoad):
            self._access(node.source, node.indices[0])
        elif node.op.name.endswith(".if_then_else"):
            # The condition is what keeps padding and concatenation inside their rows.
            condition, chosen, other = node.args
            self.visit(condition)
            for fact, branch in ((condition, chosen), (tirx.Not(condition), other)):
                with self.analyzer.constraint_scope(self.analyzer.simplify(fact)):
                    self.visit(branch)
            return tvm_ffi.WalkResult.SKIP
        return None

    def _access(self, buffer: Any, index: Any) -> None:
        if buffer not in self.names:
            return
        reach = None
        terms = tvm.sym.detect_linear_equation(index, [self.row])
        if len(terms) == 2 and isinstance(gain := self.analyzer.simplify(terms[0]), tirx.IntImm):
            bound = self.analyzer.const_int_bound(terms[1])
            reach = (int(gain), int(bound.min_value), int(bound.max_value))
        self.found.setdefault(self.names[buffer], []).append(reach)
