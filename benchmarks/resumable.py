"""Measures a streamed or stepwise model beside its plain form, on an emulated Cortex-M4.

python -m benchmarks.resumable MODEL... [--optimize MODE] [--stream-input] [--stepwise]
"""

import argparse
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

import microdeploy
from microdeploy.device.emulator import emulate, emulator_command
from microdeploy.metadata import Metadata
from microdeploy.project.boards import find_board
from microdeploy.report.tables import Table, as_markdown

BOARD = "mps2_an386"
# QEMU's clock advances by 2 ** ICOUNT_SHIFT ns an instruction, so that a tick is less than one.
ICOUNT_SHIFT = 7
HEADER = (
    "Model",
    "Options",
    "RAM",
    "Stack",
    "Instructions",
    "Share",
    "Calls",
    "Longest",
    "Estimate",
)


class Figures(NamedTuple):
    metadata: Metadata
    instructions: int
    longest: int
    calls: int
    stack_bytes: int


def measure(model: Path, folder: Path, **options: Any) -> Figures:
    """With one row or line a push, and every step that can be taken before it."""
    deployment = microdeploy.Deployment(model, board=BOARD, out=folder, app="standalone", **options)
    project, board = deployment.generate().path, find_board(BOARD)
    metadata = Metadata.from_json((project / "model/metadata.json").read_bytes())
    template = jinja2.Template(Path(__file__).with_suffix(".c.j2").read_text())
    (project / "app/main.c").write_text(template.render(name=metadata.name, metadata=metadata))
    subprocess.run(["make", "--silent"], cwd=project, check=True, stdout=subprocess.DEVNULL)
    command = emulator_command(board, project / "build/firmware.elf")
    with emulate([*command, "-icount", f"shift={ICOUNT_SHIFT},sleep=off"]) as emulation:
        emulation.port.timeout = 600
        ticks, longest, calls, stack_bytes = struct.unpack("<4Q", emulation.port.read(32))
    per_tick = board.emulator.instructions_per_tick / 2**ICOUNT_SHIFT
    return Figures(metadata, round(ticks * per_tick), round(longest * per_tick), calls, stack_bytes)


def table_row(model: Path, options: dict[str, Any], figures: Figures, plain: Figures) -> list[str]:
    flags = (
        f"--{key.replace('_', '-')} {value}".removesuffix(" True") for key, value in options.items()
    )
    steps = figures.metadata.steps
    sizes = figures.metadata.memory.ram_bytes, figures.stack_bytes, figures.instructions
    return [
        *(model.stem, " ".join(flags), *(f"{number:,}" for number in sizes)),
        f"{figures.instructions / plain.instructions:.3f}",
        *(f"{figures.calls:,}", f"{figures.longest:,}"),
        f"{steps.estimated_longest_cycles:,}" if steps else "",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--optimize", default="speed")
    for flag in ("--stream-input", "--stepwise"):
        parser.add_argument(flag, action="store_true")
    for flag in ("--step-cycles", "--camera", "--camera-size"):
        parser.add_argument(flag)
    given = {key: value for key, value in vars(parser.parse_args()).items() if value}
    models, usual = given.pop("models"), {"optimize": given["optimize"]}
    rows, status = [], 0
    for model in models:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            plain = measure(model, folder / "plain", **usual)
            rows.append(table_row(model, usual, plain, plain))
            rows.append(table_row(model, given, measure(model, folder / "own", **given), plain))
            deployment = microdeploy.Deployment(model, board=BOARD, out=folder / "checked", **given)
            verdict = deployment.validate(samples=2)
            print(f"{model.name}: largest error {verdict.largest_error}", file=sys.stderr)
            status |= not verdict.passed
    print(as_markdown([Table(HEADER, rows)]))
    return status


if __name__ == "__main__":
    sys.exit(main())
