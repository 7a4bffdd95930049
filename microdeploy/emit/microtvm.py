"""The C interface of microTVM 0.18, over one static instance of a library."""

import re
from collections.abc import Iterable
from typing import Any

from microdeploy.memory.plan import Plan
from microdeploy.names import is_keyword, unique
from microdeploy.options import CompileOptions
from microdeploy.program import Program


def microtvm_names(program: Program) -> dict[str, list[str]]:
    """What microTVM called each tensor. It read no signatures, and only TFLite named outputs."""
    inputs = [port.tensor_name or port.name for port, _ in program.inputs]
    outputs = [
        _sanitized(port.tensor_name) or f"output{index if len(program.outputs) > 1 else ''}"
        for index, (port, _) in enumerate(program.outputs)
    ]
    return {"inputs": _distinct(inputs), "outputs": _distinct(outputs)}


def microtvm_interface(module: str, plan: Plan, options: CompileOptions) -> dict[str, Any]:
    """What its templates need besides the library's own values."""
    program, names = plan.program, microtvm_names(plan.program)
    structs: dict[str, list[dict[str, Any]]] = {}
    # The first tensor with a name has its macro, and none may take one of the workspace's.
    sizes = {"WORKSPACE": plan.ram_bytes}
    for pool in options.pools:
        sizes[f"{pool.name.upper()}_WORKSPACE_POOL"] = plan.pool_bytes[pool.name]
    for role, ports in (("inputs", program.inputs), ("outputs", program.outputs)):
        members = _distinct(map(_member, names[role]))
        taken, structs[role] = set(members), []
        for member, (port, _) in zip(members, ports, strict=True):
            # The name that the rest of the library knows it by serves as well.
            spellings = [member, *({_member(port.name)} - taken)]
            taken.update(spellings)
            structs[role].append({"names": spellings, "bytes": port.bytes})
            for spelling in spellings:
                sizes.setdefault(spelling.upper(), port.bytes)
    pools = [_member(pool.name) for pool in options.pools]
    return {**structs, "prefix": f"tvmgen_{module.lower()}", "sizes": sizes, "pool_members": pools}


def _sanitized(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "_", name)


def _member(name: str) -> str:
    member = _sanitized(name)
    is_legal = member and not member[0].isdigit() and not is_keyword(member)
    return member if is_legal else f"tensor_{member}"


def _distinct(names: Iterable[str]) -> list[str]:
    taken: set[str] = set()
    return [unique(name, taken) for name in names]
