"""Results go to standard output. Progress and warnings go to standard error."""

import json
import logging
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from microdeploy import progress

_log = logging.getLogger("microdeploy")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = click.style("warning: ", fg="yellow") if record.levelno >= logging.WARNING else ""
        click.echo(prefix + record.getMessage(), err=True)


@contextmanager
def _spinner(description: str) -> Iterator[progress.Update]:
    if is_verbose() or not sys.stderr.isatty():
        _log.info(description)
        yield _log.debug
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status(Text(description)) as status:
        yield lambda text: status.update(Text(text))


def start() -> None:
    _log.handlers = [_Handler()]
    _log.propagate = False
    _log.setLevel(logging.INFO)
    progress.show_with(_spinner)


def is_verbose() -> bool:
    return _log.isEnabledFor(logging.DEBUG)


def _set_verbose(_context: click.Context, _option: click.Parameter, verbose: bool) -> None:
    if verbose:
        _log.setLevel(logging.DEBUG)


verbose_option = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_set_verbose,
    help="Show commands, their output, and tracebacks.",
)


def emit_json(document: Any) -> None:
    click.echo(json.dumps(_finite(document), indent=1, default=str))


def emit_error_document(message: str, hint: str, status: int, is_json: bool) -> None:
    if is_json:
        emit_json({"error": message, "hint": hint, "status": status})


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def emit_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Plain columns, never wrapped, so that a pipe into grep keeps whole rows."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.echo(click.style(line.rstrip(), bold=row is header))
