"""Board files: a board is data, and adding one touches no Python."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PrivateAttr

from microdeploy.errors import InputError, suggestion
from microdeploy.resources import BOARDS
from microdeploy.text_files import Size, Table, check_table, read_toml

FORMAT_VERSION = 1


class Region(Table):
    origin: int = Field(ge=0)
    size: Size


class Baremetal(Table):
    # A folder of `templates/baremetal`.
    startup: Literal["cortex_m", "riscv", "x86", "native"]
    # The chip's own code, relative to the board file.
    sources: tuple[str, ...] = ()
    defines: dict[str, str | int] = {}
    stack_size: Size = 1024
    # Where the core looks for its vectors, if that is not the start of flash.
    vectors_origin: int | None = None


class Emulator(Table):
    command: tuple[str, ...] = Field(min_length=1)
    # Of `md_counter`, when QEMU counts one instruction as one nanosecond.
    instructions_per_tick: float = 1


class Board(Table):
    format_version: int = Field(default=FORMAT_VERSION, ge=1)
    description: str = ""
    cpu: str
    memory: dict[str, Region] = {}
    baremetal: Baremetal
    emulator: Emulator | None = None

    _path: Path = PrivateAttr()

    @property
    def name(self) -> str:
        return self._path.stem

    @property
    def folder(self) -> Path:
        return self._path.parent

    @property
    def is_native(self) -> bool:
        return self.baremetal.startup == "native"

    @property
    def flash(self) -> Region | None:
        return self.memory.get("flash")

    @property
    def ram(self) -> Region | None:
        return self.memory.get("ram")


def board_names() -> list[str]:
    return sorted(path.stem for path in BOARDS.glob("*.toml"))


def find_board(name: str) -> Board:
    wanted = name.strip().lower().replace("-", "_")
    if wanted not in board_names():
        hint = f"{suggestion(wanted, board_names())}`microdeploy boards` lists them."
        raise InputError(f"Unknown board '{name}'.", hint)
    return _read_board(BOARDS / f"{wanted}.toml")


def _read_board(path: Path) -> Board:
    board = check_table(Board, read_toml(path, FORMAT_VERSION), path)
    board._path = path
    return board
