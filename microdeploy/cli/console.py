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
from microdeploy.report.tables import Table, as_text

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


VERBOSE = click.Option(
    ["-v", "--verbose"],
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_set_verbose,
    help="Show commands, their output, and tracebacks.",
)


def wants_json() -> bool:
    return click.get_current_context().params["json"]


def show(document: Any, *lines: object) -> None:
    """A command's result: `document` under --json, or else those of `lines` that are not empty."""
    if wants_json():
        show_json(document)
    elif text := "\n".join(str(line) for line in lines if line):
        click.echo(text)


def show_json(document: Any) -> None:
    click.echo(json.dumps(_finite(document), indent=1, default=str))


def show_error(error: object) -> None:
    click.echo(f"{click.style('error:', fg='red', bold=True)} {error}", err=True)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head, line_end, body = as_text([Table(header, rows)]).partition("\n")
    return click.style(head, bold=True) + line_end + body


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
