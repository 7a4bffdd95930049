"""Checks options, and reads `microdeploy.toml`: shared settings, and a table for each model."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_type_hints

import pydantic

from microdeploy import audio_parameters
from microdeploy.config import camera, values
from microdeploy.config.options import SETTINGS, Arguments, Choices
from microdeploy.errors import InputError
from microdeploy.files.text_files import Table, check_table, read_toml, typed_path
from microdeploy.names import library_name

FILE_NAME = "microdeploy.toml"
FORMAT_VERSION = 1
# Options by name. What was not given is absent.
Given = dict[str, Any]

_PATH_KEYS = {"path", *(key for key, o in SETTINGS.items() if o.is_path or o.names_files)}


def _fields(rows: type) -> dict[str, Any]:
    """For a pydantic model in which no option needs to be given."""
    names = vars(pydantic.types) | vars(values) | vars(camera) | vars(audio_parameters)
    types = get_type_hints(rows, localns=names, include_extras=True)
    return {name: (kind | None, None) for name, kind in types.items()}


def _table(title: str, **fields: Any) -> type[Table]:
    return pydantic.create_model(title, __base__=Table, **fields)


_keys = _fields(Choices)
_Settings = _table("Settings", **_keys)
_Arguments = _table("Arguments", **_fields(Arguments))
# In the file, a model's name is that of its table.
del _keys["name"]
_Model: Any = _table("Model", **_keys, path=(Path, ...))
_File = _table(
    "File", **_keys, format_version=(pydantic.PositiveInt, 1), models=(dict[str, _Model], {})
)


def check_settings(**settings: Any) -> Given:
    return _given(check_table(_Settings, settings, Path("options")), Path())


def check_arguments(**arguments: Any) -> Given:
    return _given(check_table(_Arguments, arguments, Path("options")), Path())


@dataclass(frozen=True)
class Config:
    """Its paths lead from the working folder."""

    root: Path = Path()
    shared: Given = field(default_factory=dict)
    # Each has its model's `path` too.
    models: dict[str, Given] = field(default_factory=dict)


def find_config() -> Path | None:
    candidates = (folder / FILE_NAME for folder in (Path.cwd(), *Path.cwd().parents))
    return next((path for path in candidates if path.is_file()), None)


def read_config() -> Config:
    """That of the working folder or of one above, or else an empty one."""
    if (path := find_config()) is None:
        return Config()
    document = read_toml(path, FORMAT_VERSION)
    models = document.get("models")
    for table in (document, *(models.values() if isinstance(models, dict) else ())):
        for key in _PATH_KEYS & table.keys() if isinstance(table, dict) else ():
            table[key] = _as_meant(table[key], key, path)
    root = Path(os.path.relpath(path.parent))
    shared = _given(check_table(_File, document, path), root)
    del shared["format_version"]
    models = {name: _given(table, root) for name, table in shared.pop("models").items()}
    owners: dict[str, str] = {}
    for name in models:
        # Macros are in capitals, and some file systems ignore case too.
        if (owner := owners.setdefault(library_name(name).lower(), name)) != name:
            raise InputError(
                f"{path}: the models '{owner}' and '{name}' have one name in C: "
                f"{library_name(name)}.",
                "Rename one, so that they differ in an ASCII letter or a digit.",
            )
    return Config(root, shared, models)


def _given(table: Table, folder: Path) -> Given:
    return {key: _within(folder, value) for key, value in table if value is not None}


def _within(folder: Path, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_within(folder, item) for item in value)
    return folder / value if isinstance(value, Path) else value


def _as_meant(value: Any, key: str, config: Path) -> Any:
    if isinstance(value, list):
        return [_as_meant(item, key, config) for item in value]
    if not isinstance(value, str) or os.path.lexists(config.parent / value):
        return value
    if re.search(r"[\0-\x1f]", value):
        raise InputError(
            f"{config}: {key}: {value!r} holds a control character.",
            "In double quotes, a backslash starts an escape. Write paths with /.",
        )
    return typed_path(value)
