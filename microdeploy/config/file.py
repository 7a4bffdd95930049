"""`microdeploy.toml`: shared settings at the top, and a table for each model."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from microdeploy.errors import InputError
from microdeploy.files.text_files import Frequency, Size, Table, check_table, read_toml
from microdeploy.names import library_name
from microdeploy.options import Optimize
from microdeploy.project.boards import RunnerName
from microdeploy.project.mlperf_tiny import BenchmarkName
from microdeploy.project.platform import ToolchainName
from microdeploy.project.pools import PoolTables, Section

FILE_NAME = "microdeploy.toml"
FORMAT_VERSION = 1
_PATH_KEYS = {
    "path",
    "board",
    "out",
    "quantize",
    "tuning_log",
    "plugins",
    "data",
    "golden",
    "labels",
}

_lowercase = BeforeValidator(
    lambda value: value.strip().lower() if isinstance(value, str) else value
)


def _plugin_places(value: Any) -> Any:
    """A file becomes a path. Any other word is the name of an entry point."""
    items = [value] if isinstance(value, str | Path) else value
    if not isinstance(items, list | tuple) or not all(isinstance(i, str | Path) for i in items):
        raise ValueError("give a list of .py files or of installed plug-ins' names")
    return tuple(Path(i) if re.search(r"\.py$|[/\\]", str(i)) else i for i in items)


class Choices(Table):
    """Each has a flag of the same name. None means that it was not given."""

    board: str | None = None
    cpu: str | None = None
    platform: Annotated[str, _lowercase] | None = None
    app: Annotated[str, _lowercase] | None = None
    optimize: Annotated[Optimize, _lowercase] | None = None
    out: Path | None = None
    input_shape: dict[str, tuple[PositiveInt, ...]] | None = None
    quantize: Path | None = None
    separate_io: bool | None = None
    microtvm_api: bool | None = None
    tuning_log: Path | None = None
    plugins: Annotated[tuple[Path | str, ...], BeforeValidator(_plugin_places)] | None = None
    max_ram: Size | None = None
    max_flash: Size | None = None
    pools: PoolTables | None = None
    constants_section: Section | None = None
    toolchain: Annotated[ToolchainName, _lowercase] | None = None
    benchmark: Annotated[BenchmarkName, _lowercase] | None = None
    energy: bool | None = None
    port: str | None = None
    baud: PositiveInt | None = None
    probe: str | None = None
    runner: Annotated[RunnerName, _lowercase] | None = None
    emulate: bool | None = None
    flash: bool | None = None
    timeout: float | None = Field(default=None, gt=0)
    samples: PositiveInt | None = None
    data: Path | None = None
    golden: Path | None = None
    labels: Path | None = None
    clock: Frequency | None = None

    def given(self, folder: Path) -> dict[str, Any]:
        """The values that were set, with paths taken from `folder`."""
        values = {key: getattr(self, key) for key in Choices.model_fields}
        return {key: _within(folder, value) for key, value in values.items() if value is not None}


def _within(folder: Path, value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(_within(folder, item) for item in value)
    return folder / value if isinstance(value, Path) else value


class ModelTable(Choices):
    path: Path


class Config(Choices):
    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    models: dict[str, ModelTable] = {}


def find_config(start: Path) -> Path | None:
    candidates = (folder / FILE_NAME for folder in (start, *start.parents))
    return next((path for path in candidates if path.is_file()), None)


def read_config(path: Path) -> Config:
    values = read_toml(path, FORMAT_VERSION)
    models = values.get("models")
    for table in (values, *(models.values() if isinstance(models, dict) else ())):
        for key in _PATH_KEYS & table.keys() if isinstance(table, dict) else ():
            table[key] = _as_meant(table[key], key, path)
    config = check_table(Config, values, path)
    owners: dict[str, str] = {}
    for name in config.models:
        # Macros are in capitals, and some file systems ignore case too.
        if (owner := owners.setdefault(library_name(name).lower(), name)) != name:
            raise InputError(
                f"{path}: the models '{owner}' and '{name}' have one name in C: "
                f"{library_name(name)}.",
                "Rename one, so that they differ in an ASCII letter or a digit.",
            )
    return config


def _as_meant(value: Any, key: str, config: Path) -> Any:
    """A path that was typed on Windows, or as for a shell."""
    if isinstance(value, list):
        return [_as_meant(item, key, config) for item in value]
    if not isinstance(value, str) or os.path.lexists(config.parent / value):
        return value
    if re.search(r"[\0-\x1f]", value):
        raise InputError(
            f"{config}: {key}: {value!r} holds a control character.",
            "In double quotes, a backslash starts an escape. Write paths with /.",
        )
    return os.path.expanduser(value.replace("\\", "/"))  # noqa: PTH111
