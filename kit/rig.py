"""Links many libraries into one program, runs it on the host or under QEMU, and judges each."""

import json
import struct
import subprocess
import time
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import jinja2
import numpy as np

from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.device.emulator import emulate, emulator_command
from microdeploy.errors import DeviceError
from microdeploy.metadata import Metadata
from microdeploy.options import CompileOptions
from microdeploy.project.baremetal import toolchain_for
from microdeploy.project.boards import find_board
from microdeploy.project.pools import linker_values
from microdeploy.resources import TEMPLATES, render
from microdeploy.validate.comparison import differences
from microdeploy.validate.references import Expected, Job
from microdeploy.validate.samples import random_samples

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic")
SANITIZED = "-fsanitize=address,undefined -fno-sanitize-recover=all"
# With no run-time library, undefined behaviour is a CPU fault.
TRAPPING = "-fsanitize=undefined -fsanitize-undefined-trap-on-error"
# Cores whose own boards have little RAM run on a Cortex-M4, which has all their instructions.
_BOARDS = {
    "generic": "host",
    "cortex-m7": "mps2_an500",
    "cortex-m33": "mps2_an521",
    "cortex-m55": "mps3_an547",
    "rv32imac": "qemu_riscv32",
    "rv32imafc": "qemu_riscv32",
    "rv64imac": "qemu_riscv64",
}
_STATUSES = {
    b"S": "init or run did not return zero",
    b"I": "run changed an input in spite of --separate-io",
    b"G": "run wrote outside its memory",
}
_SECONDS_TO_ANSWER = 120


@dataclass(frozen=True)
class Case:
    """A compiled library, with its samples and what a reference makes of them."""

    options: CompileOptions
    files: dict[str, str]
    samples: list
    expected: Expected

    @property
    def name(self):
        return self.options.name

    @cached_property
    def metadata(self):
        return json.loads(self.files["metadata.json"])

    @classmethod
    def of(cls, model, options, reference):
        """With random samples."""
        files = compile_model(model, options)
        metadata = Metadata.from_json(files["metadata.json"])
        samples = random_samples(metadata.inputs, 3, seed=0)
        expected = reference(Job(model, samples, len(metadata.outputs)))
        return cls(options, files, samples, expected)


@dataclass(frozen=True)
class Build:
    cpu: str = "generic"
    toolchain: str = "gcc"
    flags: str = "-O2"

    def __str__(self):
        return f"{self.cpu} {self.toolchain} {self.flags}"

    @property
    def board_name(self):
        return _BOARDS.get(find_cpu(self.cpu).core, "mps2_an386")

    @cached_property
    def board(self):
        return find_board(self.board_name)

    @cached_property
    def tools(self):
        return toolchain_for(self.board, self.toolchain, find_cpu(self.cpu))

    @property
    def compiler(self):
        return [word for word in self.tools.compiler if word != "-fstack-usage"]


def faults_of(cases, build, folder):
    """What is wrong with each case, by its name: warnings, crashes and wrong results."""
    folder = Path(folder).resolve()
    faults = {case.name: [] for case in cases}
    built = []
    for case in cases:
        result = _compile(case, build, folder)
        faults[case.name] += [result.stderr] if result.stderr else []
        built += [case] if result.returncode == 0 else []
    if built:
        command = emulator_command(build.board, _link(built, build, folder))
        waiting = list(enumerate(built))
        while waiting:
            with emulate(command) as emulation:
                try:
                    while waiting:
                        number, case = waiting.pop(0)
                        faults[case.name] += _wrong_outputs(case, _run(emulation, number, case))
                except DeviceError as error:
                    faults[case.name].append(str(error))
    return {name: "\n".join(found) for name, found in faults.items() if found}


def _compile(case, build, folder):
    library = Path(folder, case.name)
    for name, text in case.files.items():
        (library / name).parent.mkdir(parents=True, exist_ok=True)
        (library / name).write_text(text)
    sources = [name for name in case.files if name.endswith((".c", ".S"))]
    command = [*build.compiler, *STRICT, *build.flags.split(), "-Iinclude", "-pipe", "-c"]
    return subprocess.run([*command, *sources], cwd=library, capture_output=True, text=True)


