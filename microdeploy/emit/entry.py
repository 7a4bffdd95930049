"""The statements of `NAME_init` and `NAME_run`."""

from microdeploy.emit.symbols import Symbols, is_uniform
from microdeploy.memory.plan import Plan, scratch_name
from microdeploy.program import C_TYPES, Call, Control, Operand

_INDENT = "    "
_LINE_WIDTH = 100


def address(plan: Plan, storage: str, offset: int = 0) -> str:
    """A C expression of type `void *`."""
    placement = plan.placements[storage]
    return f"(void *)&model->{placement.pool}.bytes[{placement.offset + offset}]"


def init_lines(plan: Plan, symbols: Symbols) -> list[str]:
    lines = []
    for buffer in plan.program.buffers:
        if buffer.initial is None or not buffer.bytes:
            continue
        target = address(plan, buffer.name)
        if is_uniform(buffer.initial):
            lines.append(f"memset({target}, {buffer.initial.data.tobytes()[0]}, {buffer.bytes});")
        else:
            lines.append(
                f"memcpy({target}, {symbols.array(buffer.initial).symbol}.values, {buffer.bytes});"
            )
    return lines


def run_lines(name: str, plan: Plan, symbols: Symbols) -> list[str]:
    lines: list[str] = []
    depth = 0
    numbers = {call.name: number for number, call in enumerate(plan.program.calls)}
    for step in plan.program.steps:
        if isinstance(step, Control):
            depth -= step.kind in ("else", "end")
            lines.append(_INDENT * depth + _control(step, plan, symbols))
            depth += step.kind in ("loop", "if", "else")
            continue
        statements = _wrapped(symbols.function(step).symbol, _arguments(step, plan, symbols))
        for position, output in enumerate(step.outputs):
            written = f"{_pointer(output, plan, symbols)}, 0, {output.bytes}"
            statements.append(f"{name.upper()}_TRACE({numbers[step.name]}, {position}, {written});")
        statements.append(f"{name.upper()}_AFTER({numbers[step.name]});")
        lines += [_INDENT * depth + statement for statement in statements]
    return lines


def _pointer(operand: Operand, plan: Plan, symbols: Symbols) -> str:
    if constant := symbols.operand_constant(operand.storage):
        first = operand.offset // constant.data.itemsize
        return f"&{symbols.array(constant).symbol}.values[{first}]"
    return address(plan, operand.storage, operand.offset)


def _arguments(call: Call, plan: Plan, symbols: Symbols) -> list[str]:
    kernel = call.kernel
    arguments = [_pointer(operand, plan, symbols) for operand in call.operands]
    arguments += [f"{symbols.array(constant).symbol}.values" for constant in kernel.constants]
    if kernel.scratch_bytes:
        arguments.append(address(plan, scratch_name(call)))
    if kernel.window:
        arguments += ["0", str(call.outputs[0].shape[1])]
    return arguments


def _wrapped(symbol: str, arguments: list[str]) -> list[str]:
    lines = [f"{symbol}("]
    for index, argument in enumerate(arguments):
        piece = argument + (");" if index == len(arguments) - 1 else ",")
        if index == 0:
            lines[-1] += piece
        elif len(lines[-1]) + len(piece) + len(_INDENT) < _LINE_WIDTH:
            lines[-1] += f" {piece}"
        else:
            lines.append(_INDENT + piece)
    return lines


def _control(step: Control, plan: Plan, symbols: Symbols) -> str:
    if step.condition is None:
        return {"loop": "for (;;) {", "else": "} else {", "end": "}"}[step.kind]
    value = f"*(const {C_TYPES[step.condition.dtype]} *){_pointer(step.condition, plan, symbols)}"
    return f"if ({value}) {{" if step.kind == "if" else f"if (!{value}) {{ break; }}"
