"""Finds the small C helpers that a piece of code calls, in `templates/helpers`."""

import re

from microdeploy.literals import HELPER_SUFFIXES
from microdeploy.program import C_TYPES
from microdeploy.resources import TEMPLATES, render

_TYPES = {suffix: C_TYPES[dtype] for dtype, suffix in HELPER_SUFFIXES.items()}


def helper_definitions(code: str) -> list[str]:
    """Each definition comes after those that it calls."""
    definitions: dict[str, str] = {}
    seen: set[str] = set()

    def collect(text: str) -> None:
        for name in re.findall(r"\bmd_(\w+)\(", text):
            if name not in seen:
                seen.add(name)
                if definition := _definition(name):
                    collect(definition)
                    definitions[name] = definition

    collect(code)
    return list(definitions.values())


def _definition(name: str) -> str | None:
    """`md_max_i32` comes from `max_i32.c`, or else from `max.c` with its type filled in."""
    family, _, suffix = name.rpartition("_")
    if (TEMPLATES / "helpers" / f"{name}.c").is_file():
        return render(f"helpers/{name}.c")
    if suffix in _TYPES and (TEMPLATES / "helpers" / f"{family}.c").is_file():
        return render(f"helpers/{family}.c", type=_TYPES[suffix], suffix=suffix)
    return None
