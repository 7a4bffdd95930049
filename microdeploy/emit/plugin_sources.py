"""Makes a plug-in's C files part of one library, so that another library can have them too."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from microdeploy.cpus import Cpu
from microdeploy.emit.c_definitions import external_names
from microdeploy.emit.helpers import Helpers
from microdeploy.names import identifier, unique
from microdeploy.program import Call, PluginCode
from microdeploy.resources import render

_QUOTED_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)


@dataclass(frozen=True)
class PluginSources:
    # The text of each, by its path inside the library.
    files: dict[str, str]
    # What the layers must include, in order.
    headers: list[str]


def adopt_helpers(users_code: str, helpers: Helpers) -> Helpers:
    """A plug-in's C calls our helpers by name, without asking for them."""
    for name in re.findall(r"\bmd_(\w+)\(", users_code):
        with suppress(KeyError):
            helpers[name]
    return helpers


def plugin_sources(name: str, calls: Iterable[Call], cpu: Cpu) -> PluginSources:
    sources = PluginSources({}, [])
    taken: dict[str, set[str]] = {".c": set(), ".h": set()}
    for code in dict.fromkeys(call.kernel.plugin for call in calls):
        if code and code.files:
            _add(sources, f"{name}_plugin_{code.name}", code, taken, cpu)
    return sources


def _add(
    sources: PluginSources, prefix: str, code: PluginCode, taken: dict[str, set[str]], cpu: Cpu
) -> None:
    def own_name(file: str) -> str:
        stem, suffix = f"{prefix}_{identifier(file[:-2]).lower()}".rstrip("_"), file[-2:]
        return unique(stem, taken[suffix]) + suffix

    names_header = own_name(".h")
    renamed = {file: own_name(file) for file, _ in code.files}

    def include(match: re.Match[str]) -> str:
        return f'#include "{renamed.get(PurePosixPath(match[1]).name, match[1])}"'

    defined = [external_names(text) for file, text in code.files if file.endswith(".c")]
    symbols = dict.fromkeys(symbol for names in defined for symbol in names)
    sources.files[f"src/{names_header}"] = render(
        "library/plugin_names.h.j2", code=code, prefix=prefix, symbols=symbols
    )
    sources.headers.append(names_header)
    for file, text in code.files:
        text = _QUOTED_INCLUDE.sub(include, text).rstrip("\n") + "\n"
        if file.endswith(".h"):
            sources.headers.append(renamed[file])
        else:
            helpers = adopt_helpers(text, Helpers(cpu)).definitions.values()
            text = "\n".join([f'#include "{names_header}"\n', *helpers, text])
        sources.files[f"src/{renamed[file]}"] = text
