"""Reads text and TOML files as people save them."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from microdeploy.errors import InputError, suggestion
from microdeploy.sizes import parse_frequency, parse_size
from microdeploy.text_encodings import decode_text

Size = Annotated[int, pydantic.BeforeValidator(parse_size)]
Frequency = Annotated[float, pydantic.BeforeValidator(parse_frequency)]


class Table(pydantic.BaseModel):
    """A TOML table that accepts no key but its own."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                keys = list(cls.model_fields)
                hint = f"{suggestion(key, keys)}The keys are: {', '.join(keys)}"
                raise ValueError(f"unknown key '{key}'. {hint}")
        return values


TableType = TypeVar("TableType", bound=Table)


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    return decode_text(data)


def read_toml(path: Path, newest_version: int) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    version = values.get("format_version", 1)
    if isinstance(version, int) and version > newest_version:
        raise InputError(
            f"{path} has format_version {version}; this microdeploy reads up to {newest_version}.",
            "Upgrade microdeploy.",
        )
    return values


def check_table(table: type[TableType], values: dict[str, Any], path: Path) -> TableType:
    try:
        return table.model_validate(values)
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(map(str, problem["loc"]))
            message = problem["msg"].removeprefix("Value error, ")
            problems.append(f"{path}: {key}: {message}." if key else f"{path}: {message}.")
        raise InputError("\n".join(problems)) from error
