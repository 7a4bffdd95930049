"""Makes a plug-in's C files part of one library, so that another library can have them too."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath

from microdeploy.cpus import Cpu
from microdeploy.emit.c_definitions import external_names
from microdeploy.emit.helpers import Helpers
from microdeploy.names import identifier, unique
from microdeploy.program import Call, PluginCode
from microdeploy.resources import render

_QUOTED_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)


def adopt_helpers(users_code: str, helpers: Helpers) -> Helpers:
    """A plug-in's C calls our helpers by name, without asking for them."""
    for name in re.findall(r"\bmd_(\w+)\(", users_code):
        with suppress(KeyError):
            helpers[name]
    return helpers


def plugin_sources(name: str, calls: Iterable[Call], cpu: Cpu) -> dict[str, str]:
    """The text of each by its name, with the headers in the order in which to include them."""
    files: dict[str, str] = {}
    taken: dict[str, set[str]] = {".c": set(), ".h": set()}
    for code in dict.fromkeys(call.kernel.plugin for call in calls):
        if code and code.files:
            files |= _files(f"{name}_plugin_{code.name}", code, taken, cpu)
    return files


def _files(prefix: str, code: PluginCode, taken: dict[str, set[str]], cpu: Cpu) -> dict[str, str]:
    def own_name(file: str) -> str:
        stem, suffix = f"{prefix}_{identifier(file[:-2]).lower()}".rstrip("_"), file[-2:]
        return unique(stem, taken[suffix]) + suffix

    def include(match: re.Match[str]) -> str:
        return f'#include "{renamed.get(PurePosixPath(match[1]).name, match[1])}"'

    header, renamed = own_name(".h"), {file: own_name(file) for file, _ in code.files}
    defined = [external_names(text) for file, text in code.files if file.endswith(".c")]
    symbols = dict.fromkeys(symbol for names in defined for symbol in names)
    files = {header: render("library/plugin_names.h.j2", code=code, prefix=prefix, symbols=symbols)}
    for file, text in code.files:
        text = _QUOTED_INCLUDE.sub(include, text).rstrip("\n") + "\n"
        if file.endswith(".c"):
            helpers = adopt_helpers(text, Helpers(cpu)).definitions.values()
            text = "\n".join([f'#include "{header}"\n', *helpers, text])
        files[renamed[file]] = text
    return files
