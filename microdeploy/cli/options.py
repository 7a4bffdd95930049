"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from microdeploy.cli.console import verbose_option
from microdeploy.sizes import parse_frequency, parse_size

Decorator = Callable[[Any], Any]
PATH = click.Path(path_type=Path)


def combine(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _one_of(*names: str) -> click.ParamType:
    return click.Choice(names, case_sensitive=False)


def _input_shapes(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    shapes = {}
    for text in texts:
        name, _equals, extents = text.rpartition("=")
        numbers = [extent.strip() for extent in extents.lower().replace("x", ",").split(",")]
        if not name or not all(number.isdecimal() and int(number) > 0 for number in numbers):
            raise click.BadParameter(f"'{text}' is not like NAME=1,3,32,32")
        shapes[name] = tuple(map(int, numbers))
    return shapes or None


def _pools(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> Any:
    from microdeploy.project.pools import parse_pool

    return dict(map(parse_pool, texts)) or None


output_options = combine(
    click.option("--json", "as_json", is_flag=True, help="Print one JSON document."),
    verbose_option,
)

clock_option = click.option(
    "--clock", type=parse_frequency, metavar="RATE", help="Such as 80MHz: turns cycles into time."
)

library_options = combine(
    click.argument("model", required=False),
    click.option("--board", help="A board that `microdeploy boards` lists, or a board file."),
    click.option("--cpu", help="Such as generic, cortex-m4, cortex-m33+nodsp or rv32imac."),
    click.option("-o", "--out", type=PATH, metavar="DIR", help="The folder to write to."),
    click.option("--name", help="The prefix of the library's files and symbols."),
    click.option(
        "--optimize",
        type=_one_of("speed", "ram", "flash"),
        help="What to favour.  [default: speed]",
    ),
    click.option(
        "--input-shape",
        multiple=True,
        callback=_input_shapes,
        metavar="NAME=1,3,32,32",
        help="Fix an input's open dimensions.",
    ),
    click.option(
        "--quantize",
        type=PATH,
        metavar="CALIBRATION_DATA",
        help="Turn a float ONNX model into int8, with scales from these samples.",
    ),
    click.option(
        "--separate-io/--no-separate-io",
        default=None,
        help="Give each input and output its own bytes.",
    ),
    click.option(
        "--microtvm-api/--no-microtvm-api",
        default=None,
        help="Add microTVM's tvmgen_NAME.h and its entry point.",
    ),
    click.option("--tuning-log", type=PATH, metavar="FILE", help="Kernels that `tune` measured."),
    click.option(
        "--plugin",
        "plugins",
        multiple=True,
        callback=lambda _, __, places: places or None,
        metavar="FILE.py|NAME",
        help="Kernels of your own. The first plug-in that takes a layer has it.",
    ),
    click.option("--max-ram", type=parse_size, metavar="SIZE", help="A budget, such as 64k."),
    click.option("--max-flash", type=parse_size, metavar="SIZE", help="A budget, such as 256k."),
    click.option(
        "--pool",
        "pools",
        multiple=True,
        callback=_pools,
        metavar="NAME[=SIZE][@SECTION]",
        help="Working memory that the firmware provides. Give the fastest first.",
    ),
    click.option("--constants-section", metavar="SECTION", help="A linker section for weights."),
    output_options,
)

project_options = combine(
    library_options,
    click.option("--platform", help="baremetal, zephyr or arduino.  [default: the board's first]"),
    click.option("--app", help="host-driven, standalone or mlperf-tiny.  [default: host-driven]"),
    click.option(
        "--toolchain", type=_one_of("gcc", "clang", "zig"), help="For bare metal.  [default: gcc]"
    ),
    click.option("--baud", type=int, help="The serial rate.  [default: the board's]"),
    click.option(
        "--benchmark", type=_one_of("kws01", "ic01", "vww01", "ad01"), help="For mlperf-tiny."
    ),
    click.option("--energy/--no-energy", default=None, help="For mlperf-tiny: energy mode."),
)

port_option = click.option("--port", help="A serial port or pyserial URL.  [default: by USB id]")
emulate_option = click.option(
    "--emulate/--no-emulate", default=None, help="Run a hardware board's image in QEMU."
)
flash_options = combine(
    project_options,
    port_option,
    click.option("--probe", metavar="ID", help="A probe's serial number, a drive, or HOST:PORT."),
    click.option(
        "--runner",
        type=_one_of("pyocd", "openocd", "west", "arduino-cli", "gdb", "copy"),
        help="What flashes the board.  [default: the board's]",
    ),
)

device_options = combine(
    flash_options,
    emulate_option,
    click.option("--flash/--no-flash", default=None, help="Flash a board that is out of date."),
    click.option(
        "--timeout",
        type=click.FloatRange(min=0, min_open=True),
        metavar="SECONDS",
        help="The time that one inference may take.  [default: 120]",
    ),
)
