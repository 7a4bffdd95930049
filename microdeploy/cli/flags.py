"""Makes commands, with the flags that the table of options gives them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from microdeploy.cli import console
from microdeploy.config.options import ARGUMENTS, COMPILING, SETTINGS, Option
from microdeploy.errors import InputError


def as_command(function: Callable[..., int | None]) -> click.Command:
    """`function` gets the flags that were given, by their options' names, and returns a status."""
    name = function.__name__.rstrip("_")
    options = [o for o in (*SETTINGS.values(), *ARGUMENTS.values()) if name in o.commands]
    as_json = click.Option(["--json"], is_flag=True, help="Print one JSON document.")
    parameters: list[click.Parameter] = [*map(_flag, options), as_json, console.VERBOSE]
    if name in ("init", *COMPILING.split()):
        parameters.insert(0, click.Argument(["model"], required=False))

    def call(json: bool, **flags: Any) -> int | None:
        return function(**{k: v for k, v in flags.items() if v is not None or k == "model"})

    return click.Command(name, callback=call, params=parameters, help=function.__doc__)


def _flag(option: Option) -> click.Option:
    flags, is_switch = option.flags, option.type is bool
    details: dict[str, Any] = {"is_flag": True, "default": None} if is_switch else {}
    if is_switch and option in SETTINGS.values():
        # Its opposite overrides the file.
        flags = [f"{flags[0]}/--no{flags[0][1:]}"]
    elif option.words:
        details["type"] = click.Choice(option.words, case_sensitive=False)
    elif option.is_path:
        details["type"] = click.Path(path_type=Path)
    return click.Option(
        [*flags, option.name],
        help=option.description,
        metavar=option.metavar,
        multiple=option.repeats,
        required=option.required,
        callback=partial(_value, option),
        **details,
    )


def _value(option: Option, _context: click.Context, _flag: click.Parameter, given: Any) -> Any:
    if given is None or given == ():
        return None
    from microdeploy.config.file import check_arguments, check_settings

    if option.flag.startswith("--no-"):
        given = not given
    check = check_settings if option in SETTINGS.values() else check_arguments
    try:
        return check(**{option.name: given})[option.name]
    except InputError as error:
        message = error.message.replace(f"options: {option.name}", option.flags[-1])
        raise InputError(message) from error
