"""The outside programs that microdeploy runs, and how to install them."""

import logging
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from microdeploy.errors import ToolError

_log = logging.getLogger(__name__)

DEBIAN_PACKAGES = {
    "cc": "gcc libc6-dev",
    "gcc": "gcc gcc-multilib",
    "i686-linux-gnu-gcc": "gcc-i686-linux-gnu",
    "arm-none-eabi-gcc": "gcc-arm-none-eabi libnewlib-arm-none-eabi",
    "riscv64-unknown-elf-gcc": "gcc-riscv64-unknown-elf picolibc-riscv64-unknown-elf",
    "qemu-system-i386": "qemu-system-x86",
    "qemu-system-arm": "qemu-system-arm",
    "qemu-system-riscv32": "qemu-system-misc",
    "qemu-system-riscv64": "qemu-system-misc",
}


def install_hint(program: str) -> str:
    if program not in DEBIAN_PACKAGES:
        return "Install it and put it on the PATH."
    return f"On Debian or Ubuntu: sudo apt-get install {DEBIAN_PACKAGES[program]}"


def require_tool(program: str, purpose: str) -> None:
    if shutil.which(program) is None:
        raise ToolError(f"{program}, which {purpose}, is not on the PATH.", install_hint(program))


def run_tool(
    command: Sequence[str], folder: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs to the end, with both output streams in `stdout`."""
    _log.debug("%s", shlex.join(command))
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolError(f"Cannot run {command[0]}: {error.strerror}.") from error
    if done.stdout:
        _log.debug("%s", done.stdout.rstrip())
    return done
