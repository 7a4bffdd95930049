"""The `microdeploy` command. Heavy modules load inside each command, so that help is instant."""

import importlib
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import click

from microdeploy.cli import commands, console
from microdeploy.errors import MicrodeployError
from microdeploy.version import __version__

_INTERRUPTED = 130


def _print_cmake_dir(context: click.Context, _option: click.Parameter, is_asked: bool) -> None:
    if is_asked:
        click.echo((Path(__file__).resolve().parents[1] / "cmake").as_posix())
        context.exit()


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="microdeploy")
@click.option(
    "--cmake-dir",
    is_flag=True,
    expose_value=False,
    callback=_print_cmake_dir,
    help="Show the folder of the CMake package and exit.",
)
@console.verbose_option
def group() -> None:
    """Compile a neural network to plain C, build it for a board, and validate it over serial."""


for _module in pkgutil.iter_modules(commands.__path__):
    group.add_command(importlib.import_module(f"{commands.__name__}.{_module.name}").command)


def run(arguments: Sequence[str]) -> int:
    """The one place where an exception becomes a message and an exit status."""
    console.start()
    try:
        status = group.main(list(arguments), "microdeploy", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        console.emit_error_document(error.format_message(), "", 2, "--json" in arguments)
        return 2
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        console.emit_error_document("Interrupted.", "", _INTERRUPTED, "--json" in arguments)
        return _INTERRUPTED
    except Exception as error:
        if console.is_verbose():
            traceback.print_exc()
        failure = error if isinstance(error, MicrodeployError) else _unexpected(error)
        click.echo(f"{click.style('error:', fg='red', bold=True)} {failure}", err=True)
        is_json = "--json" in arguments
        console.emit_error_document(failure.message, failure.hint, failure.exit_status, is_json)
        return failure.exit_status
    return status or 0


def _unexpected(error: Exception) -> MicrodeployError:
    summary = (str(error).strip().splitlines() or [""])[0][:300]
    return MicrodeployError(
        f"microdeploy failed unexpectedly ({type(error).__name__}: {summary}).",
        "This is a bug. Run again with -v, and report the output.",
    )


def main() -> None:
    # Unwinding, as for Ctrl-C, is what stops an emulator.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
