"""`microdeploy.toml`: shared settings at the top, and a table for each model."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveInt

from microdeploy.options import Optimize
from microdeploy.project.boards import RunnerName
from microdeploy.project.mlperf_tiny import BenchmarkName
from microdeploy.project.platform import ToolchainName
from microdeploy.project.pools import PoolTables, Section
from microdeploy.text_files import Frequency, Size, Table, check_table, read_toml

FILE_NAME = "microdeploy.toml"
FORMAT_VERSION = 1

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
    return check_table(Config, read_toml(path, FORMAT_VERSION), path)
