"""Finds plug-ins, by file or by entry point."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from importlib import invalidate_caches, machinery, metadata, util
from pathlib import Path
from types import ModuleType

from microdeploy.errors import InputError, suggestion
from microdeploy.files.text_files import read_text
from microdeploy.plugin.interface import Plugin
from microdeploy.plugin.loaded import LoadedPlugin, blamed_on
from microdeploy.program import PluginCode

ENTRY_POINTS = "microdeploy.plugins"


def load_plugins(places: Iterable[Path | str]) -> tuple[LoadedPlugin, ...]:
    """A path is a Python file, and a string is the name of an entry point."""
    loaded: dict[str, LoadedPlugin] = {}
    for place in places:
        plugin = _from_file(place) if isinstance(place, Path) else _installed(place)
        if loaded.setdefault(plugin.name, plugin) != plugin:
            raise InputError(f"Two plug-ins are named '{plugin.name}'. The second is {place}.")
    return tuple(loaded.values())


def _from_file(path: Path) -> LoadedPlugin:
    """It is a package of the folder that it lies in, so `from . import other` works."""
    if not path.is_file():
        raise InputError(f"The plug-in {path} is not a file.", "Name the plug-in's .py file.")
    file = path.resolve()
    name = f"_microdeploy_plugin_{_digest([bytes(file)])[:12]}"
    for stale in _modules_under(name):
        del sys.modules[stale.__name__]
    spec = machinery.ModuleSpec(name, None, origin=str(file), is_package=True)
    spec.submodule_search_locations = [str(file.parent)]
    module = sys.modules[name] = util.module_from_spec(spec)
    module.__file__ = str(file)
    invalidate_caches()
    # Cached bytecode would hide an edit that keeps the size and falls in the same second.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with blamed_on(str(path), "while it was loaded"):
            exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), vars(module))
    finally:
        sys.dont_write_bytecode = before
    files = [Path(item.__file__) for item in _modules_under(name) if item.__file__]
    return _loaded(module, str(path), file.parent, _python(files))


def _installed(name: str) -> LoadedPlugin:
    points = metadata.entry_points(group=ENTRY_POINTS)
    if name not in points.names:
        known = sorted(points.names)
        raise InputError(
            f"No plug-in named '{name}' is installed.",
            f"{suggestion(name, known)}Installed: {', '.join(known) or 'none'}. "
            "A plug-in in a file is named by its path, which ends in .py.",
        )
    point = points[name]
    with blamed_on(name, "while it was loaded"):
        found = point.load()
    module = sys.modules[point.module]
    version = point.dist.version if point.dist else ""
    python = _package_python(sys.modules[point.module.partition(".")[0]])
    return _loaded(found, name, Path(module.__file__ or "").parent, python, version)


@cache
def _package_python(package: ModuleType) -> dict[Path, bytes]:
    """Taken once, since a process keeps the code that it imported first."""
    folders = map(Path, getattr(package, "__path__", []))
    files = sorted(file for folder in folders for file in folder.rglob("*.py"))
    return _python(files or [Path(package.__file__ or "")])


def _python(files: list[Path]) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in files if file.is_file()}


def _loaded(
    found: object, place: str, folder: Path, python: dict[Path, bytes], release: str = ""
) -> LoadedPlugin:
    plugin = getattr(found, "plugin", None) if isinstance(found, ModuleType) else found
    if not isinstance(plugin, Plugin):
        hint = 'Its module needs a line such as: plugin = microdeploy.plugin.Plugin("name")'
        raise InputError(f"The plug-in {place} defines no Plugin.", hint)
    start = f"The plug-in {plugin.name}"
    named = [folder / path for path in (*plugin.sources, *plugin.depends_on)]
    for path in named:
        if not path.is_file():
            raise InputError(f"{start} needs {path}, which is not a file.")
    files: dict[str, str] = {}
    for path in plugin.sources:
        if path.suffix not in (".c", ".h"):
            raise InputError(f"{start} has the source {path}, which is neither .c nor .h.")
        if path.name in files:
            raise InputError(f"{start} has two sources named {path.name}.")
        files[path.name] = read_text(folder / path)
    code = PluginCode(plugin.name, plugin.version, tuple(files.items()))
    about = f"{plugin.version} {release}".encode()
    digest = _digest([about, *python.values(), *map(Path.read_bytes, named)])
    return LoadedPlugin(plugin.name, digest, code, plugin, (*python, *named))


def _modules_under(package: str) -> list[ModuleType]:
    return [sys.modules[name] for name in sorted(sys.modules) if name.split(".")[0] == package]


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()
