"""Bare-metal firmware under the flags and sections that users add, with and without make."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from kit.checks import microdeploy, require_board, require_programs
from kit.networks import small_classifier
from kit.rig import Build
from microdeploy.project import baremetal

ARM = ("qemu_cortex_m0", "qemu_cortex_m3", "mps2_an386", "mps3_an547")
EXECUTE_ONLY = 0x20000000


def validate(board, toolchain, *options):
    require_board(board)
    require_programs(Build(toolchain=toolchain).compiler[0])
    model = small_classifier(Path("net.tflite"))
    arguments = ("--board", board, "--toolchain", toolchain, "--samples", 2, "-o", "out")
    microdeploy("validate", model, *arguments, *options)


def routines(elf):
    return [section for section in elf.iter_sections() if section.name.startswith(".text.net_")]


@pytest.mark.parametrize("toolchain", ["gcc", "clang"])
@pytest.mark.parametrize("board", [*ARM, "qemu_riscv32", "qemu_riscv64", "qemu_x86"])
def test_position_independent_code(board, toolchain, monkeypatch):
    monkeypatch.setenv("EXTRA_CFLAGS", "-fPIC")
    validate(board, toolchain)
    for path in Path("out/build/model/src").glob("*.S.o"):
        with ELFFile.load_from_path(path) as elf:
            assert routines(elf)
            for section in elf.iter_sections():
                if section.name.startswith((".rel.text", ".rela.text")):
                    # RISC-V leaves even its branches to the linker.
                    kinds = {item["r_info_type"] for item in section.iter_relocations()}
                    assert "riscv" in board and kinds <= {16, 17, 43, 44, 45, 51}


@pytest.mark.parametrize("toolchain", ["gcc", "clang"])
@pytest.mark.parametrize("board", ARM)
def test_execute_only_code(board, toolchain, monkeypatch):
    monkeypatch.setenv("EXTRA_CFLAGS", "-mpure-code")
    validate(board, toolchain)
    with ELFFile.load_from_path("out/build/model/src/net_kernels.S.o") as elf:
        assert routines(elf) and all(item["sh_flags"] & EXECUTE_ONLY for item in routines(elf))
        # The assembler marks each literal pool or table with this symbol.
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        marked = {elf.get_section(s["st_shndx"]).name for s in symbols if s.name.startswith("$d")}
        assert not marked & {item.name for item in routines(elf)}
    with ELFFile.load_from_path("out/build/firmware.elf") as elf:
        text = elf.get_section_by_name(".text")
        (run,) = elf.get_section_by_name(".symtab").get_symbol_by_name("net_run")
        assert text["sh_flags"] & EXECUTE_ONLY and elf.get_section(run["st_shndx"]).name == ".text"


SECTIONS = """
#include "microdeploy_platform.h"

__attribute__((section(".mine"))) volatile int in_own_section = 7;
__attribute__((section(".my_constants"))) const char odd_length[3] = {1, 2, 3};
__attribute__((section(".noinit"))) volatile int left_alone;
#if defined(__riscv)
__thread volatile int local = 5, local_zero;
#else
volatile int local = 5, local_zero;
#endif
static volatile int order;

__attribute__((constructor)) static void second(void) { order = order * 10 + 2; }
__attribute__((constructor(200))) static void first(void) { order = order * 10 + 1; }

void __real_md_serial_init(void);
void __wrap_md_serial_init(void)
{
    left_alone = 2;
    const int are_set = in_own_section == 7 && odd_length[left_alone] == 3 && order == 12;
    if (!are_set || local != 5 || local_zero != 0) {
        __builtin_trap();
    }
    __real_md_serial_init();
}
"""


@pytest.mark.parametrize("board", ["qemu_cortex_m0", "qemu_riscv32", "qemu_x86"])
def test_no_section_is_lost(board, monkeypatch):
    require_board(board)
    code = baremetal._code
    monkeypatch.setattr(baremetal, "_code", lambda *given: code(*given) | {"mine.c": SECTIONS})
    monkeypatch.setenv("EXTRA_CFLAGS", "-Wl,--wrap=md_serial_init")
    validate(board, "gcc")


def test_the_build_without_make_runs_the_same_commands(monkeypatch):
    require_board("mps2_an386")
    require_programs("make")
    monkeypatch.setenv("EXTRA_CFLAGS", "-DMINE='a b'")
    arguments = (small_classifier(Path("net.tflite")), "--board", "mps2_an386", "-o", "out")
    microdeploy("generate", *arguments)
    listing = subprocess.run(["make", "-n"], cwd="out", capture_output=True, text=True).stdout
    by_make = [
        shlex.split(line.replace(".part", ""))
        for line in listing.splitlines()
        if line.startswith("arm-none-eabi-gcc")
    ]
    for command in by_make[:-1]:
        del command[command.index("-MMD") : command.index("-c")]

    which, run_build, direct = shutil.which, baremetal.run_build, []
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: name != "make" and which(name, **more)
    )
    monkeypatch.setattr(
        baremetal,
        "run_build",
        lambda command, *rest: run_build(command, *rest) or direct.append(command),
    )
    microdeploy("build", *arguments)
    assert direct == by_make and "-O2" in direct[-1]
