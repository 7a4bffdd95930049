"""The boards and operators that microdeploy knows."""

from dataclasses import dataclass
from pathlib import Path

from microdeploy.config.file import find_config
from microdeploy.project.boards import all_boards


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
    # When it compiles, unless it always does.
    note: str


def list_boards() -> list[BoardInfo]:
    """Those that ship, and those of the project around the working folder."""
    config = find_config()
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
    from microdeploy.frontend.conditions import note_on
    from microdeploy.frontend.onnx.walk import supported_types
    from microdeploy.frontend.tflite.importer import supported_operators

    rows = [("tflite", *row) for row in supported_operators()]
    rows += [("onnx", name, (), "") for name in sorted(supported_types())]
    return [
        OperatorInfo(format=f, name=name, types=types, note=note_on(f, name, limit))
        for f, name, types, limit in rows
    ]
