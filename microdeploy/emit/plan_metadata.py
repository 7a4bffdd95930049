"""What `metadata.json` says about the planner's decisions."""

from typing import Any

from microdeploy.memory.plan import Chain, Move, Plan, Rows
from microdeploy.options import CompileOptions


def describe_plan(plan: Plan, options: CompileOptions) -> dict[str, Any]:
    """Keys of the `memory` object."""
    given = {pool.name: pool for pool in options.pools}
    pools: list[dict[str, Any]] = [
        {"name": n, "bytes": size} for n, size in plan.pool_bytes.items()
    ]
    for entry in pools:
        if pool := given.get(entry["name"]):
            entry |= {"external": True, "capacity_bytes": pool.size, "section": pool.section}
    described = {
        "pools": pools,
        "chains": [_chain(action) for action in plan.schedule if isinstance(action, Chain)],
        "moved_bytes": sum(action.bytes for action in plan.schedule if isinstance(action, Move)),
        "estimated_extra_cycles": plan.extra_cycles,
    }
    if options.constants_section:
        described["constants_section"] = options.constants_section
    if plan.squeeze:
        described["without_budget"] = {
            "ram_bytes": plan.squeeze.usual_ram_bytes,
            "estimated_extra_cycles": plan.squeeze.usual_extra_cycles,
        }
    return described


def _chain(chain: Chain) -> dict[str, Any]:
    turns = [action for action in chain.actions if isinstance(action, Rows)]
    return {
        "functions": [call.name for call in chain.calls],
        "calls": len(turns),
        "rows_per_call": max(turn.row_count for turn in turns),
    }
