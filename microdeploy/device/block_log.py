"""Estimates cycles under QEMU, from a plugin's log of the instructions that ran."""

import re
import shutil
import sys
from functools import cache
from pathlib import Path

from microdeploy.device.cycle_model import JUMP_CYCLES, Timings
from microdeploy.errors import ToolError
from microdeploy.project.image import Image
from microdeploy.project.tools import run_tool
from microdeploy.resources import TEMPLATES


class BlockLog:
    """For one run of the profiling firmware. Raises ToolError if QEMU cannot load the plugin."""

    def __init__(self, emulator: str, image: Image, folder: Path) -> None:
        self._image, self._log = image, folder / "blocks.txt"
        plugin = folder / "block_log.so"
        self._build(plugin, emulator)
        paths = [str(path.resolve()).replace(",", ",,") for path in (plugin, self._log)]
        self.emulator_arguments = ["-plugin", f"file={paths[0]},log={paths[1]}"]

    def cycles_by_slot(self, timings: Timings, slots: int) -> list[int]:
        @cache
        def straight_cycles(start: int, end: int) -> int:
            return timings.straight_cycles(self._image.read(start, end - start))

        cycles = [0] * slots
        with self._log.open() as lines:
            for slot, start, end, runs, jumps in (map(int, line.split()) for line in lines):
                cycles[slot] += runs * straight_cycles(start, end) + jumps * JUMP_CYCLES
        return cycles

    def _build(self, plugin: Path, emulator: str) -> None:
        symbols = {symbol.name: symbol for symbol in self._image.symbols}
        charge, calls = symbols.get("md_profile_charge"), symbols.get("md_profile_calls")
        if charge is None or calls is None:
            raise ToolError("the firmware has no symbols")
        if not shutil.which("cc"):
            raise ToolError("there is no `cc` to build a QEMU plugin with")
        macros = {
            "API_VERSION": _api_version(emulator),
            "CHARGE_ADDRESS": charge.address,
            "CHARGE_BYTES": charge.bytes,
            "CALLS_ADDRESS": calls.address,
            "SLOTS": calls.bytes // 4,
        }
        command = ["cc", "-O2", "-shared", "-fPIC", "-o", plugin.name]
        command += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
        command += [f"-D{name}={value}u" for name, value in macros.items()]
        if run_tool([*command, str(TEMPLATES / "emulator/block_log.c")], plugin.parent).returncode:
            raise ToolError("the QEMU plugin did not build")


@cache
def _api_version(emulator: str) -> int:
    if "-plugin" not in run_tool([emulator, "-help"], Path()).stdout:
        raise ToolError(f"{emulator} was built without plugins")
    found = re.search(r"version (\d+)", run_tool([emulator, "-version"], Path()).stdout)
    return 2 if found and int(found[1]) >= 9 else 1
