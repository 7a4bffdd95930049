"""The content of `metadata.json`."""

from bisect import bisect_left, bisect_right
from typing import Any

from microdeploy.emit.microtvm import microtvm_names
from microdeploy.emit.plan_metadata import describe_plan
from microdeploy.emit.symbols import Symbols
from microdeploy.memory.plan import Plan, align_up, scratch_name
from microdeploy.options import CompileOptions
from microdeploy.program import Call, Constant, Operand, Port, SourceOp
from microdeploy.version import __version__

FORMAT_VERSION = 1


def describe(plan: Plan, symbols: Symbols, options: CompileOptions, model_hash: int) -> Any:
    program, module = plan.program, options.microtvm_module
    runs = program.runs()
    return {
        "format_version": FORMAT_VERSION,
        "microdeploy_version": __version__,
        "name": options.name,
        "cpu": options.cpu.name,
        "optimize": options.optimize,
        "model_hash": f"{model_hash:08x}",
        "inputs": [_port(*pair) for pair in program.inputs],
        "outputs": [_port(*pair) for pair in program.outputs],
        **({"microtvm": {"module": module, **microtvm_names(program)}} if module else {}),
        "memory": {
            "ram_bytes": plan.ram_bytes,
            **describe_plan(plan, options),
            "constants_bytes": sum(align_up(array.data.nbytes, 4) for array in symbols.arrays),
            "state_bytes": sum(buffer.bytes for buffer in program.buffers if buffer.initial),
            "whole_tensor_peak_bytes": plan.whole_tensor_peak_bytes,
            "peak_function": plan.peak_call,
            "buffers": _buffers(plan),
        },
        "functions": [_function(call, runs[call.name], plan, symbols) for call in program.calls],
        "eliminated_ops": [
            {**_source_op(op), "reason": reason} for op, reason in program.eliminated_ops
        ],
    }


def _buffers(plan: Plan) -> list[dict[str, Any]]:
    """Lifetimes count functions: -1 is before the first, and their number is after the last."""
    program = plan.program
    call_steps = [at for at, step in enumerate(program.steps) if isinstance(step, Call)]
    roles = {scratch_name(call): "scratch" for call in program.calls}
    roles |= {operand.storage: "output" for _, operand in program.outputs}
    roles |= {operand.storage: "input" for _, operand in program.inputs}
    roles |= {buffer.name: "state" for buffer in program.buffers if buffer.initial is not None}
    return [
        {
            "name": name,
            "role": roles.get(name, "tensor"),
            "pool": place.pool,
            "offset": place.offset,
            "bytes": place.bytes,
            "first": -1 if place.first < 0 else bisect_left(call_steps, place.first),
            "last": bisect_right(call_steps, place.last) - (place.last < len(program.steps)),
        }
        for name, place in plan.placements.items()
    ]


def _port(port: Port, operand: Operand) -> dict[str, Any]:
    entry = {"name": port.name, "shape": list(port.shape), "dtype": port.dtype, "bytes": port.bytes}
    entry["buffer"] = operand.storage
    if port.scale is None:
        return entry
    return {**entry, "scale": port.scale, "zero_point": port.zero_point}


def _source_op(op: SourceOp) -> dict[str, Any]:
    entry = {"index": op.index, "type": op.type, "name": op.name}
    return {**entry, "subgraph": op.subgraph} if op.subgraph else entry


def _pruning(call: Call) -> dict[str, Any]:
    kept = [index for index, is_kept in enumerate(call.channel_mask) if is_kept]
    return {"kept_channels": kept, "source_channels": len(call.channel_mask)} if kept else {}


def _function(call: Call, runs: int, plan: Plan, symbols: Symbols) -> dict[str, Any]:
    kernel, plugin = call.kernel, call.kernel.plugin

    def argument(role: str, shape: Any, dtype: Any, place: Any) -> dict[str, Any]:
        return {"role": role, "shape": list(shape), "dtype": str(dtype), "place": place}

    def in_flash(constant: Constant) -> dict[str, Any]:
        return {"symbol": symbols.array(constant).symbol, "bytes": constant.data.nbytes}

    def in_ram(storage: str, offset: int, size: int) -> dict[str, Any]:
        placement = plan.placements[storage]
        # Inside a chain, only a few rows of a tensor exist at a time.
        offset, size = offset + placement.offset, min(size, placement.bytes)
        return {"buffer": storage, "pool": placement.pool, "offset": offset, "bytes": size}

    def tensor(role: str, operand: Operand) -> dict[str, Any]:
        if constant := symbols.operand_constant(operand.storage):
            return argument("constant", operand.shape, operand.dtype, in_flash(constant))
        place = in_ram(operand.storage, operand.offset, operand.bytes)
        return argument(role, operand.shape, operand.dtype, place)

    arguments = [tensor("input", operand) for operand in call.inputs]
    arguments += [tensor("output", operand) for operand in call.outputs]
    for item in kernel.constants:
        arguments.append(argument("constant", item.data.shape, item.data.dtype, in_flash(item)))
    if size := kernel.scratch_bytes:
        arguments.append(argument("scratch", [size], "uint8", in_ram(scratch_name(call), 0, size)))
    if kernel.window:
        arguments += [argument(role, [], "int32", {}) for role in ("first_row", "row_count")]
    return {
        "name": call.name,
        "symbol": symbols.function(call).symbol,
        "source_ops": [_source_op(op) for op in call.source_ops],
        "arguments": arguments,
        "parameters": {name: list(values) for name, values in call.parameters},
        **_pruning(call),
        "kernel": kernel.name,
        **({"workload": call.workload} if call.workload else {}),
        **({"plugin": {"name": plugin.name, "version": plugin.version}} if plugin else {}),
        "runs": runs,
        "macs": runs * kernel.macs,
        "estimated_cycles": runs * kernel.cycles,
        "uses_float": kernel.uses_float,
        "workspace_bytes": kernel.scratch_bytes,
        "constants_bytes": sum(a["place"]["bytes"] for a in arguments if a["role"] == "constant"),
    }