def _link(cases, build, folder):
    inputs = [b"".join(x.tobytes() for sample in c.samples for x in sample) for c in cases]
    (folder / "samples.bin").write_bytes(b"".join(inputs))
    assembly = '.section .rodata\n.global samples\nsamples: .incbin "samples.bin"\n'
    (folder / "samples.S").write_text(assembly)
    template = jinja2.Template(Path(__file__).with_suffix(".c.j2").read_text(), trim_blocks=True)
    offsets = [0, *accumulate(map(len, inputs))]
    (folder / "rig.c").write_text(template.render(cases=cases, offsets=offsets))
    sources = ["rig.c", "samples.S", *_board_files(build.board, folder)]
    flags = [f"-I{case.name}/include" for case in cases] + [f"-I{TEMPLATES}/apps"]
    flags += [f"-D{name}={value}" for name, value in build.board.baremetal.defines.items()]
    flags += ["-DHOSTED" if build.board.is_native else "-DMD_BAUD=115200"]
    # With link-time optimisation the caller's accesses meet the library's, so it takes part.
    flags += build.flags.split() if "-flto" in build.flags else []
    subprocess.run([*build.compiler, *flags, "-c", *sources], cwd=folder, check=True)
    objects = [Path(source).with_suffix(".o").name for source in sources]
    objects += [path for case in cases for path in (folder / case.name).glob("*.o")]
    tools = build.tools
    link = [*tools.linker, *build.flags.split(), *tools.link_flags, *objects, *tools.libraries]
    link.append("-Wl,-z,noexecstack")
    (folder / "build").mkdir(exist_ok=True)
    if "-flto" in build.flags:
        # The optimiser, and so its warnings, only run now.
        link += ["-Wall", "-Wextra", "-Werror"]
    subprocess.run([*link, "-o", "rig.elf"], cwd=folder, check=True)
    return folder / "rig.elf"


def _board_files(board, folder):
    if board.is_native:
        return []
    (folder / "board").mkdir(exist_ok=True)
    sections = linker_values(board.memory, [], None)
    script = render("baremetal/link.ld.j2", board=board, **sections)
    # Unoptimised and instrumented code takes more stack than a board's file allows for.
    script = script.replace(f". += {board.baremetal.stack_size};", ". += 65536;")
    (folder / "board/link.ld").write_text(script)
    (folder / "runtime.c").write_text(render("baremetal/runtime.c.j2", board=board, counter_hz=1))
    startup = (TEMPLATES / "baremetal" / board.baremetal.startup).glob("*.[cS]")
    return ["runtime.c", *startup, *board.baremetal.sources]


def _run(emulation, number, case):
    deadline = time.monotonic() + _SECONDS_TO_ANSWER
    emulation.port.timeout = 0.2

    def read(count):
        data = b""
        while len(data := data + emulation.port.read(count - len(data))) < count:
            emulation.check_alive()
            if time.monotonic() > deadline:
                raise DeviceError("It hangs.")
        return data

    read(1)
    emulation.port.write(bytes([number]))
    results = []
    for _ in case.samples:
        if (status := read(1)) == b"F":
            raise DeviceError("CPU fault {} at {:#x}.".format(*struct.unpack("<II", read(8))))
        if status != b".":
            raise DeviceError(_STATUSES.get(status, f"It answered {status}."))
        ports = case.metadata["outputs"]
        results.append([np.frombuffer(read(port["bytes"]), port["dtype"]) for port in ports])
    return results


def _wrong_outputs(case, results):
    found = differences(results, case.expected.outputs, case.expected.tolerance)
    return [
        f"Sample {sample}, output {output}: {difference}"
        for sample, row in enumerate(found)
        for output, difference in enumerate(row)
        if difference.wrong_elements
    ][:3]
