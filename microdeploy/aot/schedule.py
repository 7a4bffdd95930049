"""Schedules a fused function so that its intermediates are as small as they can be for free."""

import math
from contextlib import suppress
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

_LOWERING = tvm.transform.Sequential(
    [
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerInitBlock(),
        s_tir.transform.PlanAndUpdateBufferAllocationLocation(),
        s_tir.transform.ConvertBlocksToOpaque(),
        s_tir.transform.CompactBufferAllocation(),
        s_tir.transform.LowerMatchBuffer(),
        tirx.transform.StmtSimplify(),
        s_tir.transform.LowerOpaqueBlock(),
        tirx.transform.FlattenBuffer(),
        tirx.transform.NarrowDataType(32),
        tirx.transform.StmtSimplify(),
        tirx.transform.RemoveNoOp(),
    ]
)


def lower_to_loops(function: Any) -> Any:
    """The scheduled function as plain loops over flat buffers."""
    schedule = s_tir.Schedule(tvm.IRModule({"main": function}), error_render_level="none")
    if _has_one_root(function):
        _inline_intermediates(schedule)
        _accumulate_outside_outputs(schedule)
        _sink_producers(schedule)
        _hoist_initial_values(schedule)
    lowered = _LOWERING(schedule.mod)
    # TVM widens an index that comes from data to int64, and narrows only those that it can bound.
    # This pass narrows them all, and refuses a function that holds int64 tensors.
    if not _computes_in_int64(function):
        with suppress(RuntimeError):
            lowered = tirx.transform.ForceNarrowIndexToInt32()(lowered)
    return lowered["main"]


def nodes_in(node: Any, kind: Any) -> list[Any]:
    nodes: list[Any] = []
    tvm_ffi.structural_walk(node, [(kind, nodes.append)])
    return nodes


def _computes_in_int64(function: Any) -> bool:
    """Whether data is widened for any other purpose than to index a tensor."""
    accesses = nodes_in(function.body, (tvm.ir.TensorLoad, tirx.BufferStore))
    indices = [index for access in accesses for index in access.indices]
    in_indices = {cast for index in indices for cast in nodes_in(index, tirx.Cast)}
    return any(
        str(cast.ty.dtype) == "int64"
        and cast not in in_indices
        and nodes_in(cast, tvm.ir.TensorLoad)
        for store in nodes_in(function.body, tirx.BufferStore)
        for cast in nodes_in(store.value, tirx.Cast)
    )


def _has_one_root(function: Any) -> bool:
    """The schedule finds blocks by name, and the finished loops of a `te.extern` have no root."""
    roots = [block for block in nodes_in(function.body, s_tir.SBlock) if block.name_hint == "root"]
    return isinstance(function.body, s_tir.SBlockRealize) and len(roots) == 1


def _blocks(schedule: Any) -> list[Any]:
    return list(schedule.get_child_blocks(schedule.get_sblock("root")))


def _is_reduction(schedule: Any, block: Any) -> bool:
    return schedule.get(block).init is not None


def _is_output(schedule: Any, block: Any) -> bool:
    outputs = schedule.get_output_blocks(schedule.get_sblock("root"))
    return any(schedule.get(output).same_as(schedule.get(block)) for output in outputs)


def _iterations(schedule: Any, block: Any) -> float:
    extents = [schedule.get(loop).extent for loop in schedule.get_loops(block)]
    if not all(isinstance(extent, tirx.IntImm) for extent in extents):
        return math.inf
    return math.prod(int(extent) for extent in extents)


def _only_moves_data(schedule: Any, block: Any) -> bool:
    """Padding, transposes and casts cost less to repeat than to store."""
    body = schedule.get(block).body
    if not isinstance(body, tirx.BufferStore):
        return False

    def moves(value: Any) -> bool:
        if isinstance(value, tirx.Cast):
            return moves(value.value)
        if isinstance(value, tirx.Select):
            return moves(value.true_value) and moves(value.false_value)
        if isinstance(value, tvm.ir.Call) and value.op.name.endswith(".if_then_else"):
            return moves(value.args[1]) and moves(value.args[2])
        return isinstance(value, tvm.ir.TensorLoad | tirx.IntImm | tirx.FloatImm)

    return moves(body.value)


def _reads(schedule: Any, block: Any) -> float:
    """How many times the consumers of a block read its result."""
    written = schedule.get(block).writes[0].source
    total = 0.0
    for consumer in schedule.get_consumers(block):
        loads = nodes_in(schedule.get(consumer).body, tvm.ir.TensorLoad)
        total += _iterations(schedule, consumer) * sum(x.source.same_as(written) for x in loads)
    return total


def _inline_intermediates(schedule: Any) -> None:
    for block in reversed(_blocks(schedule)):
        if _is_reduction(schedule, block) or _is_output(schedule, block):
            continue
        if _only_moves_data(schedule, block) or (
            schedule.get(block).writes and _reads(schedule, block) <= _iterations(schedule, block)
        ):
            with suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)


def _accumulate_outside_outputs(schedule: Any) -> None:
    """A sum in a local variable stays in a register, which one in the output cannot."""
    for block in _blocks(schedule):
        if _is_reduction(schedule, block) and _is_output(schedule, block):
            with suppress(s_tir.ScheduleError):
                schedule.cache_write(block, 0, "global")


def _sink_producers(schedule: Any) -> None:
    """Move each block into the deepest loop of its consumer that repeats none of its work."""
    for block in reversed(_blocks(schedule)):
        consumers = schedule.get_consumers(block)
        if not consumers or _is_output(schedule, block):
            continue
        work = _iterations(schedule, block)
        for loop in reversed(schedule.get_loops(consumers[0])):
            trial = schedule.copy()
            with suppress(s_tir.ScheduleError):
                trial.compute_at(block, loop)
                if _iterations(trial, block) <= work:
                    schedule.compute_at(block, loop)
                    break


def _hoist_initial_values(schedule: Any) -> None:
    for block in _blocks(schedule):
        if not _is_reduction(schedule, block):
            continue
        for loop in reversed(schedule.get_loops(block)):
            # TVM accepts the innermost loop that encloses the whole reduction.
            with suppress(s_tir.ScheduleError):
                schedule.decompose_reduction(block, loop)
                break
