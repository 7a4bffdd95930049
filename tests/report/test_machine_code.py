"""Jumps and frames, read from code that GNU as assembled."""

import subprocess
from pathlib import Path

import pytest

from kit.checks import require_programs
from microdeploy.device.disassembly import disassemble
from microdeploy.report.machine_code import SCANNERS, Scan

START = 0x1000
ASSEMBLERS = {
    "EM_ARM": ("arm-none-eabi", "-march=armv8.1-m.main+mve.fp -mthumb", ".syntax unified"),
    "EM_RISCV": ("riscv64-unknown-elf", "-march=rv32imac -mabi=ilp32 -mno-relax", ""),
}


@pytest.mark.parametrize(
    ("machine", "code", "jumps", "stack_bytes"),
    [
        ("EM_ARM", "push {r4, lr}; push {r4-r11}; vpush {d8-d9}; bl top; pop {r4}", 1, 56),
        ("EM_ARM", "sub sp, #8; sub sp, #4096; subw sp, sp, #1234; beq.w top", 1, 5338),
        ("EM_ARM", "str lr, [sp, #-8]!; strd r0, r1, [sp, #-16]!; str r0, [sp, #-4]", 0, 24),
        # The second half of each of these Helium instructions is a narrow instruction too.
        ("EM_ARM", "dlstp.8 lr, r0; letp lr, top; push {r4}", 0, 4),
        (
            "EM_RISCV",
            "addi sp, sp, -16; add sp, sp, -64; add sp, sp, -2000; add sp, sp, 8",
            0,
            2080,
        ),
        (
            "EM_RISCV",
            "auipc t1, 0; jalr t0, 0(t1); jal t0, top; jal top; j top; addi sp, sp, 16",
            4,
            0,
        ),
    ],
)
def test_a_scan(machine, code, jumps, stack_bytes):
    prefix, flags, head = ASSEMBLERS[machine]
    require_programs(f"{prefix}-as")
    Path("a.s").write_text(f"{head}\ntop: {code}\n")
    subprocess.run([f"{prefix}-as", *flags.split(), "a.s", "-o", "a.o"], check=True)
    subprocess.run([f"{prefix}-objcopy", "-Obinary", "a.o", "a.bin"], check=True)
    instructions = disassemble(Path("a.bin").read_bytes(), machine, 32, START)
    assert SCANNERS[machine](instructions) == Scan([START] * jumps, stack_bytes)
