"""Lowers the loops and branches of `ops/control_flow.py` to `Control` steps."""

import math
from typing import TYPE_CHECKING, Any

from tvm import relax

from microdeploy.names import unique
from microdeploy.ops.control_flow import control_of, turns_of
from microdeploy.ops.graph import Sources, Value
from microdeploy.passes.rewriting import bindings
from microdeploy.program import Call, Candidate, Control, Operand

if TYPE_CHECKING:
    from microdeploy.aot.executor import _Executor

_STORE_ROW = """
const int32_t row = input1[0] < 0 ? 0 : input1[0] > {last} ? {last} : input1[0];
(void)input0;
memcpy(&output[row * {elements}], input2, {size});
"""


class ControlFlow:
    def __init__(self, executor: "_Executor") -> None:
        self.executor = executor
        # Loop variables whose one reader may write to them.
        self.overwritable: set[Value] = set()

    def lower(self, call: Value, operands: list[Operand], sources: Sources) -> Any:
        kind, names = control_of(call) or ("", [])
        if kind == "store_row":
            return self.store_row(call.args[1].fields[0], operands, sources)
        first, second = (self.executor.module[name] for name in names)
        results = (self.loop if kind == "loop" else self.branch)(first, second, operands)
        for position in sources:
            self.executor.reasons.setdefault(position, f"a {kind} in the run function")
        return results if len(results) > 1 else results[0]

    def loop(self, condition: Any, body: Any, operands: list[Operand]) -> list[Operand]:
        executor, count = self.executor, len(body.body.ty.fields)
        carried = [executor.duplicate(operand) for operand in operands[:count]]
        arguments = [*carried, *operands[count:]]
        self.overwritable.update(p for p in body.params[:count] if _reader_count(body, p) == 1)
        executor.steps.append(Control("loop", turns=turns_of(body)))
        self.test("exit_unless", executor.call_function(condition, arguments)[0])
        self.call_into(carried, body, arguments)
        executor.steps.append(Control("end"))
        return carried

    def branch(self, if_true: Any, if_false: Any, operands: list[Operand]) -> list[Operand]:
        executor = self.executor
        self.test("if", operands[0])
        results = [
            executor.new_tensor("chosen", tuple(map(int, ty.shape)), str(ty.dtype))
            for ty in if_true.body.ty.fields
        ]
        self.call_into(results, if_true, operands[1:])
        executor.steps.append(Control("else"))
        self.call_into(results, if_false, operands[1:])
        executor.steps.append(Control("end"))
        return results

    def call_into(self, targets: list[Operand], function: Any, arguments: list[Operand]) -> None:
        start = len(self.executor.steps)
        self.executor.assign(targets, self.executor.call_function(function, arguments), start)

    def test(self, kind: Any, condition: Operand) -> None:
        if self.executor.constant_of(condition):
            condition = self.executor.duplicate(condition)
        self.executor.steps.append(Control(kind, condition))

    def store_row(self, variable: Value, operands: list[Operand], sources: Sources) -> Operand:
        executor = self.executor
        sequence, index, row = operands
        is_free = isinstance(variable, relax.Var) and variable in self.overwritable
        target = sequence if is_free else executor.duplicate(sequence)
        rows, elements = sequence.shape[0], math.prod(row.shape)
        body = _STORE_ROW.format(last=rows - 1, elements=elements, size=row.bytes)
        kernel = Candidate("store_row", lambda _: body, cycles=row.bytes, leads=(0,))
        # The target is an input too, which tells the planner that its other rows are kept.
        inputs, origins = (target, index, row), executor.source_ops(sources)
        executor.steps.append(
            Call(unique("store_row", executor.names), (kernel,), inputs, (target,), origins)
        )
        return target


def _reader_count(function: Any, variable: Value) -> int:
    values = [*(binding.value for binding in bindings(function)), function.body.body]
    return sum(variable in set(relax.analysis.free_vars(value)) for value in values)
