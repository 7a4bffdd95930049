"""The boards, operators and tools that microdeploy knows."""

from dataclasses import dataclass
from pathlib import Path

from microdeploy.config.file import find_config
from microdeploy.project.boards import all_boards
from microdeploy.stages.doctor import examine


@dataclass(frozen=True, kw_only=True)
class BoardInfo:
    name: str
    aliases: tuple[str, ...]
    cpu: str
    ram_bytes: int | None
    flash_bytes: int | None
    is_hardware: bool
    # How far it was checked on each platform: "emulator", "built" or "generated".
    platforms: dict[str, str]
    description: str


@dataclass(frozen=True, kw_only=True)
class OperatorInfo:
    format: str
    name: str
    # Those of its first input, where the format's converter declares them.
    types: tuple[str, ...]
    note: str


@dataclass(frozen=True, kw_only=True)
class ToolInfo:
    tool: str
    # What is wrong and how to mend it. Empty for a tool that is ready.
    problem: str
    required: bool
    needed_for: tuple[str, ...]


def list_boards() -> list[BoardInfo]:
    """Those that ship, and those of the project around the working folder."""
    config = find_config(Path.cwd())
    return [
        BoardInfo(
            name=board.name,
            aliases=tuple(board.aliases),
            cpu=board.cpu,
            ram_bytes=board.ram.size if board.ram else None,
            flash_bytes=board.flash.size if board.flash else None,
            is_hardware=board.is_hardware,
            platforms={name: table.support for name, table in board.platforms.items()},
            description=board.description,
        )
        for board in all_boards(config.parent if config else Path())
    ]


def list_operators() -> list[OperatorInfo]:
    # The converters import TVM, which takes seconds.
    from microdeploy.frontend.support import supported_operators

    return [
        OperatorInfo(format=row.format, name=row.name, types=row.types, note=row.note)
        for row in supported_operators()
    ]


def list_tools(
    *, board: str | None = None, platform: str | None = None, toolchain: str | None = None
) -> list[ToolInfo]:
    """The compilers, emulators and flashers of one board, or of all, as `doctor` finds them."""
    return [
        ToolInfo(
            tool=finding.tool,
            problem=finding.problem,
            required=finding.required,
            needed_for=tuple(finding.needed_for),
        )
        for finding in examine(board, platform, toolchain)
    ]
