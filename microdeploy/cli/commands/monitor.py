import codecs
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from microdeploy.cli import console
from microdeploy.cli.options import emulate_option, port_option, project_options
from microdeploy.errors import InputError


@click.command("monitor")
@project_options
@port_option
@emulate_option
@click.option("--until", default="", metavar="TEXT", help="End when this arrives.")
@click.option(
    "--timeout",
    "seconds",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="End after this long: a failure, if --until is still waiting.",
)
def command(
    model: str | None, as_json: bool, until: str, seconds: float | None, **flags: Any
) -> None:
    """A serial console. An emulated board is built and started first."""
    from microdeploy.device.ports import find_port
    from microdeploy.project.boards import Serial
    from microdeploy.stages.monitor import Console, monitor_emulator, monitor_port
    from microdeploy.stages.settings import resolve_board, resolve_settings

    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    texts: list[str] = []
    show = texts.append if as_json else lambda text: click.echo(text, nl=False)
    terminal = Console(lambda data: show(decoder.decode(data)), until.encode(), seconds)
    threading.Thread(target=_read_input, args=(terminal.typed.put,), daemon=True).start()
    board, choices = resolve_board(**{key: flags[key] for key in flags if key != "name"})
    if model or not (choices.port or (board and board.is_hardware and not choices.emulate)):
        try:
            settings = resolve_settings(model, needs_board=True, **flags)
        except InputError as error:
            hint = f"{error.hint} To listen to a board, give --port." if not model else error.hint
            raise InputError(error.message, hint) from error
        board, choices = settings.board, settings.choices
        if settings.is_emulated:
            monitor_emulator(settings, terminal)
            board = None
    if choices.port and not choices.emulate:
        baud = board.serial.baud if board else choices.baud or Serial().baud
        monitor_port(lambda: str(choices.port), baud, terminal)
    elif board:
        monitor_port(lambda: find_port(board, choices.probe), board.serial.baud, terminal)
    if as_json:
        console.emit_json({"received": "".join(texts)})


def _read_input(send: Callable[[bytes], None]) -> None:
    # Unbuffered, since a thread that holds the buffer's lock would abort the interpreter's exit.
    with suppress(OSError, ValueError, AttributeError):
        while data := os.read(sys.stdin.fileno(), 1024):
            send(data)
