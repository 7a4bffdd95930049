"""The statements of `NAME_init` and `NAME_run`."""

import math
from collections.abc import Sequence

from microdeploy.emit.chain_table import ChainTable, Value
from microdeploy.emit.helpers import Helpers
from microdeploy.emit.symbols import Symbols
from microdeploy.memory.plan import (
    OWN_POOLS,
    Chain,
    Move,
    Plan,
    Rows,
    row_bytes,
    row_total,
    scratch_name,
)
from microdeploy.program import C_TYPES, Call, Control, Operand

_INDENT = "    "
_LINE_WIDTH = 100


def address(plan: Plan, storage: str, offset: Value | int = 0) -> str:
    """A C expression of type `void *`."""
    placement = plan.placements[storage]
    pool = placement.pool
    array = f"{pool}.bytes" if pool in OWN_POOLS else f"{pool}_pool"
    return f"(void *)&model->{array}[{offset + placement.offset}]"


def init_lines(plan: Plan, symbols: Symbols) -> list[str]:
    lines = []
    for buffer in plan.program.buffers:
        if buffer.initial is None or not buffer.bytes:
            continue
        target = address(plan, buffer.name)
        if buffer.initial not in plan.program.initial_values:
            lines.append(f"memset({target}, {buffer.initial.data.tobytes()[0]}, {buffer.bytes});")
        else:
            lines.append(
                f"memcpy({target}, {symbols.array(buffer.initial).symbol}.values, {buffer.bytes});"
            )
    return lines


def run_lines(name: str, plan: Plan, symbols: Symbols, helpers: Helpers) -> list[str]:
    printer = _Printer(name, plan, symbols, helpers)
    lines: list[str] = []
    depth = 0
    for action in plan.schedule:
        if isinstance(action, Control):
            depth -= action.kind in ("else", "end")
            lines += _indented([printer.control(action)], depth)
            depth += action.kind in ("loop", "if", "else")
        elif isinstance(action, Chain):
            lines += _indented(printer.chain(action), depth)
        elif isinstance(action, Move):
            lines += _indented(printer.move(action, Value(0), Value(action.bytes)), depth)
        else:
            lines += _indented(printer.whole_call(action), depth)
    return lines


class _Printer:
    def __init__(self, name: str, plan: Plan, symbols: Symbols, helpers: Helpers) -> None:
        self.helpers = helpers
        self.prefix, self.plan, self.symbols = name.upper(), plan, symbols
        self.numbers = {call.name: number for number, call in enumerate(plan.program.calls)}

    def whole_call(self, call: Call) -> list[str]:
        offsets = [Value(0)] * len(call.operands)
        rows = [Value(0), Value(row_total(call))] if call.kernel.windows else []
        return self._call(call, offsets, rows, [f"0, {output.bytes}" for output in call.outputs])

    def chain(self, chain: Chain) -> list[str]:
        """A loop over a table, with a case for each layer and for each window that slides."""
        table = ChainTable(chain)
        cases = []
        for number, (action, values) in enumerate(table.cases):
            if isinstance(action, Rows):
                statements = self._rows(action.call, values[0], values[1], values[2:])
            else:
                statements = self.move(action, *values)
            cases += [f"case {number}:", *_indented([*statements, "break;"])]
        loop = [
            f"const {table.c_type} *const turn = turns[i];",
            "switch (turn[0]) {",
            *cases,
            "default:",
            _INDENT + "break;",
            "}",
        ]
        body = [
            f"static const {table.c_type} turns[{len(table.rows)}][{len(table.rows[0])}] = {{",
            *_indented(_filled([f"{{{', '.join(map(str, row))}}}," for row in table.rows], 12)),
            "};",
            f"for (int32_t i = 0; i < {len(table.rows)}; ++i) {{",
            *_indented(loop),
            "}",
        ]
        first, last = chain.calls[0].name, chain.calls[-1].name
        return [f"/* From {first} to {last}, a few rows at a time. */", "{", *_indented(body), "}"]

    def move(self, move: Move, offset: Value, size: Value) -> list[str]:
        starts = [self.plan.placements[name].offset for name in (move.source, move.target)]
        by_words = math.gcd(*starts, offset.divisor, size.divisor) % 4 == 0
        routine = "move_up" if starts[1] > starts[0] else "move_down"
        places = [address(self.plan, move.target), address(self.plan, move.source, offset)]
        length = f"(size_t)({size})" if size.column else str(size)
        return [
            *_wrapped(self.helpers[routine] if by_words else "memmove", [*places, length]),
            "md_barrier();",
        ]

    def control(self, step: Control) -> str:
        if step.condition is None:
            return {"loop": "for (;;) {", "else": "} else {", "end": "}"}[step.kind]
        value = (
            f"*(const {C_TYPES[step.condition.dtype]} *){self._pointer(step.condition, Value(0))}"
        )
        return f"if ({value}) {{" if step.kind == "if" else f"if (!{value}) {{ break; }}"

    def _rows(self, call: Call, first: Value, count: Value, offsets: Sequence[Value]) -> list[str]:
        output = call.outputs[0]
        if call.kernel.accumulates:
            written = f"0, ({first} + {count} == {row_total(call)} ? {output.bytes} : 0)"
        else:
            written = f"{first * row_bytes(output)}, {count * row_bytes(output)}"
        return self._call(call, offsets, [first, count], [written])

    def _call(
        self, call: Call, offsets: Sequence[Value], rows: list[Value], written: list[str]
    ) -> list[str]:
        kernel, number = call.kernel, self.numbers[call.name]
        pointers = list(map(self._pointer, call.operands, offsets))
        arguments = [
            *pointers,
            *(
                f"{self.symbols.array(c).symbol}.values"
                for c in self.symbols.constants_of[call.name].values()
            ),
        ]
        if kernel.scratch_bytes:
            arguments.append(address(self.plan, scratch_name(call)))
        lines = _wrapped(self.symbols.function_of[call.name].symbol, [*arguments, *map(str, rows)])
        for position, pointer in enumerate(pointers[len(call.inputs) :]):
            traced = [str(number), str(position), pointer, written[position]]
            lines += _wrapped(f"{self.prefix}_TRACE", traced)
        return [*lines, f"{self.prefix}_AFTER({number});"]

    def _pointer(self, operand: Operand, offset: Value) -> str:
        offset += operand.offset
        if constant := self.symbols.operand_constant(operand.storage):
            first = offset // constant.data.itemsize
            return f"&{self.symbols.array(constant).symbol}.values[{first}]"
        return address(self.plan, operand.storage, offset)


def _indented(lines: list[str], depth: int = 1) -> list[str]:
    return [_INDENT * depth + line for line in lines]


def _filled(pieces: list[str], margin: int) -> list[str]:
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) + margin < _LINE_WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(piece)
    return lines


def _wrapped(symbol: str, arguments: list[str]) -> list[str]:
    pieces = [f"{argument}," for argument in arguments[:-1]] + [f"{arguments[-1]});"]
    first, *rest = _filled([f"{symbol}({pieces[0]}", *pieces[1:]], 2 * len(_INDENT))
    return [first, *_indented(rest)]
