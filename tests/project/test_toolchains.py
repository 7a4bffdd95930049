"""Clang and Zig in place of GCC, and what `doctor` says about missing tools."""

import ctypes
import math
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit.checks import microdeploy, missing, require_programs
from kit.networks import small_classifier
from microdeploy import list_tools
from microdeploy.resources import TEMPLATES


def validate(board, toolchain, dtype="int8"):
    for finding in list_tools(board=board, toolchain=toolchain):
        if finding.problem and finding.required:
            missing(finding.problem)
    model = small_classifier(Path("classifier.tflite"), dtype)
    microdeploy("validate", model, "--board", board, "--toolchain", toolchain, "--samples", 2)


@pytest.mark.parametrize(
    ("board", "dtype"), [("mps2_an386", "int8"), ("qemu_riscv32", "float32"), ("qemu_x86", "int8")]
)
def test_clang(board, dtype):
    validate(board, "clang", dtype)


@pytest.mark.parametrize(
    ("board", "dtype"), [("mps2_an386", "int8"), ("qemu_riscv32", "float32"), ("qemu_x86", "int8")]
)
def test_zig_needs_no_other_compiler_and_no_make(board, dtype, monkeypatch):
    Path("bin").mkdir()
    for name in ("qemu-system-arm", "qemu-system-riscv32", "qemu-system-i386"):
        require_programs(name)
        Path("bin", name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(Path("bin").resolve()))
    validate(board, "zig", dtype)


def test_the_functions_that_zig_lacks():
    require_programs("cc")
    libc = TEMPLATES / "baremetal/libc"
    build = ["cc", "-shared", "-fPIC", "-fno-builtin", "-Wl,-Bsymbolic", f"-I{libc}/include"]
    subprocess.run([*build, libc / "math.c", "-lm", "-o", "math.so"], check=True)
    library = ctypes.CDLL(str(Path("math.so").resolve()))
    sizes = [0, 1e-9, 1e-4, 0.3, 0.5, 0.999, 1, 1.5, 2, 2.5, 3, 5.9, 50, 1e4]
    values = np.float32([*sizes, *(-size for size in sizes[1:])])
    unary = "acos acosh asin asinh atan atanh cosh erf expm1 log1p nearbyint sinh tanh"
    spellings = {"erf": np.vectorize(math.erf), "nearbyint": np.rint, "pow": np.power}
    for name in [*unary.split(), "atan2", "hypot", "pow"]:
        grids = np.meshgrid(*[values] * (1 if name in unary.split() else 2))
        function = getattr(library, f"{name}f")
        function.restype, function.argtypes = ctypes.c_float, [ctypes.c_float] * len(grids)
        with np.errstate(all="ignore"):
            wanted = spellings.get(name) or getattr(np, name.replace("a", "arc", name[0] == "a"))
            expected = np.float32(wanted(*map(np.float64, grids)))
            actual = np.vectorize(function)(*grids)
        np.testing.assert_allclose(actual, expected, rtol=3e-7, err_msg=name)


@pytest.mark.parametrize(
    ("system", "release", "command"),
    [
        ("linux", {"ID": "ubuntu", "ID_LIKE": "debian"}, "apt-get install gcc-arm-none-eabi"),
        ("linux", {"ID": "fedora"}, "dnf install arm-none-eabi-gcc-cs"),
        ("linux", {"ID": "manjaro", "ID_LIKE": "arch"}, "pacman -S arm-none-eabi-gcc"),
        ("darwin", {}, "brew install qemu"),
        ("linux", {"ID": "other"}, "microdeploy[zig]"),
    ],
)
def test_doctor_speaks_the_users_package_manager(system, release, command, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert command in microdeploy("doctor", "--board", "mps2_an386", status=3).stdout


def test_doctor_without_a_board_needs_only_a_native_compiler(monkeypatch):
    require_programs("cc")
    Path("cc").symlink_to(shutil.which("cc"))
    monkeypatch.setenv("PATH", str(Path.cwd()))
    report = microdeploy("doctor", "--json").json
    assert report["ready"]
    assert {"openocd", "west"} <= {tool["tool"] for tool in report["tools"] if tool["problem"]}
