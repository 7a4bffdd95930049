"""Projects that need no SDK: start-up code, a linker script, a UART driver and a Makefile."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from microdeploy.cpus import find_cpu
from microdeploy.errors import ToolError
from microdeploy.project.footprint import check_flash, object_flash_bytes
from microdeploy.project.platform import Platform, Project
from microdeploy.project.toolchains import TOOLCHAINS
from microdeploy.project.tools import run_tool
from microdeploy.resources import TEMPLATES, render
from microdeploy.text_files import read_text

_COMMON_FLAGS = ("-O2", "-g", "-Wall", "-ffunction-sections", "-fdata-sections", "-fstack-usage")


@dataclass(frozen=True)
class _Recipe:
    compiler: str
    compile_flags: tuple[str, ...]
    link_flags: tuple[str, ...]
    libraries: tuple[str, ...]
    sources: tuple[str, ...]
    image: str = "build/firmware.elf"


class Baremetal(Platform):
    def files(self, project: Project) -> dict[str, str]:
        board = project.board
        files = _code(project)
        files["Makefile"] = render("baremetal/Makefile.j2", board=board, recipe=_recipe(project))
        if not board.is_native:
            files["board/link.ld"] = render("baremetal/link.ld.j2", board=board)
        return files

    def build(self, project: Project) -> Path:
        recipe = _recipe(project)
        TOOLCHAINS[project.board.baremetal.startup].check(_cpu_flags(project))
        if shutil.which("make"):
            make = ["make", "--silent", f"--jobs={os.cpu_count() or 1}"]
            _run([*make, "objects"], project)
            objects = [project.path / f"build/model/{name}.o" for name in project.library_sources]
            check_flash(project.board, project.metadata, sum(map(object_flash_bytes, objects)))
            _run(make, project)
        else:
            (project.path / recipe.image).parent.mkdir(exist_ok=True)
            flags = [*recipe.compile_flags, *recipe.link_flags, "-o", recipe.image]
            _run([recipe.compiler, *flags, *recipe.sources, *recipe.libraries], project)
        return project.path / recipe.image


def _code(project: Project) -> dict[str, str]:
    board = project.board
    files = {f"app/{name}": text for name, text in project.app_files().items()}
    startup = TEMPLATES / "baremetal" / board.baremetal.startup
    for path in sorted(startup.rglob("*.[chS]")):
        files[f"board/{path.relative_to(startup).as_posix()}"] = path.read_text()
    if not board.is_native:
        files["board/runtime.c"] = (startup.parent / "runtime.c").read_text()
    for source in board.baremetal.sources:
        files[f"board/{Path(source).name}"] = read_text(board.folder / source)
    return files


def _cpu_flags(project: Project) -> tuple[str, ...]:
    """Portable C is still built for the board's own core."""
    return project.cpu.flags or find_cpu(project.board.cpu).flags


def _recipe(project: Project) -> _Recipe:
    settings = project.board.baremetal
    toolchain = TOOLCHAINS[settings.startup]
    defines = [f"-D{name}={value}" for name, value in settings.defines.items()]
    sources = [name for name in _code(project) if not name.endswith(".h")]
    flags = (*_cpu_flags(project), *toolchain.compile_flags, *_COMMON_FLAGS)
    return _Recipe(
        compiler=toolchain.compiler,
        compile_flags=(*flags, "-Iapp", "-Imodel/include", *defines, *project.library_flags),
        link_flags=toolchain.link_flags,
        libraries=toolchain.libraries,
        sources=(*(f"model/{name}" for name in project.library_sources), *sources),
    )


def _run(command: list[str], project: Project) -> None:
    done = run_tool(command, project.path)
    if done.returncode == 0:
        return
    overflow = re.search(r"region .FLASH. overflowed by (\d+)", done.stdout)
    if overflow and project.board.flash:
        check_flash(project.board, project.metadata, project.board.flash.size + int(overflow[1]))
    tail = "\n".join(done.stdout.strip().splitlines()[-12:])
    raise ToolError(f"The firmware in {project.path} did not build:\n{tail}", "-v shows it all.")
