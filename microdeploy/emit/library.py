"""Renders the files of the C library."""

import hashlib
import math
from typing import Any

import numpy as np

from microdeploy.emit import entry
from microdeploy.emit.helpers import Helpers
from microdeploy.emit.metadata import describe
from microdeploy.emit.microtvm import microtvm_files
from microdeploy.emit.plugin_sources import plugin_sources
from microdeploy.emit.symbols import Array, Symbols
from microdeploy.literals import c_literal
from microdeploy.memory.plan import OWN_POOLS, Plan
from microdeploy.names import identifier, unique
from microdeploy.options import CompileOptions
from microdeploy.program import C_TYPES, Operand, Port
from microdeploy.resources import render


def emit_library(plan: Plan, options: CompileOptions) -> dict[str, str]:
    """The text of each file, by its path inside the library."""
    name, program = options.name, plan.program
    symbols = Symbols(plan, options)
    common = {
        "name": name,
        "NAME": name.upper(),
        "options": options,
        "plan": plan,
        "members": {pool: size for pool, size in plan.pool_bytes.items() if pool in OWN_POOLS},
        "pools": options.pools,
        "inputs": _ports(program.inputs, plan),
        "outputs": _ports(program.outputs, plan),
    }
    files = _sources(plan, symbols, common)
    header = f"include/{name}.h"
    unhashed = [*files.values(), render("library/api.h.j2", model_hash=0, **common)]
    model_hash = int.from_bytes(hashlib.sha256("".join(unhashed).encode()).digest()[:4], "big")
    if options.microtvm_module:
        files |= microtvm_files(options.microtvm_module, program, common)
    sources = [path for path in files if not path.endswith(".h")]
    return {
        header: render("library/api.h.j2", model_hash=model_hash, **common),
        **files,
        "CMakeLists.txt": render("library/CMakeLists.txt.j2", sources=sources, **common),
        "metadata.json": describe(plan, symbols, options, model_hash).as_json(),
    }


def _sources(plan: Plan, symbols: Symbols, common: dict[str, Any]) -> dict[str, str]:
    name, calls = common["name"], plan.program.calls
    cpu = common["options"].cpu
    run_helpers = Helpers(cpu)
    plugins = plugin_sources(name, calls, cpu)
    types = {operand.dtype for call in calls for operand in call.operands}
    values = {
        **common,
        "plugin_headers": plugins.headers,
        "functions": list(symbols.functions.values()),
        "arrays": [_array(array) for array in symbols.arrays.values()],
        "assembly": list(symbols.routines.values()),
        "helpers": symbols.helpers.definitions.values(),
        "features": {feature for call in calls for feature in call.kernel.features},
        "needs_math": any(call.kernel.uses_float for call in calls)
        or types & {"float32", "float64"},
        "barrier": run_helpers["barrier"],
        "run_helpers": run_helpers.definitions.values(),
        "init_lines": entry.init_lines(plan, symbols),
        "run_lines": entry.run_lines(name, plan, symbols, run_helpers),
    }
    templates = {f"{name}.c": "api.c", f"{name}_internal.h": "internal.h"}
    templates[f"{name}_layers.c"] = "layers.c"
    if symbols.arrays:
        templates[f"{name}_constants.c"] = "constants.c"
    if symbols.routines:
        templates[f"{name}_kernels.S"] = "kernels.S"
    return {
        f"src/{file}": render(f"library/{template}.j2", **values)
        for file, template in templates.items()
    } | plugins.files


def _ports(ports: tuple[tuple[Port, Operand], ...], plan: Plan) -> list[dict[str, Any]]:
    taken: set[str] = set()
    described = []
    for index, (port, operand) in enumerate(ports):
        limits = None if port.scale is None else np.iinfo(port.dtype)
        described.append(
            {
                "port": port,
                "accessor": unique(identifier(port.name)[:48] or str(index), taken),
                "type": C_TYPES[port.dtype],
                "elements": math.prod(port.shape),
                "address": entry.address(plan, operand.storage, operand.offset),
                "scale": None if port.scale is None else c_literal(port.scale, "float32"),
                "limits": limits and [c_literal(n, port.dtype) for n in (limits.min, limits.max)],
            }
        )
    return described


def _array(array: Array) -> dict[str, Any]:
    dtype = str(array.data.dtype)
    numbers = array.data if array.data.size else np.zeros(1, dtype)
    per_line = 16 if numbers.itemsize < 4 else 6

    def line(start: int) -> str:
        """A line at a time, since an object for every weight would take 60 times its bytes."""
        row = numbers[start : start + per_line].tolist()
        return ", ".join(str(int(n)) if per_line == 16 else c_literal(n, dtype) for n in row)

    return {
        "symbol": array.symbol,
        "type": C_TYPES[dtype],
        "length": len(numbers),
        "lines": list(map(line, range(0, len(numbers), per_line))),
        "needs_math": array.data.dtype.kind == "f" and not np.isfinite(array.data).all(),
    }
