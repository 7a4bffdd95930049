"""The compiler and flags for each kind of start-up code."""

import platform
from dataclasses import dataclass
from pathlib import Path

from microdeploy.errors import ToolError
from microdeploy.project.tools import install_hint, require_tool, run_tool


@dataclass(frozen=True)
class Toolchain:
    compiler: str
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ("-lm",)
    # A file that is missing when the compiler came without its libraries.
    library_file: str = ""

    def check(self, cpu_flags: tuple[str, ...]) -> None:
        require_tool(self.compiler, "builds this board's firmware")
        if self.library_file:
            query = [self.compiler, *cpu_flags, f"-print-file-name={self.library_file}"]
            if not Path(run_tool(query).stdout.strip()).is_absolute():
                message = f"{self.compiler} is installed without the libraries for this board."
                raise ToolError(message, install_hint(self.compiler))


_BARE = ("-nostartfiles", "-Tboard/link.ld", "-Wl,--gc-sections", "-Wl,-Map=build/firmware.map")
_IS_PC = platform.machine().lower() in ("x86_64", "amd64", "i686", "i386")

TOOLCHAINS = {
    "native": Toolchain("cc"),
    "cortex_m": Toolchain(
        "arm-none-eabi-gcc", (), (*_BARE, "--specs=nano.specs"), library_file="nano.specs"
    ),
    "riscv": Toolchain(
        "riscv64-unknown-elf-gcc", ("--specs=picolibc.specs",), _BARE, library_file="picolibc.specs"
    ),
    "x86": Toolchain(
        "gcc" if _IS_PC else "i686-linux-gnu-gcc",
        # SSE rounds each float operation to 32 bits, as every other board does.
        (
            *("-msse2", "-mfpmath=sse", "-ffreestanding", "-fno-pie", "-fno-stack-protector"),
            *("-fcf-protection=none", "-fno-asynchronous-unwind-tables", "-Iboard/include"),
        ),
        (*_BARE, "-nostdlib", "-static", "-no-pie", "-Wl,--build-id=none"),
        ("-lgcc",),
        "32/libgcc.a" if _IS_PC else "",
    ),
}
