"""Measures each function of a model on a board."""

import json
import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from microdeploy.cpus import find_cpu
from microdeploy.device.block_log import BlockLog
from microdeploy.device.cycle_model import TIMINGS
from microdeploy.device.profiler import take_readings
from microdeploy.errors import ToolError
from microdeploy.progress import working_on
from microdeploy.project.boards import Board, Emulator
from microdeploy.project.platform import Instruments
from microdeploy.report.profile import FILE_NAME, FunctionProfile, Profile, Unit
from microdeploy.stages.firmware import Firmware, build_firmware
from microdeploy.stages.running import open_session
from microdeploy.stages.saving import save_text
from microdeploy.stages.settings import Settings
from microdeploy.validate.data_files import read_samples
from microdeploy.validate.samples import Sample, random_samples

_log = logging.getLogger(__name__)
# QEMU's clock advances by 2 ** _ICOUNT_SHIFT ns an instruction, so that every counter resolves one.
_ICOUNT_SHIFT = 7
_NATIVE_STACK_BYTES = 64 * 1024
_METHODS: dict[Unit, str] = {
    "instructions": "Instructions executed under QEMU. They are not a time on hardware.",
    "nanoseconds": "Nanoseconds on this computer's clock, in a native process.",
    "cycles": "Cycles of the core's clock, measured on the board.",
    "ticks": "Ticks of the platform's clock, measured on the board.",
}


def profile_model(settings: Settings) -> Profile:
    """One inference, on the first sample of the configured data or else on a random one."""
    board = settings.board
    assert board is not None
    emulator = settings.emulator
    firmware = build_firmware(settings, Instruments("profile", _stack_values(settings, emulator)))
    metadata = firmware.project.metadata
    names = [function["name"] for function in metadata["functions"]]
    sample = _sample(settings, metadata)
    timings = TIMINGS.get(find_cpu(board.cpu).core)
    with tempfile.TemporaryDirectory() as folder, working_on(f"Profiling on {board.name}"):
        arguments = ["-icount", f"shift={_ICOUNT_SHIFT},sleep=off"] if emulator else []
        blocks = _block_log(emulator, firmware, Path(folder)) if emulator and timings else None
        arguments += blocks.emulator_arguments if blocks else []
        with open_session(firmware, settings, arguments) as session:
            readings = take_readings(session, sample, len(names))
        cycles: list[int | None] = [None] * len(names)
        if blocks and timings:
            by_slot = blocks.cycles_by_slot(timings, len(readings.calls))
            cycles = [round(count) for count in readings.less_overhead(by_slot)]
    per_tick = emulator.instructions_per_tick / 2**_ICOUNT_SHIFT if emulator else 1
    counts = [round(ticks * per_tick) for ticks in readings.less_overhead(readings.ticks)]
    functions = map(FunctionProfile, names, counts, readings.calls, cycles)
    unit = _unit(settings, board, emulator)
    profile = Profile(
        model=metadata["name"],
        model_hash=metadata["library_hash"],
        board=board.name,
        cpu=metadata["cpu"],
        unit=unit,
        method=_METHODS[unit],
        functions=tuple(sorted(functions, key=lambda function: -function.count)),
        stack_bytes=readings.stack_bytes or None,
        metadata=metadata,
    )
    save_text(settings.out / FILE_NAME, json.dumps(profile.document(), indent=1) + "\n")
    return profile


def unfused(settings: Settings) -> Settings:
    """In a folder of its own, so that the library that ships stays as it is."""
    options = replace(settings.options, fuse=False)
    return replace(settings, options=options, out=settings.out / "unfused")


def _sample(settings: Settings, metadata: dict[str, Any]) -> Sample:
    data = settings.choices.data
    inputs = metadata["inputs"]
    return (read_samples([data], inputs) if data else random_samples(inputs, 1, 0))[0]


def _unit(settings: Settings, board: Board, emulator: Emulator | None) -> Unit:
    if emulator:
        return "instructions"
    if board.is_native:
        return "nanoseconds"
    return "cycles" if settings.platform == "baremetal" else "ticks"


def _stack_values(settings: Settings, emulator: Emulator | None) -> dict[str, Any]:
    """`stack_limit` is the symbol at the stack's end, or the bytes that are sure to be free."""
    board = settings.board
    assert board is not None
    if settings.platform != "baremetal":
        return {"stack_limit": None}
    return {
        "stack_limit": _NATIVE_STACK_BYTES if board.is_native else "md_stack_bottom",
        # Or the counter's interrupt would add its frame in some runs and not in others.
        "masks_interrupts": bool(emulator) and board.cpu.startswith("cortex-m"),
    }


def _block_log(emulator: Emulator, firmware: Firmware, folder: Path) -> BlockLog | None:
    try:
        return BlockLog(emulator.command[0], firmware.image, folder)
    except ToolError as error:
        _log.warning("Cycles are not estimated: %s.", error.message)
        return None
